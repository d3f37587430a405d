"""Keeps a receive ring or an SRQ supplied, often late."""

import itertools
from collections import deque

from verbena.models.spec.codes import QpType
from verbena.models.spec.rings import GRH_AREA_BYTES, MAX_SGE
from verbena.sim import verbs

FIRST_RECEIVE_ID = 1 << 48
"""A flush does not say which queue it is from, so its `wr_id` must."""


class Receives:
    """`queue` is a QP or an SRQ, with room for `size` receives."""

    def __init__(self, host, queue, size):
        self.queue, self.shared = queue, isinstance(queue, verbs.SRQ)
        self.posted = {}
        """Buffers by `wr_id`, oldest first."""
        self._host, self._bench, self._size = host, host.bench, size
        self._wanted, self._due, self._ids = deque(), 0, itertools.count(FIRST_RECEIVE_ID)
        self._unreliable = 0

    def serve(self, service, change):
        """Notes that a QP has come, with a `change` of 1, or gone."""
        self._unreliable += change * (self.shared and service is not QpType.RC)
        self._top_up()

    def want(self, length=None):
        """Asks for one more receive. With no `length`, any message must fit."""
        bench = self._bench
        self._wanted.append(bench.recipe.largest + GRH_AREA_BYTES if length is None else length)
        if bench.random.random() < bench.recipe.late:
            bench.agenda.start(self._allow_later())
        else:
            self._due += 1
            self._post()

    def take(self, wc):
        """The buffer of a receive that has completed."""
        assert wc.wr_id in self.posted, f"a receive of {self.queue} completes twice: {wc}"
        assert self.shared or wc.wr_id == next(iter(self.posted)), f"a receive is passed over: {wc}"
        return self.posted.pop(wc.wr_id)

    def replenish(self):
        self._top_up()
        self._post()

    def stop(self):
        """Nothing more will be posted."""
        self._size = 0

    def abandon(self):
        while self.posted:
            self.posted.popitem()[1].release()

    def _top_up(self):
        # A repeated datagram takes a receive that was meant for an RC message, and a UC QP may sit on one.
        while self._unreliable and len(self.posted) + len(self._wanted) <= self._unreliable:
            self.want()

    def _allow_later(self):
        yield self._bench.moment()
        self._due += 1
        self._post()

    def _post(self):
        requests = []
        while self._due and len(self.posted) < self._size:
            self._due -= 1
            parts = self._bench.random.choice([1, 1, *range(2, MAX_SGE + 1)])
            wr_id, buffer = next(self._ids), self._host.arena.buffer(self._wanted.popleft(), parts)
            self.posted[wr_id] = buffer
            requests.append(verbs.RecvWR(buffer.sges, wr_id=wr_id))
        if requests:
            self.queue.post_recv(requests)
