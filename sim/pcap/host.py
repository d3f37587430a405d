"""An HCA that stands in for one recorded address, with memory wherever the capture's requests reach."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from ipaddress import IPv4Address

import numpy as np

from verbena.models.spec.opcodes import MAX_MESSAGE_BYTES
from verbena.models.wire import Header
from verbena.models.wire.compare import bytes_difference
from verbena.sim import Testbed, verbs
from verbena.sim.host.memory import Bytes, zeroed

MAC = bytes.fromhex("020000000001")
"""Cooked and raw IP captures have no MAC addresses, and routers change them, so every host has this one."""

_SPARSE_BYTES = 1 << 20
"""Accesses under one key that lie further apart than this get separate buffers."""
_GUARD_BYTES = 64


class Buffer:
    """Host memory under one key, beside what the packets say it should hold."""

    def __init__(self, key: int, address: int, length: int) -> None:
        self.key, self.address, self.length = key, address, length
        self.array, self._expected = zeroed(length), zeroed(length)
        self.written: Bytes | None = None
        """Marks the bytes that WRITEs put there and that the host has had no cause to change."""

    def expect(self, offset: int, data: bytes) -> None:
        """The HCA is about to write `data`. Its opposite goes there first, so that every byte must change."""
        new = np.frombuffer(data, np.uint8)[: max(self.length - offset, 0)]
        place = slice(offset, offset + len(new))
        self.array[place], self._expected[place] = ~new, new
        if self.written is None:
            self.written = zeroed(self.length)
        self.written[place] = 1

    def load(self, offset: int, data: bytes) -> None:
        """Does what the recorded host must have done for a READ to return `data`."""
        new = np.frombuffer(data, np.uint8)[: max(self.length - offset, 0)]
        place = slice(offset, offset + len(new))
        for array in (self.array, self._expected):
            np.copyto(array[place], new, where=True if self.written is None else self.written[place] == 0)

    def verify(self, start: int, end: int) -> list[str]:
        """How these bytes and their neighbours differ from what is expected. They are then put right."""
        place = slice(max(start - _GUARD_BYTES, 0), end + _GUARD_BYTES)
        expected, actual = self._expected[place].tobytes(), self.array[place].tobytes()
        if expected == actual:
            return []
        self.array[place] = self._expected[place]
        return bytes_difference(f"memory at {self.address + place.start:#x},", expected, actual)


class Host:
    def __init__(self, testbed: Testbed, address: int, accesses: Iterable[Header]) -> None:
        """`accesses` are the RETHs of all the requests that it will get."""
        self.testbed = testbed
        self.node = testbed.add_node(mac=MAC.hex(":"), ip=str(IPv4Address(address)))
        self.wire = testbed.open_wire(self.node)
        self.pd, self.cq = verbs.PD(self.node), verbs.CQ(self.node)
        self._registered: dict[int, tuple[Buffer, verbs.MR]] = {}
        self._remote = _lay_out(accesses)
        self._used: set[Buffer] = set()

    def buffer(self, reth: Header) -> Buffer | None:
        """The buffer that a RETH reaches. An empty or impossible access has none."""
        if not _needs_memory(reth):
            return None
        buffers = self._remote[reth.rkey]
        return buffers[bisect_right(buffers, reth.va, key=lambda buffer: buffer.address) - 1]

    def register(self, buffer: Buffer) -> None:
        """Makes `buffer` a region. Keys that share a table entry take turns in it, so any keys will do."""
        self._used.add(buffer)
        entry = buffer.key % self.testbed.params.regions
        holder, region = self._registered.get(entry, (None, None))
        if holder is not buffer:
            if region is not None:
                region.close()
            region = verbs.MR(self.pd, buffer.array, addr=buffer.address, key=buffer.key)
            self._registered[entry] = buffer, region

    def wake(self) -> None:
        """The recorded host's program has run, so it may have changed what WRITEs left in its memory."""
        while self._used:
            self._used.pop().written = None


def _needs_memory(reth: Header) -> bool:
    return 0 < reth.dma_len <= MAX_MESSAGE_BYTES and reth.va + reth.dma_len <= 1 << 64


def _lay_out(accesses: Iterable[Header]) -> dict[int, list[Buffer]]:
    ranges: defaultdict[int, list[list[int]]] = defaultdict(list)
    for key, start, length in sorted({(a.rkey, a.va, a.dma_len) for a in accesses if _needs_memory(a)}):
        if ranges[key] and start <= (last := ranges[key][-1])[1] + _SPARSE_BYTES:
            last[1] = max(last[1], start + length)
        else:
            ranges[key].append([start, start + length])
    return {key: [Buffer(key, start, end - start) for start, end in spans] for key, spans in ranges.items()}
