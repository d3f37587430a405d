"""Reads captures, one record at a time."""

import gzip
import io
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from verbena.models.wire import formats as f
from verbena.models.wire.encapsulation import unwrap
from verbena.models.wire.parse import Link

_GZIP_MAGIC = b"\x1f\x8b"
_SECTION_MAGIC = f.Block.SECTION.to_bytes(4)
_PCAP_MAGICS = {
    struct.pack(order + "I", magic): (order, ticks)
    for order in "<>"
    for magic, ticks in ((f.PCAP_MICROSECONDS, 10**6), (f.PCAP_NANOSECONDS, 10**9))
}
_BYTE_ORDERS = {struct.pack(order + "I", f.BYTE_ORDER_MAGIC): order for order in "<>"}
_LINK_TYPES, _ERF_TYPES = frozenset(f.LinkType), frozenset(f.Erf)
_PACKET_HEADS = {f.Block.ENHANCED_PACKET: "5I", f.Block.PACKET: "H2x4I"}
_MAX_INTERFACES = 1 << 16
_MAX_WARNINGS = 16
"""Of link types that are not known."""


class CaptureError(ValueError):
    """A file that cannot be read as a capture. The message names the file, the place and the cause."""


class Frame(NamedTuple):
    number: int
    """From 1, as Wireshark counts."""
    time_ns: int
    link: Link | None
    """None for a link type that is not read."""
    data: bytes
    """An Ethernet frame with at most one VLAN tag and perhaps an FCS, or an InfiniBand packet. Cooked
    and raw IP records are given an Ethernet header with zero addresses."""
    missing: int
    """How many bytes the capture's snap length cut off."""
    interface: int


class _Interface(NamedTuple):
    link_type: int
    ticks_per_second: int
    snap_length: int = 0
    offset_ns: int = 0


class _CutShortError(Exception):
    """The file ends where more was due."""


