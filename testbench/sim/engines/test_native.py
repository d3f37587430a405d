"""The native harness itself, around a puppet: its timing, and that each of its checks can fail."""

from itertools import pairwise

import numpy as np
import pytest
import pywellen

from verbena.models.spec.presets import preset
from verbena.sim import DeviceError, HostBus
from verbena.sim.engines import Observer
from verbena.sim.engines.native import NativeEngine
from verbena.sim.host.memory import FILLER, Fault, HostMemory, Space
from verbena.testbench.sim.engines.puppet import ADDRESSES, Puppet

# 6.25 bytes a cycle, so that frames end at all fractions of a cycle.
PARAMS = preset("roce10", clock_mhz=200)
CYCLE_NS = 5
SLVERR = 2


class Log(Observer):
    def __init__(self):
        self.frames, self.writes, self.registers = [], [], []

    def frame_in(self, cycle, data, bad):
        self.frames.append((cycle, data, bad))

    def dma_write(self, cycle, address, data, ok):
        self.writes.append((cycle, address, data, ok))

    def register_write(self, cycle, address, value):
        self.registers.append(cycle)


class Strings:
    """One puppet, and the means to work it."""

    def __init__(self, engine=None, seed=0, waves=None, random_start=False, **bus):
        self.engine = engine or NativeEngine(PARAMS, HostBus(**bus), seed, waves, random_start, top=Puppet)
        self.memory, self.log, self.sent = HostMemory(), Log(), []
        self.device = self.engine.add(PARAMS, self.memory, self.log)
        self.device.on_frame = lambda frame, carried: self.sent.append(frame)
        self.set(m_axi_rready=1, m_axi_bready=1)

    def set(self, **values):
        for name, value in values.items():
            self.device.write32(ADDRESSES[name] + 4, value >> 32)
            self.device.write32(ADDRESSES[name], value & 0xFFFFFFFF)

    def get(self, name):
        return self.device.read32(ADDRESSES[name]) | self.device.read32(ADDRESSES[name] + 4) << 32

    def request(self, channel, address, **changes):
        fields = {"addr": address, "len": 0, "size": 3, "burst": 1, "id": 0} | changes | {"valid": 1}
        self.set(**{f"m_axi_{channel}{name}": value for name, value in fields.items()})

    def write(self, address, data, strobes=0xFF, last=1):
        self.request("aw", address)
        self.set(m_axi_wdata=data, m_axi_wstrb=strobes, m_axi_wlast=last, m_axi_wvalid=1)

    def run(self, ns=4000):
        end = self.engine.now_ns + ns
        while self.engine.now_ns < end:
            self.engine.run(end)


def test_a_read_is_answered_after_the_latency_with_what_was_there_when_it_was_taken():
    puppet = Strings(latency_ns=500)
    buffer = puppet.memory.map(np.arange(8192, dtype=np.uint8), Space.SMALL_PAGES, offset=3)
    puppet.request("ar", buffer.bus_address(4093 + 8))
    puppet.run(200)
    buffer.array[:] = 0
    puppet.run()
    assert puppet.get("read_cycles") == 500 / CYCLE_NS
    assert puppet.get("read_data").to_bytes(8, "little") == bytes(range(5, 13))
    puppet.request("ar", buffer.bus_address(-3))
    puppet.run()
    assert puppet.get("read_data").to_bytes(8, "little") == bytes([FILLER] * 3 + [0] * 5)


def test_a_write_lands_with_its_response_and_only_where_strobed():
    puppet = Strings(latency_ns=0, write_latency_ns=1000)
    buffer = puppet.memory.allocate(8, watched=True)
    puppet.write(buffer.bus_address(), 0x0807060504030201, strobes=0b01100110)
    puppet.run(900)
    assert not buffer.array.any()
    puppet.engine.run(1e6)
    assert list(buffer.array) == [0, 2, 3, 0, 0, 6, 7, 0]
    landed = puppet.log.registers[-1] + 1 + 1000 / CYCLE_NS
    assert [(cycle, data) for cycle, _, data, _ in puppet.log.writes] == [
        (landed, b"\2\3"),
        (landed, b"\6\7"),
    ]
    assert puppet.engine.now_ns == (landed + 1) * CYCLE_NS, "a watched write ends the run"


def test_stray_and_failing_accesses_get_errors_and_only_stray_ones_are_recorded():
    puppet = Strings()
    short, failing, gone = (puppet.memory.allocate(length) for length in (7, 8, 8))
    failing.fail()
    puppet.memory.unmap(gone)
    for buffer, read_resp in ((short, 0), (failing, SLVERR), (gone, SLVERR)):
        puppet.write(buffer.bus_address(), 1)
        puppet.request("ar", buffer.bus_address())
        puppet.run()
        assert (puppet.get("write_resp"), puppet.get("read_resp"), buffer.array.any()) == (
            SLVERR,
            read_resp,
            0,
        )
    assert set(puppet.memory.faults) == {
        Fault(short.bus_address(), 8, True),
        Fault(gone.bus_address(), 8, True),
        Fault(gone.bus_address(), 8, False),
    }
    puppet.memory.heal()
    puppet.write(failing.bus_address(), 1)
    puppet.run()
    assert failing.array[0] == 1


