"""Simulated time: the engine's clock, the model nodes that follow it, and frames on their way."""

import heapq
import itertools
import math
from collections.abc import Callable

from verbena.sim.engines import Engine
from verbena.sim.engines.model import ModelDevice, ModelEngine

STEP_NS = 1000.0
"""The longest that RTL runs before a wait looks at its condition again."""


class Timeline:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.models: list[ModelDevice] = []
        self.handlers: list[Callable[[], None]] = []
        """Host software that runs whenever something may have happened. It must let no time pass."""
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def at(self, time_ns: float, action: Callable[[], None]) -> None:
        """Actions of the same time, or of times already past, run in the order given."""
        heapq.heappush(self._events, (max(time_ns, self.engine.now_ns), next(self._order), action))

    def sync(self) -> float:
        """Does all that is due, and tells when something outside the engine next will be."""
        now = self.engine.now_ns
        for model in self.models:
            model.advance(now)
        while True:
            while self._events and self._events[0][0] <= now:
                heapq.heappop(self._events)[2]()
            for handler in self.handlers:
                handler()
            due = min((model.transmit(now) for model in self.models), default=math.inf)
            if not self._events:
                return due
            if self._events[0][0] > now:
                return min(due, self._events[0][0])

    def advance(self, limit_ns: float) -> bool:
        """Runs to the next thing that happens, or to the limit. False means that nothing ever will."""
        due = self.sync()
        if not isinstance(self.engine, ModelEngine):
            due = min(due, self.engine.now_ns + STEP_NS)
        if min(due, limit_ns) < math.inf:
            self.engine.run(min(due, limit_ns))
            self.sync()
        return due < math.inf
