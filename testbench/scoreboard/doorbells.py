"""Follows doorbells. Those of QPs, of CQs and of SRQs each keep their order."""

from collections import deque

from verbena.models.golden.doorbells import CQ_DOORBELLS, QP_DOORBELLS
from verbena.models.spec.registers import RECV_DOORBELL
from verbena.testbench.scoreboard.mismatch import require


class Doorbells:
    def __init__(self, world):
        self._world = world
        self._qps, self._cqs, self._srqs = self._queues = deque(), deque(), deque()

    def rung(self, doorbell):
        register = doorbell.register
        queue = (
            self._qps if register in QP_DOORBELLS else self._cqs if register in CQ_DOORBELLS else self._srqs
        )
        queue.append(doorbell)
        self.drop_bad()

    def qp(self, slot, receive, index):
        doorbell, world = self._next(self._qps), self._world
        rung = (world.qps.slot(doorbell.number), doorbell.register is RECV_DOORBELL, doorbell.index)
        require(rung == (slot, receive, index), f"another doorbell is taken than the next, {doorbell}")
        world.watches[slot].doorbell(receive, index)
        self.drop_bad()

    def cq(self, slot):
        doorbell = self._next(self._cqs)
        require(doorbell.number == slot, f"another doorbell is taken than the next, {doorbell}")
        doorbell.take(self._world.qps)
        self.drop_bad()

    def srq(self, slot, index):
        doorbell = self._next(self._srqs)
        rung = (doorbell.number, doorbell.index)
        require(rung == (slot, index), f"another doorbell is taken than the next, {doorbell}")
        doorbell.take(self._world.qps)
        self.drop_bad()

    def drop_bad(self):
        for queue in self._queues:
            while queue and not queue[0].is_good(self._world.qps):
                queue.popleft()
                self._world.count("bad_doorbell")

    def debt(self):
        return next((f"the taking of {queue[0]}" for queue in self._queues if queue), None)

    def _next(self, queue):
        require(queue, "a doorbell is taken that was not rung, or that is a bad one")
        return queue.popleft()
