"""Host memory, as the HCA sees it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from verbena.models.spec import rings


class BusError(Exception):
    """Host memory answered an access with an error."""


class Memory(Protocol):
    """Bytes by bus address. Both methods raise `BusError` where AXI would answer with an error."""

    def read(self, address: int, length: int, /) -> bytes: ...

    def write(self, address: int, data: bytes, /) -> None: ...


class Span(NamedTuple):
    """Bytes that are contiguous on the bus."""

    address: int
    length: int


class Ring(NamedTuple):
    base: int
    size_log: int
    stride: int = rings.SLOT_BYTES

    def address(self, index: int) -> int:
        return self.base - self.base % rings.RING_ALIGNMENT + index % (1 << self.size_log) * self.stride

    def may_move(self, count: int, index: int) -> bool:
        """Whether a doorbell may move one of the ring's counts on to `index`."""
        return unwrap_index(index, count) - count <= 1 << self.size_log


def unwrap_index(index: int, floor: int) -> int:
    """The first count from `floor` on that a 16-bit ring index can stand for."""
    return floor + (index - floor) % (1 << rings.INDEX_BITS)


class Dma:
    """The HCA's master port, which counts the errors that it meets."""

    def __init__(self, memory: Memory, counters: Counter[str]) -> None:
        self.memory, self.counters = memory, counters

    def read(self, address: int, length: int) -> bytes:
        try:
            return self.memory.read(address, length)
        except BusError:
            self.counters["dma_error"] += 1
            raise

    def write(self, address: int, data: bytes) -> None:
        try:
            self.memory.write(address, data)
        except BusError:
            self.counters["dma_error"] += 1
            raise

    def gather(self, spans: Iterable[Span]) -> bytes:
        return b"".join(self.read(*span) for span in spans)

    def scatter(self, spans: Iterable[Span], data: bytes) -> None:
        offset = 0
        for address, length in spans:
            self.write(address, data[offset : offset + length])
            offset += length
