"""The event queue, and the interrupt that announces it."""

from collections import Counter, deque

from verbena.models.golden.clock import Clock
from verbena.models.spec.codes import Cause, EventKind
from verbena.models.spec.registers import EVENT, IRQ_MODERATION, TICK_NS


class Events:
    def __init__(self, depth: int, clock: Clock, counters: Counter[str]) -> None:
        self.depth, self.clock, self.counters = depth, clock, counters
        self.moderation = IRQ_MODERATION.record.decode(0)
        self.queue: deque[tuple[int, float]] = deque()
        """Each event as EVENT gives it, and when it came."""
        self._risen = False

    def post(self, kind: EventKind, number: int, cause: Cause = Cause.NONE) -> None:
        if len(self.queue) < self.depth:
            word = EVENT.record.encode(kind=kind, number=number, cause=cause, valid=1)
            self.queue.append((word, self.clock.now_ns))
        else:
            self.counters["event_overflow"] += 1

    def pop(self) -> int:
        self._risen = self.irq and len(self.queue) > 1
        return self.queue.popleft()[0] if self.queue else 0

    def moderate(self, limits: dict[str, int]) -> None:
        self._risen, self.moderation = self.irq, limits

    @property
    def irq(self) -> bool:
        return bool(self.queue) and self.deadline_ns is None

    @property
    def deadline_ns(self) -> float | None:
        """When `irq` will rise, if events wait and it has yet to."""
        if not self.queue or self._risen or len(self.queue) >= self.moderation["events"]:
            return None
        due = self.queue[0][1] + self.clock.scaled(self.moderation["ticks"] * TICK_NS)
        return due if due > self.clock.now_ns else None
