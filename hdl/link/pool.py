"""The receive pool: one memory that holds whole frames for every lane."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.link.pages import FreePages, LaneLists
from verbena.hdl.stream.beats import beat_layout, keep_through, top_byte
from verbena.hdl.stream.ram import ram

PAGE_BYTES = 64
"""InfiniBand's credit block, so that a count of pages is a count of credits for any mix of sizes."""

_FILL = data.StructLayout({"top": exact_log2(PAGE_BYTES), "last": 1})
"""The last byte that a page holds, and whether its frame ends there."""


class ReceivePool(wiring.Component):
    """Stores frames as they arrive, and passes on those that are accepted and fit.

    `lane` and `accept` count on a frame's last beat, and in that cycle `committed` tells whether the frame is
    kept. Any other frame leaves no trace, however long it was. `i` never stalls.

    A frame is a linked list of pages, and a lane is those lists end to end, so any lane can fill the whole
    pool. `free` counts the pages that the next frame can have, and `occupancy` those of each lane.
    Each page is `released` as it is read.

    `o` serves the lanes in turn, a whole frame each, one beat a cycle. A frame's first beat comes `LATENCY`
    cycles after its last went in, at the earliest. Bytes outside `keep` are as they arrived.
    """

    LATENCY = 3

    def __init__(self, width: int, *, size: int, lanes: int) -> None:
        if size < 4 * PAGE_BYTES or size & size - 1:
            raise ValueError(f"size is {size}; it must be a power of two, at least {4 * PAGE_BYTES}")
        if not 1 <= lanes <= 16:
            raise ValueError(f"lanes is {lanes}; it must be from 1 to 16")
        self._width, self._pages, self._lanes = width, size // PAGE_BYTES, lanes
        self._page_beats = 8 * PAGE_BYTES // width
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(width, lane=4, accept=1), always_ready=True)),
                "committed": Out(1),
                "o": Out(stream.Signature(beat_layout(width, lane=4))),
                "released": Out(
                    stream.Signature(data.StructLayout({"lane": range(lanes)}), always_ready=True)
                ),
                "free": Out(range(self._pages)),
                "occupancy": Out(data.ArrayLayout(range(self._pages), lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pages = self._pages
        write_beat, read_beat = ram(m, "beats", self._width, pages * self._page_beats)
        write_fill, read_fill = ram(m, "fills", _FILL, pages)
        write_link, read_link = ram(m, "links", range(pages), pages)
        m.submodules.free_pages = free = FreePages(pages)
        m.submodules.lists = lists = LaneLists(pages, self._lanes)

        self._write(m, write_beat, write_fill, write_link, free, lists)
        lane = self._read(m, read_beat, read_fill, read_link, free, lists)

        m.d.comb += self.free.eq(free.count)
        m.d.sync += [self.released.valid.eq(free.release.valid), self.released.p.lane.eq(lane)]
        for number, held in enumerate(self.occupancy):
            gained = Mux(self.committed & (lists.push.p.lane == number), free.taken + 1, 0)
            m.d.sync += held.eq(held + gained - (free.release.valid & (lane == number)))
        return m

    def _write(
        self,
        m: Module,
        beats: memory.WritePort,
        fills: memory.WritePort,
        links: memory.WritePort,
        free: FreePages,
        lists: LaneLists,
    ) -> None:
        """Fills a page that is already in hand, and takes another whenever it is done with one.

        Knowing the next page that early, a frame links its own pages on other beats than its last, which
        leaves that beat's write for the link from the frame before.
        """
        beat = self.i.p
        page = Signal(range(self._pages))
        first_page = Signal(range(self._pages))
        row = Signal(range(self._page_beats))
        overflowed = Signal()
        ends = self.i.valid & beat.last
        turns = self.i.valid & ~beat.last & (row == self._page_beats - 1)

        m.d.comb += [
            beats.en.eq(self.i.valid),
            beats.addr.eq(Cat(row, page)),
            beats.data.eq(beat.data),
            fills.en.eq(self.i.valid),
            fills.addr.eq(page),
            fills.data.top.eq(Cat(top_byte(beat.keep), row)),
            fills.data.last.eq(beat.last),
            links.en.eq(turns | self.committed & lists.joins),
            links.addr.eq(Mux(beat.last, lists.tail, page)),
            links.data.eq(Mux(beat.last, first_page, free.page)),
            self.committed.eq(ends & beat.accept & free.available & ~overflowed),
            free.take.eq(turns & free.available | self.committed),
            free.commit.eq(self.committed),
            free.undo.eq(ends & ~self.committed),
            lists.push.valid.eq(self.committed),
            lists.push.p.lane.eq(beat.lane),
            lists.push.p.first.eq(first_page),
            lists.push.p.last.eq(page),
        ]
        with m.If(self.i.valid):
            m.d.sync += row.eq(Mux(beat.last, 0, row + 1))
            # With no page to turn to, the rest of the frame overwrites the one in hand.
            m.d.sync += overflowed.eq(~beat.last & (overflowed | turns & ~free.available))
        with m.If(free.take):
            m.d.sync += page.eq(free.page)
        with m.If(free.undo):
            m.d.sync += page.eq(first_page)
        with m.If(self.committed):
            m.d.sync += first_page.eq(free.page)

    def _read(
        self,
        m: Module,
        beats: memory.ReadPort,
        fills: memory.ReadPort,
        links: memory.ReadPort,
        free: FreePages,
        lists: LaneLists,
    ) -> Value:
        """Walks the small tables a cycle ahead of the big one, and returns the lane that it is in."""
        walking = Signal()
        lane = Signal(range(self._lanes))
        page, row = (
            Signal(range(self._pages), name="read_page"),
            Signal(range(self._page_beats), name="read_row"),
        )
        byte_bits = exact_log2(self._width // 8)
        fill = fills.data

        output_free = ~self.o.valid | self.o.ready
        page_ends = row == fill.top[byte_bits:]
        frame_ends = page_ends & fill.last
        leaves_page = walking & output_free & page_ends
        between_frames = ~walking | output_free & frame_ends

        upcoming = Signal.like(page)
        m.d.comb += [
            lists.pop.ready.eq(between_frames),
            lists.link.eq(links.data),
            upcoming.eq(Mux(~walking | fill.last, lists.pop.p.first, links.data)),
            *(port.addr.eq(upcoming) for port in (fills, links)),
            *(port.en.eq(~walking | leaves_page) for port in (fills, links)),
            free.release.valid.eq(leaves_page),
            free.release.p.eq(page),
        ]
        with m.If(walking & output_free):
            m.d.sync += row.eq(Mux(page_ends, 0, row + 1))
        with m.If(fills.en):
            m.d.sync += page.eq(upcoming)
        with m.If(between_frames):
            m.d.sync += [walking.eq(lists.pop.valid), lane.eq(lists.pop.p.lane)]

        keep = Signal(self._width // 8)
        last = Signal()
        out_lane = Signal(4)
        with m.If(output_free):
            m.d.sync += [
                self.o.valid.eq(walking),
                keep.eq(keep_through(fill.top[:byte_bits] | (~page_ends).replicate(byte_bits))),
                last.eq(frame_ends),
                out_lane.eq(lane),
            ]
        m.d.comb += [
            beats.en.eq(output_free),
            beats.addr.eq(Cat(row, page)),
            self.o.p.eq(Cat(beats.data, keep, last, out_lane)),
        ]
        return lane
