"""Makes the work requests."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.records import flow, pulses
from verbena.hdl.stream.flow import load
from verbena.hdl.streamer.layouts import OFFSET_BITS, PLACE_BITS, TERMS, entry, message, row_bits, work
from verbena.models.spec.rings import INDEX_BITS
from verbena.models.spec.streamer import BLOCK_LOG, StreamerParameters

ASK_GAP_US = 4
KEEP_ALIVE_US = 1000


class Poster(wiring.Component):
    """Posts a message in four cycles, once the server's ring has room for it.

    It learns of that room by a READ, one at a time: often while the ring seems over half full, and else
    seldom, to notice a server that has gone. While `flushing`, messages pass without room.
    """

    def __init__(self, params: StreamerParameters) -> None:
        self._params = params
        super().__init__(
            {
                "i": In(flow(message(params))),
                "o": Out(pulses(work(params), entry(params))),
                "posted": Out(INDEX_BITS),
                "consumed": In(pulses(blocks=PLACE_BITS)),
                "answered": In(1),
                "asking": Out(1),
                "terms": In(TERMS),
                "open": In(1),
                "flushing": In(1),
                "restart": In(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        i, o, terms = self.i, self.o, self.terms
        place, after, consumed, used = (
            Signal(PLACE_BITS, name=name) for name in ("place", "after", "consumed", "used")
        )
        ring, slot, mask = Signal(OFFSET_BITS + 1), Signal(OFFSET_BITS), Signal(OFFSET_BITS)
        m.d.sync += [
            ring.eq(Cat(terms.ring_log == BLOCK_LOG + n for n in range(len(ring)))),
            mask.eq(Cat(terms.ring_log > BLOCK_LOG + n for n in range(len(mask)))),
            slot.eq(Cat(terms.message_log == BLOCK_LOG + n for n in range(len(i.p.length) - BLOCK_LOG))),
        ]
        with m.If(self.consumed.valid):
            m.d.sync += consumed.eq(self.consumed.p.blocks)

        row, fits, crowded, asks = Signal(row_bits(self._params)), Signal(), Signal(), Signal()
        wants_word = self._time_to_ask(m, crowded, asks)
        load(m, o, i.p, row=row, offset=place & mask, last=i.p.imm.last, asks=asks)
        m.d.sync += [o.valid.eq(asks | i.ready), self.posted.eq(self.posted + o.valid)]
        with m.FSM():
            with m.State("PICK"):
                blocks = i.p.length[BLOCK_LOG:] + i.p.length[:BLOCK_LOG].any()
                m.d.sync += after.eq(place + Mux(terms.sends, slot, blocks))
                with m.If(wants_word):
                    m.d.comb += asks.eq(1)
                    m.d.sync += crowded.eq(0)
                with m.Elif(i.valid):
                    m.next = "MEASURE"
            with m.State("MEASURE"):
                m.d.sync += used.eq(after - consumed)
                m.next = "JUDGE"
            with m.State("JUDGE"):
                m.d.sync += [fits.eq(used <= ring), crowded.eq(used > ring[1:])]
                m.next = "POST"
            with m.State("POST"):
                with m.If(fits | self.flushing):
                    m.d.comb += i.ready.eq(1)
                    m.d.sync += [place.eq(after), row.eq(i.p.end)]
                m.next = "PICK"
        with m.If(self.restart):
            m.d.sync += [place.eq(0), consumed.eq(0), crowded.eq(0), self.posted.eq(0)]
        return m

    def _time_to_ask(self, m: Module, crowded: Signal, asks: Signal) -> Any:
        gap, patience = (round(us * self._params.clock_mhz) for us in (ASK_GAP_US, KEEP_ALIVE_US))
        quiet, rested, due = Signal(range(patience + 1)), Signal(), Signal()
        m.d.sync += quiet.eq(quiet + 1)
        with m.If(quiet == gap):
            m.d.sync += rested.eq(1)
        with m.If(quiet == patience):
            m.d.sync += due.eq(1)
        with m.If(self.answered):
            m.d.sync += self.asking.eq(0)
        with m.If(asks | self.restart):
            m.d.sync += [quiet.eq(0), rested.eq(0), due.eq(0), self.asking.eq(asks)]
        return self.open & ~self.asking & (crowded & rested | due)
