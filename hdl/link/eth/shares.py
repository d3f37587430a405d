"""Enhanced transmission selection: strict priority, and then deficit round robin."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.link.framing import OFFSET_BITS
from verbena.hdl.records import layout_of, pulses
from verbena.hdl.stream.beats import delayed, extra_stages
from verbena.hdl.stream.flow import lowest, named
from verbena.models.spec.ethernet import LANE_SHARE

ROUND_BYTES = 64
"""For each unit of weight, or a beat if that is more. So a lane that sends alone runs up no debt."""


def load(lanes: int) -> dict[str, Any]:
    return {"lane": range(lanes), "frame_bytes": OFFSET_BITS}


class Shares(wiring.Component):
    """Says, a cycle late, which lanes are `barred` for the sake of others that are `able` to send.

    Overdrafts are remembered, so a frame may be `charged` some cycles after it was chosen. A round takes a
    cycle.
    """

    def __init__(self, lanes: int, width: int) -> None:
        self._width = width
        super().__init__(
            {
                "settings": In(data.ArrayLayout(layout_of(LANE_SHARE.record), lanes)),
                "able": In(lanes),
                "charged": In(pulses(load(lanes))),
                "barred": Out(lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        able, charged = self.able, self.charged
        credits = [Signal(signed(OFFSET_BITS + 4), name=f"credit_{lane}") for lane in range(len(able))]
        strict = named(m, "strict", able & Cat(each.strict for each in self.settings))
        counted = Cat(~each.strict & each.weight.any() for each in self.settings)
        counted = delayed(m, counted, 1, name="counted")
        weighted = named(m, "weighted", able & counted)
        funded = named(m, "funded", weighted & Cat(~credit[-1] for credit in credits))

        with m.If(strict.any()):
            m.d.sync += self.barred.eq(~lowest(strict[::-1])[::-1])
        with m.Elif(funded.any()):
            m.d.sync += self.barred.eq(~funded)
        with m.Elif(weighted.any()):
            m.d.sync += self.barred.eq(~Mux(weighted == lowest(weighted), weighted, 0))
        with m.Else():
            m.d.sync += self.barred.eq(0)

        unit, extra = exact_log2(max(ROUND_BYTES, self._width // 8)), extra_stages(self._width)
        for lane, (credit, settings) in enumerate(zip(credits, self.settings, strict=True)):
            earned = Mux(~funded.any() & credit[-1], settings.weight, 0).shift_left(unit)
            # One that fills another's gaps earns less than it spends. Its debt stops halfway to a wrap.
            pays = counted[lane] & (credit[-2:] != 0b10)
            paid = Mux(charged.valid & (charged.p.lane == lane) & pays, charged.p.frame_bytes, 0)
            m.d.sync += credit.eq(credit - delayed(m, paid, extra, name=f"paid_{lane}") + earned)
        return m
