"""The native harness's InfiniBand wires and switches, around relays."""

from dataclasses import replace

import numpy as np
import pytest
import pywellen

from verbena.models.spec.presets import preset
from verbena.models.spec.switch import switch_preset
from verbena.sim import DeviceError, HostBus
from verbena.sim.engines import SwitchObserver
from verbena.sim.engines.native import NativeEngine
from verbena.testbench.sim.engines.relay import ADDRESSES, DELAY_CYCLES, Relay

PARAMS = switch_preset("ib10", ports=2)
CYCLE_NS = 8
LINK_PACKET = bytes(6)


class Watched(SwitchObserver):
    """One relay with its links up, and all that is reported of it."""

    def __init__(self, engine=None, params=PARAMS, waves=None, gbps=8):
        self.engine = engine or NativeEngine(preset("ib10"), HostBus(), waves=waves, switch_top=Relay)
        self.entered, self.left, self.links, self.sent, self.packets = [], [], [], [], []
        self.frame_in, self.frame_out = self.entered.append, self.left.append
        self.device = self.engine.add_switch(params, self)
        self.device.on_packet = lambda *packet: self.packets.append(packet)
        self.phys = self.device.phys
        for phy in self.phys.values():
            phy.on_frame = lambda frame, carried: self.sent.append(frame)
            phy.set_rate(gbps)
            if params.infiniband:
                phy.set_link(True)

    def link(self, cycle, port, up):
        self.links.append((port, up))

    def set(self, name, value):
        self.device.write32(ADDRESSES[name], value)
        assert self.get(name) == value

    def get(self, name):
        return self.device.read32(ADDRESSES[name])

    def run(self, ns):
        """Returns the number of times that the engine came back."""
        end, calls = self.engine.now_ns + ns, 0
        while self.engine.now_ns < end:
            self.engine.run(end)
            calls += 1
        return calls


def chain(delay_ns=0, gbps=8, report=True):
    """Two builds on one clock. What enters the first's port 1 is carried to the second's port 1."""
    first = Watched(gbps=gbps)
    second = Watched(first.engine, replace(PARAMS, ports=3), gbps=gbps)
    first.phys[2].bypass(second.phys[1], delay_ns, report)
    first.run(100)
    return first, second


@pytest.mark.parametrize(("size", "gbps"), [(14, 8), (26, 2), (286, 8), (282, 14.0625 * 64 / 66 / 2)])
def test_frames_are_not_padded_and_cost_two_more_bytes_at_the_wires_rate(size, gbps):
    first, second = chain(gbps=gbps)
    frames = [bytes([number]) * size for number in range(101)]
    for data in frames:
        first.phys[1].receive(data, False)
    frame_ns = (size + 2) * 8 / gbps
    first.run(103 * frame_ns + 200)
    assert [each.data for each in second.entered] == frames
    assert second.entered[-1].last_cycle - second.entered[0].last_cycle == pytest.approx(
        100 * frame_ns / CYCLE_NS, abs=2
    )
    assert min(np.diff([frame.time_ns for frame in first.sent])) >= frame_ns - 1e-3


@pytest.mark.parametrize("delay_ns", [0, 800])
def test_beats_are_carried_as_they_come(delay_ns):
    first, second = chain(delay_ns)
    first.phys[1].receive(bytes(4002), True)
    first.run(6000)
    (entered,), (left,), (arrived,) = first.entered, first.left, second.entered
    assert (entered.port, left.port, arrived.port, arrived.bad) == (1, 2, 1, True)
    assert left.first_cycle - entered.first_cycle == DELAY_CYCLES
    assert entered.last_cycle - entered.first_cycle == 500
    # Two beats of slack, then a delimiter and a beat on the wire.
    assert arrived.first_cycle - left.first_cycle == delay_ns // CYCLE_NS + 4


