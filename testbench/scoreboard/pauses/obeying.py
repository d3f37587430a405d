"""The pauses that a port must obey, and what may leave in spite of them."""

import math
from collections import Counter, defaultdict

from verbena.models.golden.clock import Clock
from verbena.models.golden.lossless import PauseReceiver
from verbena.models.golden.lossless.priorities import members
from verbena.models.spec.switch import SwitchParameters
from verbena.testbench.scoreboard.mismatch import require

REACTION_CYCLES = 48
OUTPUT_QUEUE_BYTES = 8192
"""A switch's."""
OUTPUT_QUEUE_BEATS = 64
"""An HCA's, beside one more frame."""


class Obeying:
    """The port's pauses last no less than those of `least`, and no longer than those of `most`.

    The first is also slower to storm and quicker to calm down. Their clock counts cycles, not nanoseconds.
    """

    def __init__(self, priorities, params):
        self._clock, self._in_switch = Clock(), isinstance(params, SwitchParameters)
        self.least, self.most = (PauseReceiver(priorities, self._clock, Counter()) for _ in range(2))
        self._beat_bytes = params.beat_bytes
        self._stopped_at, self._left = {}, Counter()
        """For each lane that is surely stopped: since when, and the bytes that it has sent too late."""
        self._held, self._freed_at = 0, defaultdict(lambda: -math.inf)
        """The lanes that may be stopped, and when each last ceased to be one of them."""

    def configure(self, quantum, storm_after, calm, tick):
        """All in cycles."""
        least, most, late = self.least, self.most, tick + REACTION_CYCLES
        least.quantum_ns = most.quantum_ns = quantum
        least.storm_after_ns, least.calm_ns = storm_after + late, calm - 2 * REACTION_CYCLES
        most.storm_after_ns, most.calm_ns = storm_after - REACTION_CYCLES, calm + late
        self._review()

    def advance(self, cycle):
        while (due := min(self.least.deadline_ns, self.most.deadline_ns)) <= cycle:
            self._clock.now_ns = due
            self._review()
        self._clock.now_ns = max(self._clock.now_ns, cycle)
        if self._held or self.most.paused:
            self._review()

    def obey(self, times):
        doubt = REACTION_CYCLES / self.least.quantum_ns
        self.least.obey({priority: quanta - 1 - doubt for priority, quanta in times.items()})
        self.most.obey({priority: quanta + doubt for priority, quanta in times.items()})
        self._review()

    def may_have_held(self, lane, since):
        return bool(self._held >> lane & 1) or self._freed_at[lane] >= since

    def sent(self, lane, size, first_cycle):
        stopped_at = self._stopped_at.get(lane, math.inf)
        if first_cycle <= stopped_at + REACTION_CYCLES:
            return
        before = self._left[lane]
        self._left[lane] += size
        require(
            before + size <= OUTPUT_QUEUE_BYTES
            if self._in_switch
            else before <= OUTPUT_QUEUE_BEATS * self._beat_bytes,
            f"lane {lane} has sent {before + size} bytes despite the pause of cycle {stopped_at:.0f}",
        )

    def _review(self):
        least, most, now = self.least, self.most, self._clock.now_ns
        least.review()
        most.review()
        stopped = members(least.paused & ~most.storming)
        self._stopped_at = {lane: self._stopped_at.get(lane, now) for lane in stopped}
        self._left = Counter({lane: self._left[lane] for lane in stopped})
        held = most.paused & ~least.storming
        self._freed_at |= dict.fromkeys(members(self._held & ~held), now)
        self._held = held
