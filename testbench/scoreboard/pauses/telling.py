"""The pause frames that a port sends: well formed, called for, and repeated in time."""

import math
from typing import NamedTuple

from verbena.models.golden.lossless.priorities import members
from verbena.models.wire import pause_frame, pause_times
from verbena.models.wire.compare import bytes_difference
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES, History
from verbena.testbench.scoreboard.mismatch import mismatch, require


class Terms(NamedTuple):
    """The settings that a pause frame follows. Times are in cycles."""

    mac: int
    quanta: int
    lanes: tuple
    """The lossless priorities of each, as a mask."""
    refresh: float
    mute_after: float
    """At the latest."""

    def priorities(self, lanes):
        return sum(self.lanes[lane] for lane in members(lanes))


class Telling:
    def __init__(self, terms):
        self.terms, self._former = terms, History()
        self.told = 0
        """The priorities that the last frame paused."""
        self._told_at = self._earliest_repeat = -math.inf
        self._since = math.inf
        """From when the watchdog has surely been running."""
        self._overtaken = 0

    def configure(self, cycle, terms, unmutes):
        if terms != self.terms:
            self._former.end(cycle, self.terms)
            self.terms, self._told_at, self._earliest_repeat = terms, cycle, -math.inf
        if unmutes and self.told:
            self._since = cycle

    def pause(self, frame, cycle, horizon, too_full):
        """It was made no earlier than `horizon`. Since then the lanes `too_full` may have been pausing."""
        times = pause_times(frame)
        require(times is not None, f"a MAC control frame is sent that is no pause: {frame[:16].hex(' ')}")
        require(times, "a pause frame enables no priority")
        settings = [self.terms, *self._former.since(horizon)]
        paused = sum(1 << priority for priority, quanta in times.items() if quanta)
        if not paused and not self.terms.quanta:  # Nothing tells such a pause from a resume.
            self.told = 0
            return
        if frame not in (frames := [self._frame(terms, paused) for terms in settings]):
            raise mismatch("a pause frame differs", bytes_difference("frame", frames[0], frame))
        require(
            any(paused == terms.priorities(_lanes_of(terms, paused) & too_full) for terms in settings),
            f"priorities {members(paused)} are paused, and only lanes {members(too_full)} may be full",
        )
        require(
            paused != self.told or cycle >= self._earliest_repeat,
            f"a pause is repeated before cycle {self._earliest_repeat:.0f}",
        )
        require(
            not paused or horizon <= self._since + self.terms.mute_after,
            f"a port that has been pausing since cycle {self._since} is not muted",
        )
        self._since = min(self._since, cycle) if paused & self.told else cycle if paused else math.inf
        self.told, self._told_at, self._overtaken = paused, cycle, 0
        self._earliest_repeat = horizon + self.terms.refresh
        self._former.forget(horizon)

    def other_frame(self, first_cycle):
        """One may already have been chosen when the pause fell due."""
        self._overtaken += self._is_overdue(first_cycle)
        require(self._overtaken <= 1, f"frames overtake {self._refresh}")

    def idle(self, cycle):
        require(not self._is_overdue(cycle), f"an idle link lacks {self._refresh}")

    def rest(self, too_full):
        stuck = members(self.told & ~self.terms.priorities(too_full))
        require(not stuck, f"the port has come to rest without resuming priorities {stuck}")

    def _is_overdue(self, cycle):
        return bool(self.told) and cycle > self._told_at + self.terms.refresh + LAG_CYCLES

    @property
    def _refresh(self):
        return f"the refresh of the pause of cycle {self._told_at}"

    def _frame(self, terms, paused):
        times = {each: terms.quanta * (paused >> each & 1) for each in members(paused | self.told)}
        return pause_frame(terms.mac, times)


def _lanes_of(terms, priorities):
    return sum(1 << lane for lane, own in enumerate(terms.lanes) if own & priorities)
