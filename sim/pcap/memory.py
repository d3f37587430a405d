"""A replayed host's memory: regions wherever the capture's requests reach, and what they should hold."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from verbena.models.spec.opcodes import ATOMIC_BYTES
from verbena.models.wire.compare import bytes_difference
from verbena.sim import verbs
from verbena.sim.host.memory import Bytes, zeroed
from verbena.sim.pcap.recording import Access

_SPARSE_BYTES = 1 << 20
"""Accesses under one key that lie further apart than this get separate buffers."""
_GUARD_BYTES = 64
_RECEIVE_KEY, _RECEIVE_ADDRESS = 0x7E57_0155, 0x1000_0003
_UNTOUCHED = b"\xa5"
"""What a receive holds at first. Zeros would hide pad bytes, and a GRH area that is cleared."""


class Buffer:
    """Host memory under one key, beside what the packets say it should hold."""

    def __init__(self, key: int, address: int, length: int) -> None:
        self.key, self.address, self.length = key, address, length
        self.sge = verbs.SGE(address, length, key)
        self.array, self._expected = zeroed(length), zeroed(length)
        self._known: Bytes | None = None
        """Marks the bytes that WRITEs and atomics explain, and that the host has had no cause to change."""

    def expect(self, offset: int, data: bytes) -> None:
        """The HCA is about to write `data`. Its opposite goes there first, so that every byte must change."""
        place, new = self._fit(offset, data)
        self.array[place], self._expected[place] = ~new, new
        self._mark(place, known=True)

    def expect_atomic(self, offset: int, operate: Callable[[int], int], original: int | None) -> None:
        """The HCA is about to work on a word, in which the recorded one found `original`."""
        if original is not None:
            self.load(offset, original.to_bytes(ATOMIC_BYTES, "little"))
        known = original is not None or self.known_word(offset) is not None
        word = operate(self._word(offset)) % (1 << 8 * ATOMIC_BYTES)
        place, new = self._fit(offset, word.to_bytes(ATOMIC_BYTES, "little"))
        self._expected[place] = new
        self._mark(place, known=known)

    def known_word(self, offset: int) -> int | None:
        known = self._known is not None and self._known[offset : offset + ATOMIC_BYTES].all()
        return self._word(offset) if known else None

    def load(self, offset: int, data: bytes) -> None:
        """Does what the recorded host must have done for a READ or an atomic to find `data`."""
        place, new = self._fit(offset, data)
        for array in (self.array, self._expected):
            np.copyto(array[place], new, where=True if self._known is None else self._known[place] == 0)

    def forget(self) -> None:
        self._known = None

    def verify(self, start: int, end: int) -> list[str]:
        """How these bytes and their neighbours differ from what is expected. They are then put right."""
        place = slice(max(start - _GUARD_BYTES, 0), end + _GUARD_BYTES)
        expected, actual = self._expected[place].tobytes(), self.array[place].tobytes()
        if expected == actual:
            return []
        self.array[place] = self._expected[place]
        return bytes_difference(f"memory at {self.address + place.start:#x},", expected, actual)

    def _fit(self, offset: int, data: bytes) -> tuple[slice, Bytes]:
        new = np.frombuffer(data, np.uint8)[: max(self.length - offset, 0)]
        return slice(offset, offset + len(new)), new

    def _word(self, offset: int) -> int:
        return int.from_bytes(self._expected[offset : offset + ATOMIC_BYTES].tobytes(), "little")

    def _mark(self, place: slice, *, known: bool) -> None:
        if self._known is None:
            self._known = zeroed(self.length)
        self._known[place] = known


class Placement:
    """Where a message's next byte goes, and how far it has been checked. An empty one has no buffer."""

    def __init__(self, buffer: Buffer | None = None, offset: int = 0) -> None:
        self.buffer = buffer
        self._offset = self._checked = offset

    def expect(self, data: bytes) -> None:
        if self.buffer is not None:
            self.buffer.expect(self._offset, data)
        self._offset += len(data)

    def expect_atomic(self, operate: Callable[[int], int], original: int | None) -> None:
        if self.buffer is not None:
            self.buffer.expect_atomic(self._offset, operate, original)
        self._offset += ATOMIC_BYTES

    def verify(self) -> list[str]:
        start, self._checked = self._checked, self._offset
        return [] if self.buffer is None else self.buffer.verify(start, self._offset)


class Memory:
    """`accesses` are those of all the requests that it will get, and no SEND exceeds `receive_bytes`."""

    def __init__(self, pd: verbs.PD, accesses: Iterable[Access], receive_bytes: int) -> None:
        self.invalidated: set[int] = set()
        """Keys that a SEND has invalidated, until they are registered again."""
        self._pd, self._entries = pd, pd.context.params.regions
        self._remote = _lay_out(accesses)
        self._receives = [Buffer(_RECEIVE_KEY + n, _RECEIVE_ADDRESS, receive_bytes) for n in range(2)]
        for buffer in self._receives:
            buffer.load(0, _UNTOUCHED * receive_bytes)
        self._registered: dict[int, tuple[Buffer, verbs.MR]] = {}
        self._used: set[Buffer] = set()

    def place(self, access: Access) -> tuple[Buffer | None, int]:
        """The buffer that an access reaches, and where in it. An empty or impossible access has none."""
        if not access.needs_memory:
            return None, 0
        buffers = self._remote[access.key]
        buffer = buffers[bisect_right(buffers, access.address, key=lambda buffer: buffer.address) - 1]
        return buffer, access.address - buffer.address

    def receive(self, beside: int | None = None) -> Buffer:
        """A buffer for a SEND, which can be registered at the same time as the key `beside`."""
        clash = beside is not None and (beside - _RECEIVE_KEY) % self._entries == 0
        return self._receives[clash]

    def register(self, buffer: Buffer) -> None:
        """Makes `buffer` a region. Keys that share a table entry take turns in it, so any keys will do."""
        self._used.add(buffer)
        entry = buffer.key % self._entries
        holder, region = self._registered.get(entry, (None, None))
        if holder is not buffer or buffer.key in self.invalidated:
            if region is not None:
                region.close()
            region = verbs.MR(self._pd, buffer.array, addr=buffer.address, key=buffer.key, invalidatable=True)
            self._registered[entry] = buffer, region
            self.invalidated.discard(buffer.key)

    def expect_invalidation(self, key: int) -> None:
        """Makes sure that there is a region for the HCA to invalidate."""
        self.register(self._remote[key][0] if key in self._remote else Buffer(key, _RECEIVE_ADDRESS, 1))
        self.invalidated.add(key)

    def wake(self) -> None:
        """The recorded host's program has run, so it may have changed what requests left in its memory."""
        while self._used:
            self._used.pop().forget()


def _lay_out(accesses: Iterable[Access]) -> dict[int, list[Buffer]]:
    ranges: defaultdict[int, list[list[int]]] = defaultdict(list)
    for key, start, length in sorted({access for access in accesses if access.needs_memory}):
        if ranges[key] and start <= (last := ranges[key][-1])[1] + _SPARSE_BYTES:
            last[1] = max(last[1], start + length)
        else:
            ranges[key].append([start, start + length])
    return {key: [Buffer(key, start, end - start) for start, end in spans] for key, spans in ranges.items()}
