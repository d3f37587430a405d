"""The event queue and the CQs. What the model gives them waits until the RTL takes it."""

from collections import defaultdict, deque
from dataclasses import dataclass

from verbena.models.golden.completions import Arm, CompletionQueues
from verbena.models.golden.events import Events
from verbena.models.spec.codes import Cause, EventKind
from verbena.testbench.scoreboard.mismatch import require


@dataclass(eq=False)
class OwedEvent:
    kind: int
    number: int
    cause: Cause = Cause.NONE
    after: tuple = ()
    """Promises that must be kept first."""
    optional: bool = False
    causes: frozenset = frozenset()
    """Those that raced to fail the QP, of which the event may name any."""

    def __str__(self):
        return f"the event {EventKind(self.kind).name} of {self.number:#x}"


class WatchedEvents(Events):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.owed = []
        self._causes = defaultdict(deque)

    def post(self, kind, number, cause=Cause.NONE):
        self.owed.append(OwedEvent(kind, number, cause))

    def allow(self, kind, number):
        """An event that depends on a race."""
        self.owed.append(OwedEvent(kind, number, optional=True))

    def find(self, kind, number):
        """One that is optional may be left from a race long past, so the others come first."""
        owed = [each for each in self.owed if (each.kind, each.number) == (kind, number)]
        return min(owed, key=lambda each: each.optional, default=None)

    def joined(self, kind, number):
        event = self.find(kind, number)
        require(event, f"an event of kind {kind} is raised for {number:#x}, and none is owed")
        landed = all(promise.failed or not promise.missing for promise in event.after)
        require(landed, f"{event} is raised before its CQE has landed")
        self.owed.remove(event)
        super().post(kind, number, event.cause)
        if kind == EventKind.QP_FAILED:
            self._causes[number].append(event.causes)

    def causes(self, number):
        """Those that a QP's oldest unread failure may name. Call it once for each."""
        return self._causes[number].popleft() if self._causes[number] else ()

    def debt(self):
        self.owed = [event for event in self.owed if not event.optional]
        return self.owed and str(self.owed[0])


class WatchedCqs(CompletionQueues):
    def __init__(self, shadow, *parts):
        super().__init__(*parts)
        self._shadow = shadow
        self.due = deque()

    def post(self, completion):
        self.due.append(completion)

    def take(self, cqn):
        require(self.due, "a CQ takes a completion although none is due")
        completion = self.due.popleft()
        require(
            completion.cqn == cqn, f"CQ {cqn} takes a completion, and the next is for CQ {completion.cqn}"
        )
        super().post(completion)
        return completion

    def debt(self):
        return self.due and f"a completion's way into CQ {self.due[0].cqn}"

    def _notify(self, cqn, cq, arm):
        armed = cq.armed
        super()._notify(cqn, cq, arm)
        if armed and not cq.armed:
            cause = cq.consumed if arm is Arm.ALL else cq.solicited - 1
            self.events.owed[-1].after = self._shadow.promised_at(cq.ring.address(cause))
