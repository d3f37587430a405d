"""One direction of a benchmark's traffic: posts the messages, and has each checked when it completes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from verbena.sim import verbs
from verbena.sim.bench.plan import BATCH, DEPTH, Plan
from verbena.sim.host.memory import Bytes


class VerificationError(Exception):
    """A message was not delivered as sent."""


class Flow(ABC):
    """Message `n` goes on QP `n % qps`, and brings bytes from `source` to place `n % slots` of `sink`.

    At its completion that place is checked and cleared, so stale data cannot pass for new.
    """

    def __init__(self, plan: Plan, local: Sequence[verbs.QP], remote: Sequence[verbs.QP], seed: int) -> None:
        self._plan, self._local, self._remote = plan, local, remote
        self._near = verbs.MR(local[0].pd, plan.slots * plan.stride)
        self._far = verbs.MR(remote[0].pd, plan.slots * plan.stride)
        fetches = plan.operation.fetches
        self.source, self.sink = (self._far, self._near) if fetches else (self._near, self._far)
        self.source.array[:] = np.random.default_rng(seed).integers(1, 256, self.source.length, np.uint8)

        self.posted = self.completed = 0
        self._every, self._slots, self._stride = plan.signal_every, plan.slots, plan.stride
        self._batch = min(BATCH, self._every) if plan.qps == 1 else 1
        self._unchecked = list(range(plan.qps))  # By QP, its oldest message not known to be complete.
        self._credit, self._since_signal = DEPTH, 0
        self._refunds: dict[int, int] = {}

    @property
    def done(self) -> bool:
        return self.completed == self._plan.iters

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
        for wc in ready(self._local[0].send_cq):
            self._credit += self._refunds.pop(wc.wr_id)
            lane = wc.wr_id % self._plan.qps
            for number in range(self._unchecked[lane], wc.wr_id + 1, self._plan.qps):
                start = self._offset(number)
                got = self.sink.array[start : start + self._plan.size]
                self._check(number, got)
                got[:] = 0
                self.completed += 1
            self._unchecked[lane] = wc.wr_id + self._plan.qps

    def finish(self) -> None:
        if self.sink.array.any():
            where = int(self.sink.array.argmax())
            raise VerificationError(f"byte {where} of the buffer was written outside any message, or late")

    @abstractmethod
    def _aim(self, wr: verbs.SendWR) -> None:
        """Fills in what the message does, and where."""

    @abstractmethod
    def _check(self, number: int, got: Bytes) -> None:
        """Raises unless the message brought the right bytes."""

    def _request(self, number: int) -> verbs.SendWR:
        plan = self._plan
        turn, lane = divmod(number, plan.qps)
        self._since_signal += 1
        # Staggered, so that one in `every` is signalled both on each QP and overall.
        if signaled := (turn + lane + 1) % self._every == 0 or number + plan.qps >= plan.iters:
            self._refunds[number], self._since_signal = self._since_signal, 0
        wr = verbs.SendWR(
            sg_list=[self._place(self._near, number)],
            rkey=self._far.rkey,
            send_flags=verbs.SendFlags.SIGNALED if signaled else 0,
            wr_id=number,
        )
        self._aim(wr)
        return wr

    def _offset(self, number: int) -> int:
        return number % self._slots * self._stride

    def _place(self, region: verbs.MR, number: int) -> verbs.SGE:
        return verbs.SGE(region.addr + self._offset(number), self._plan.size, region.lkey)


def ready(cq: verbs.CQ) -> list[verbs.WC]:
    done = cq.poll() if cq.pending else []
    for wc in done:
        if wc.status != verbs.WcStatus.SUCCESS:
            raise VerificationError(f"message {wc.wr_id} completed with {wc.status.name} on {cq.context}")
    return done
