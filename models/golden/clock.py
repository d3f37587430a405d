"""The time that timers see."""

import math

from verbena.models.spec.registers import TICK_NS


class Clock:
    def __init__(self, clock_mhz: float = 1000) -> None:
        self.now_ns: float = 0
        self._cycle_ns = 1000 / clock_mhz
        self.nominal_tick = math.ceil(TICK_NS * clock_mhz / 1000)
        self.tick = self.nominal_tick
        """The TICK register."""

    @property
    def cycle(self) -> float:
        return self.now_ns / self._cycle_ns

    def ns(self, cycles: float) -> float:
        return cycles * self._cycle_ns

    def scaled(self, nominal_ns: int) -> float:
        """How long a wait really lasts at the present prescaler."""
        return nominal_ns * max(self.tick, 1) / self.nominal_tick

    def until(self, *deadlines_ns: float | None) -> int | None:
        """How long from now until the first of these, if there is any."""
        first = min((each for each in deadlines_ns if each is not None), default=math.inf)
        return None if first == math.inf else max(0, math.ceil(first - self.now_ns))
