"""The headroom, against the worst that a peer may do to a port from which nothing leaves."""

import pytest

from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.wire import Framing, Packet, pause_frame, pause_times
from verbena.sim import Testbed, verbs
from verbena.sim.dcb import Classes, set_classes
from verbena.sim.verbs.addresses import ip_number, mac_number
from verbena.testbench.sim.pair import ENGINES, Side, ready

RESPONSE_NS = 394 * 5.12
"""What IEEE 802.3 allows at 100 Gb/s."""
BYTE_NS, GAP = 0.08, 24
FAR = "02:00:00:00:00:99"


class Stuck:
    """A port whose frames have nowhere to go, and the far end of its wire."""

    def __init__(self, engine, kind, classes, **options):
        self.tb = tb = Testbed(engine)
        if kind == "hca":
            self.port = tb.add_node().port
            self.wire = tb.open_wire(self.port)
            self.thresholds = set_classes(self.port, classes, **options)
            self._stick_node(self.port.owner)
        else:
            switch = tb.add_switch()
            self.port, way_out = switch.ports[:2]
            self.wire = tb.open_wire(self.port)
            self.thresholds = set_classes(self.port, classes, **options)
            set_classes(way_out, Classes(range(8), lanes=self.thresholds.classes.lanes), length_m=0, mtu=256)
            switch.station(FAR, way_out.number)
            tb.open_wire(way_out).send(pause_frame(1, dict.fromkeys(range(8), 0xFFFF)))
            self.fields = {"eth_dst": mac_number(FAR)}
        tb.run(500)

    def _stick_node(self, node):
        """Datagrams for a host that takes no writes. The first fill the stages behind the buffer."""
        side = Side(node)
        qp, inbox = ready(side.another(verbs.QpType.UD, max_recv_wr=512)), verbs.MR(side.pd, 8192)
        qp.post_recv([verbs.RecvWR([inbox.sge()])] * 512)
        self.fields = {"eth_dst": mac_number(node.mac), "ipv4_dst": ip_number(node.ip), "dest_qp": qp.qp_num}
        node.memory.freeze()
        while not self.port.held(0):
            self.send(0, MAX_FRAME_BYTES - 64, 8)
            self.tb.run(4000)

    def send(self, priority, size, count=1):
        """Frames of at least 66 bytes, which is the least for a datagram. Gives the time that they take."""
        payload = bytes(min(size - 66, 4096) // 4 * 4)
        packet = Packet.build(Framing.ROCE_V2_IPV4, 0x64, payload=payload, dscp=priority << 3, **self.fields)
        frame = packet.encode().ljust(size, b"\0")
        for _ in range(count):
            self.wire.send(frame)
        return count * (size + GAP) * BYTE_NS

    def first_pause_ns(self, priority):
        times = ((frame.time_ns, pause_times(frame.data) or {}) for frame in self.wire.received)
        return next((time_ns for time_ns, quanta in times if quanta.get(priority)), None)

    def fill(self, priority, metres):
        """Sends small frames, for as long as a peer so far away may, and then the largest.

        The wire has no length, so the cable's two ways are added to the response time. So is the frame that
        the pause could have had to wait for.
        """
        late_ns = 2 * 5 * metres + (MAX_FRAME_BYTES + 60 + 2 * GAP) * BYTE_NS + RESPONSE_NS
        free_ns, each_ns = self.tb.now_ns, (66 + GAP) * BYTE_NS
        while (paused_ns := self.first_pause_ns(priority)) is None:
            assert free_ns < 300_000, "the port never paused"
            free_ns = max(free_ns, self.tb.now_ns) + self.send(priority, 66, 128)
            self.tb.run(max(free_ns - self.tb.now_ns - 100, 0))
        free_ns += self.send(priority, 66, int((paused_ns + late_ns - free_ns) / each_ns))
        self.tb.run(free_ns + self.send(priority, MAX_FRAME_BYTES) - self.tb.now_ns + 500)

    def drops(self):
        if self.port.owner in self.tb.nodes:
            return self.port.owner.counters()["rx_buffer_overflow"]
        return sum(self.port.counters("rx_overflows", "rx_lossy_drops").values())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["hca", "switch"])
@pytest.mark.parametrize(("lossless", "metres"), [((3, 4), 100), ((3,), 300)])
def test_lossy_lanes_and_the_slowest_peer_together_cannot_fill_the_buffer(engine, kind, lossless, metres):
    stuck = Stuck(engine, kind, Classes(lossless), length_m=metres, alpha=128)
    stuck.tb.run(stuck.send(0, MAX_FRAME_BYTES, 70) + stuck.send(6, MAX_FRAME_BYTES, 8) + 500)
    lossy_drops = stuck.drops()
    assert lossy_drops > 0
    for priority in lossless:
        stuck.fill(priority, metres)
    assert stuck.drops() == lossy_drops
    held = 64 * sum(map(stuck.port.held, range(3)))
    assert held > 0.75 * stuck.thresholds.buffer, "so little is not the worst case"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["hca", "switch"])
@pytest.mark.parametrize(("metres", "overflows"), [(100, False), (170, True)])
def test_the_headroom_alone_is_enough_for_its_cable_and_no_longer_one(engine, kind, metres, overflows):
    one_lane = Classes(range(8), lanes={})
    plain = set_classes(Testbed().add_node(), one_lane, length_m=100)
    stuck = Stuck(engine, kind, one_lane, length_m=100, xoff=plain.buffer - plain.headroom)
    stuck.tb.run(stuck.send(3, 4096, 36) + 500)
    stuck.fill(3, metres)
    assert (stuck.drops() > 0) == overflows


@pytest.mark.parametrize("options", [{}, {"alpha": 1 / 4}, {"xoff": 20_000}])
def test_a_lane_starts_to_pause_at_its_xoff(options):
    stuck = Stuck("model", "switch", Classes(), **options)
    while stuck.port.held(1) * 64 < stuck.thresholds.xoff[1]:
        assert not stuck.port.pauses()["pausing"]
        left = stuck.thresholds.xoff[1] - stuck.port.held(1) * 64
        stuck.tb.run(stuck.send(3, 4096 if left > 8192 else 128 if left % 128 == 0 else 192) + 100)
    assert stuck.port.pauses()["pausing"] == 0b10
