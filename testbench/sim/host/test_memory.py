import numpy as np
import pytest

from verbena.models.golden import BusError
from verbena.sim.host.memory import FILLER, Fault, HostMemory, Space, zeroed


@pytest.mark.parametrize("space", [Space.SMALL_PAGES, Space.HUGE_PAGES])
def test_one_array_lies_on_scattered_pages(space):
    page, memory = 1 << space.shift, HostMemory()
    mapping = memory.map(zeroed(8 * page), space, offset=5)
    pages = [int(address) for address in mapping.pages()]
    assert len({address >> 32 for address in pages}) == 9
    assert all(address % page == 0 for address in pages)
    for number, address in enumerate(pages[1:-1], 1):
        memory.write(address + 7, bytes([number]))
    assert list(np.flatnonzero(mapping.array)) == [number * page + 2 for number in range(1, 8)]
    with pytest.raises(BusError):
        memory.read(pages[0] + page - 1, 2)
    assert memory.faults == [Fault(pages[0] + page, 1, False)]


def test_the_seed_chooses_the_addresses():
    first, again, other = (HostMemory(seed).allocate(1).bus_address() for seed in (1, 1, 2))
    assert first == again != other


def test_a_ring_is_contiguous_and_aligned():
    memory = HostMemory()
    ring = memory.allocate(3 * 4096, watched=True)
    assert ring.bus_address() % 4096 == 0
    memory.write(ring.bus_address() + 4000, bytes(range(200)))
    assert memory.read(ring.bus_address(), 3 * 4096)[4000:4200] == bytes(range(200))
    assert memory.watched_writes


def test_around_a_buffer_reads_give_filler_and_writes_are_faults():
    memory = HostMemory()
    mapping = memory.map(np.array([1, 2], np.uint8), Space.SMALL_PAGES, offset=2)
    assert memory.read(mapping.bus_address(-2), 6) == bytes([FILLER, FILLER, 1, 2, FILLER, FILLER])
    assert (
        memory.read(mapping.bus_address(-2), 1) == memory.read(mapping.bus_address(9), 1) == bytes([FILLER])
    )
    for offset in (-1, 1):
        with pytest.raises(BusError, match="stray write of 2 bytes"):
            memory.write(mapping.bus_address(offset), b"xx")
    assert list(mapping.array) == [1, 2]


def test_null_unmapped_and_read_only_memory_fault():
    memory = HostMemory()
    fixed, gone = memory.allocate(8, writable=False), memory.allocate(8)
    memory.unmap(gone)
    addresses = [0, fixed.bus_address(), gone.bus_address()]
    for address in addresses:
        with pytest.raises(BusError):
            memory.write(address, b"x")
    assert [fault.address for fault in memory.faults] == addresses


def test_a_range_fails_until_healed_and_is_no_fault():
    memory = HostMemory()
    mapping = memory.allocate(256)
    mapping.fail(64, 64, reads=False)
    memory.write(mapping.bus_address(63), b"a")
    memory.write(mapping.bus_address(128), b"b")
    assert memory.read(mapping.bus_address(127), 2) == b"\0b"
    with pytest.raises(BusError):
        memory.write(mapping.bus_address(127), b"c")
    memory.heal()
    memory.write(mapping.bus_address(127), b"c")
    assert not memory.faults
