"""A record of the frames on a wire."""

from __future__ import annotations

import math
from bisect import insort
from os import PathLike
from typing import TYPE_CHECKING

from verbena.models.wire import CaptureWriter, Link, Packet
from verbena.sim.engines import Frame
from verbena.sim.wires.frames import is_link_packet, packet_in

if TYPE_CHECKING:
    from verbena.sim.port import End


class Tap:
    """Frames as they left their senders, before any fault, in the order of their first bits."""

    def __init__(
        self,
        path: str | PathLike[str] | None,
        link: Link,
        sender: End | None,
        link_packets: bool,
        horizon_ns: float,
    ) -> None:
        self.frames: list[Frame] = []
        """Empty at the end if they went to a file."""
        self._writer = None if path is None else CaptureWriter(path, link)
        self._link, self._link_packets = link, link_packets
        self._sender, self._horizon_ns, self._open = sender, horizon_ns, True

    @property
    def packets(self) -> list[Packet]:
        """Those of `frames` that are packets, decoded. Link packets count only if asked for."""
        wanted = (each for each in self.frames if self._link_packets or not is_link_packet(each, self._link))
        return [packet for frame in wanted if (packet := packet_in(frame, self._link))]

    def close(self) -> None:
        self._open = False
        if self._writer:
            self._flush(math.inf)
            self._writer.close()

    def _record(self, sender: End | None, frame: Frame) -> None:
        if self._open and self._sender in (None, sender):
            # A frame is seen at its end, so a short one can be seen before a long one that began earlier.
            insort(self.frames, frame, key=lambda frame: frame.time_ns)
            self._flush(frame.time_ns - self._horizon_ns)

    def _flush(self, before_ns: float) -> None:
        while self._writer and self.frames and self.frames[0].time_ns < before_ns:
            frame = self.frames.pop(0)
            self._writer.write(frame.data, round(frame.time_ns))
