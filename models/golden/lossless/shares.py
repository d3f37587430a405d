"""Shares the link among the lanes: strict priority, then ETS by deficit round robin."""

from collections.abc import Collection

from verbena.models.spec.ethernet import LANE_SHARE

BYTES_PER_WEIGHT = 64


class Shares:
    def __init__(self, lanes: int) -> None:
        self.weights = [LANE_SHARE.record.decode(LANE_SHARE.reset())["weight"]] * lanes
        self.strict = [0] * lanes
        self.credits = [0] * lanes
        """The bytes that each lane has left of this round. An idle one saves up no more than a round's."""
        self._last = lanes - 1

    def choose(self, ready: Collection[int]) -> int | None:
        """Of the lanes that have a frame and are not paused, the one that is to send."""
        if strict := [lane for lane in ready if self.strict[lane]]:
            return max(strict)
        if weighted := [lane for lane in ready if self.weights[lane]]:
            self._start_rounds(min(self._rounds_owed(lane) for lane in weighted))
            ready = [lane for lane in weighted if self.credits[lane] > 0]
        return min(ready, key=lambda lane: (lane <= self._last, lane), default=None)

    def charge(self, lane: int, size: int) -> None:
        """A lane has sent a frame of so many bytes."""
        if not self.strict[lane]:
            self._last = lane
            self.credits[lane] -= size if self.weights[lane] else 0

    def _rounds_owed(self, lane: int) -> int:
        return -self.credits[lane] // (BYTES_PER_WEIGHT * self.weights[lane]) + 1

    def _start_rounds(self, rounds: int) -> None:
        for lane, weight in enumerate(self.weights if rounds > 0 else ()):
            share = BYTES_PER_WEIGHT * weight
            self.credits[lane] = min(self.credits[lane] + rounds * share, share)
