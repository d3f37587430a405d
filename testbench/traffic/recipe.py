"""The constraints on a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from verbena.models.spec.codes import QpType, WrOpcode

MTUS = (256, 512, 1024, 2048, 4096)
SERVICES = {QpType.RC: 3, QpType.UC: 1, QpType.UD: 1}
OPERATIONS = {
    WrOpcode.RDMA_WRITE: 20,
    WrOpcode.RDMA_WRITE_WITH_IMM: 10,
    WrOpcode.SEND: 15,
    WrOpcode.SEND_WITH_IMM: 10,
    WrOpcode.RDMA_READ: 20,
    WrOpcode.ATOMIC_CMP_AND_SWP: 5,
    WrOpcode.ATOMIC_FETCH_AND_ADD: 10,
    WrOpcode.LOCAL_INV: 3,
    WrOpcode.SEND_WITH_INV: 4,
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    connections: int
    """Pairs of QPs."""
    messages: int
    """Work requests in all, shared evenly among the send queues."""
    window: int = 64
    """The most that are outstanding at once."""
    typical: int = 1500
    largest: int = 10_000
    """In bytes. Most sizes are exponential with the mean `typical`. Others are tiny, or end a packet."""
    mtus: Sequence[int] = MTUS
    services: Mapping[QpType, float] = field(default_factory=SERVICES.copy)
    operations: Mapping[WrOpcode, float] = field(default_factory=OPERATIONS.copy)
    """Both are weights."""
    shared: float = 0.3
    """The chance that a QP is on an SRQ."""
    loopback: float = 0.15
    """The chance that both QPs of a pair are on one node."""
    late: float = 0.3
    """The chance that a receive is posted some time after its message."""
    pauses: float = 0.02
    """The chance that a message is followed by a spell in SQD."""
    remakes: float = 0.01
    """The chance that it is followed by the destruction of some pair, which is then made again."""
    faults: float = 0
    """The chance that a frame is dropped, corrupted, duplicated, delayed or reordered."""
    timeout: int = 5
    """The ACK timeout's code."""
    poll_ns: float = 0
    """The least time between looks at the CQs. With 0, data is checked as soon as its completion lands."""

    @classmethod
    def drawn(cls, choose, **fixed):
        """A recipe that is itself random, so that seeds differ in kind and not only in detail."""

        def some(weights):
            kept = choose.sample(list(weights), choose.randint(1, len(weights)))
            return weights if choose.random() < 0.5 else {key: weights[key] for key in kept}

        drawn = {
            "connections": choose.choice([1, 2, 4, 8, 24]),
            "window": choose.choice([4, 16, 64, 256]),
            "typical": choose.choice([40, 400, 1500, 4000]),
            "mtus": choose.sample(MTUS, choose.randint(1, len(MTUS))),
            "services": some(SERVICES),
            "operations": some(OPERATIONS),
            "shared": choose.choice([0, 0.3, 1]),
            "loopback": choose.choice([0, 0.15, 0.5]),
            "late": choose.choice([0, 0.1, 0.6]),
            "pauses": choose.choice([0, 0.02, 0.1]),
            "remakes": choose.choice([0, 0.01, 0.04]),
            "faults": choose.choice([0, 0.01, 0.05]),
        }
        return cls(**drawn | fixed)

    def size(self, choose, mtu):
        size, kind = int(choose.expovariate(1 / self.typical)), choose.random()
        if kind < 0.2:
            size = max(round(size / mtu) * mtu + choose.randrange(-1, 2), 0)
        elif kind < 0.4:
            size %= 130
        return min(size, self.largest)
