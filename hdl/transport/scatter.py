"""Finds the buffers that each job's payload goes to."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from verbena.hdl.contexts import RING_PAGE_BITS, Fault
from verbena.hdl.descriptors import ACCESS, LISTING, TRANSFER
from verbena.hdl.host.dma import read_port
from verbena.hdl.host.lists import LIST, LIST_SLOT, walk
from verbena.hdl.host.rings import RingReader
from verbena.hdl.records import flow, struct
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import advance_slowly, channel, copy, fire, fork, join
from verbena.hdl.stream.ram import ram
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import SLOT_BYTES


class Scatter(wiring.Component):
    """Takes a transfer every other cycle, and yields its accesses, with up to `in_flight` lists being read.

    A list is read for each packet, so a QP holds nothing between packets. An SRQ's is the exception: its ring
    must not wait for a slow message, so each QP keeps a copy of the one that it took. `tag` has the `slot`.
    """

    def __init__(self, params: Parameters, tag: Mapping[str, Any]) -> None:
        self._params = params
        super().__init__(
            {
                "i": In(flow(TRANSFER, LISTING, tag)),
                "o": Out(flow(ACCESS, tag)),
                "dma": Out(read_port(params.width)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, i = self._params, self.i
        m.submodules.reader = reader = RingReader(params, LIST_SLOT, {}, params.in_flight)
        m.submodules.waiting = waiting = Fifo(i.p.shape(), params.in_flight)
        m.submodules.lists = lists = Fifo(struct(buffers=LIST.size, error=1), 2 * params.in_flight)
        connect(m, reader.dma, flipped(self.dma))
        fork(m, i, waiting.i, (reader.request, i.p.fetches))
        in_page = i.p.address[exact_log2(SLOT_BYTES) : -RING_PAGE_BITS]
        m.d.comb += [
            waiting.i.p.eq(i.p),
            *copy(reader.request.p, ring=i.p.address[-RING_PAGE_BITS:], position=in_page),
            lists.i.valid.eq(reader.o.valid),
            *copy(lists.i.p, reader.o.p, reader.o.p.entry),
        ]

        transfer, fetched = waiting.o.p, lists.o.p
        both = channel("both", i.p.shape())
        join(m, both, waiting.o, (lists.o, transfer.fetches))
        m.d.comb += both.p.eq(transfer)
        with m.If(transfer.fetches & fetched.error):
            m.d.comb += both.p.fault.eq(Fault.BUS)

        keep, kept = ram(m, "kept", LIST.size, params.qps)
        recalled = Signal()
        m.d.comb += [keep.en.eq(both.valid & transfer.keeps), keep.data.eq(fetched.buffers)]
        m.d.comb += [port.addr.eq(transfer.slot) for port in (keep, kept)]
        m.d.sync += recalled.eq(both.valid & ~fire(both))
        buffers = Mux(transfer.fetches, fetched.buffers, kept.data)
        parts = walk(m, both, buffers, when=transfer.fetches | recalled)
        with advance_slowly(m, parts, self.o):
            m.d.sync += copy(self.o.p, parts.p, address=parts.p.address + parts.p.offset)
        return m