class CaptureReader:
    """The frames of a pcap, pcapng or ERF file, which may be gzipped. Iterate over it once.

    A file that ends early yields its whole frames and adds to `warnings`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.warnings: list[str] = []
        try:
            self._file = Path(path).open("rb")  # noqa: SIM115 (it lives as long as the reader)
        except OSError as error:
            raise CaptureError(f"{self.path}: {error.strerror}") from None
        self.size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else None
        """Bytes in the file, or None for a pipe."""
        self._zipped = self._file.peek(2).startswith(_GZIP_MAGIC)
        self._stream: io.BufferedIOBase = gzip.GzipFile(fileobj=self._file) if self._zipped else self._file
        self._offset = self._record_offset = self._count = 0
        self._opened = False

    @property
    def position(self) -> int:
        """How far into `size` the reading has come."""
        return self._offset if self.size is None else self._file.tell()

    def close(self) -> None:
        self._stream.close()
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Frame]:
        try:
            magic = self._next_record(4)
            if not magic:
                raise self._error("the file is empty")
            if magic in _PCAP_MAGICS:
                yield from self._pcap(*_PCAP_MAGICS[magic])
            elif magic == _SECTION_MAGIC:
                yield from self._pcapng(magic + self._read(4))
            else:
                yield from self._erf(magic + self._read(f.ERF_HEADER_BYTES - len(magic)))
        except _CutShortError:
            if not self._opened:
                raise self._error("the file is too short to be a capture") from None
            self.warnings.append(f"{self._place()}: the file is cut short; {self._count} frames are whole")

    def _pcap(self, order: str, ticks: int) -> Iterator[Frame]:
        # The upper bits of the link type tell of an FCS, which the packet's own length makes harmless.
        link_type = struct.unpack(order + "16xI", self._read(20))[0] & 0xFFFF
        if link_type not in _LINK_TYPES:
            raise self._error(f"link type {link_type} is not Ethernet, Linux cooked, IP, ERF or InfiniBand")
        interface, record, self._opened = _Interface(link_type, ticks), struct.Struct(order + "4I"), True
        while head := self._next_record(record.size):
            seconds, fraction, captured, original = record.unpack(head)
            self._check_length(captured)
            yield self._frame(interface, 0, seconds * ticks + fraction, self._read(captured), original)

    def _pcapng(self, head: bytes) -> Iterator[Frame]:
        interfaces: list[_Interface] = []
        order = "<"
        while head:
            body = b""
            if head.startswith(_SECTION_MAGIC):
                body, interfaces = self._read(4), []
                if body not in _BYTE_ORDERS:
                    raise self._error("a pcapng section has no byte-order mark")
                order = _BYTE_ORDERS[body]
            kind, length = struct.unpack(order + "II", head)
            if length % 4 or not 12 + len(body) <= length <= f.MAX_BLOCK_BYTES:
                raise self._error(f"a block claims an impossible length of {length:,} bytes")
            body += self._read(length - 12 - len(body))
            if self._read(4) != head[4:]:
                raise self._error("the lengths before and after a block disagree")
            self._opened = True
            try:
                if kind == f.Block.INTERFACE:
                    self._describe(interfaces, order, body)
                elif kind in _PACKET_HEADS or kind == f.Block.SIMPLE_PACKET:
                    yield self._packet(interfaces, order, kind, body)
            except struct.error:
                raise self._error(f"a block of type {kind} is too short for its fields") from None
            head = self._next_record(8)

    def _describe(self, interfaces: list[_Interface], order: str, body: bytes) -> None:
        if len(interfaces) == _MAX_INTERFACES:
            raise self._error(f"a section has more than {_MAX_INTERFACES:,} interfaces")
        link_type, snap_length = struct.unpack_from(order + "H2xI", body)
        ticks, offset_s, at = 10**6, 0, 8
        while at + 4 <= len(body):
            code, size = struct.unpack_from(order + "HH", body, at)
            if code == f.OPTION_TIME_RESOLUTION:
                binary, exponent = divmod(struct.unpack_from("B", body, at + 4)[0], 0x80)
                ticks = (2 if binary else 10) ** exponent
            elif code == f.OPTION_TIME_OFFSET:
                offset_s = struct.unpack_from(order + "q", body, at + 4)[0]
            at += 4 + size + -size % 4
        warning = f"{self.path}: frames of link type {link_type} are counted but not decoded"
        if (
            link_type not in _LINK_TYPES
            and len(self.warnings) < _MAX_WARNINGS
            and warning not in self.warnings
        ):
            self.warnings.append(warning)
        interfaces.append(_Interface(link_type, ticks, snap_length, offset_s * 10**9))

    def _packet(self, interfaces: list[_Interface], order: str, kind: int, body: bytes) -> Frame:
        if kind == f.Block.SIMPLE_PACKET:
            start, index, high, low, captured = 4, 0, 0, 0, None
            (original,) = struct.unpack_from(order + "I", body)
        else:
            start, layout = 20, order + _PACKET_HEADS[f.Block(kind)]
            index, high, low, captured, original = struct.unpack_from(layout, body)
        if index >= len(interfaces):
            raise self._error(f"a packet names interface {index}, which has not been described")
        if captured is None:
            captured = min(original, interfaces[index].snap_length or original)
        self._check_length(captured)
        if start + captured > len(body):
            raise self._error(f"a packet claims {captured:,} bytes, which is more than its block holds")
        return self._frame(
            interfaces[index], index, high << 32 | low, body[start : start + captured], original
        )

    def _erf(self, head: bytes) -> Iterator[Frame]:
        """An ERF file has no magic number, so its first record must prove it by making sense."""
        interface = _Interface(f.LinkType.ERF, 1 << 32)
        while head:
            kind, flags, length, wire_length = struct.unpack_from(">BBH2xH", head, 8)
            kind &= 0x7F
            plausible = kind in _ERF_TYPES and flags < 0x40 and wire_length and length >= len(head)
            if not self._opened and not plausible:
                raise self._error(f"not a pcap, pcapng or ERF file (it starts with {head[:4].hex(' ')})")
            if length < len(head):
                raise self._error(f"a record claims an impossible length of {length} bytes")
            record, self._opened = head + self._read(length - len(head)), True
            if kind not in (f.Erf.META, f.Erf.PAD):
                yield self._frame(interface, flags & 3, int.from_bytes(head[:8], "little"), record, length)
            head = self._next_record(f.ERF_HEADER_BYTES)

    def _frame(self, interface: _Interface, index: int, ticks: int, record: bytes, original: int) -> Frame:
        self._count += 1
        link, data, missing = unwrap(interface.link_type, record, original - len(record))
        time_ns = ticks * 10**9 // interface.ticks_per_second + interface.offset_ns
        return Frame(self._count, time_ns, link, data, max(missing, 0), index)

    def _check_length(self, captured: int) -> None:
        if captured > f.MAX_RECORD_BYTES:
            raise self._error(f"a record claims {captured:,} bytes; the limit is {f.MAX_RECORD_BYTES:,}")

    def _next_record(self, size: int) -> bytes:
        """The first `size` bytes of the next record, or none at the end of the file."""
        self._record_offset = self._offset
        return self._read(size, may_end=True)

    def _read(self, size: int, *, may_end: bool = False) -> bytes:
        try:
            data = self._stream.read(size)
        except EOFError:
            raise _CutShortError from None
        except (OSError, zlib.error) as error:
            raise self._error(f"{'the gzip data is damaged: ' if self._zipped else ''}{error}") from None
        self._offset += len(data)
        if len(data) < size and (data or not may_end):
            raise _CutShortError
        return data

    def _place(self) -> str:
        frame = f"frame {self._count + 1}, " if self._opened else ""
        return f"{self.path}: {frame}byte {self._record_offset}{' after gunzip' if self._zipped else ''}"

    def _error(self, cause: str) -> CaptureError:
        return CaptureError(f"{self._place()}: {cause}")
