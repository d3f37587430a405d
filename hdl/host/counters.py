"""The counters."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from verbena.models.spec.counters import COUNTERS


class Counters(wiring.Component):
    """Adds up the pulses of every block's `count` port, by name. Every counter must have a source."""

    def __init__(self, sources: Sequence[data.View]) -> None:
        self._pulses = {
            name: [source[name] for source in sources if name in source.shape().members] for name in COUNTERS
        }
        if silent := [name for name, pulses in self._pulses.items() if not pulses]:
            raise ValueError(f"nothing raises these counters: {', '.join(silent)}")
        super().__init__({"values": Out(32).array(len(COUNTERS))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for value, (name, pulses) in zip(self.values, self._pulses.items(), strict=True):
            step, total = Signal(range(len(pulses) + 1), name=f"{name}_step"), Signal(32, name=name)
            m.d.sync += [step.eq(sum(pulses)), total.eq(total + step)]
            m.d.comb += value.eq(total)
        return m
