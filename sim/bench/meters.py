"""How the RTL's throughput and latency are measured."""

from dataclasses import dataclass, field

from verbena.models.spec.headers import ATOMIC_ACK_ETH, ETH
from verbena.models.spec.opcodes import OPCODES
from verbena.models.spec.port import DELIMITER_BYTES, LINK_PACKET_BYTES
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import SEND_DOORBELL
from verbena.sim.bench.flow import Flow
from verbena.sim.bench.plan import Plan
from verbena.sim.engines import Frame, Observer, wire_ns
from verbena.sim.engines.native import NativeDevice, latency_cycles
from verbena.sim.host.memory import HostMemory

WARM_UP = (0.1, 0.25)
"""The warm-up ends between these shares of the payload."""
_FEWEST_STARTS = 4
_PREAMBLE_AND_FCS = 12
_IP_LENGTH_AT = ETH.size + 2
_EXTENSION_BYTES = {
    code: sum(header.size for header in opcode.headers if header is not ATOMIC_ACK_ETH)
    for code, opcode in OPCODES.items()
}
"""An atomic's result counts as payload."""


class RateMeter:
    """Times a flow's payload after a warm-up, on the wire and as it lands, and gives the lower rate.

    The wire's edges are exact, but it knows nothing of losses or of a receiver that falls behind. Payload
    lands in spurts, so there the clock starts at whichever moment of the warm-up's end gives the lowest rate.
    """

    def __init__(self, plan: Plan, flow: Flow) -> None:
        self._plan, self._sink, self._total = plan, flow.sink, plan.size * plan.iters
        self._sender, device = flow.source.pd.context, flow.sink.pd.context.driver.device
        assert isinstance(device, NativeDevice)
        self._device = device
        self._bth_at, self._framing_bytes = plan.bth_offset, plan.framing_bytes
        self._starts: set[tuple[int, int]] = set()
        self._unsent_warm_up = int(WARM_UP[0] * plan.iters) * plan.size
        self._wire_bytes, self._wire_start_ns, self._wire_end_ns = 0, 0.0, 0.0

    def see(self, sender: object, frame: Frame) -> None:
        if sender is not self._sender or not (payload := self._payload_bytes(frame.data)):
            return
        if self._unsent_warm_up > 0:
            self._unsent_warm_up -= payload
            return
        if not self._wire_bytes:
            self._wire_start_ns = frame.time_ns
        self._wire_bytes += payload
        self._wire_end_ns = frame.time_ns + wire_ns(len(frame.data), self._plan.params)

    def sample(self) -> None:
        cycle, landed = self._device.landed(self._sink.dma)
        if WARM_UP[0] <= landed / self._total <= WARM_UP[1]:
            self._starts.add((cycle, landed))

    def bytes_per_cycle(self) -> float | None:
        """None if the run was over too soon to have a steady part."""
        if len(self._starts) < _FEWEST_STARTS:
            return None
        end, _ = self._device.landed(self._sink.dma)
        landing = min((self._total - landed) / (end - cycle) for cycle, landed in self._starts)
        wire_cycles = (self._wire_end_ns - self._wire_start_ns) * self._plan.params.clock_mhz / 1000
        return min(landing, self._wire_bytes / wire_cycles)

    def _payload_bytes(self, frame: bytes) -> int:
        """Of a frame that the HCA made. Decoding each would take longer than simulating it."""
        if len(frame) == LINK_PACKET_BYTES:
            return 0
        length = len(frame)
        if not self._plan.params.infiniband:  # whose short frames may be padded
            length = ETH.size + int.from_bytes(frame[_IP_LENGTH_AT : _IP_LENGTH_AT + 2])
        opcode, pad = frame[self._bth_at], frame[self._bth_at + 1] >> 4 & 3
        return length - self._framing_bytes - _EXTENSION_BYTES[opcode] - pad


@dataclass
class Journey:
    """The cycles at which things happened to one message, on either node."""

    doorbell: int
    trips: list[int] = field(default_factory=list)
    """When it began to wait for host memory: for a read, or for an atomic's write."""
    frames: list[tuple[int, int, int]] = field(default_factory=list)
    """When each arrived, at which node, and its bytes."""
    landed: int = 0


class LatencyMeter:
    """Follows messages that are sent one at a time, through an observer on each of the two nodes."""

    def __init__(self, plan: Plan) -> None:
        self.journeys: list[Journey] = []
        self.flow: Flow | None = None
        self.observers = [_Watcher(self, node) for node in range(2)]
        self._plan = plan
        self.wait = latency_cycles(plan.bus.latency_ns, plan.params)

    def total_cycles(self, journey: Journey) -> int:
        """From the doorbell to the last payload beat written, which is one memory latency before it lands."""
        return journey.landed - self.wait - journey.doorbell

    def nic_cycles(self, journey: Journey) -> float:
        """The total, less the longest chain of trips to memory that did not overlap, and less wire time."""
        end = journey.landed - self.wait
        free, trips = journey.doorbell, 0
        for cycle in sorted(journey.trips):
            if free <= cycle <= end - self.wait:
                free, trips = cycle + self.wait, trips + 1
        params = self._plan.params
        wire_bytes = sum(
            size + (DELIMITER_BYTES if params.infiniband else _PREAMBLE_AND_FCS)
            for cycle, node, size in journey.frames
            if cycle <= end and (node == 1 or self._plan.operation.fetches)
        )
        wire = wire_bytes * 8 / params.link_gbps * params.clock_mhz / 1000
        return self.total_cycles(journey) - trips * self.wait - wire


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
            self._journeys[-1].trips.append(cycle)

    def frame_in(self, cycle: int, data: bytes, bad: bool) -> None:
        if len(data) != LINK_PACKET_BYTES:
            self._journeys[-1].frames.append((cycle, self._node, len(data)))

    def dma_write(self, cycle: int, address: int, data: bytes, ok: bool) -> None:
        place, flow = self._memory.locate(address), self._meter.flow
        if place and flow and place[0] is flow.sink.dma:
            self._journeys[-1].landed = cycle
        elif place and flow and place[0] is flow.source.dma:
            self._journeys[-1].trips.append(cycle - self._meter.wait)
