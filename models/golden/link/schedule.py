"""When each VL's flow-control packet is due."""

from collections.abc import Sequence

from verbena.models.golden.clock import Clock
from verbena.models.golden.link.credits import CreditReceiver
from verbena.models.spec.port import REPEAT_NS, UPDATE_NS


class Schedule:
    """A repeat falls due as time passes, but is no deadline, so that idle time costs nothing to simulate."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due: dict[int, None] = {}
        """VLs, in the order in which they fell due."""
        self._looked_ns = clock.now_ns

    def restart(self, vls: int) -> None:
        self._due = dict.fromkeys(range(vls))

    def take(self, receivers: Sequence[CreditReceiver]) -> int | None:
        """The next VL that is due, of those in use."""
        now, before = self._clock.now_ns, self._looked_ns
        repeat, update = (now // period != before // period for period in (REPEAT_NS, UPDATE_NS))
        self._looked_ns = now
        for vl, receiver in enumerate(receivers):
            if repeat or (receiver.moved and (update or receiver.moved_far)):
                self._due[vl] = None
        for vl in self._due:
            del self._due[vl]
            return vl
        return None

    def deadline_ns(self, receivers: Sequence[CreditReceiver]) -> float | None:
        moved = any(receiver.moved for receiver in receivers)
        return (self._clock.now_ns // UPDATE_NS + 1) * UPDATE_NS if moved else None
