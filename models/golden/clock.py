"""The time that timers see."""

import math

from verbena.models.spec.registers import TICK_NS


class Clock:
    def __init__(self, clock_mhz: float) -> None:
        self.now_ns: float = 0
        self.nominal_tick = math.ceil(TICK_NS * clock_mhz / 1000)
        self.tick = self.nominal_tick
        """The TICK register."""

    def scaled(self, nominal_ns: int) -> float:
        """How long a wait really lasts at the present prescaler."""
        return nominal_ns * max(self.tick, 1) / self.nominal_tick
