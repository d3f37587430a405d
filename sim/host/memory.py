"""Host memory as an HCA sees it: the process's own buffers behind an IOMMU.

Buffers are laid one after another in a *linear* space, and a seeded one-to-one shuffle of page numbers turns
linear addresses into bus addresses. So a buffer's pages are strewn over all 64 bits of the bus, yet mapping
it takes one table entry whatever its size.
"""

from __future__ import annotations

import mmap
import os
import random
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from verbena.models.golden import BusError
from verbena.models.spec.rings import PAGE_SHIFTS

Bytes = NDArray[np.uint8]

SPACE_SHIFT = 62
BUS_PAGE = 4096
FILLER = 0xA5
"""What is read from the parts of a mapped page that lie outside its buffer."""
_MAP_NORESERVE = 0x4000


class Space(IntEnum):
    """The top two bits of an address. Nothing is mapped at 0, so a null or truncated address faults."""

    CONTIGUOUS = 1
    SMALL_PAGES = 2
    HUGE_PAGES = 3

    @property
    def shift(self) -> int:
        return SHIFTS[self]


SHIFTS = (PAGE_SHIFTS[0], 40, *PAGE_SHIFTS)
"""log2 of the page size, by space. A contiguous buffer lies inside one very large page."""


def zeroed(length: int) -> Bytes:
    """A buffer of zeros. A large one costs only the pages that are touched."""
    if length < 1 << 20:
        return np.zeros(length, np.uint8)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, length, flags=flags), np.uint8)


@dataclass(frozen=True)
class Foreign:
    """A buffer in another process, whose /proc/PID/mem is open as `descriptor`. No copy of it is kept.

    An access is a bus error if the process has died or has unmapped the bytes.
    """

    descriptor: int
    address: int
    length: int

    def __len__(self) -> int:
        return self.length

    def read(self, offset: int, size: int) -> bytes:
        with suppress(OSError, OverflowError):
            if len(data := os.pread(self.descriptor, size, self.address + offset)) == size:
                return data
        raise BusError(f"{size} bytes at {self.address + offset:#x} cannot be read")

    def write(self, offset: int, data: bytes) -> None:
        with suppress(OSError, OverflowError):
            if os.pwrite(self.descriptor, data, self.address + offset) == len(data):
                return
        raise BusError(f"{len(data)} bytes at {self.address + offset:#x} cannot be written")


@dataclass(frozen=True)
class Fault:
    """An access to an unmapped page, or a write outside a buffer or to one that the HCA may only read."""

    address: int
    length: int
    write: bool

    def __str__(self) -> str:
        return f"stray {'write' if self.write else 'read'} of {self.length} bytes at {self.address:#x}"


@dataclass(frozen=True)
class Failure:
    """Linear addresses that a test has made to fail."""

    start: int
    end: int
    reads: bool
    writes: bool


@dataclass(eq=False)
class Mapping:
    """One buffer on the bus. `low` and `high` bound its pages and `start` is its first byte, all linear."""

    memory: HostMemory = field(repr=False)
    buffer: Bytes | Foreign = field(repr=False)
    low: int
    start: int
    high: int
    writable: bool
    watched: bool

    @property
    def array(self) -> Bytes:
        assert not isinstance(self.buffer, Foreign), "its bytes are in another process"
        return self.buffer

    def bus_address(self, offset: int = 0) -> int:
        return self.memory.shuffle(self.start + offset, self.memory.scatter)

    def pages(self) -> NDArray[np.uint64]:
        """The bus address of each page, in order."""
        space = self.low >> SPACE_SHIFT
        linear = np.arange((self.high - self.low) >> SHIFTS[space], dtype=np.uint64) << SHIFTS[space]
        scattered = (linear + np.uint64(self.low)) * np.uint64(self.memory.scatter)
        return scattered & np.uint64((1 << SPACE_SHIFT) - 1) | np.uint64(space << SPACE_SHIFT)

    def fail(
        self, offset: int = 0, length: int | None = None, *, reads: bool = True, writes: bool = True
    ) -> None:
        """Answers accesses to these bytes with a bus error until `HostMemory.heal`.

        The RTL reads whole beats, so it also fails on their neighbours unless the range is beat-aligned.
        """
        end = len(self.buffer) if length is None else offset + length
        self.memory.add_failure(Failure(self.start + offset, self.start + end, reads, writes))


class Mirror(Protocol):
    """An engine that serves DMA from its own copy of the table."""

    def map(self, mapping: Mapping) -> None: ...
    def unmap(self, mapping: Mapping) -> None: ...
    def add_failure(self, failure: Failure) -> None: ...
    def heal(self) -> None: ...


