"""The packets of the switch's benchmark: how they are made, checked and timed."""

import random
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial

from verbena.models.spec.headers import LRH, Framing
from verbena.models.spec.port import LINK_PACKET_BYTES, UPDATE_NS
from verbena.models.wire import Packet
from verbena.sim.bench.flow import VerificationError
from verbena.sim.engines import Frame, Passage, SwitchObserver, wire_ns
from verbena.sim.switch import Switch
from verbena.sim.testbed import Testbed

WARM_UP = 0.2
"""The share of the time under full load that the window leaves out."""
_FEWEST_PACKETS = 32
"""That a steady window could hold on one wire."""
_SEND_ONLY = 0x04


@dataclass(frozen=True)
class Window:
    """Its length, and the shares of the wires' time."""

    ns: float
    data: float
    payload: float
    flow_control: float


class Traffic:
    """Wires up every port, with LID n behind port n, and holds each packet that comes out to the one sent."""

    def __init__(self, testbed: Testbed, switch: Switch, size: int) -> None:
        self._testbed, self._params, self._size = testbed, switch.params, size
        self._random = random.Random(testbed.seed)
        self._template = Packet.build(Framing.IB_LOCAL, _SEND_ONLY, payload=bytes(size))
        self._packet_ns = wire_ns(len(self._template.encode()), self._params)
        self._owed: dict[tuple[int, int], deque[bytes]] = defaultdict(deque)
        self._sent = self.delivered = 0
        self._last_sent_ns: dict[int, float] = {}
        self._packets_out: list[float] = []
        self._link_packets: tuple[list[float], list[float]] = [], []
        """Like `_packets_out`, the times of their first bits: into the switch, and out of it."""
        self._wires = {}
        for number in range(1, self._params.ports + 1):
            switch.port(number).configure(vls=1)
            switch.route(number, number)
            self._wires[number] = testbed.open_wire(switch.port(number))
            self._wires[number]._listen(partial(self._see, number))
        testbed.run(2 * UPDATE_NS)  # The first credits cross.
        self._started_ns = testbed.now_ns

    def flood(self, packets: int, *, uniform: bool) -> None:
        """Every port sends as fast as its credits allow, at random or else always to the next port."""
        for source in self._wires:
            for _ in range(packets):
                self._send(source, self._random.randrange(1, len(self._wires)) if uniform else 1)
        self._wait()

    def one_at_a_time(self, packets: int) -> None:
        """Every port sends to each of the others in turn, through an empty switch."""
        for source in self._wires:
            for number in range(packets):
                self._send(source, 1 + number % (len(self._wires) - 1))
                self._wait()
                self._testbed.run(self._random.uniform(100, 200))  # The wire empties, and the phase changes.

    def finish(self) -> None:
        """Gives a packet that should not be on its way the time to come out."""
        self._testbed.run(UPDATE_NS + 2 * self._packet_ns)

    def steady_window(self) -> Window | None:
        """From the warm-up's end until the first source runs out of packets. None if that is too short."""
        end = min(self._last_sent_ns.values())
        start = self._started_ns + WARM_UP * (end - self._started_ns)
        if end - start < _FEWEST_PACKETS * self._packet_ns:
            return None

        def share(times: list[float], each_ns: float) -> float:
            busy = sum(max(min(time + each_ns, end) - max(time, start), 0) for time in times)
            return busy / (end - start) / len(self._wires)

        data = share(self._packets_out, self._packet_ns)
        payload = data * self._size * 8 / self._params.link_gbps / self._packet_ns
        link_ns = wire_ns(LINK_PACKET_BYTES, self._params)
        return Window(end - start, data, payload, max(share(times, link_ns) for times in self._link_packets))

    def _send(self, source: int, distance: int) -> None:
        dest = (source - 1 + distance) % len(self._wires) + 1
        fields = {"lrh_slid": source, "lrh_dlid": dest, "bth_psn": self._sent % (1 << 24)}
        data = self._template.replace(payload=self._random.randbytes(self._size), **fields).encode()
        self._owed[source, dest].append(data)
        self._wires[source].send(data)
        self._sent += 1

    def _wait(self) -> None:
        def what() -> str:
            return f"{self._sent - self.delivered} of {self._sent} packets have not come out of the switch"

        self._testbed._wait(lambda: self.delivered == self._sent, what, None)

    def _see(self, number: int, sender: object, frame: Frame) -> None:
        if len(frame.data) == LINK_PACKET_BYTES:
            self._link_packets[sender is not None].append(frame.time_ns)
        elif sender is None:
            self._last_sent_ns[number] = frame.time_ns
        else:
            source = LRH.unpack(frame.data.ljust(LRH.size))["slid"]
            owed = self._owed[source, number]
            if frame.bad or not owed or owed.popleft() != frame.data:
                raise VerificationError(
                    f"at {frame.time_ns:.0f} ns port {number} sent {len(frame.data)} bytes that are "
                    + ("marked bad" if frame.bad else f"not the next packet from LID {source}")
                )
            self.delivered += 1
            self._packets_out.append(frame.time_ns)


class Stopwatch(SwitchObserver):
    """Times packets that cross the switch one at a time."""

    def __init__(self) -> None:
        self._in: list[int] = []
        self._out: list[int] = []

    @property
    def latencies(self) -> list[int]:
        return [left - came for came, left in zip(self._in, self._out, strict=True)]

    def frame_in(self, passage: Passage) -> None:
        if len(passage.data) != LINK_PACKET_BYTES:
            self._in.append(passage.first_cycle)

    def frame_out(self, passage: Passage) -> None:
        if len(passage.data) != LINK_PACKET_BYTES:
            self._out.append(passage.first_cycle)
