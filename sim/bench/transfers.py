"""Flows of WRITEs, READs and SENDs, in which every byte is compared with its source."""

from collections.abc import Sequence

from verbena.sim import verbs
from verbena.sim.bench.flow import Flow, VerificationError, ready
from verbena.sim.bench.plan import Operation, Plan
from verbena.sim.host.memory import Bytes

_OPCODES = {
    Operation.WRITE: verbs.WrOpcode.RDMA_WRITE,
    Operation.READ: verbs.WrOpcode.RDMA_READ,
    Operation.SEND: verbs.WrOpcode.SEND,
}


class Transfers(Flow):
    """A message has the same place in `source` and `sink`."""

    def _aim(self, wr: verbs.SendWR) -> None:
        wr.opcode, wr.remote_addr = _OPCODES[self._plan.operation], self._far.addr + self._offset(wr.wr_id)

    def _check(self, number: int, got: Bytes) -> None:
        start = self._offset(number)
        sent = self.source.array[start : start + len(got)]
        if sent.tobytes() != got.tobytes():
            where = int((sent != got).argmax())
            raise VerificationError(f"byte {where} of message {number} is {got[where]}, not {sent[where]}")


class Sends(Transfers):
    """It also keeps the receive queues full, and checks their completions."""

    def __init__(self, plan: Plan, local: Sequence[verbs.QP], remote: Sequence[verbs.QP], seed: int) -> None:
        super().__init__(plan, local, remote, seed)
        self._received = 0
        self._expected = list(range(plan.qps))  # By QP, its next receive to complete, and to post.
        self._unposted = list(range(plan.qps))
        for lane in range(plan.qps):
            self._post_receives(lane, at_least=1)

    @property
    def done(self) -> bool:
        return super().done and self._received == self.completed

    def poll(self) -> None:
        super().poll()
        for wc in ready(self._remote[0].recv_cq):
            lane = wc.wr_id % self._plan.qps
            if wc.wr_id >= self._plan.iters:
                raise VerificationError(f"received more messages than were sent: {wc}")
            if (wc.wr_id, wc.byte_len) != (self._expected[lane], self._plan.size):
                raise VerificationError(f"expected message {self._expected[lane]}, but received {wc}")
            self._expected[lane] += self._plan.qps
            self._received += 1
            self._post_receives(lane, at_least=self._batch)

    def _post_receives(self, lane: int, at_least: int) -> None:
        qp, step = self._remote[lane], self._plan.qps
        if qp.rq.room >= at_least:
            numbers = range(self._unposted[lane], self._plan.iters, step)[: qp.rq.room]
            qp.post_recv([verbs.RecvWR([self._place(self._far, number)], wr_id=number) for number in numbers])
            self._unposted[lane] += len(numbers) * step
