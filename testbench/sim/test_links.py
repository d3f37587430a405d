"""InfiniBand wires and ports: the link, rates, link packets and open ends."""

import numpy as np
import pytest

from verbena.models.spec.port import PORT_CONTROL, REPEAT_NS, PortState
from verbena.models.wire import CaptureReader, Framing, Link, Packet, decode
from verbena.sim import Testbed, WaitError, verbs
from verbena.sim.errors import InputError
from verbena.testbench.sim.pair import ENGINES, Pair

engines = pytest.mark.parametrize("engine", ENGINES)


def packet(dlid=1, vl=0, size=256, **fields):
    return Packet.build(Framing.IB_LOCAL, 0x04, dlid=dlid, vl=vl, dest_qp=5, payload=bytes(size), **fields)


def joined(engine="model", **options):
    tb = Testbed(engine, "ib10")
    tb.connect(tb.add_node(), tb.add_node(), **options)
    return Pair(tb, path_mtu=1024)


def states(wire):
    return [port.state for port in wire.ends]


@engines
def test_two_nodes_are_active_and_have_lids(engine):
    p = joined(engine)
    assert [node.lid for node in p.tb.nodes] == [1, 2]
    assert states(p.wire) == [PortState.ACTIVE] * 2
    assert p.a.node.port.peer is p.b.node.port
    p.transfer(8192)


@pytest.mark.parametrize(("lmc", "lid"), [(0, 3), (1, 4)])
def test_a_node_gets_no_lid_that_another_has(lmc, lid):
    tb = Testbed("model", "ib10")
    a, b = tb.add_node(), tb.add_node()
    a.set_lid(2, lmc)
    tb.connect(a, b)
    assert (a.lid, b.lid) == (2, lid)
    Pair(tb).transfer(64)


@engines
@pytest.mark.parametrize(("rate", "gbps"), [(None, 8), ("1xDDR", 4), ("1x sdr", 2)])
def test_frames_follow_each_other_at_the_wires_rate(engine, rate, gbps):
    p = joined(engine, rate=rate)
    p.tb.run(2000)
    tap = p.wire.tap(sender=p.a.node)
    p.transfer(8192)
    first = next(n for n, frame in enumerate(tap.frames) if len(frame.data) > 6)
    frames = tap.frames[first : first + 8]
    wire_ns = sum(len(frame.data) + 2 for frame in frames[:-1]) * 8 / gbps
    assert frames[-1].time_ns - frames[0].time_ns == pytest.approx(wire_ns, rel=0.03)


@pytest.mark.parametrize(
    ("preset", "rate", "cause"),
    [
        ("ib10", "EDR", "4xEDR is 100 Gb/s, and a datapath of 64 bits at 125 MHz carries only 8"),
        ("ib100", "HDR", "carries only 128"),
        ("ib100", "3xEDR", "there is no link rate '3xEDR'"),
        ("roce10", "SDR", "an Ethernet wire"),
    ],
)
def test_a_rate_that_cannot_be_is_refused(preset, rate, cause):
    tb = Testbed("model", preset)
    a, b = tb.add_node(), tb.add_node()
    with pytest.raises(InputError, match=cause):
        tb.connect(a, b, rate=rate)
    assert tb.connect(a, b).up


@engines
def test_a_cut_takes_the_link_down_and_mending_leaves_it_in_init(engine):
    p = joined(engine, delay_ns=3000)
    p.a.qp.post_send(p.write(8192))
    p.tb.run_until(lambda: p.b.mr.array[0])
    p.wire.cut()
    p.wire.mend()
    assert not p.b.mr.array[-1]
    assert states(p.wire) == [PortState.INIT] * 2
    assert [port.counters("link_downed") for port in p.wire.ends] == [{"link_downed": 1}] * 2
    for port in p.wire.ends:
        port.activate()
    assert p.a.cq.wait()[0].status is verbs.WcStatus.SUCCESS
    assert np.array_equal(p.a.mr.array, p.b.mr.array)


@engines
def test_a_disabled_port_takes_its_peer_down(engine):
    p = joined(engine)
    near, far = p.wire.ends
    near.configure(high_limit=7)
    near.configure(disabled=1)
    p.tb.run(100)
    assert (p.wire.up, far.state, near.read(PORT_CONTROL)["high_limit"]) == (False, PortState.DOWN, 7)
    with pytest.raises(InputError, match="port 1 of node1 cannot be made Active: it is DOWN"):
        far.activate()
    near.configure(disabled=0)
    p.tb.run(1000)
    assert states(p.wire) == [PortState.INIT] * 2


