"""Writes captures."""

import struct
from os import PathLike
from pathlib import Path
from typing import Self

from verbena.models.spec.headers import BTH, GRH, LRH
from verbena.models.wire import formats as f
from verbena.models.wire.parse import LINK_PACKET_BYTES, Link


class CaptureWriter:
    """Writes a capture with nanosecond times: pcapng if the name ends in `.pcapng`, else pcap.

    Ethernet frames have no FCS. InfiniBand packets become ERF records.
    """

    def __init__(self, path: str | PathLike[str], link: Link = Link.ETHERNET) -> None:
        self._link, self._next_generation = link, str(path).endswith(".pcapng")
        self._file = Path(path).open("wb")  # noqa: SIM115 (it lives as long as the writer)
        link_type = f.LinkType.ETHERNET if link is Link.ETHERNET else f.LinkType.ERF
        if self._next_generation:
            self._block(f.Block.SECTION, struct.pack("<IHHq", f.BYTE_ORDER_MAGIC, 1, 0, -1))
            nanoseconds = struct.pack("<HHB3x4x", f.OPTION_TIME_RESOLUTION, 1, 9)
            self._block(f.Block.INTERFACE, struct.pack("<H2xI", link_type, f.MAX_RECORD_BYTES) + nanoseconds)
        else:
            self._file.write(struct.pack("<IHH8xII", f.PCAP_NANOSECONDS, 2, 4, f.MAX_RECORD_BYTES, link_type))

    def write(self, frame: bytes, time_ns: int = 0) -> None:
        if len(frame) > f.MAX_WRITTEN_BYTES:
            raise ValueError(f"a frame of {len(frame)} bytes is above the limit of {f.MAX_WRITTEN_BYTES}")
        if not 0 <= time_ns <= f.MAX_WRITTEN_NS:
            raise ValueError(f"a time of {time_ns} ns is not from 0 to {f.MAX_WRITTEN_NS}")
        data = frame if self._link is Link.ETHERNET else _erf(frame, time_ns)
        if self._next_generation:
            head = struct.pack("<5I", 0, *divmod(time_ns, 1 << 32), len(data), len(data))
            self._block(f.Block.ENHANCED_PACKET, head + data + bytes(-len(data) % 4))
        else:
            self._file.write(struct.pack("<4I", *divmod(time_ns, 10**9), len(data), len(data)) + data)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _block(self, kind: int, body: bytes) -> None:
        length = struct.pack("<I", len(body) + 12)
        self._file.write(struct.pack("<I", kind) + length + body + length)


def _erf(frame: bytes, time_ns: int) -> bytes:
    kind = f.Erf.INFINIBAND
    if len(frame) == LINK_PACKET_BYTES:
        # Wireshark first reads it as a data packet, and calls it malformed if it ends inside the headers.
        kind, frame = f.Erf.INFINIBAND_LINK, frame.ljust(LRH.size + GRH.size + BTH.size, b"\0")
    # ERF counts binary fractions of a second. Rounding up makes the nanosecond read back the same.
    time = ((time_ns << 32) + 10**9 - 1) // 10**9
    sizes = (f.ERF_HEADER_BYTES + len(frame), 0, len(frame))
    return struct.pack("<Q", time) + struct.pack(">BBHHH", kind, f.ERF_VARYING_LENGTH, *sizes) + frame
