"""Steers an output by its port's pauses and shares, and discards what is for a lane in a storm."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from verbena.hdl.link.eth.port import turns
from verbena.hdl.stream.beats import delayed
from verbena.hdl.stream.flow import copy, lowest, named
from verbena.hdl.switch.eth.marker import movement
from verbena.hdl.switch.eth.shapes import core_shape, port_shape
from verbena.hdl.switch.layouts import pages_of
from verbena.hdl.switch.output import dispatcher
from verbena.models.spec.switch import SwitchParameters


class Dispatcher(wiring.Component):
    def __init__(self, params: SwitchParameters) -> None:
        super().__init__(
            {
                "core": Out(dispatcher(core_shape(params), ticket=0)),
                "turns": Out(turns(port_shape(params))),
                "leaves": Out(movement(params)),
                "discarded": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        core, link, matched = self.core, self.turns, self.core.matched
        able = core.wanted & ~link.paused
        judged = delayed(m, able, 1, name="was_able")
        allowed = named(m, "allowed", able & judged & ~link.barred)
        m.d.comb += [
            link.wanting.eq(core.wanted),
            core.clear.eq(Mux(core.room, ~link.paused, 0)),
            core.discard.eq(link.storming.bit_select(matched.p.lane, 1)),
        ]
        m.d.sync += [
            core.choice.eq(lowest(allowed[::-1])[::-1]),
            link.charge.valid.eq(matched.valid),
            *copy(link.charge.p, matched.p, frame_bytes=Cat(Const(2, 2), matched.p.words)),
            *copy(self.leaves, matched.p, blocks=Mux(matched.valid, pages_of(matched.p.words), 0)),
            self.discarded.eq(matched.valid & core.discard),
        ]
        return m
