"""What the parts of a scoreboard share."""

import math
from dataclasses import dataclass

from verbena.models.golden.context import Shared
from verbena.models.golden.queue_pairs import QueuePairs
from verbena.models.spec.headers import ICRC_BYTES
from verbena.models.wire import Packet, difference
from verbena.testbench.scoreboard.regions import WatchedRegions
from verbena.testbench.scoreboard.shadow import Shadow

FEW_CYCLES = 32
"""How long one stage of the RTL may go on using a value that another has changed."""
_STRAGGLING_CYCLES = 4


@dataclass
class Expected:
    """A packet that the model would send, and where its payload comes from."""

    packet: Packet
    spans: list
    since: int
    """The first cycle in which the payload may have been read."""
    current: bool


@dataclass
class Placement:
    """The writes of one arriving packet, and the key that they were checked against."""

    promises: list
    key: int | None
    cycle: int

    @property
    def failed(self):
        return any(promise.failed for promise in self.promises)

    @property
    def landed(self):
        return not any(promise.missing for promise in self.promises)


class World:
    def __init__(self, params, memory, bus):
        self.params, self.cycle = params, 0
        self.shadow = Shadow(memory, params.beat_bytes)
        self.shared = Shared(params, self.shadow)
        self.regions = self.shared.regions = WatchedRegions(params.regions, self.shared.dma, self.shadow)
        self.qps = QueuePairs(self.shared)
        self.watches = {}
        """By slot."""
        self.inexact = set()
        """Counters that a race has left the model unsure of."""
        latency_ns = max(bus.latency_ns, bus.write_latency_ns or 0) * (2 if bus.reorder else 1)
        self.longest_pause = math.ceil(2 * params.qps + (self.cycles(latency_ns) + 200) / (1 - bus.stall))
        """A busy HCA shows some sign of life this often: it covers a timer sweep and a trip to memory."""

    def cycles(self, ns):
        return ns * self.params.clock_mhz / 1000

    def set_cycle(self, cycle):
        self.cycle = cycle
        self.shared.clock.now_ns = cycle * 1000 / self.params.clock_mhz

    def may_straggle(self, cycle):
        """Whether a packet issued now can have missed a rewind or a failure in `cycle`."""
        return self.cycle <= cycle + _STRAGGLING_CYCLES

    def count(self, counter):
        self.shared.counters[counter] += 1

    def placement(self, owner):
        """What the model has written since `regions.begin`."""
        return Placement(self.shadow.claim(owner), self.regions.key, self.cycle)

    def revocable(self, placement):
        """Whether the RTL may have found the packet's region gone."""
        untouched = placement.promises and all(promise.untouched for promise in placement.promises)
        return bool(untouched) and self.regions.changed(placement.key, placement.cycle)

    def expect(self, packet):
        """A packet that the model has made since `regions.begin`."""
        return Expected(packet, self.regions.spans, self.regions.since, self.regions.current)

    def differences(self, expected, frame):
        """Bytes that raced with a write may be any that the RTL was served from the right addresses."""
        packet, wanted = expected.packet, expected.packet.encode()
        if wanted == frame and expected.current:
            return []
        end = len(frame) - ICRC_BYTES - -len(packet.payload) % 4
        payload = frame[end - len(packet.payload) : end]
        raced = len(frame) == len(wanted) and packet.replace(payload=payload).encode() == frame
        if raced and self.shadow.was_served(expected.spans, payload, expected.since):
            return []
        return difference(wanted, frame) or ["payload: host memory never gave the RTL these bytes"]
