"""How much of a receive buffer each lane may hold: dynamic thresholds."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.records import layout_of
from verbena.models.spec.ethernet import ALPHA_ONE, BUFFER, LANE_BUFFER


class Limits(wiring.Component):
    """A lane is `full` at its limit, and `crowded` from then until it has fallen well below it."""

    def __init__(self, lanes: int, blocks: int) -> None:
        super().__init__(
            {
                "held": In(data.ArrayLayout(range(blocks), lanes)),
                "buffer": In(layout_of(BUFFER.record)),
                "settings": In(data.ArrayLayout(layout_of(LANE_BUFFER.record), lanes)),
                "full": Out(lanes),
                "crowded": Out(lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bits = len(self.buffer.shared)
        total, free = Signal.like(self.held[0], name="total"), Signal(bits)
        left = self.buffer.shared - total
        m.d.sync += [total.eq(sum(self.held)), free.eq(Mux(left < 0, 0, left))]
        for lane, (held, settings) in enumerate(zip(self.held, self.settings, strict=True)):
            share, limit = Signal(bits + 1, name=f"share_{lane}"), Signal(bits + 2, name=f"limit_{lane}")
            scaled = (free << settings.alpha)[ALPHA_ONE:]
            m.d.sync += [
                share.eq(Mux(settings.alpha.any(), scaled[:bits] | scaled[bits:].any() << bits, 0)),
                limit.eq(settings.reserved + share),
                self.full[lane].eq(held.any() & (held >= limit)),
            ]
            with m.If(held.any() & (held >= limit)):
                m.d.sync += self.crowded[lane].eq(1)
            with m.Elif(~held.any() | (held + self.buffer.resume <= limit)):
                m.d.sync += self.crowded[lane].eq(0)
        return m
