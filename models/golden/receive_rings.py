"""The rings that receives are posted to: a QP's own, and the shared ones."""

from dataclasses import dataclass

from verbena.models.golden.events import Events
from verbena.models.golden.host import Ring, unwrap_index
from verbena.models.spec.codes import EventKind


@dataclass(eq=False)
class ReceiveRing:
    """Receives are counted without bound: `posted` by the driver, then `taken` by messages."""

    ring: Ring
    posted: int = 0
    taken: int = 0

    def doorbell(self, index: int) -> None:
        self.posted = unwrap_index(index, self.posted)

    def take(self) -> int:
        self.taken += 1
        return self.taken - 1


@dataclass(eq=False, kw_only=True)
class SharedRing(ReceiveRing):
    """An SRQ."""

    srqn: int
    context: int
    events: Events
    limit: int = 0

    def take(self) -> int:
        index = super().take()
        if self.posted - self.taken < self.limit:
            self.limit = 0
            self.events.post(EventKind.SRQ_LIMIT, self.srqn)
        return index
