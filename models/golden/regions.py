"""Memory regions: who may touch which virtual addresses, and where those are on the bus."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from verbena.models.golden.host import BusError, Dma, Span
from verbena.models.spec import rings
from verbena.models.spec.codes import Access
from verbena.models.spec.opcodes import ATOMIC_BYTES

LOCAL_READ = Access(0)


class ProtectionError(Exception):
    """An access that no region allows."""


class OverrunError(Exception):
    """A packet that does not fit its list of buffers."""


FAULTS = (ProtectionError, OverrunError, BusError)
"""All that can go wrong with an access."""


class Buffer(NamedTuple):
    """A range of virtual addresses, and the key that is offered for it."""

    key: int
    address: int
    length: int

    def after(self, offset: int) -> "Buffer":
        return Buffer(self.key, self.address + offset, self.length - offset)


NO_BUFFER = Buffer(0, 0, 0)


class BufferList(tuple[Buffer, ...]):
    """The buffers of a receive or a `listed` WQE."""

    @classmethod
    def unpack(cls, slot: bytes) -> "BufferList":
        sges = (rings.SGE.unpack(slot[at:]) for at in range(0, rings.SLOT_BYTES, rings.SGE.size))
        return cls(Buffer(sge["lkey"], sge["address"], sge["length"]) for sge in sges)

    def pieces(self, offset: int, length: int) -> Iterator[Buffer]:
        """The part of each buffer that holds some of the `length` bytes from `offset` on."""
        if offset + length > sum(buffer.length for buffer in self):
            raise OverrunError
        for buffer in self:
            start, end = max(offset, 0), min(offset + length, buffer.length)
            if start < end:
                yield Buffer(buffer.key, buffer.address + start, end - start)
            offset -= buffer.length


@dataclass(frozen=True)
class Region:
    """The fields of a REGION record."""

    key: int
    pd: int
    access: int
    huge: int
    valid: int
    invalidatable: int
    start: int
    length: int
    page_list: int

    def allows(self, pd: int, buffer: Buffer, right: Access) -> bool:
        return (
            bool(self.valid)
            and (self.key, self.pd) == (buffer.key, pd)
            and self.access & right == right
            and self.start <= buffer.address
            and buffer.address + buffer.length <= self.start + self.length
        )

    def translate(self, dma: Dma, address: int, length: int) -> list[Span]:
        shift = rings.PAGE_SHIFTS[self.huge]
        page_bytes = 1 << shift
        page_list = self.page_list - self.page_list % rings.PAGE_LINE_BYTES
        spans = []
        while length:
            page, offset = (address >> shift) - (self.start >> shift), address % page_bytes
            entry = dma.read(page_list + page * rings.PAGE_ENTRY_BYTES, rings.PAGE_ENTRY_BYTES)
            base = int.from_bytes(entry, "little") >> shift << shift
            span = Span(base + offset, min(length, page_bytes - offset))
            spans.append(span)
            address, length = address + span.length, length - span.length
        return spans


class Regions:
    """The region table, indexed by the low bits of a key."""

    def __init__(self, size: int, dma: Dma) -> None:
        self.size, self.dma = size, dma
        self.entries: dict[int, Region] = {}

    def set(self, region: Region) -> None:
        self.entries[region.key % self.size] = region

    def invalidate(self, pd: int, key: int) -> bool:
        """False if it is refused."""
        region = self.entries.get(key % self.size)
        if not (region and region.valid and region.invalidatable and (region.key, region.pd) == (key, pd)):
            return False
        self.set(replace(region, valid=0))
        return True

    def check(self, pd: int, buffer: Buffer, right: Access) -> None:
        """Raises `ProtectionError` unless all of `buffer` may be used. No bytes always may."""
        region = self.entries.get(buffer.key % self.size)
        if buffer.length and not (region and region.allows(pd, buffer, right)):
            raise ProtectionError

    def locate(self, pd: int, buffer: Buffer, right: Access, length: int) -> list[Span]:
        """Checks all of `buffer`, and finds its first `length` bytes."""
        self.check(pd, buffer, right)
        if not length:
            return []
        return self.entries[buffer.key % self.size].translate(self.dma, buffer.address, length)

    def read(self, pd: int, buffer: Buffer, right: Access, length: int) -> bytes:
        return self.dma.gather(self.locate(pd, buffer, right, length))

    def write(self, pd: int, buffer: Buffer, right: Access, data: bytes) -> None:
        self.dma.scatter(self.locate(pd, buffer, right, len(data)), data)

    def gather(self, pd: int, buffers: BufferList, offset: int, length: int) -> bytes:
        pieces = buffers.pieces(offset, length)
        return b"".join(self.read(pd, piece, LOCAL_READ, piece.length) for piece in pieces)

    def scatter(self, pd: int, buffers: BufferList, offset: int, data: bytes) -> None:
        for piece in buffers.pieces(offset, len(data)):
            self.write(pd, piece, Access.LOCAL_WRITE, data[: piece.length])
            data = data[piece.length :]

    def update(self, pd: int, buffer: Buffer, change: Callable[[int], int | None]) -> None:
        """An atomic. `change` takes the number in `buffer`, and gives the one to write or None."""
        (span,) = self.locate(pd, buffer, Access.REMOTE_ATOMIC, ATOMIC_BYTES)
        if (new := change(int.from_bytes(self.dma.read(*span), "little"))) is not None:
            self.dma.write(span.address, new.to_bytes(ATOMIC_BYTES, "little"))
