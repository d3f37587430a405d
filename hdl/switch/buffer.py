"""An input's buffer, from which a packet can be read while it is still being written."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.link.pages import FreePages
from verbena.hdl.link.pool import PAGE_BYTES
from verbena.hdl.records import flow, pulses, struct
from verbena.hdl.stream.flow import copy, fire
from verbena.hdl.stream.ram import ram
from verbena.hdl.switch.layouts import WORD_BITS, CoreShape, beat, packet

NEARLY = 6
"""A packet with so few beats left to read will be over by the time that another match is made."""


class PacketBuffer(wiring.Component):
    """Stores each packet as a linked list of pages, and names it by its first `page`.

    With its last beat a packet is `stored`, unless that says `drop` or it did not fit. It then leaves no
    trace, so a writer that lets packets be read early must drop none, and make sure of room.

    A `job` reads one, a beat in each cycle with `go`, and the next follows without a gap. A page is read only
    once it is whole, and is then `freed`, unless the job `keeps` the packet. A beat comes on `o` in the cycle
    after `reads`.
    """

    def __init__(self, shape: CoreShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "i": In(pulses(beat(shape), drop=1)),
                "stored": Out(1),
                "page": Out(range(shape.pages)),
                "job": In(flow(packet(shape), keeps=1)),
                "go": In(1),
                "busy": Out(1),
                "nearly": Out(1),
                "reads": Out(1),
                "ends": Out(1),
                "freed": Out(1),
                "o": Out(struct(beat(shape))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape = self._shape
        self._rows = PAGE_BYTES // shape.beat_bytes
        fill = struct(top=range(PAGE_BYTES), last=1, bad=1, next=range(shape.pages))
        write_beat, read_beat = ram(m, "beats", shape.width, shape.pages * self._rows)
        write_fill, read_fill = ram(m, "fills", fill, shape.pages)
        m.submodules.free_pages = free = FreePages(shape.pages)
        self._in_hand = Signal.like(self.page, name="page_in_hand")
        self._write(m, write_beat, write_fill, free)
        page = self._read(m, read_beat, read_fill)
        m.d.comb += [free.release.valid.eq(self.freed), free.release.p.eq(page)]
        return m

    def _write(self, m: Module, beats: memory.WritePort, fills: memory.WritePort, free: FreePages) -> None:
        i, page, row, overflowed = self.i, self._in_hand, Signal(range(self._rows)), Signal()
        ends, turns = i.valid & i.p.last, i.valid & ~i.p.last & (row == self._rows - 1)
        m.d.comb += [
            beats.en.eq(i.valid),
            beats.addr.eq(Cat(row, page)),
            beats.data.eq(i.p.data),
            fills.en.eq(i.valid),
            fills.addr.eq(page),
            *copy(fills.data, i.p, top=Cat(i.p.top, row), next=free.page),
            self.stored.eq(ends & ~i.p.drop & free.available & ~overflowed),
            free.take.eq(turns & free.available | self.stored),
            free.commit.eq(self.stored),
            free.undo.eq(ends & ~self.stored),
        ]
        with m.If(i.valid):
            m.d.sync += row.eq(Mux(i.p.last, 0, row + 1))
            m.d.sync += overflowed.eq(~i.p.last & (overflowed | turns & ~free.available))
        with m.If(free.take):
            m.d.sync += page.eq(free.page)
        with m.If(free.undo):
            m.d.sync += page.eq(self.page)
        with m.If(self.stored):
            m.d.sync += self.page.eq(free.page)

    def _read(self, m: Module, beats: memory.ReadPort, fills: memory.ReadPort) -> Value:
        """Returns the page that it is in. Its fill is read again in every cycle, until it is whole."""
        job, fill, byte_bits = self.job, fills.data, exact_log2(self._shape.beat_bytes)
        page, row = Signal.like(self.page, name="read_page"), Signal(range(self._rows), name="read_row")
        whole, keeps, marks = Signal(), Signal(), Signal(struct(top=byte_bits, last=1, bad=1))
        left = Signal(WORD_BITS + 2 - byte_bits)  # beats, after the next
        leaves = self.reads & (row == fill.top[byte_bits:])
        m.d.comb += [
            self.reads.eq(self.busy & whole & self.go),
            self.ends.eq(leaves & fill.last),
            self.freed.eq(leaves & ~keeps),
            job.ready.eq(~self.busy | self.ends),
            fills.addr.eq(Mux(job.ready, job.p.page, Mux(leaves, fill.next, page))),
            beats.addr.eq(Cat(row, page)),
            *copy(self.o, marks, data=beats.data),
        ]
        m.d.sync += [
            page.eq(fills.addr),
            whole.eq(fills.addr != self._in_hand),
            *copy(marks, bad=fill.bad, last=self.ends, top=Mux(leaves, fill.top, -1)),
        ]
        with m.If(self.reads):
            m.d.sync += [row.eq(Mux(leaves, 0, row + 1)), left.eq(left - 1)]
            m.d.sync += self.nearly.eq(self.nearly | (left <= NEARLY))
        with m.If(job.ready):
            m.d.sync += self.busy.eq(job.valid)
        with m.If(fire(job)):
            more = job.p.words[byte_bits - 2 :]
            m.d.sync += [keeps.eq(job.p.keeps), left.eq(more), self.nearly.eq(more < NEARLY)]
        return page