def test_a_cut_ethernet_wire_loses_frames():
    p = Pair()
    p.wire.cut()
    p.a.qp.post_send(p.write())
    p.tb.run(5000)
    assert p.b.node.counters("rcvd_pkts") == {"rcvd_pkts": 0}
    p.wire.mend()
    assert p.a.cq.wait()[0].status is verbs.WcStatus.SUCCESS


@engines
def test_link_packets_are_captured_but_otherwise_left_out(engine, tmp_path):
    p = joined(engine)
    plain, full, saved = p.wire.tap(), p.wire.tap(link_packets=True), p.wire.tap(tmp_path / "link.pcap")
    rule = p.wire.delay(0, count=None, sender=p.a.node.port)
    p.transfer(4096)
    saved.close()
    assert rule.hits == 4
    assert all("bth" in each for each in plain.packets)
    assert len(full.packets) == len(plain.frames) > len(plain.packets)
    assert [each.data for each in CaptureReader(tmp_path / "link.pcap")] == [
        each.data for each in full.frames
    ]


@engines
def test_lost_flow_control_is_made_up_for(engine):
    p = joined(engine)
    p.transfer(8)
    rule = p.wire.drop(link_packets=True, sender=p.b.node, where=lambda each: "bth" not in each, count=30)
    for _ in range(3):
        p.transfer(8192)
    assert rule.hits == 30
    assert p.b.node.counters("out_of_sequence", "rx_buffer_overflow") == dict.fromkeys(
        ("out_of_sequence", "rx_buffer_overflow"), 0
    )


def test_an_idle_model_link_costs_nothing():
    p = joined()
    tap = p.wire.tap()
    p.transfer(8)
    p.tb.run(1e9)
    assert len(tap.frames) < 30


@engines
def test_a_partner_obeys_credits_and_keeps_link_packets_apart(engine):
    tb = Testbed(engine, "ib10")
    node = tb.add_node()
    wire = tb.open_wire(node)
    for number in range(12):
        wire.send(packet(size=4096), bad=number == 3)
    wire.send(packet(vl=7))
    assert wire.drain() == []
    assert node.port.counters("port_rcv_packets", "port_rcv_remote_physical_errors", "port_rcv_errors") == {
        "port_rcv_packets": 11,
        "port_rcv_remote_physical_errors": 1,
        "port_rcv_errors": 1,
    }
    wire.send(packet())
    assert len(wire.recv(link_packets=True).data) == 6


@engines
def test_without_credits_the_caller_sees_flow_control_repeat(engine):
    tb = Testbed(engine, "ib10")
    wire = tb.open_wire(tb.add_node(), credits=False, activate=False)
    tb.run(3.5 * REPEAT_NS)
    packets = [decode(frame.data, Link.INFINIBAND).flow_control for frame in wire.received]
    assert [(each.vl, each.op) for each in packets if each.vl] == [(1, 1)] * 4
    with pytest.raises(InputError, match="only an InfiniBand wire with credits has a partner"):
        wire.partner.hold(0)


def test_a_wait_on_a_port_that_nobody_has_activated_says_so():
    tb = Testbed("model", "ib10")
    wire = tb.open_wire(tb.add_node(), activate=False)
    with pytest.raises(
        WaitError, match=r"(?s)node0 has sent no frame.*INIT, where it waits for a subnet manager"
    ):
        wire.recv()


MISUSES = {
    "no setting 'hoq_life'": lambda tb, a: a.port.configure(hoq_life=1),
    "vls is 16": lambda tb, a: a.port.configure(vls=16),
    "has 8 entries, not 9": lambda tb, a: a.port.arbitrate([(0, 1)] * 9),
    r"the weight of high\[0\] is 256": lambda tb, a: a.port.arbitrate(high=[(0, 256)]),
    r"low is \[3, 1\]; it must be a list of": lambda tb, a: a.port.arbitrate([3, 1]),
    "name is 8; it must be text": lambda tb, a: tb.add_switch(8),
    "name is 1; it must be text": lambda tb, a: tb.add_node(1),
    "delay is '3 m'; it must be a number": lambda tb, a: tb.connect(a, tb.add_node(), delay_ns="3 m"),
    "loss is '1%'; it must be from 0 to 1": lambda tb, a: setattr(tb.open_wire(a), "loss", "1%"),
    "no port counter 'rx'; choose from port_": lambda tb, a: a.port.counters("rx"),
    "already the GUID of node0": lambda tb, a: tb.add_switch(guid=a.guid),
    "no mac or ip": lambda tb, a: tb.add_node(ip="10.0.0.1"),
    "cannot be wired to itself": lambda tb, a: tb.connect(a, a.port),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_misuse_is_named(cause):
    tb = Testbed("model", "ib10")
    with pytest.raises(InputError, match=cause):
        MISUSES[cause](tb, tb.add_node())
