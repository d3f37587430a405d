"""Things that the hosts do over time, beside posting and polling."""

import heapq
import itertools


class Agenda:
    """Runs generators. Each yields the nanoseconds to sleep, or a condition to wait for."""

    def __init__(self, testbed):
        self._testbed, self._order = testbed, itertools.count()
        self._sleeping, self._waiting = [], []

    def __bool__(self):
        return bool(self._sleeping or self._waiting)

    @property
    def has_sleepers(self):
        return bool(self._sleeping)

    def start(self, process):
        wish = next(process, None)
        if callable(wish):
            self._waiting.append((wish, process))
        elif wish is not None:
            heapq.heappush(self._sleeping, (self._testbed.now_ns + wish, next(self._order), process))

    def run(self):
        while self._sleeping and self._sleeping[0][0] <= self._testbed.now_ns:
            self.start(heapq.heappop(self._sleeping)[2])
        while ready := next((entry for entry in self._waiting if entry[0]()), None):
            self._waiting.remove(ready)
            self.start(ready[1])
