"""The golden model as a node.

The model itself takes no time. Only its frames do, at the line rate, so that they meet faults, timers and RTL
peers in a sensible order.
"""

import math

from verbena.models import golden
from verbena.models.spec.presets import Parameters
from verbena.sim.engines import Device, Engine, Frame, Observer, wire_ns
from verbena.sim.host.memory import HostMemory


class ModelDevice(Device):
    def __init__(self, params: Parameters, memory: HostMemory, now_ns: float) -> None:
        self.hca = golden.Hca(params, memory)
        self._params = params
        self._time_ns = math.floor(now_ns)
        self._wire_free_ns = now_ns

    def read32(self, address: int) -> int:
        return self.hca.read32(address)

    def write32(self, address: int, value: int) -> None:
        self.hca.write32(address, value)

    def receive(self, data: bytes, bad: bool) -> None:
        self.hca.receive(data, bad)

    @property
    def irq(self) -> bool:
        return bool(self.hca.irq)

    def advance(self, now_ns: float) -> None:
        """Brings the model's timers up to the testbed's clock."""
        if elapsed := math.floor(now_ns) - self._time_ns:
            self._time_ns += elapsed
            self.hca.advance(elapsed)

    def transmit(self, now_ns: float) -> float:
        """Starts a frame if the wire is free, and tells when the model next has something to do."""
        if now_ns >= self._wire_free_ns and (data := self.hca.transmit()) is not None:
            self._wire_free_ns = now_ns + wire_ns(len(data), self._params)
            self.on_frame(Frame(data, now_ns), False)
        timer = self.hca.next_timer_ns()
        due = math.inf if timer is None else self._time_ns + max(timer, 1)
        return min(due, self._wire_free_ns) if self._wire_free_ns > now_ns else due


class ModelEngine(Engine):
    """With no RTL to run, the clock jumps to whatever happens next."""

    name = "model"

    def __init__(self) -> None:
        self._now_ns = 0.0

    @property
    def now_ns(self) -> float:
        return self._now_ns

    def add(self, params: Parameters, memory: HostMemory, observer: Observer | None) -> Device:
        return ModelDevice(params, memory, self._now_ns)

    def run(self, until_ns: float) -> None:
        self._now_ns = max(self._now_ns, until_ns)
