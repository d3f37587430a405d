"""Turns send WQEs into packets."""

from enum import Enum
from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import PACKET_BITS, READ_BITS, Setup, owner, token, token_event
from verbena.hdl.descriptors import Fault, order, qp, record, seek, work
from verbena.hdl.records import counts, flow, layout_of, pulses, struct, traces
from verbena.hdl.stream.flow import address, copy, merge, outbox, post
from verbena.hdl.stream.lanes import LaneQueues, per_lane
from verbena.hdl.stream.table import Visit
from verbena.hdl.transport import opcodes
from verbena.hdl.transport.scheduler import fetch_tag
from verbena.hdl.transport.segments import (
    BATCH_BITS,
    MIN_MTU_BITS,
    Segment,
    behind,
    ends_batch,
    last_packet,
    too_long,
)
from verbena.models.spec.codes import Access, QpState, WrOpcode
from verbena.models.spec.headers import IMMDT
from verbena.models.spec.opcodes import PSN_BITS, Family, Operation
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import SEND_WQE

TURN_BITS = 8
"""A QP gives way to another after 2**TURN_BITS blocks of 256 bytes. A shorter packet counts as one block."""


class Source(Enum):
    WORK = 0
    KICK = 1
    TOKEN = 2


class Requester(wiring.Component):
    """Issues a message's first packet in three cycles, and each further one in two.

    Fetched WQEs wait in a queue for each lane. One stays at the head until it is sent, and is dropped if it
    is not the one that its QP needs next, so going back takes only a `seek` to the scheduler. The completer's
    table says when to go back, or forward past WQEs that have completed, and a `kick` makes the requester
    look. A lane without `room` holds up neither the other lanes nor kicks.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        config = ("state", "generation", "pd", "mtu_shift", "max_rd_atomic")
        progress = ("head_index", "head_psn", "settled", "reads_done", "retry", "rnr_wait")
        super().__init__(
            {
                **owner(params, "send", *config, *progress),
                "wqes": In(pulses(fetch_tag(params), entry=layout_of(SEND_WQE), nth=4, error=1)),
                "kick": In(flow(qp(params))),
                "seek": Out(flow(seek(params))),
                "freed": Out(pulses(lane=range(params.lanes))),
                "contended": In(params.lanes),
                "o": Out(flow(order(params))),
                "record": Out(flow(record(params))),
                "room": In(params.lanes),
                "wants": Out(params.lanes),
                "setup": token(params),
                "count": Out(counts("retransmitted_pkts", "wqe_discarded")),
                "trace": Out(traces("rewind")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params = self._params
        m.submodules.queues = self._queues = LaneQueues(struct(work(params)), params.lanes, params.in_flight)
        sources = {
            Source.WORK: self._queues.o,
            Source.KICK: self.kick,
            Source.TOKEN: token_event(m, self.setup),
        }
        self._visit = visit = Visit(m, merge(m, "events", sources), self.context, self.update)
        self._store(m)
        self._look(m)
        self._describe(m)

        with m.FSM():
            visit.states("LOOK", SETUP=Source.TOKEN)
            with (
                visit.step("LOOK", "DECIDE"),
                m.If((visit.event.source == Source.WORK) & ~self._queues.current),
            ):
                m.next = "LOAD"
            with visit.step("DECIDE", "LOAD", when=~self.seek.valid):
                self._decide(m)
            with visit.step("SETUP", "LOAD", when=~self.o.valid & ~self.seek.valid):
                m.d.comb += self.setup.ready.eq(1)
                m.d.sync += self._reading.eq(0)
                with m.If(self.setup.p.action == Setup.CLEAR_QP):
                    visit.clear()
                with m.If(self.setup.p.action == Setup.START_SENDING):
                    m.d.sync += [
                        visit.entry[name].eq(self.setup.p.psn) for name in ("send_psn", "frontier_psn")
                    ]
        return m

    def _store(self, m: Module) -> None:
        """Queues each fetched WQE with what is wrong with it, and keeps track of the lanes that must wait."""
        queues, fetched, lanes = self._queues, self.wqes.p, self._params.lanes
        wqe = fetched.entry
        m.d.comb += [
            queues.i.valid.eq(self.wqes.valid),
            *copy(queues.i.p, wqe, fetched, index=fetched.index + fetched.nth),
            *copy(queues.judged, self._visit.event),
        ]
        with m.If(fetched.error):
            m.d.comb += queues.i.p.fault.eq(Fault.BUS)
        with m.Elif(~wqe.opcode.matches(*WrOpcode) | wqe.extensions.any()):
            m.d.comb += queues.i.p.fault.eq(Fault.OPCODE)
        with m.Elif(too_long(wqe.length)):
            m.d.comb += queues.i.p.fault.eq(Fault.LENGTH)

        self._full = Signal(lanes, name="awaiting_room")
        self._reading = Signal(lanes, name="awaiting_reads")
        m.d.sync += [
            self._full.eq(self._full & ~self.room),
            self._reading.eq(self._reading & ~self.contended),
            self.freed.valid.eq(queues.pop),
            self.freed.p.lane.eq(queues.judged.lane),
        ]
        m.d.comb += [
            queues.eligible.eq(~self._full & ~self._reading),
            self.wants.eq(queues.occupied & ~self._reading),
        ]

    def _look(self, m: Module) -> None:
        """The comparisons that the decision rests on, a cycle before it."""
        wqe, qp = self._visit.event, self._visit.entry
        self._segment = Segment(m, wqe.length, qp.send_packet, qp.mtu_shift)
        flags = ("alive", "astray", "next", "read", "reads_full", "at_frontier", "spent")
        numbers = {"first_psn": PSN_BITS, "in_use": PSN_BITS}
        self._is = facts = Signal(struct(dict.fromkeys(flags, 1), numbers, fault=Fault), name="is")
        self._last_packet = Signal(PACKET_BITS, name="last_packet")

        self._owner = per_lane("owner", self._params.lanes, len(wqe.slot))
        self._blocks = per_lane("blocks", self._params.lanes, TURN_BITS + 1)
        self._used = Signal(TURN_BITS + 1, name="blocks_used")
        used = Mux(Value.cast(self._owner[wqe.lane]) == wqe.slot, self._blocks[wqe.lane], 0)
        outstanding = (qp.reads_issued - qp.reads_done)[:READ_BITS].as_signed()
        read = wqe.opcode == WrOpcode.RDMA_READ
        first_psn = qp.send_psn - qp.send_packet
        m.d.sync += [self._used.eq(used), self._last_packet.eq(last_packet(wqe.length, qp.mtu_shift))]
        m.d.sync += copy(
            facts,
            alive=(qp.state == QpState.RTS)
            & ((wqe.source == Source.KICK) | (wqe.generation == qp.generation)),
            astray=(qp.retry_seen != qp.retry) | behind(qp.send_index, qp.head_index),
            next=(wqe.index == qp.send_index) & ~qp.parked,
            read=read,
            reads_full=outstanding >= qp.max_rd_atomic,
            at_frontier=qp.send_psn == qp.frontier_psn,
            spent=used[-1] & (qp.send_packet[:BATCH_BITS] == 0) & self.contended.bit_select(wqe.lane, 1),
            first_psn=first_psn,
            in_use=first_psn - qp.head_psn,
            fault=wqe.fault,
        )
        with m.If(read & (qp.max_rd_atomic == 0) & wqe.fault.matches(Fault.NONE, Fault.LENGTH)):
            m.d.sync += facts.fault.eq(Fault.OPCODE)

    def _describe(self, m: Module) -> None:
        """The packet that would go now."""
        wqe, qp, segment, facts = self._visit.event, self._visit.entry, self._segment, self._is
        opcode = Signal(Operation)
        place = {"first": segment.first, "last": segment.last}
        with m.Switch(wqe.opcode):
            for wr_opcode, family, extra in (
                (WrOpcode.RDMA_WRITE, Family.WRITE, None),
                (WrOpcode.RDMA_WRITE_WITH_IMM, Family.WRITE, IMMDT),
                (WrOpcode.SEND, Family.SEND, None),
                (WrOpcode.SEND_WITH_IMM, Family.SEND, IMMDT),
            ):
                with m.Case(wr_opcode):
                    opcodes.choose(m, opcode, family, **place, extra=extra)
            with m.Default():
                m.d.comb += opcode.eq(Operation.READ_REQUEST)
        notifies = ~wqe.opcode.matches(WrOpcode.RDMA_WRITE, WrOpcode.RDMA_READ)
        outbox(m, self.o, self.seek)
        address(
            m,
            self.o,
            qp,
            wqe,
            opcode=opcode,
            se=wqe.solicited & notifies & segment.last,
            ack_req=segment.last | facts.read | ends_batch(qp.send_packet),
            psn=qp.send_psn,
            word=wqe.imm,
            key=wqe.lkey,
            offset=segment.offset,
            span=segment.remaining,
            length=Mux(facts.read, 0, segment.size),
            needs=Mux(facts.read, Access.LOCAL_WRITE, 0),
            fault=facts.fault,
        )
        m.d.comb += copy(self.record.p, wqe)

    def _decide(self, m: Module) -> None:
        wqe, qp, facts, queues = self._visit.event, self._visit.entry, self._is, self._queues
        working, sound = wqe.source == Source.WORK, facts.fault == Fault.NONE

        def drop() -> None:
            m.d.comb += [queues.pop.eq(working), self.count.wqe_discarded.eq(working)]

        def go_on(*, asleep: Any) -> None:
            m.d.sync += qp.parked.eq(asleep)
            post(m, self.seek, asleep=asleep)

        def wait(reason: Signal) -> None:
            m.d.comb += queues.put_back.eq(1)
            m.d.sync += reason.bit_select(wqe.lane, 1).eq(1)

        m.d.sync += copy(self.seek.p, slot=wqe.slot, index=Mux(facts.astray, qp.head_index, qp.send_index))
        with m.If(~working):
            m.d.sync += self._reading.eq(0)
        with m.If(~facts.alive):
            drop()
        with m.Elif(facts.astray):
            self._rewind(m)
            go_on(asleep=qp.rnr_wait)
            m.d.comb += queues.put_back.eq(working)
        with m.Elif(~working):
            with m.If(qp.parked & ~qp.rnr_wait):
                go_on(asleep=0)
        with m.Elif(~facts.next):
            drop()
        with m.Elif(sound & facts.read & facts.reads_full):
            with m.If(self.contended.bit_select(wqe.lane, 1)):
                drop()
                go_on(asleep=1)
            with m.Else():
                wait(self._reading)
        with m.Elif(facts.spent | sound & (facts.in_use + self._last_packet)[PSN_BITS - 1 :].any()):
            m.d.sync += self._blocks[wqe.lane].eq(0)
            drop()
            go_on(asleep=0)
        with m.Elif(~self.room.bit_select(wqe.lane, 1)):
            wait(self._full)
        with m.Elif(~self.o.valid & self.record.ready):
            self._issue(m, whole=~sound | facts.read | self._segment.last, spans_psns=sound & facts.read)
        with m.Else():
            m.next = "DECIDE"

    def _rewind(self, m: Module) -> None:
        qp = self._visit.entry
        oldest = qp.head_psn + qp.settled
        m.d.sync += [
            qp.send_index.eq(qp.head_index),
            qp.send_packet.eq(qp.settled),
            qp.send_psn.eq(oldest),
            qp.reads_issued.eq(qp.reads_done),
            qp.retry_seen.eq(qp.retry),
            qp.epoch.eq(qp.epoch + 1),
        ]
        m.d.comb += copy(self.trace.rewind, valid=1, slot=self._visit.event.slot, psn=oldest)

    def _issue(self, m: Module, *, whole: Value, spans_psns: Value) -> None:
        """Sends the packet. With `whole` that finishes the WQE."""
        wqe, qp, facts, queues = self._visit.event, self._visit.entry, self._is, self._queues
        next_psn = facts.first_psn + Mux(spans_psns, self._last_packet, qp.send_packet) + 1
        blocks = Mux(
            self._segment.last, self._segment.size[MIN_MTU_BITS:] | 1, self._segment.size[MIN_MTU_BITS:]
        )
        post(m, self.o)
        m.d.comb += [self.record.valid.eq(1), self.count.retransmitted_pkts.eq(~facts.at_frontier)]
        m.d.sync += [
            qp.send_psn.eq(next_psn),
            qp.reads_issued.eq(qp.reads_issued + spans_psns),
            self._owner[wqe.lane].eq(wqe.slot),
            self._blocks[wqe.lane].eq(Mux(self._used[-1], self._used, self._used + blocks)),
        ]
        with m.If(facts.at_frontier):
            m.d.sync += [qp.frontier_psn.eq(next_psn), qp.frontier_index.eq(qp.send_index + 1)]
        with m.If(whole):
            m.d.comb += queues.pop.eq(1)
            m.d.sync += [qp.send_index.eq(qp.send_index + 1), qp.send_packet.eq(0)]
        with m.Else():
            m.d.sync += qp.send_packet.eq(qp.send_packet + 1)
            with m.If(ends_batch(qp.send_packet)):
                m.d.comb += queues.put_back.eq(1)
            with m.Else():
                m.next = "LOOK"
