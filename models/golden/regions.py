"""Memory regions: who may touch which virtual addresses, and where those are on the bus."""

from dataclasses import dataclass
from typing import NamedTuple

from verbena.models.golden.host import Dma, Span
from verbena.models.spec import rings
from verbena.models.spec.codes import Access

LOCAL_READ = Access(0)


class ProtectionError(Exception):
    """An access that no region allows."""


class Buffer(NamedTuple):
    """A range of virtual addresses, and the key that is offered for it."""

    key: int
    address: int
    length: int

    def after(self, offset: int) -> "Buffer":
        return Buffer(self.key, self.address + offset, self.length - offset)


NO_BUFFER = Buffer(0, 0, 0)


@dataclass(frozen=True)
class Region:
    """The fields of a REGION record."""

    key: int
    pd: int
    access: int
    huge: int
    valid: int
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
