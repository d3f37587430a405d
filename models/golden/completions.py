"""Completion queues."""

from collections import Counter
from dataclasses import dataclass

from verbena.models.golden.host import BusError, Dma, Ring, unwrap_index
from verbena.models.spec.rings import CQE, INDEX_BITS


@dataclass
class CompletionQueue:
    ring: Ring
    produced: int = 0
    consumed: int = 0
    overflowed: bool = False


class CompletionQueues:
    def __init__(self, dma: Dma, counters: Counter[str]) -> None:
        self.dma, self.counters = dma, counters
        self.queues: dict[int, CompletionQueue] = {}

    def set(self, cqn: int, size_log: int, valid: int, ring: int) -> None:
        if valid:
            self.queues[cqn] = CompletionQueue(Ring(ring, size_log, CQE.size))
        else:
            self.queues.pop(cqn, None)

    def release(self, cqn: int, index: int) -> None:
        """The driver has consumed the entries before `index`."""
        if cq := self.queues.get(cqn):
            cq.consumed = unwrap_index(index, cq.consumed)

    def post(self, cqn: int, wqe: int, **fields: int) -> bool:
        """Writes the CQE of the WQE with count `wqe`. False if it is lost."""
        cq = self.queues.get(cqn)
        if cq and cq.produced - cq.consumed >= 1 << cq.ring.size_log:
            cq.overflowed = True
        if cq is None or cq.overflowed:
            self.counters["cq_overflow"] += 1
            return False
        position, cq.produced = cq.produced, cq.produced + 1
        passes = position >> cq.ring.size_log
        entry = CQE.pack(index=wqe % (1 << INDEX_BITS), phase=1 - passes % 2, **fields)
        try:
            self.dma.write(cq.ring.address(position), entry)
        except BusError:
            return False
        return True