class HostMemory:
    """One node's memory. `read` and `write` are the HCA's; the host uses the buffers themselves."""

    def __init__(self, seed: int | str = 0) -> None:
        self._random = random.Random(seed)
        self.scatter = self._random.getrandbits(SPACE_SHIFT) | 1
        self.gather = pow(self.scatter, -1, 1 << SPACE_SHIFT)
        self.faults: list[Fault] = []
        """Accesses that a correct HCA never makes."""
        self.writes = 0
        """Rises whenever the HCA writes."""
        self.watched_writes = 0
        """Rises whenever the HCA writes to a watched buffer, such as a CQ."""
        self.foreign_bytes = 0
        """How many bytes the HCA has written to other processes."""
        self.frozen = False
        self.on_freeze: Callable[[bool], None] = lambda frozen: None
        """Set by an engine that must hear of each change of `frozen`."""
        self.mirror: Mirror | None = None
        self._lows: list[int] = []
        self._mappings: list[Mapping] = []
        self._failures: list[Failure] = []
        self._next = {space: space << SPACE_SHIFT | 1 << space.shift for space in Space}

    @staticmethod
    def shuffle(address: int, factor: int) -> int:
        """Multiplies the page number by an odd factor, which the inverse factor undoes."""
        space = address >> SPACE_SHIFT
        offset = address & (1 << SHIFTS[space]) - 1
        return space << SPACE_SHIFT | (address - offset) * factor & (1 << SPACE_SHIFT) - 1 | offset

    def map(
        self,
        buffer: Bytes | Foreign,
        space: Space,
        *,
        offset: int = 0,
        writable: bool = True,
        watched: bool = False,
    ) -> Mapping:
        """Puts `buffer` on fresh pages, `offset` bytes into the first. Addresses are never used twice."""
        page = 1 << space.shift
        grain = BUS_PAGE if space is Space.CONTIGUOUS else page
        span = -(-max(offset + len(buffer), 1) // grain) * grain
        low = self._next[space]
        self._next[space] += (span // page + 2) * page
        if space is Space.CONTIGUOUS:
            low += self._random.randrange(0, page - span + 1, BUS_PAGE)
        mapping = Mapping(self, buffer, low, low + offset, low + span, writable, watched)
        place = bisect_right(self._lows, low)
        self._lows.insert(place, low)
        self._mappings.insert(place, mapping)
        if self.mirror:
            self.mirror.map(mapping)
        return mapping

    def allocate(self, length: int, *, writable: bool = True, watched: bool = False) -> Mapping:
        """A zeroed buffer that is contiguous on the bus and starts on a 4 KiB boundary."""
        return self.map(zeroed(length), Space.CONTIGUOUS, writable=writable, watched=watched)

    def unmap(self, mapping: Mapping) -> None:
        place = self._lows.index(mapping.low)
        del self._lows[place], self._mappings[place]
        if self.mirror:
            self.mirror.unmap(mapping)

    def add_failure(self, failure: Failure) -> None:
        self._failures.append(failure)
        if self.mirror:
            self.mirror.add_failure(failure)

    def heal(self) -> None:
        """Undoes every `Mapping.fail`."""
        self._failures.clear()
        if self.mirror:
            self.mirror.heal()

    def freeze(self) -> None:
        """Takes no more writes until `thaw`, like a host that has hung. So the HCA's receive path sticks."""
        self.frozen = True
        self.on_freeze(True)

    def thaw(self) -> None:
        self.frozen = False
        self.on_freeze(False)

    def locate(self, address: int) -> tuple[Mapping, int] | None:
        """The mapping whose pages hold a bus address, and the address's offset from its first byte."""
        linear = self.shuffle(address, self.gather)
        place = bisect_right(self._lows, linear) - 1
        if place < 0 or linear >= self._mappings[place].high:
            return None
        return self._mappings[place], linear - self._mappings[place].start

    def read(self, address: int, length: int) -> bytes:
        data = b""
        for mapping, offset, size in self._pieces(address, length, write=False):
            buffer, start, end = mapping.buffer, max(offset, 0), max(offset + size, 0)
            if isinstance(buffer, Foreign):
                inside = buffer.read(start, max(min(end, len(buffer)) - start, 0))
            else:
                inside = buffer[start:end].tobytes()
            before = min(max(-offset, 0), size)
            data += (bytes([FILLER]) * before + inside).ljust(size, bytes([FILLER]))
        return data

    def write(self, address: int, data: bytes) -> None:
        done = 0
        for mapping, offset, size in list(self._pieces(address, len(data), write=True)):
            if isinstance(mapping.buffer, Foreign):
                mapping.buffer.write(offset, data[done : done + size])
                self.foreign_bytes += size
            else:
                mapping.buffer[offset : offset + size] = np.frombuffer(data, np.uint8, size, done)
            done += size
            self.writes += 1
            self.watched_writes += mapping.watched

    def _pieces(self, address: int, length: int, *, write: bool) -> Iterator[tuple[Mapping, int, int]]:
        """Splits an access at page boundaries and checks each piece."""
        while length:
            size = min(length, BUS_PAGE - address % BUS_PAGE)
            mapping, offset = (self.locate(address) if address < 1 << 64 else None) or (None, 0)
            if not mapping or (
                write and not (mapping.writable and 0 <= offset <= len(mapping.buffer) - size)
            ):
                self.faults.append(Fault(address, size, write))
                raise BusError(str(self.faults[-1]))
            start = mapping.start + offset
            for failure in self._failures:
                applies = failure.writes if write else failure.reads
                if applies and failure.start < start + size and start < failure.end:
                    raise BusError(f"host memory was told to fail at {address:#x}")
            yield mapping, offset, size
            address, length = address + size, length - size
