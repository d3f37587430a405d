"""The packets that wait for one port, and how long they may."""

from dataclasses import dataclass

from verbena.models.golden.clock import Clock
from verbena.models.golden.link import LinkLayer
from verbena.models.golden.link.packets import claimed_size, lrh_of, sealed
from verbena.models.golden.switch.queues import Departure, Queues, Stored
from verbena.models.spec.port import MANAGEMENT_VL, PortState
from verbena.models.spec.registers import TICK_NS
from verbena.models.spec.switch import LONGEST_LIFE, PORT_FORWARDING


@dataclass(eq=False)
class StoredPacket(Stored):
    body: bytes
    """All but the VCRC."""
    corrupt: bool

    @property
    def size(self) -> int:
        return claimed_size(lrh_of(self.body))

    def on(self, vl: int) -> Departure:
        body = bytes([vl << 4 | self.body[0] & 0xF]) + self.body[1:]
        return Departure(sealed(body, inverted=self.corrupt), self.corrupt, self.source)


class Lane(Queues[StoredPacket]):
    """One VL of an output."""

    def __init__(self) -> None:
        super().__init__()
        self.since_ns = 0.0
        """When its present wait began."""
        self.expired = 0
        """In a row."""
        self.stalled = False


class Output:
    def __init__(self, link: LinkLayer, clock: Clock) -> None:
        self.link, self._clock = link, clock
        self.forwarding = PORT_FORWARDING.record.decode(PORT_FORWARDING.reset())
        self._lanes: dict[int, Lane] = {}

    def offer(self, packet: StoredPacket, vl: int) -> None:
        lane = self._lanes.get(vl) or self._lanes.setdefault(vl, Lane())
        if lane.stalled or not self.link.carries(vl, packet.size):
            self._discard(packet)
            return
        if not lane.queues:
            lane.since_ns = self._clock.now_ns
        lane.append(packet)

    def transmit(self) -> Departure | None:
        if update := self.link.flow_control():
            return Departure(update)
        while chosen := self.link.choose([vl for vl, lane in self._lanes.items() if lane.queues]):
            vl, choice = chosen
            lane = self._lanes[vl]
            packet = lane.pop()
            if not self.link.carries(vl, packet.size):  # the MTU has been lowered while it waited
                self._discard(packet)
                continue
            lane.since_ns, lane.expired = self._clock.now_ns, 0
            departure = packet.on(vl)
            self.link.send(departure.data, choice)
            packet.copy_done()
            return departure
        return None

    def review(self) -> None:
        """Follows a change of the port's state or credits."""
        if self.link.state is PortState.DOWN:
            for lane in self._lanes.values():
                self._empty(lane)
            self._lanes.clear()
        for vl, lane in self._lanes.items():
            if lane.stalled and self.link.has_credit(vl):
                lane.stalled, lane.expired = False, 0

    # Lifetime

    @property
    def deadline_ns(self) -> float | None:
        """When the next packet expires."""
        return min(self._deadlines().values(), default=None)

    def expire(self) -> None:
        for vl, deadline in self._deadlines().items():
            if deadline <= self._clock.now_ns:
                lane = self._lanes[vl]
                self._discard(lane.pop())
                lane.since_ns, lane.expired = self._clock.now_ns, lane.expired + 1
                if 0 < self.forwarding["stall_count"] <= lane.expired and not self.link.has_credit(vl):
                    lane.stalled = True
                    self._empty(lane)

    def _deadlines(self) -> dict[int, float]:
        if (code := self.forwarding["hoq_life"]) > LONGEST_LIFE:
            return {}
        life = self._clock.scaled(4 * TICK_NS << code)
        waiting = ((vl, lane) for vl, lane in self._lanes.items() if lane.queues and vl != MANAGEMENT_VL)
        return {vl: lane.since_ns + life for vl, lane in waiting}

    def _empty(self, lane: Lane) -> None:
        while lane.queues:
            self._discard(lane.pop())

    def _discard(self, packet: Stored) -> None:
        self.link.counters["port_xmit_discards"] += 1
        packet.copy_done()
