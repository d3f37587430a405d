"""The counters."""

from collections.abc import Iterable, Sequence
from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out


class Counters(wiring.Component):
    """Adds up what every block's `count` port gives, by name. Every counter must have a source."""

    def __init__(self, names: Iterable[str], sources: Sequence[data.View]) -> None:
        self._steps = {
            name: [source[name] for source in sources if name in source.shape().members] for name in names
        }
        if silent := [name for name, steps in self._steps.items() if not steps]:
            raise ValueError(f"nothing raises these counters: {', '.join(silent)}")
        super().__init__({"values": Out(32).array(len(self._steps))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for value, (name, steps) in zip(self.values, self._steps.items(), strict=True):
            most = sum((1 << len(each)) - 1 for each in steps)
            step, total = Signal(range(most + 1), name=f"{name}_step"), Signal(32, name=name)
            m.d.sync += [step.eq(sum(steps)), total.eq(total + step)]
            m.d.comb += value.eq(total)
        return m
