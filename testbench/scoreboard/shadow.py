"""Host memory, as the model sees it under the scoreboard.

The model never changes memory. Each of its writes becomes a promise, which the RTL's DMA must then keep.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

from verbena.models.golden import BusError
from verbena.models.spec.rings import CQE
from verbena.models.wire.compare import bytes_difference
from verbena.sim.host.memory import BUS_PAGE
from verbena.testbench.scoreboard.mismatch import MismatchError, mismatch, record_difference, require

_READS_KEPT = 1 << 15
"""More bursts than can feed the transmit buffers, even if each is one beat."""


def _ones(start, end):
    return (1 << end - start) - 1 << start


@dataclass(eq=False)
class Promise:
    """Bytes within one page that the model wrote. `missing` has a bit for each that the RTL has not."""

    address: int
    data: bytes
    missing: int
    owner: object = None
    """Has `landed(promise)` called once the RTL has written them all, or has met a bus error."""
    is_cqe: bool = False
    failed: bool = False
    withdrawn: bool = False

    @property
    def untouched(self):
        return self.missing == _ones(0, len(self.data)) and not self.failed


class Shadow:
    def __init__(self, memory, beat_bytes):
        self._memory, self._beat = memory, beat_bytes
        self._promises = defaultdict(list)
        self._fresh = []
        self._served = deque(maxlen=_READS_KEPT)
        self._refused = deque(maxlen=_READS_KEPT)

    # The model's side

    def read(self, address, length):
        """Reads whole beats, as the RTL does, so that both meet the same errors."""
        if not self._memory.locate(address):
            raise BusError(f"nothing is at {address:#x}")
        skip = address % self._beat
        whole = -(-(skip + length) // self._beat) * self._beat
        return self._memory.read(address - skip, whole)[skip : skip + length]

    def write(self, address, data):
        made = [
            Promise(start, data[start - address :][:size], _ones(0, size))
            for start, size in _within_pages(address, len(data))
        ]
        for promise in made:
            self._promises[promise.address // BUS_PAGE].append(promise)
        self._fresh += made
        return made

    def claim(self):
        """The promises made since the last call."""
        fresh, self._fresh = self._fresh, []
        return fresh

    def withdraw(self, promises):
        for promise in promises:
            if not promise.withdrawn:
                promise.withdrawn = True
                self._promises[promise.address // BUS_PAGE].remove(promise)

    def settle(self, promise):
        """The promise turns out to need no write."""
        promise.missing = 0
        self.withdraw([promise])
        promise.owner.landed(promise)

    def promised_at(self, address):
        return [
            promise for promise in self._promises.get(address // BUS_PAGE, ()) if promise.address == address
        ]

    def is_next(self, promise):
        """Whether no earlier write to any of its bytes is still to land."""
        page = self._promises[promise.address // BUS_PAGE]
        for earlier in page[: page.index(promise)]:
            if _shared(earlier, promise.address, _ones(0, len(promise.data))) and not earlier.failed:
                return False
        return True

    def promises(self):
        return [promise for page in self._promises.values() for promise in page]

    # The RTL's side

    def written(self, address, data, ok):
        """Matches a DMA write with the oldest promises of the same bytes. One owner's are kept in order."""
        page = self._promises[address // BUS_PAGE]
        left, broken, overtaken, landed = _ones(0, len(data)), None, set(), []
        for promise in page:
            shift, shared = promise.address - address, _shared(promise, address, left)
            if not shared or promise.owner in overtaken:
                continue
            start, end = (shared & -shared).bit_length() - 1, shared.bit_length()
            if promise.data[start - shift : end - shift] != data[start:end]:
                broken = broken or (promise, start, end)
                overtaken.add(promise.owner)
                continue
            left &= ~shared
            promise.missing &= ~(shared >> shift if shift >= 0 else shared << -shift)
            promise.failed |= not ok
            if promise.failed or not promise.missing:
                landed.append(promise)
            if not left:
                break
        if left:
            raise _unexplained(address, data, left, broken)
        self.withdraw(promise for promise in landed if not promise.missing)
        if not page:
            del self._promises[address // BUS_PAGE]
        for promise in landed:
            promise.owner.landed(promise)

    def served(self, cycle, address, data, ok):
        (self._served if ok else self._refused).append((cycle, address, data))

    # Payloads

    def peek(self, spans):
        """What is in memory now, or None if it can no longer be read."""
        try:
            return b"".join(self.read(*piece) for span in spans for piece in _within_pages(*span))
        except BusError:
            return None

    def was_served(self, spans, payload, since):
        """Whether reads from cycle `since` on gave the RTL these bytes, which may since have changed."""
        offset = 0
        for address, length in spans:
            wanted, left = payload[offset : offset + length], _ones(0, length)
            for start, end, data in _overlaps(self._served, address, length, since):
                if wanted[start:end] == data:
                    left &= ~_ones(start, end)
                if not left:
                    break
            if left:
                return False
            offset += length
        return True

    def last_served(self, spans, since):
        """The bytes that the newest reads from cycle `since` on gave the RTL."""
        payload = b""
        for address, length in spans:
            found, left = bytearray(length), _ones(0, length)
            for start, end, data in _overlaps(self._served, address, length, since):
                for offset in range(start, end):
                    if left >> offset & 1:
                        found[offset] = data[offset - start]
                if not (left := left & ~_ones(start, end)):
                    break
            require(not left, f"a packet is looped back, and its payload at {address:#x} has not been read")
            payload += found
        return payload

    def refused(self, address, length, since):
        """Whether a read of any of these bytes has failed from cycle `since` on."""
        return any(_overlaps(self._refused, address, length, since))

    def any_refused(self, since):
        return bool(self._refused) and self._refused[-1][0] >= since


def _shared(promise, address, mask):
    """Which of the bytes in `mask`, which counts from `address`, a promise still misses."""
    shift = promise.address - address
    return mask & (promise.missing << shift if shift >= 0 else promise.missing >> -shift)


def _within_pages(address, length):
    while length:
        size = min(length, BUS_PAGE - address % BUS_PAGE)
        yield address, size
        address, length = address + size, length - size


def _overlaps(reads, address, length, since):
    """The parts of recent reads that fall in a range, newest first, with their offsets in it."""
    for cycle, at, data in reversed(reads):
        if cycle < since:
            return
        start, end = max(at, address), min(at + len(data), address + length)
        if start < end:
            yield start - address, end - address, data[start - at : end - at]


def _unexplained(address, data, left, broken):
    if broken is None:
        first = address + (left & -left).bit_length() - 1
        return MismatchError(
            f"a DMA write covers {left.bit_count()} bytes from {first:#x} that the model leaves alone"
        )
    promise, start, end = broken
    offset = address + start - promise.address
    actual = promise.data[:offset] + data[start:end] + promise.data[offset + end - start :]
    lines = record_difference(CQE.unpack(promise.data), CQE.unpack(actual)) if promise.is_cqe else []
    what = "a CQE" if promise.is_cqe else "a DMA write"
    lines = lines or bytes_difference("data", promise.data, actual)
    return mismatch(f"{what} of {promise.owner} at {promise.address:#x} differs", lines)
