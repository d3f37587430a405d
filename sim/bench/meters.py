"""How the RTL's throughput and latency are measured."""

from dataclasses import dataclass, field

from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import SEND_DOORBELL
from verbena.sim import verbs
from verbena.sim.bench.plan import Operation, Plan
from verbena.sim.engines import Observer
from verbena.sim.engines.native import NativeDevice, latency_cycles
from verbena.sim.host.memory import HostMemory

WARM_UP = (0.1, 0.25)
"""The warm-up ends between these shares of the payload."""
_FEWEST_STARTS = 4
_PREAMBLE_AND_FCS = 12


class RateMeter:
    """Times payload as it lands in a region, from the end of the warm-up to the last byte.

    Payload lands in spurts, so a clock started just before one would show more than the wire can carry. Of
    the possible starts, the one that gives the lowest rate is taken.
    """

    def __init__(self, sink: verbs.MR, total_bytes: int) -> None:
        device = sink.pd.context.driver.device
        assert isinstance(device, NativeDevice)
        self._device, self._sink, self._total = device, sink, total_bytes
        self._starts: set[tuple[int, int]] = set()

    def sample(self) -> None:
        cycle, landed = self._device.landed(self._sink.dma)
        if WARM_UP[0] <= landed / self._total <= WARM_UP[1]:
            self._starts.add((cycle, landed))

    def bytes_per_cycle(self) -> float | None:
        """None if the run was over too soon to have a steady part."""
        if len(self._starts) < _FEWEST_STARTS:
            return None
        end, _ = self._device.landed(self._sink.dma)
        return min((self._total - landed) / (end - cycle) for cycle, landed in self._starts)


@dataclass
class Journey:
    """The cycles at which things happened to one message, on either node."""

    doorbell: int
    reads: list[int] = field(default_factory=list)
    frames: list[tuple[int, int, int]] = field(default_factory=list)
    """When each arrived, at which node, and its bytes."""
    landed: int = 0


class LatencyMeter:
    """Follows messages that are sent one at a time, through an observer on each of the two nodes."""

    def __init__(self, plan: Plan) -> None:
        self.journeys: list[Journey] = []
        self.sink: verbs.MR | None = None
        self.observers = [_Watcher(self, node) for node in range(2)]
        self._plan = plan
        self._wait = latency_cycles(plan.bus.latency_ns, plan.params)

    def total_cycles(self, journey: Journey) -> int:
        """From the doorbell to the last payload beat written, which is one memory latency before it lands."""
        return journey.landed - self._wait - journey.doorbell

    def nic_cycles(self, journey: Journey) -> float:
        """The total, less the longest chain of memory reads that did not overlap, and less wire time."""
        end = journey.landed - self._wait
        free, trips = journey.doorbell, 0
        for cycle in sorted(journey.reads):
            if free <= cycle <= end - self._wait:
                free, trips = cycle + self._wait, trips + 1
        wire_bytes = sum(
            size + _PREAMBLE_AND_FCS
            for cycle, node, size in journey.frames
            if cycle <= end and (node == 1 or self._plan.operation == Operation.READ)
        )
        params = self._plan.params
        wire = wire_bytes * 8 / params.link_gbps * params.clock_mhz / 1000
        return self.total_cycles(journey) - trips * self._wait - wire


class _Watcher(Observer):
    def __init__(self, meter: LatencyMeter, node: int) -> None:
        self._meter, self._journeys, self._node = meter, meter.journeys, node

    def start(self, params: Parameters, memory: HostMemory) -> None:
        self._memory = memory

    def register_write(self, cycle: int, address: int, value: int) -> None:
        if 0 <= address - SEND_DOORBELL.offset < 4 * SEND_DOORBELL.count:
            self._journeys.append(Journey(cycle))

    def dma_read(self, cycle: int, address: int, data: bytes, ok: bool) -> None:
        if self._journeys:
            self._journeys[-1].reads.append(cycle)

    def frame_in(self, cycle: int, data: bytes, bad: bool) -> None:
        self._journeys[-1].frames.append((cycle, self._node, len(data)))

    def dma_write(self, cycle: int, address: int, data: bytes, ok: bool) -> None:
        place, sink = self._memory.locate(address), self._meter.sink
        if place and sink and place[0] is sink.dma:
            self._journeys[-1].landed = cycle
