"""The pauses that a port sends and those that it obeys, each with its watchdog.

Both follow a clock. Call `review` once it has reached `deadline_ns`, and after changing a setting.
"""

import math
from collections import Counter
from collections.abc import Mapping

from verbena.models.golden.clock import Clock
from verbena.models.golden.lossless.priorities import Priorities, members

_ROUNDING = 1e-3
"""Of a quantum."""


class PauseSender:
    def __init__(self, priorities: Priorities, clock: Clock, counters: Counter[str]) -> None:
        self._priorities, self._clock, self._counters = priorities, clock, counters
        self.quanta = 0xFFFF
        self.refresh_ns = self.mute_after_ns = math.inf
        self.pausing, self.muted = 0, False
        self.wanted = self.told = 0
        """The priorities to pause, and those that the last frame paused."""
        self.is_due, self.deadline_ns = False, math.inf
        self._since_ns = self._told_ns = 0.0

    def follow(self, pausing: int) -> None:
        """These lanes now hold too much."""
        if not self.pausing:
            self._since_ns = self._clock.now_ns
        self.pausing = pausing
        self.review()

    def unmute(self) -> None:
        self.muted, self._since_ns = False, self._clock.now_ns
        self.review()

    def take(self) -> dict[int, int] | None:
        """The times in the pause frame that is due, if one is."""
        if not self.is_due:
            return None
        times = {each: self.quanta * (self.wanted >> each & 1) for each in members(self.wanted | self.told)}
        self.told, self._told_ns = self.wanted, self._clock.now_ns
        self._counters["tx_pause"] += 1
        self.review()
        return times

    def review(self) -> None:
        now = self._clock.now_ns
        mute_ns = self._since_ns + self.mute_after_ns if self.pausing and not self.muted else math.inf
        if mute_ns <= now:
            self.muted, mute_ns = True, math.inf
            self._counters["tx_pause_storms"] += 1
        self.wanted = 0 if self.muted else self._priorities.lossless_in(self.pausing)
        refresh_ns = self._told_ns + self.refresh_ns if self.wanted else math.inf
        self.is_due = self.wanted != self.told or refresh_ns <= now
        self.deadline_ns = mute_ns if self.is_due else min(mute_ns, refresh_ns)


class PauseReceiver:
    def __init__(self, priorities: Priorities, clock: Clock, counters: Counter[str]) -> None:
        self._priorities, self._clock, self._counters = priorities, clock, counters
        self.quantum_ns = self.storm_after_ns = math.inf
        self.calm_ns = 0.0
        self.paused = self.storming = 0
        self.deadline_ns = math.inf
        self._left: dict[int, float] = {}
        """The quanta of each priority that has any."""
        self._reviewed_ns = clock.now_ns
        self._changed_ns: dict[int, float] = {}
        """When each lane was last paused or resumed."""

    def obey(self, times: Mapping[int, int]) -> None:
        """A PFC frame has arrived."""
        self.review()
        self._counters["rx_pause"] += 1
        self._left |= times
        self.review()

    def review(self) -> None:
        while self.deadline_ns < self._clock.now_ns:
            self._review_at(self.deadline_ns)
        self._review_at(self._clock.now_ns)

    def _review_at(self, now: float) -> None:
        priorities, passed = self._priorities, (now - self._reviewed_ns) / self.quantum_ns
        lossless = (
            (each, left - passed) for each, left in self._left.items() if priorities.is_lossless(each)
        )
        self._left, self._reviewed_ns = {each: left for each, left in lossless if left > _ROUNDING}, now
        paused = sum({1 << priorities.lanes[each] for each in self._left})
        self._changed_ns |= dict.fromkeys(members(paused ^ self.paused), now)
        self.paused = paused
        if self.storm_after_ns == math.inf:
            self.storming = 0
        deadlines = [self._watch(lane, now) for lane in members(paused ^ self.storming)]
        deadlines += [now + left * self.quantum_ns for left in self._left.values()]
        self.deadline_ns = min(deadlines, default=math.inf)

    def _watch(self, lane: int, now: float) -> float:
        """Starts or ends the storm of a lane that is on its way to that, or else says when."""
        paused = self.paused >> lane & 1
        due = self._changed_ns[lane] + (self.storm_after_ns if paused else self.calm_ns)
        if due > now:
            return due
        self.storming ^= 1 << lane
        self._counters["rx_pause_storms"] += paused
        return math.inf
