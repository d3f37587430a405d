"""Shared receive queues."""

from collections.abc import Iterable

from verbena.models.spec import registers
from verbena.models.spec.registers import Command
from verbena.sim.host.driver import SharedQueue
from verbena.sim.verbs.mr import PD
from verbena.sim.verbs.objects import Resource, opened, require
from verbena.sim.verbs.posting import checked_log, post, recv_wqe
from verbena.sim.verbs.types import RecvWR, checked


class SRQ(Resource):
    """Receives for any number of QPs. `max_wr` becomes the size of the ring `rq`."""

    def __init__(self, pd: PD, max_wr: int = 128) -> None:
        self.pd, self.context = opened(pd, PD), pd.context
        self._node = node = pd._node
        require(node.params, "responder", "an SRQ")
        log = checked_log("max_wr", max_wr)
        self.handle = node._srqs.pick("handle", None)
        self.rq = SharedQueue(repr(self), node.memory, self._ring, log)
        self.max_wr, self.dma = self.rq.size, self.rq.dma
        node._events.forget(node._srqs, self.handle)
        self._run(Command.SET_SRQ, valid=1)
        node._srqs.add(self.handle, self)

    def __repr__(self) -> str:
        return f"SRQ {self.handle} of {self.context}"

    def post_recv(self, wr: RecvWR | Iterable[RecvWR]) -> None:
        """Like `QP.post_recv`."""
        self._check_open()
        post(self.rq, RecvWR, recv_wqe, wr)

    def modify(self, *, srq_limit: int) -> None:
        """Asks for one SRQ_LIMIT_REACHED event when a message leaves fewer receives than this. 0 disarms."""
        self._check_open()
        self._run(Command.ARM_SRQ, valid=1, limit=checked("srq_limit", srq_limit, 0, self.max_wr))

    def _ring(self, index: int) -> None:
        self._node.driver.write(
            registers.SRQ_DOORBELL, context=self.context.index, srqn=self.handle, index=index
        )

    def _run(self, command: Command, **fields: int) -> None:
        fields |= {"size_log": self.rq.log, "context": self.context.index, "ring": self.dma.bus_address()}
        self._node._run(command, registers.SRQ, srqn=self.handle, **fields)

    def _destroy(self) -> None:
        node = self._node
        self._check_unused(qp for qp in node._qps if qp.srq is self)
        self._run(Command.SET_SRQ, valid=0)
        node.memory.unmap(self.dma)
        node._events.retire(node._srqs, self.handle)
        node._srqs.remove(self.handle)