@pytest.mark.parametrize("report", [False, True])
def test_a_carried_wire_never_wakes_python(report):
    first, second = chain(report=report)
    second.phys[2].bypass(first.phys[1], 0, report)
    first.phys[1].receive(LINK_PACKET, False)
    assert first.run(10_000) == 1
    assert len(second.entered) > 50
    assert len(first.sent) == len(first.left) * report


@pytest.mark.parametrize("data", [LINK_PACKET, bytes(7), bytes(14)])
def test_only_link_packets_may_have_their_mark(data):
    relay = Watched()
    relay.phys[1].receive(data, False)
    relay.run(200)
    assert [frame.data for frame in relay.sent] == [data]
    relay.set("flip_tuser", 2)
    relay.phys[1].receive(data, False)
    with pytest.raises(DeviceError, match=r"RTL switch 0, cycle \d+: m_axis_tx2 must set tuser\[1\]"):
        relay.run(200)


def test_a_gap_of_two_beats_is_ridden_out_and_a_longer_one_is_not():
    first, second = chain()
    first.set("gap", 2)
    first.phys[1].receive(bytes(802), False)
    first.run(2000)
    assert first.left[0].last_cycle - first.left[0].first_cycle == 102
    assert second.entered[0].last_cycle - second.entered[0].first_cycle == 100
    first.set("gap", 3)
    first.phys[1].receive(bytes(802), False)
    with pytest.raises(DeviceError, match="m_axis_tx2 fell behind the wire"):
        first.run(2000)


def test_a_cut_ends_the_packet_that_is_arriving_and_loses_the_rest():
    first, second = chain(delay_ns=400)
    for number in range(3):
        first.phys[1].receive(bytes([number]) * 1602, False)
    first.run(800)
    for up in (False, True):
        first.phys[2].set_link(up)
        second.phys[1].set_link(up)
        first.run(200)
        assert second.get("links") == 0b110 | up
    first.run(6000)
    cut, *whole = second.entered
    assert cut.bad
    assert 300 < len(cut.data) < 400
    assert [(each.data, each.bad) for each in whole] == [(bytes([number]) * 1602, False) for number in (1, 2)]
    assert [frame.data for frame in first.sent] == [each.data for each in whole]
    assert second.links[-2:] == [(1, False), (1, True)]


def test_a_change_of_link_enable_is_reported_at_once():
    relay, changes = Watched(), []
    relay.run(100)
    relay.phys[1].on_enable = changes.append
    assert relay.phys[1].link_enabled
    relay.device.write32(ADDRESSES["disabled"], 1)
    relay.engine.run(10_000)
    assert (changes, relay.phys[1].link_enabled) == ([False], False)
    assert relay.engine.now_ns < 200


def test_port_0_has_tags_and_no_link_packets_and_can_be_paused():
    relay = Watched()
    relay.device.pause(True)
    for data, dest, bad in ((bytes(26), 2, False), (bytes(30), 0, True), (LINK_PACKET, 1, False)):
        relay.device.send(data, dest, bad)
    relay.run(500)
    assert not relay.packets
    relay.device.pause(False)
    relay.run(500)
    assert relay.packets == [(bytes(26), 2), (LINK_PACKET, 1)]
    assert [(each.port, each.tag, each.bad) for each in relay.left] == [
        (0, 2, False),
        (0, 0, True),
        (0, 1, False),
    ]


@pytest.mark.thorough
def test_each_build_has_its_own_waves(tmp_path):
    first = Watched(waves=tmp_path / "run.fst")
    Watched(first.engine, replace(PARAMS, ports=3))
    Watched(first.engine).set("disabled", 1)
    first.engine.close()
    waves = pywellen.Waveform(str(tmp_path / "run.fst"))
    assert [waves[f"switch{number}.link_enable1"].tv[-1][1] for number in (0, 2)] == [1, 0]
    assert pywellen.Waveform(str(tmp_path / "run.switch.fst"))["switch1.link_up3"].tv[-1][1] == 1
