"""DCQCN for one QP, in floating point."""

import math
from collections.abc import Mapping
from typing import Self

from verbena.models.golden.settings import Settings
from verbena.models.spec import congestion as c

VISIT_CYCLES = 16
"""The least time between two visits that `advance` makes."""
_FRACTION = 65536
_MOST_PERIODS = 255


class Dcqcn:
    """Times are in cycles and rates in the registers' unit. `rate` is 0 while the QP is not paced.

    >>> dcqcn = Dcqcn.of({"LINE_RATE": 8000, "DCQCN_ALPHA": 0x8000_0000, "DCQCN_CUT": 1 << 24,
    ...                   "DCQCN_ALPHA_TIMER": 1000, "DCQCN_TIMER": 1000, "DCQCN_BYTES": 10**6})
    >>> dcqcn.notify(100), dcqcn.advance(2500)
    ([(100, 6000.0)], [(1100, 7000.0), (2100, 7500.0)])
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.rate = self.target = self.alpha = 0.0
        self.timer_periods = self.byte_periods = self.hyper_steps = 0
        self.cut_wanted = self.notified_in_period = self.increased = False
        self.alpha_since = self.timer_since = 0.0
        self.counted = 0
        """The bytes in the byte counter's present period."""
        self.cut_at = self._visited_at = -math.inf

    @classmethod
    def of(cls, words: Mapping[str, int]) -> Self:
        """From the values of LINE_RATE and the DCQCN registers, by their names. Any left out is 0."""
        registers = {each.name: each for each in c.REGISTERS}
        settings = Settings(c.REGISTERS)
        for name, word in words.items():
            if name not in registers:
                raise ValueError(f"there is no register {name!r}; choose from {', '.join(registers)}")
            settings.write(registers[name], 0, registers[name].record.decode(word))
        return cls(settings)

    # Each of these gives the changes of rate up to its time, as pairs of a cycle and the new rate.

    def advance(self, cycle: float) -> list[tuple[float, float]]:
        """Time passes, with a visit whenever something falls due."""
        changes = []
        while (due := self.next_visit) <= cycle:
            changes += self.visit(due)
        return changes

    def notify(self, cycle: float) -> list[tuple[float, float]]:
        """A CNP arrives."""
        changes = self.advance(cycle)
        self.take_cnp(cycle)
        return changes + self.visit(cycle)

    def send(self, cycle: float, size: int) -> list[tuple[float, float]]:
        """The QP issues a packet that costs so many bytes."""
        changes = self.advance(cycle)
        self.counted += size
        return changes + (self.visit(cycle) if self.rate and self._counter_is_out else [])

    def visit(self, cycle: float) -> list[tuple[float, float]]:
        """The pacer visits a paced QP."""
        before, self._visited_at = self.rate, cycle
        if cycle >= self.alpha_due:
            self.end_alpha_period(cycle)
        increases = [cycle >= self.timer_due, self._counter_is_out]
        if increases[0]:
            self.end_timer_period(cycle)
        if increases[1]:
            self.end_byte_period()
        if cycle >= self.cut_due:
            self.cut(cycle)
        elif any(increases):
            self.end_if_recovered()
        return [] if self.rate == before else [(cycle, self.rate)]

    # When things fall due

    @property
    def alpha_due(self) -> float:
        return self.alpha_since + self.settings[c.DCQCN_ALPHA_TIMER]["cycles"]

    @property
    def timer_due(self) -> float:
        return self.timer_since + self.settings[c.DCQCN_TIMER]["cycles"]

    @property
    def cut_due(self) -> float:
        return self.cut_at + self.settings[c.DCQCN_CUT]["cycles"] if self.cut_wanted else math.inf

    @property
    def _counter_is_out(self) -> bool:
        return self.counted >= self.settings[c.DCQCN_BYTES]["bytes"]

    @property
    def next_change(self) -> float:
        """The rate stays as it is until then, but for CNPs and packets."""
        due = -math.inf if self._counter_is_out else min(self.timer_due, self.cut_due)
        return max(due, self._visited_at + VISIT_CYCLES) if self.rate else math.inf

    @property
    def next_visit(self) -> float:
        alpha_due = max(self.alpha_due, self._visited_at + VISIT_CYCLES)
        return min(alpha_due, self.next_change) if self.rate else math.inf

    # The steps of a visit

    def take_cnp(self, cycle: float) -> None:
        if not self.rate:
            self.rate = self.target = max(self._line_rate, 1)
            self.alpha = self.settings[c.DCQCN_ALPHA]["initial"] / _FRACTION
            self.alpha_since = self.timer_since = cycle
            self.counted, self.cut_at = 0, -math.inf
        self.cut_wanted = self.notified_in_period = True

    def end_alpha_period(self, cycle: float) -> None:
        timer = self.settings[c.DCQCN_ALPHA_TIMER]
        self._move_alpha(bool(timer["periodic"]) and self.notified_in_period)
        self.notified_in_period = False
        self.alpha_since = max(self.alpha_due, cycle - timer["cycles"])

    def end_timer_period(self, cycle: float) -> None:
        self.timer_since = max(self.timer_due, cycle - self.settings[c.DCQCN_TIMER]["cycles"])
        self.timer_periods = min(self.timer_periods + 1, _MOST_PERIODS)
        self._increase()

    def end_byte_period(self) -> None:
        period = self.settings[c.DCQCN_BYTES]["bytes"]
        self.counted = min(self.counted - period, period)
        self.byte_periods = min(self.byte_periods + 1, _MOST_PERIODS)
        self._increase()

    def cut(self, cycle: float) -> None:
        settings = self.settings
        if settings[c.DCQCN_CUT]["clamp"] or self.increased:
            self.target = self.rate
        kept = 1 - self.alpha / 2 ** settings[c.DCQCN_CUT]["shift"]
        self.rate = max(self.rate * kept, settings[c.DCQCN_FLOOR]["rate"], 1)
        self.timer_periods = self.byte_periods = self.hyper_steps = self.counted = 0
        self.cut_at = self.timer_since = cycle
        self.cut_wanted = self.increased = False
        if not settings[c.DCQCN_ALPHA_TIMER]["periodic"]:
            self._move_alpha(True)
            self.alpha_since = cycle

    def end_if_recovered(self) -> None:
        if not self.cut_wanted and self._line_rate - self.rate <= self._line_rate / 256:
            self.rate = 0

    def _move_alpha(self, congested: bool) -> None:
        self.alpha += (congested - self.alpha) * self.settings[c.DCQCN_ALPHA]["gain"] / _FRACTION

    def _increase(self) -> None:
        threshold = self.settings[c.DCQCN_TIMER]["threshold"]
        if min(self.timer_periods, self.byte_periods) > threshold:
            self.hyper_steps += 1
            self.target += self.hyper_steps * self.settings[c.DCQCN_HYPER]["rate"]
        elif max(self.timer_periods, self.byte_periods) > threshold:
            self.target += self.settings[c.DCQCN_ADDITIVE]["rate"]
        self.target = min(self.target, self._line_rate)
        self.rate = (self.rate + self.target) / 2
        self.increased = True

    @property
    def _line_rate(self) -> int:
        return self.settings[c.LINE_RATE]["rate"]
