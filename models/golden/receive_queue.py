"""The receive queue."""

from collections import deque
from dataclasses import dataclass, field

from verbena.models.golden.context import Context
from verbena.models.golden.host import Ring, unwrap_index
from verbena.models.golden.regions import Buffer
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.rings import RECV_WQE


@dataclass(frozen=True)
class Received:
    """How a receive ended."""

    status: WcStatus
    results: dict[str, int] = field(default_factory=dict)


class ReceiveQueue:
    """Receives are counted without bound: `posted` by the driver, `taken` by messages, then `retired`."""

    def __init__(self, qp: Context) -> None:
        self.qp = qp
        self.posted = self.taken = self.retired = 0
        self.ended: deque[Received] = deque()

    def doorbell(self, index: int) -> None:
        self.posted = unwrap_index(index, self.posted)

    def buffer(self, index: int) -> Buffer:
        address = Ring(self.qp.attributes.rq_ring, self.qp.attributes.rq_log).address(index)
        wqe = RECV_WQE.unpack(self.qp.shared.dma.read(address, RECV_WQE.size))
        return Buffer(wqe["lkey"], wqe["address"], wqe["length"])

    def retire(self) -> None:
        received = self.ended.popleft()
        self.qp.complete(self.retired, received.status, receive=True, **received.results)
        self.retired += 1

    def flush(self) -> None:
        self.qp.complete(self.retired, WcStatus.WR_FLUSH_ERR, receive=True)
        self.retired += 1
