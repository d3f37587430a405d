"""Completion queues."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from verbena.models.golden.events import Events
from verbena.models.golden.host import BusError, Dma, Ring
from verbena.models.spec.codes import EventKind
from verbena.models.spec.rings import CQE, INDEX_BITS


class Arm(IntEnum):
    """Which entries raise an event. Each takes in those before it."""

    NONE = 0
    SOLICITED = 1
    ALL = 2


@dataclass(frozen=True)
class Completion:
    cqn: int
    fields: dict[str, int]
    """Of the CQE, but for its phase."""
    solicited: bool
    on_loss: Callable[[], None]


@dataclass
class CompletionQueue:
    ring: Ring
    context: int
    produced: int = 0
    consumed: int = 0
    solicited: int = 0
    """What `produced` was after the last solicited entry."""
    armed: Arm = Arm.NONE
    overflowed: bool = False


class CompletionQueues:
    def __init__(self, dma: Dma, events: Events, counters: Counter[str]) -> None:
        self.dma, self.events, self.counters = dma, events, counters
        self.queues: dict[int, CompletionQueue] = {}

    def set(self, cqn: int, size_log: int, valid: int, context: int, ring: int) -> None:
        if valid:
            self.queues[cqn] = CompletionQueue(Ring(ring, size_log, CQE.size), context)
        else:
            self.queues.pop(cqn, None)

    def doorbell(self, cqn: int, index: int, arm: Arm) -> None:
        """The driver has consumed the entries before `index`. An index too far on is a lap behind."""
        cq = self.queues[cqn]
        consumed = cq.produced - (cq.produced - index) % (1 << INDEX_BITS)
        if cq.solicited <= cq.consumed:
            cq.solicited = consumed
        cq.consumed, cq.armed = consumed, max(cq.armed, arm)
        self._notify(cqn, cq, arm)

    def post(self, completion: Completion) -> None:
        cq = self.queues.get(completion.cqn)
        if cq and cq.produced - cq.consumed >= 1 << cq.ring.size_log:
            cq.overflowed = True
        if cq is None or cq.overflowed:
            self.counters["cq_overflow"] += 1
            completion.on_loss()
            return
        position, cq.produced = cq.produced, cq.produced + 1
        if completion.solicited:
            cq.solicited = cq.produced
        passes = position >> cq.ring.size_log
        try:
            self.dma.write(cq.ring.address(position), CQE.pack(phase=1 - passes % 2, **completion.fields))
        except BusError:
            completion.on_loss()
        self._notify(completion.cqn, cq, cq.armed)

    def _notify(self, cqn: int, cq: CompletionQueue, arm: Arm) -> None:
        if arm and (cq.produced if arm is Arm.ALL else cq.solicited) > cq.consumed:
            cq.armed = Arm.NONE
            self.events.post(EventKind.COMPLETION, cqn)
