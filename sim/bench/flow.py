"""One direction of a benchmark's traffic: posts the messages and checks every byte of each."""

from collections.abc import Sequence

import numpy as np

from verbena.sim import verbs
from verbena.sim.bench.plan import BATCH, DEPTH, Operation, Plan

_OPCODES = {
    Operation.WRITE: verbs.WrOpcode.RDMA_WRITE,
    Operation.READ: verbs.WrOpcode.RDMA_READ,
    Operation.SEND: verbs.WrOpcode.SEND,
}


class VerificationError(Exception):
    """A message was not delivered as sent."""


class Flow:
    """Message `n` goes on QP `n % qps`, from place `n % slots` of `source` to the same place of `sink`.

    At its completion the two are compared and the sink is cleared, so stale data cannot pass for new.
    """

    def __init__(self, plan: Plan, local: Sequence[verbs.QP], remote: Sequence[verbs.QP], seed: int) -> None:
        self._plan, self._local, self._remote = plan, local, remote
        self._near = verbs.MR(local[0].pd, plan.slots * plan.stride)
        self._far = verbs.MR(remote[0].pd, plan.slots * plan.stride)
        reads = plan.operation == Operation.READ
        self.source, self.sink = (self._far, self._near) if reads else (self._near, self._far)
        self.source.array[:] = np.random.default_rng(seed).integers(1, 256, self.source.length, np.uint8)

        self.posted = self.completed = self._received = 0
        self._every, self._slots, self._stride = plan.signal_every, plan.slots, plan.stride
        self._batch = min(BATCH, self._every) if plan.qps == 1 else 1
        self._unchecked = list(range(plan.qps))  # By QP, its oldest message not known to be complete.
        self._credit, self._since_signal = DEPTH, 0
        self._refunds: dict[int, int] = {}
        self._expected = list(range(plan.qps))  # By QP, its next receive to complete, and to post.
        self._unposted = list(range(plan.qps))
        if plan.operation == Operation.SEND:
            for lane in range(plan.qps):
                self._post_receives(lane, at_least=1)

    @property
    def done(self) -> bool:
        sends = self._plan.operation == Operation.SEND
        return self.completed == self._plan.iters and self._received == (self.completed if sends else 0)

    def post(self) -> None:
        """Posts all that there is room for."""
        plan = self._plan
        while count := min(self._batch, plan.iters - self.posted):
            qp, reused = self._local[self.posted % plan.qps], self.posted + count - 1 - self._slots
            if count > min(self._credit, qp.sq.room) or reused >= self._unchecked[reused % plan.qps]:
                return
            qp.post_send([self._request(self.posted + step) for step in range(count)])
            self.posted += count
            self._credit -= count

    def poll(self) -> None:
        for wc in _ready(self._local[0].send_cq):
            self._credit += self._refunds.pop(wc.wr_id)
            lane = wc.wr_id % self._plan.qps
            for number in range(self._unchecked[lane], wc.wr_id + 1, self._plan.qps):
                self._check(number)
            self._unchecked[lane] = wc.wr_id + self._plan.qps
        for wc in _ready(self._remote[0].recv_cq):
            lane = wc.wr_id % self._plan.qps
            if (wc.wr_id, wc.byte_len) != (self._expected[lane], self._plan.size):
                raise VerificationError(f"expected message {self._expected[lane]}, but received {wc}")
            self._expected[lane] += self._plan.qps
            self._received += 1
            self._post_receives(lane, at_least=self._batch)

    def finish(self) -> None:
        if self.sink.array.any():
            where = int(self.sink.array.argmax())
            raise VerificationError(f"byte {where} of the buffer was written outside any message, or late")

    def _request(self, number: int) -> verbs.SendWR:
        plan = self._plan
        turn, lane = divmod(number, plan.qps)
        self._since_signal += 1
        # Staggered, so that one in `every` is signalled both on each QP and overall.
        if signaled := (turn + lane + 1) % self._every == 0 or number + plan.qps >= plan.iters:
            self._refunds[number], self._since_signal = self._since_signal, 0
        return verbs.SendWR(
            _OPCODES[plan.operation],
            [self._place(self._near, number)],
            remote_addr=self._far.addr + number % self._slots * self._stride,
            rkey=self._far.rkey,
            send_flags=verbs.SendFlags.SIGNALED if signaled else 0,
            wr_id=number,
        )

    def _post_receives(self, lane: int, at_least: int) -> None:
        qp, step = self._remote[lane], self._plan.qps
        if qp.rq.room >= at_least:
            numbers = range(self._unposted[lane], self._plan.iters, step)[: qp.rq.room]
            qp.post_recv([verbs.RecvWR([self._place(self._far, number)], wr_id=number) for number in numbers])
            self._unposted[lane] += len(numbers) * step

    def _place(self, region: verbs.MR, number: int) -> verbs.SGE:
        return verbs.SGE(region.addr + number % self._slots * self._stride, self._plan.size, region.lkey)

    def _check(self, number: int) -> None:
        start = number % self._slots * self._stride
        sent, got = (region.array[start : start + self._plan.size] for region in (self.source, self.sink))
        if sent.tobytes() != got.tobytes():
            where = int((sent != got).argmax())
            raise VerificationError(f"byte {where} of message {number} is {got[where]}, not {sent[where]}")
        got[:] = 0
        self.completed += 1


def _ready(cq: verbs.CQ) -> list[verbs.WC]:
    done = cq.poll() if cq.pending else []
    for wc in done:
        if wc.status != verbs.WcStatus.SUCCESS:
            raise VerificationError(f"message {wc.wr_id} completed with {wc.status.name} on {cq.context}")
    return done
