"""The model's Ethernet port, against figures worked out from docs/lossless.md."""

from collections import Counter

import pytest

from verbena.models.golden.clock import Clock
from verbena.models.golden.lossless import LosslessPort, Shares
from verbena.models.spec import ethernet as e
from verbena.models.spec.presets import preset
from verbena.models.wire import Framing, Packet, pause_frame, pause_times

QUANTUM_NS, TICK_NS = 5.12, 1024


class Port(LosslessPort):
    """At 100 Gb/s, with priorities 3 and 4 lossless in lane 1."""

    def __init__(self):
        self.clock = Clock(250)
        super().__init__(preset("roce100"), self.clock)
        self.set(e.PRIORITY, lossless=0b11000, other=5)
        self.set(e.LANE_MAP, lanes=0x0721_1000)

    def set(self, register, word=0, **fields):
        self.write(register, word, fields)

    def wait(self, ns):
        self.clock.now_ns += ns
        self.review()

    def told(self):
        return pause_times(self.pause() or b"")


@pytest.mark.parametrize(
    ("framing", "fields", "by_dscp", "by_pcp"),
    [
        (Framing.ROCE_V2_IPV4, {"dscp": 26, "ecn": 3}, 3, 5),
        (Framing.ROCE_V2_IPV6, {"dscp": 9, "vlan_pcp": 2}, 6, 2),
        (Framing.ROCE_V1, {"tclass": 56 << 2}, 7, 5),
        (Framing.ROCE_V1, {"tclass": 56 << 2, "eth_ethertype": 0x0806}, 5, 5),
    ],
)
def test_a_frames_priority(framing, fields, by_dscp, by_pcp):
    port, frame = Port(), Packet.build(framing, 4, **fields).encode()
    port.set(e.DSCP_MAP, 1, priorities=0xE0)
    assert port.priorities.of(frame) == by_dscp
    port.set(e.PRIORITY, by_pcp=1)
    assert port.priorities.of(frame) == by_pcp


def test_a_lane_that_is_not_built_is_lane_0_and_has_no_registers():
    port = Port()
    port.set(e.LANE_SHARE, 3, weight=5)
    assert port.priorities.lanes == [0, 0, 0, 1, 1, 2, 0, 0]
    assert [port.read(e.LANE_SHARE, lane) for lane in (2, 3)] == [10, 0]


def test_a_lossy_lane_stops_at_its_dynamic_limit():
    port = Port()
    port.set(e.BUFFER, shared=100)
    port.set(e.LANE_BUFFER, 0, reserved=5, alpha=7)
    assert port.store(3, 10 * 64) is None
    refusals = [port.store(0, 1) for _ in range(40)]
    assert refusals == [None] * 33 + ["rx_lossy_drops"] * 7  # 33 = 5 + (100 - 10 - 33) // 2


def test_a_lossless_lane_pauses_is_refreshed_overflows_and_resumes():
    port = Port()
    port.set(e.BUFFER, resume=3)
    port.set(e.LANE_BUFFER, 1, reserved=10)
    port.set(e.PAUSE_TIME, quanta=500, refresh=100)
    port.store(3, 9 * 64)
    assert port.told() is None
    port.store(4, 1)
    assert [port.told(), port.told()] == [{3: 500, 4: 500}, None]
    assert port.deadline_ns == pytest.approx(100 * QUANTUM_NS)
    port.wait(100 * QUANTUM_NS + 1)
    assert port.told() == {3: 500, 4: 500}
    assert port.store(3, (4096 - 10) * 64 + 1) == "rx_overflows"
    port.release(1, 2 * 64)
    assert port.told() is None
    port.release(1, 64)
    assert [port.told(), port.told()] == [{3: 0, 4: 0}, None]


def test_a_port_that_pauses_too_long_is_muted_until_the_register_is_written():
    port = Port()
    port.set(e.LANE_BUFFER, 1, reserved=0)
    port.set(e.MUTE_AFTER, ticks=2)
    port.store(3, 1)
    assert port.told() == {3: 0xFFFF, 4: 0xFFFF}
    port.wait(2 * TICK_NS - 1)
    assert port.told() is None
    port.wait(1)
    assert (port.told(), port.counters["tx_pause_storms"]) == ({3: 0, 4: 0}, 1)
    port.set(e.MUTE_AFTER, ticks=0)
    assert port.told() == {3: 0xFFFF, 4: 0xFFFF}


def test_a_lane_is_paused_while_any_of_its_lossless_priorities_has_time():
    port = Port()
    port.receive(pause_frame(0, {3: 1000}), bad=True)
    assert port.stopped == 0
    port.receive(pause_frame(0, {0: 1000, 3: 1000, 4: 100}))
    port.receive(pause_frame(0, {3: 0}))
    port.wait(100 * QUANTUM_NS - 1)
    assert port.stopped == 0b10
    port.wait(2)
    assert (port.stopped, port.counters["rx_pause"]) == (0, 2)


def test_a_pause_runs_at_the_present_rate():
    port = Port()
    port.receive(pause_frame(0, {3: 100}))
    port.wait(50 * QUANTUM_NS)
    port.set(e.QUANTUM, per_cycle=port.read(e.QUANTUM) // 4)
    assert port.deadline_ns == pytest.approx(250 * QUANTUM_NS)


def test_a_storm_lasts_until_the_lane_has_been_calm():
    port = Port()
    port.set(e.STORM_AFTER, ticks=3)
    port.set(e.STORM_CALM, ticks=2)
    port.receive(pause_frame(0, {3: 1000}))  # 5 ticks
    seen = []
    for _ in range(8):
        port.wait(TICK_NS + 1)
        seen.append((port.stopped >> 1, port.receiver.storming >> 1))
    assert seen == [(1, 0)] * 2 + [(0, 1)] * 4 + [(0, 0)] * 2
    assert port.counters["rx_pause_storms"] == 1


def test_lanes_share_bytes_by_weight_whatever_their_frames():
    shares, sizes, sent = Shares(4), [4096, 64, 1500, 64], Counter()
    shares.weights = [50, 30, 20, 0]
    while sent.total() < 1_000_000:
        lane = shares.choose(range(4))
        shares.charge(lane, sizes[lane])
        sent[lane] += sizes[lane]
    assert [sent[lane] for lane in range(4)] == pytest.approx([500_000, 300_000, 200_000, 0], rel=0.01)
    assert shares.choose([3]) == 3
    shares.strict = [1, 1, 0, 0]
    assert [shares.choose(ready) for ready in ([0, 1, 2], [0, 2], [])] == [1, 0, None]