@pytest.mark.parametrize("reorder", [False, True])
def test_different_ids_are_interleaved_only_on_request(reorder):
    puppet = Strings(reorder=reorder)
    address = puppet.memory.allocate(64).bus_address()
    puppet.set(m_axi_rready=0)
    for number in (1, 2):
        puppet.request("ar", address, id=number, len=7)
    puppet.run()
    puppet.set(m_axi_rready=1)
    puppet.run()
    order = f"{puppet.get('read_ids'):x}"
    assert sorted(order) == sorted("12" * 8)
    assert (sum(a != b for a, b in pairwise(order)) > 1) == reorder


def _second_read_waits(puppet, address):
    for _ in range(2):
        puppet.request("ar", address)


BREACHES = {
    "burst across 4 KiB": lambda puppet, address: puppet.request("ar", address + 4088, len=1),
    "not aligned": lambda puppet, address: puppet.request("aw", address + 1),
    "not INCR at full width": lambda puppet, address: puppet.request("ar", address, size=2),
    "misplaced wlast": lambda puppet, address: puppet.write(address, 0, last=0),
    "dropped valid": lambda puppet, address: (
        _second_read_waits(puppet, address),
        puppet.set(m_axi_arvalid=0),
    ),
    "changed its payload": lambda puppet, address: (
        _second_read_waits(puppet, address),
        puppet.set(m_axi_arid=1),
    ),
    "gap inside a frame": lambda puppet, _: puppet.set(gap=1, frame_beats=9, last_keep=1, frames=1),
    "hole in tkeep": lambda puppet, _: puppet.set(frame_beats=9, last_keep=5, frames=1),
    "too long": lambda puppet, _: puppet.set(frame_beats=600, last_keep=1, frames=1),
}


@pytest.mark.parametrize("breach", BREACHES)
def test_a_broken_bus_rule_stops_the_run(breach):
    puppet = Strings(outstanding=1)
    BREACHES[breach](puppet, puppet.memory.allocate(8192).bus_address())
    with pytest.raises(DeviceError, match=rf"RTL node 0, cycle \d+: .*{breach}"):
        puppet.run(10_000)


@pytest.mark.parametrize(("beats", "keep", "padded"), [(2, 0x01, 60), (9, 0x07, 67), (100, 0xFF, 800)])
def test_the_wire_runs_at_the_line_rate_without_rounding(beats, keep, padded):
    sender = Strings()
    receiver = Strings(sender.engine)
    sender.device.bypass(receiver.device, 100, report=True)
    sender.set(frame_beats=beats, last_keep=keep, frames=101)
    frame_ns = (8 + padded + 4 + 12) * 8 / PARAMS.link_gbps
    sender.run(102 * frame_ns + 500)
    assert np.diff([frame.time_ns for frame in sender.sent]) == pytest.approx([frame_ns] * 100)
    for frame, (cycle, data, bad) in zip(sender.sent, receiver.log.frames, strict=True):
        assert (data, bad) == (frame.data.ljust(padded, b"\0"), False)
        # The last beat follows the FCS within a cycle, or two if two beats fell due at once.
        late_ns = cycle * CYCLE_NS - (frame.time_ns + 100 + frame_ns - 12 * 8 / PARAMS.link_gbps)
        assert -1e-6 < late_ns < 2 * CYCLE_NS


def test_frames_from_python_are_paced_and_left_as_they_are():
    puppet = Strings()
    for number in range(26):
        puppet.device.receive(bytes([number] * 10), number == 3)
    puppet.run()
    assert [frame[1:] for frame in puppet.log.frames] == [(bytes([n] * 10), n == 3) for n in range(26)]
    assert puppet.log.frames[-1][0] - puppet.log.frames[0][0] == 25 * (10 + 24) / 6.25


def test_register_writes_are_posted_one_a_cycle_and_stalls_follow_the_seed():
    def cycles(**options):
        puppet = Strings(**options)
        for value in range(50):
            puppet.set(unreset=value)
        assert puppet.engine.now_ns == 0
        assert puppet.get("unreset") == 49
        return puppet.log.registers

    assert cycles() == list(range(104))
    assert cycles() != cycles(stall=0.5, seed=1) == cycles(stall=0.5, seed=1) != cycles(stall=0.5, seed=2)


def test_what_reset_leaves_alone_can_start_random():
    assert Strings().get("unreset") == 0
    first, again, other = (Strings(random_start=True, seed=seed).get("unreset") for seed in (1, 1, 2))
    assert first == again != other


def test_waves_hold_every_node(tmp_path):
    first = Strings(waves=tmp_path / "run.fst")
    second = Strings(first.engine)
    second.set(irq=1)
    second.run(100)
    assert second.device.irq
    first.engine.close()
    waves = pywellen.Waveform(str(tmp_path / "run.fst"))
    assert [waves[f"node{node}.irq"].tv[-1][1] for node in range(2)] == [0, 1]
