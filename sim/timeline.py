"""Simulated time: the engine's clock, the models that follow it, frames on their way, and firmware."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable

from verbena.sim.engines import Engine
from verbena.sim.engines.model import Model, ModelEngine

STEP_NS = 1000.0
"""The longest that RTL runs before a wait looks at its condition again."""
REACTION_NS = 100.0
"""Firmware that has written to a model runs again within this time, since the model answers at once."""

Action = Callable[[], None]


class Timeline:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.models: list[Model] = []
        self.handlers: list[Action] = []
        """Host software that runs whenever something may have happened. It must let no time pass."""
        self.polls: list[Action] = []
        """Firmware, which runs only between steps, and may let time pass."""
        self.in_firmware = False
        self._step_ns = math.inf if isinstance(engine, ModelEngine) else STEP_NS
        self._events: list[tuple[float, int, Action]] = []
        self._order = itertools.count()
        self._jobs: deque[Action] = deque()

    def at(self, time_ns: float, action: Action) -> None:
        """Actions of the same time, or of times already past, run in the order given."""
        heapq.heappush(self._events, (max(time_ns, self.engine.now_ns), next(self._order), action))

    def soon(self, action: Action) -> None:
        self.at(0, action)

    def firmware_at(self, time_ns: float, action: Action) -> None:
        self.at(time_ns, lambda: self._jobs.append(action))

    def sync(self) -> float:
        """Does all that is due, firmware aside, and tells when something outside the engine next will be."""
        now, events = self.engine.now_ns, self._events
        while True:
            while events and events[0][0] <= now:
                heapq.heappop(events)[2]()
            for handler in self.handlers:
                handler()
            for model in self.models:
                if model.touched or model.due_ns <= now:
                    model.step(now)
            if not events or events[0][0] > now:
                due = min([model.due_ns for model in self.models], default=math.inf)
                return min(due, events[0][0]) if events else due

    def advance(self, limit_ns: float) -> bool:
        """Runs to the next thing that happens, or to the limit. False means that nothing ever will."""
        due = self.sync()
        step_ns = REACTION_NS if self._jobs and not self.in_firmware else self._step_ns
        due = min(due, self.engine.now_ns + step_ns)
        if min(due, limit_ns) < math.inf:
            self.engine.run(min(due, limit_ns))
            self.sync()
        return due < math.inf

    def is_idle(self) -> bool:
        """Whether nothing outside the engine is waiting to happen."""
        return self.sync() == math.inf and not self._jobs

    def run_firmware(self) -> None:
        """Gives each action that is due, and then each poll, a turn, unless one of them is the caller."""
        if self.in_firmware or not (self.polls or self._jobs):
            return
        writes = sum([model.writes for model in self.models])
        self.in_firmware = True
        try:
            for _ in range(len(self._jobs)):
                self._jobs.popleft()()
            for poll in self.polls:
                poll()
        finally:
            self.in_firmware = False
        if writes != sum([model.writes for model in self.models]):
            self.at(self.engine.now_ns + REACTION_NS, lambda: None)
