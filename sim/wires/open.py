"""A wire whose far end is the caller."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, SupportsBytes

from verbena.models import golden
from verbena.models.spec.headers import LRH
from verbena.models.spec.rates import LinkRate
from verbena.models.wire import Link, Packet
from verbena.sim.engines import Frame
from verbena.sim.engines.model import ModelPartner
from verbena.sim.errors import InputError
from verbena.sim.wires.frames import frame_bytes, is_link_packet, packet_in
from verbena.sim.wires.wire import Wire

if TYPE_CHECKING:
    from verbena.sim.port import BasePort
    from verbena.sim.testbed import Testbed

_KEPT_LINK_PACKETS = 4096


class OpenWire(Wire):
    """`received` holds the frames that `recv` has not yet returned.

    With `credits`, a partner does InfiniBand's flow control, and link packets are kept apart from those.
    """

    def __init__(
        self, testbed: Testbed, port: BasePort, rate: LinkRate | str | None, gbps: float | None, credits: bool
    ) -> None:
        super().__init__(testbed, port, None, 0, rate, gbps)
        self.received: deque[Frame] = deque()
        self._link_packets: deque[Frame] = deque(maxlen=_KEPT_LINK_PACKETS)
        self._free_ns = 0.0
        self._passed = 0
        """Frames either way, link packets aside."""
        self._far: ModelPartner | None = None
        if credits and self._link is Link.INFINIBAND:
            self._phys[None] = self._far = ModelPartner(
                self._infiniband_ends[0].owner.params, self._timeline.engine
            )
            self._timeline.models.append(self._far)

    @property
    def partner(self) -> golden.Partner:
        """The far end's link layer. There is a new one each time that the link comes up."""
        if not self._far:
            raise InputError("only an InfiniBand wire with credits has a partner")
        return self._far.core

    def send(self, frame: Packet | SupportsBytes | bytes, *, bad: bool = False) -> None:
        """Sends a frame exactly as given, behind those already sent. No time passes.

        With a partner, a packet on a data VL in use waits for credits. Any other frame goes at once.
        """
        data = frame_bytes(frame)
        start = max(self._free_ns, self._testbed.now_ns)
        self._free_ns = start + self._wire_ns(len(data))
        self._longest_ns = max(self._longest_ns, self._free_ns - self._testbed.now_ns)
        if self._far:
            vls = self._infiniband_ends[0]._vls
            self._far.send(data, bad, credited=len(data) >= LRH.size and data[0] >> 4 < vls)
        else:
            self._timeline.at(start, lambda: self._sent(None, Frame(data, start, bad), False))

    def recv(self, *, timeout_ns: float | None = None, link_packets: bool = False) -> Frame:
        """Runs the testbed until the port has sent a frame. `link_packets` adds those that a partner took."""
        queues = (self.received, self._link_packets) if link_packets else (self.received,)
        self._testbed._wait(lambda: any(queues), lambda: f"{self.ends[0]._end} has sent no frame", timeout_ns)
        frame = min(filter(None, queues), key=lambda queue: queue[0].time_ns).popleft()
        while self._link_packets and self._link_packets[0].time_ns < frame.time_ns:
            self._link_packets.popleft()
        return frame

    def drain(self, quiet_ns: float = 10_000, *, link_packets: bool = False) -> list[Frame]:
        """Runs until only link packets have moved for `quiet_ns`, and returns the port's frames."""
        self._testbed.run(max(self._free_ns - self._testbed.now_ns, 0))
        seen = -1
        while seen != self._passed:
            seen = self._passed
            self._testbed.run(quiet_ns)
        frames = [*self.received, *(self._link_packets if link_packets else ())]
        self.received.clear()
        self._link_packets.clear()
        return sorted(frames, key=lambda frame: frame.time_ns)

    def _arrive(self, port: BasePort | None, frame: Frame) -> None:
        link_packet = is_link_packet(frame, self._link)
        self._passed += not link_packet
        if port or self._far:
            super()._arrive(port, frame)
        else:
            self._refresh_credits()  # The caller sees link packets, so a model's must go on repeating.
        if port is None:
            (self._link_packets if link_packet and self._far else self.received).append(frame)
            if self._link is Link.INFINIBAND:
                self._handed_over += not link_packet
            else:
                self._handed_over += packet_in(frame, self._link) is not None
