"""The receive pipeline's memory half: puts each job's payload where it belongs."""

from enum import Enum
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from verbena.hdl.contexts import RING_PAGE_BITS, Setup, token
from verbena.hdl.descriptors import ACCESS, PLACEMENT, Fault, Task, conclusion, job, qp
from verbena.hdl.host.dma import read_port, write_port
from verbena.hdl.host.outcomes import Outcomes
from verbena.hdl.host.regions import region_table
from verbena.hdl.host.rings import RingReader
from verbena.hdl.host.translator import beats_after_first, translator
from verbena.hdl.records import counts, flow, layout_of, pulses, struct
from verbena.hdl.stream.fifo import SHALLOW, Fifo
from verbena.hdl.stream.flow import (
    address,
    advance_slowly,
    channel,
    copy,
    fire,
    fork,
    join,
    merge,
    outbox,
    post,
)
from verbena.hdl.stream.ram import ram
from verbena.hdl.stream.realigner import Realigner
from verbena.hdl.stream.table import look_up, reader
from verbena.hdl.transport.intake import staged, staging_beats
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import RECV_WQE, SLOT_BYTES


class Source(Enum):
    RESPONDER = 0
    COMPLETER = 1
    CHORE = 2


class Placer(wiring.Component):
    """Takes a job every other cycle, and yields each, in order, when its writes have been answered.

    A job passes three round trips to host memory, with up to `in_flight` others in each: for its receive WQE,
    its pages, and the write itself. Its payload waits in the staging buffer meanwhile. Flushes and the
    commands' token enter as chores, so they come out behind everything that they must follow.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                "responder": In(flow(job(params))),
                "completer": In(flow(job(params))),
                "flush": In(flow(qp(params))),
                "flushed": In(1),
                "setup": token(params),
                "synced": In(1),
                "stage": In(pulses(beat=range(staging_beats(params)), data=params.width)),
                "payloads": In(flow(staged(params), response=1)),
                "consumed": Out(pulses(staged(params))),
                "o": Out(flow(conclusion(params), fault=Fault)),
                "region": Out(reader(params.regions, struct(region_table(params)))),
                "wqe_dma": Out(read_port(params.width)),
                "page_dma": Out(read_port(params.width)),
                "dma": Out(write_port(params.width)),
                "count": Out(counts("rx_page_miss")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params = self._params
        tag = {**qp(params), **{name: 1 for name in PLACEMENT if name != "receive"}}
        m.submodules.order = order = Fifo(struct(response=1), SHALLOW)
        m.submodules.sources = sources = Fifo(struct(staged(params)), 2 * params.in_flight)
        m.submodules.conclusions = conclusions = Fifo(struct(conclusion(params)), 2 * params.in_flight)
        m.submodules.outcomes = outcomes = Outcomes(2 * params.in_flight)
        m.d.comb += self.payloads.ready.eq(order.i.ready & sources.i.ready)
        for queue in (order, sources):
            m.d.comb += [queue.i.valid.eq(fire(self.payloads)), *copy(queue.i.p, self.payloads.p)]

        check, pages = translator(m, params, tag)
        connect(m, check.region, flipped(self.region))
        connect(m, pages.dma, flipped(self.page_dma))
        m.d.comb += self.count.rx_page_miss.eq(pages.miss)
        self._find_buffers(m, self._gather(m, order.o), conclusions.i, check.i)
        self._write(m, pages.o, sources.o, outcomes)

        join(m, self.o, conclusions.o, outcomes.o)
        m.d.comb += copy(self.o.p, conclusions.o.p, outcomes.o.p)
        return m

    def _gather(self, m: Module, order: stream.Interface) -> stream.Interface:
        """One stream of jobs, in which those that consume a payload keep the order of their packets."""
        setup, flush = self.setup, self.flush
        own = ("slot", "task", "fatal", "revive", "barrier", "consumes", "receive", "span", "length")
        chore = channel("chore", struct({name: job(self._params)[name] for name in own}))
        flushing, syncing = Signal(), Signal()
        outbox(m, chore)
        m.d.comb += setup.ready.eq(self.synced)
        m.d.sync += [flushing.eq(flushing & ~self.flushed), syncing.eq(syncing & ~self.synced)]
        with m.If(~chore.valid & setup.valid & ~syncing):
            clear = setup.p.action == Setup.CLEAR_QP
            task = Mux(clear, Task.CLEAR, Task.SYNC)
            post(m, chore, slot=setup.p.slot, task=task, fatal=0, revive=clear, barrier=1)
            m.d.sync += syncing.eq(1)
        with m.Elif(~chore.valid & flush.valid & ~flushing):
            post(m, chore, slot=flush.p.slot, task=Task.FLUSH, fatal=1, revive=0, barrier=0)
            m.d.sync += flushing.eq(1)
        m.d.comb += flush.ready.eq(1)  # the scanner will ask again, and a request kept might outlive its QP

        sources = {Source.CHORE: chore}
        for source, link in ((Source.RESPONDER, self.responder), (Source.COMPLETER, self.completer)):
            due = ~link.p.consumes | order.valid & (order.p.response == (source == Source.COMPLETER))
            sources[source] = gated = channel(source.name.lower(), link.p.shape())
            m.d.comb += [gated.valid.eq(link.valid & due), gated.p.eq(link.p), link.ready.eq(gated.ready)]
        chosen = merge(m, "chosen", sources, tagged=False)
        m.d.comb += order.ready.eq(fire(chosen) & chosen.p.consumes)
        jobs = channel("jobs", chosen.p.shape())
        with advance_slowly(m, chosen, jobs):
            m.d.sync += jobs.p.eq(chosen.p)
        return jobs

    def _find_buffers(self, m: Module, jobs: Any, conclusions: Any, o: stream.Interface) -> None:
        """Reads the receive WQE for each packet of a SEND, and makes an access of it."""
        params = self._params
        m.submodules.receives = receives = RingReader(params, RECV_WQE, {}, params.in_flight)
        m.submodules.waiting = waiting = Fifo(struct(qp(params), ACCESS, PLACEMENT), params.in_flight)
        m.submodules.buffers = buffers = Fifo(
            struct(entry=layout_of(RECV_WQE), error=1), 2 * params.in_flight
        )
        connect(m, receives.dma, flipped(self.wqe_dma))
        fork(m, jobs, conclusions, waiting.i, (receives.request, jobs.p.receive))
        in_page = jobs.p.address[exact_log2(SLOT_BYTES) : -RING_PAGE_BITS]
        m.d.comb += [
            *copy(conclusions.p, jobs.p),
            *copy(waiting.i.p, jobs.p),
            *copy(receives.request.p, ring=jobs.p.address[-RING_PAGE_BITS:], position=in_page),
            buffers.i.valid.eq(receives.o.valid),
            *copy(buffers.i.p, receives.o.p),
        ]

        access, buffer = waiting.o.p, buffers.o.p.entry
        both = channel("both", struct())
        join(m, both, waiting.o, (buffers.o, access.receive))
        with advance_slowly(m, both, o):
            m.d.sync += copy(o.p, access)
            with m.If(access.receive):
                m.d.sync += copy(
                    o.p, key=buffer.lkey, address=buffer.address + access.span, span=access.length
                )
                with m.If(buffers.o.p.error):
                    m.d.sync += o.p.fault.eq(Fault.BUS)
                with m.Elif(access.span + access.length > buffer.length):
                    m.d.sync += o.p.fault.eq(Fault.LENGTH)

    def _write(
        self, m: Module, pieces: stream.Interface, sources: stream.Interface, outcomes: Outcomes
    ) -> None:
        """Writes each piece, unless an earlier one of its QP was refused."""
        params, burst, size = self._params, self.dma.burst, self._params.beat_bytes
        done = struct(staged(params), consumed=1)
        m.submodules.staging = staging = Realigner(params.width, staging_beats(params), 1, done)
        m.d.comb += [staging.write.valid.eq(self.stage.valid), *copy(staging.write.p, self.stage.p)]
        connect(m, staging.o, flipped(self.dma.beats))
        connect(m, flipped(self.dma.response), outcomes.responses)
        m.d.comb += [self.consumed.valid.eq(staging.done.valid & staging.done.p.consumed)]
        m.d.comb += copy(self.consumed.p, staging.done.p)

        # Pieces pass every other cycle at most, so the flag that one sets is read by the next.
        mark, marked = ram(m, "stopped", 1, params.qps)
        port = reader(params.qps, struct(stopped=1)).create(path=("stopped",))
        m.d.comb += [marked.addr.eq(port.slot), port.data.stopped.eq(marked.data)]
        held = look_up(m, "held", pieces, port)
        piece, command = held.p, staging.command
        writes, opens = piece.length.any() & ~port.data.stopped, piece.first & piece.consumes
        following = Signal.like(sources.p.source)
        source = Mux(piece.first, sources.p.source, following)
        end, lead = source + piece.length, piece.address[: exact_log2(size)]

        outbox(m, burst, command, outcomes.pieces)
        free = ~Cat(burst.valid, command.valid, outcomes.pieces.valid).any()
        m.d.comb += [held.ready.eq(free & (sources.valid | ~opens)), sources.ready.eq(fire(held) & opens)]
        address(m, burst, piece, len=beats_after_first(piece.address, piece.length, size))
        address(m, command, piece, source=source, lead=lead, extent=Mux(writes, lead + piece.length, 0))
        address(m, outcomes.pieces, piece, issued=writes)
        with m.If(~command.valid):
            m.d.sync += copy(command.p.tag, source=end, consumed=piece.last)
        with m.If(fire(held)):
            m.d.sync += [burst.valid.eq(writes), command.valid.eq(piece.consumes), following.eq(end)]
            post(m, outcomes.pieces)
            m.d.comb += mark.en.eq(piece.revive | piece.fatal | (piece.fault != Fault.NONE))
        m.d.comb += [mark.addr.eq(piece.slot), mark.data.eq(~piece.revive)]
