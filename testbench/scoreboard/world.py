"""What the parts of a scoreboard share."""

import math
from collections import Counter
from dataclasses import dataclass

from verbena.models.golden.context import Shared
from verbena.models.golden.port import frame_of, is_raw
from verbena.models.golden.queue_pairs import QueuePairs
from verbena.models.spec.headers import ICRC_BYTES, VCRC_BYTES
from verbena.models.wire import Link, Packet, difference
from verbena.models.wire.compare import bytes_difference
from verbena.testbench.scoreboard.atomics import Atomics
from verbena.testbench.scoreboard.congestion import Congestion
from verbena.testbench.scoreboard.infiniband import PortWatch
from verbena.testbench.scoreboard.pauses import PauseChecker
from verbena.testbench.scoreboard.queues import WatchedCqs, WatchedEvents
from verbena.testbench.scoreboard.regions import WatchedRegions
from verbena.testbench.scoreboard.shadow import Shadow
from verbena.testbench.scoreboard.unsettled import Unsettled

_STRAGGLING_CYCLES = {False: 4, True: 10}
"""From a change in a table to the last packet that the gate passes without seeing it, by `narrow`."""


@dataclass
class Expected:
    """A packet that the model would send, and where its payload comes from."""

    packet: Packet
    spans: list
    since: int
    """The first cycle in which the payload may have been read."""
    current: bool


class World:
    def __init__(self, params, memory, bus):
        self.params, self.cycle = params, 0
        shadow = self.shadow = Shadow(memory, params.beat_bytes)
        shared = self.shared = Shared(params, shadow)
        self.atomics = Atomics(shadow)
        self.regions = shared.regions = WatchedRegions(params.regions, shared.dma, shadow, self.atomics)
        self.events = shared.events = WatchedEvents(params.events, shared.clock, shared.counters)
        self.cqs = shared.cqs = WatchedCqs(shadow, shared.dma, self.events, shared.counters)
        self.unsettled = Unsettled(shared.port)
        self.qps = QueuePairs(shared)
        self.link = Link.INFINIBAND if params.infiniband else Link.ETHERNET
        self.port = PortWatch(self) if params.infiniband else None
        self.pauses = None if params.infiniband else PauseChecker(params)
        self.congestion = None if params.infiniband else Congestion(self)
        self.frozen_at = -math.inf
        """The last cycle in which host memory may have been frozen."""
        self.watches = {}
        """By slot."""
        self.inexact = set()
        """Counters that a race has left the model unsure of."""
        self.doubts = Counter()
        """Counters that races may have put off, and by how much."""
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
        return self.cycle <= cycle + _STRAGGLING_CYCLES[self.params.narrow]

    def is_paused(self, qp):
        if self.shared.port.paused >> qp.lane & 1:
            return True
        if self.port:
            return self.port.holds_up(qp.lane)
        return self.pauses.may_have_held(self.cycle, qp.lane, self.cycle - self.longest_pause)

    def is_paced(self, qp):
        """Whether it may be waiting for credit."""
        return self.congestion and self.congestion.may_hold(qp)

    def count(self, counter):
        self.shared.counters[counter] += 1

    def region_gone(self, former):
        """The RTL has said that it has finished with a region."""
        self.regions.gone(former, self.cycle)
        for watch in self.watches.values():
            watch.sending.region_gone(former.region.key)
            watch.responding.region_gone(former.region.key)

    def expect(self, packet):
        """A packet that the model has made since `regions.begin`."""
        return Expected(packet, self.regions.spans, self.regions.since, self.regions.current)

    def unseen(self, expected):
        """The frame of a looped packet, with the payload that the RTL was last served."""
        if not expected.spans:
            return expected.packet.encode()
        return expected.packet.replace(
            payload=self.shadow.last_served(expected.spans, expected.since)
        ).encode()

    def differences(self, expected, frame):
        """Bytes that raced with a write may be any that the RTL was served from the right addresses."""
        packet, wanted = expected.packet, frame_of(expected.packet)
        if wanted == frame and expected.current:
            return []
        end = len(frame) - self._trailer_bytes(packet)
        payload = frame[end - len(packet.payload) : end]
        raced = len(frame) == len(wanted) and frame_of(packet.replace(payload=payload)) == frame
        if raced and expected.spans and self.shadow.was_served(expected.spans, payload, expected.since):
            return []
        raw = is_raw(packet)
        lines = bytes_difference("frame", wanted, frame) if raw else difference(wanted, frame, self.link)
        return lines or ["payload: host memory never gave the RTL these bytes"]

    def _trailer_bytes(self, packet):
        """What follows the payload."""
        if is_raw(packet) and not self.port:
            return 0
        return -len(packet.payload) % 4 + ICRC_BYTES * (not is_raw(packet)) + VCRC_BYTES * bool(self.port)
