"""A QP's receives, from the packet that takes one until it completes."""

from collections import deque
from dataclasses import dataclass, field

from verbena.models.golden.context import Context
from verbena.models.golden.host import Ring
from verbena.models.golden.receive_rings import ReceiveRing
from verbena.models.golden.regions import BufferList
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.rings import SLOT_BYTES


@dataclass(eq=False)
class Receive:
    index: int
    address: int
    """Of its WQE."""
    kept: BufferList | None = None
    """An SRQ's slot may be used again while its receive is being filled, so it is read only once."""


@dataclass(frozen=True)
class Received:
    """How a receive ended."""

    status: WcStatus
    results: dict[str, int] = field(default_factory=dict)


class ReceiveQueue:
    def __init__(self, qp: Context) -> None:
        self.qp = qp
        self.own = ReceiveRing(Ring(qp.attributes.rq_ring, qp.attributes.rq_log))
        self.held: Receive | None = None
        """Taken by a message that has not ended."""
        self.ended: deque[Received] = deque()
        self.retired = 0
        self._borrowed: deque[int] = deque()
        """The index of each unfinished receive from the SRQ."""

    @property
    def source(self) -> ReceiveRing | None:
        """None for an SRQ that has been destroyed."""
        attributes = self.qp.attributes
        return self.qp.shared.srqs.get(attributes.srqn) if attributes.shared else self.own

    @property
    def available(self) -> int:
        """How many are posted and not used up."""
        source = self.source
        return (source.posted - source.taken if source else 0) + (self.held is not None)

    @property
    def unfinished(self) -> int:
        """How many a flush would complete."""
        return len(self._borrowed) if self.qp.attributes.shared else self.own.posted - self.retired

    @property
    def oldest(self) -> int:
        """The index of the next to complete."""
        return self._borrowed[0] if self.qp.attributes.shared else self.retired

    def hold(self) -> Receive:
        """The receive that is held, which is the next one if none was."""
        if self.held is None:
            source = self.source
            assert source is not None
            index = source.take()
            self.held = Receive(index, source.ring.address(index))
            if source is not self.own:
                self._borrowed.append(index)
        return self.held

    def buffers(self, receive: Receive) -> BufferList:
        buffers = receive.kept or BufferList.unpack(self.qp.shared.dma.read(receive.address, SLOT_BYTES))
        if self.qp.attributes.shared:
            receive.kept = buffers
        return buffers

    def retire(self) -> None:
        self._complete(self.ended.popleft())

    def flush(self) -> None:
        self._complete(Received(WcStatus.WR_FLUSH_ERR))

    def _complete(self, received: Received) -> None:
        self.qp.complete(self.oldest, received.status, receive=True, **received.results)
        self.retired += 1
        if self.qp.attributes.shared:
            self._borrowed.popleft()
