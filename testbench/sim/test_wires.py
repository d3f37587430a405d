"""Taps, faults and raw frames."""

from itertools import pairwise

import pytest
from scapy.layers.l2 import ARP, Ether

from verbena.models.wire import CaptureReader
from verbena.sim import Testbed, WaitError, verbs
from verbena.sim.errors import InputError
from verbena.testbench.sim.pair import Pair


def second(packet):
    return packet.bth.psn == 1


def four_packets(**options):
    """A pair whose WRITE of 1,024 bytes has PSNs 0 to 3, and the PSNs as they reach `b`."""
    tb = Testbed(**options)
    tb.connect(tb.add_node(), tb.add_node(), delay_ns=1000)  # No retry comes before the first four.
    p, arrivals = Pair(tb, psn=0, path_mtu=256), []
    device = p.b.node.driver.device
    receive = device.receive
    device.receive = lambda data, bad: (arrivals.append(data[53]), receive(data, bad))
    return p, arrivals


FAULTS = {
    "drop": (lambda wire: wire.drop(second), [0, 2, 3], "out_of_sequence"),
    "duplicate": (lambda wire: wire.duplicate(second), [0, 1, 1, 2, 3], "duplicate_request"),
    "corrupt": (lambda wire: wire.corrupt(second), [0, 1, 2, 3], "rx_icrc_error"),
    "bad": (lambda wire: wire.corrupt(skip=1, bad=True), [0, 1, 2, 3], "rx_mac_error"),
    "delay": (lambda wire: wire.delay(40, second), [0, 2, 1, 3], "out_of_sequence"),
    "reorder": (lambda wire: wire.reorder(second, behind=2), [0, 2, 3, 1], "out_of_sequence"),
    "rewrite": (
        lambda wire: wire.rewrite(lambda p: p.replace(pkey=1), second),
        [0, 1, 2, 3],
        "rx_pkey_error",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_hits_the_chosen_packet_once(fault):
    apply, order, counter = FAULTS[fault]
    p, arrivals = four_packets()
    rule = apply(p.wire)
    p.transfer(1024)
    assert (arrivals[: len(order)], rule.hits) == (order, 1)
    assert p.b.node.counters()[counter]


def test_a_rule_can_be_for_one_sender_and_last_until_removed():
    p, _ = four_packets()
    rule = p.wire.drop(sender=p.b.node, count=None)
    p.a.qp.post_send(p.write())
    p.tb.run_until(lambda: rule.hits == 3)
    assert (p.b.mr.array[0], p.a.cq.pending) == (1, 0)
    rule.remove()
    assert p.a.cq.wait()[0].status == verbs.WcStatus.SUCCESS


def test_loss_follows_the_seed():
    def arrivals(seed):
        p, seen = four_packets(seed=seed)
        p.wire.loss = 0.1
        p.transfer(8192)
        assert p.wire.lost
        return seen

    assert arrivals(1) == arrivals(1) != arrivals(2)


@pytest.mark.parametrize("name", ["run.pcap", "run.pcapng"])
def test_a_tap_stamps_each_frames_first_bit(tmp_path, name):
    with Testbed(preset="roce10") as tb:
        tb.connect(tb.add_node(), tb.add_node(), delay_ns=500)
        p = Pair(tb, path_mtu=1024)
        p.wire.tap(tmp_path / name)
        both, sent = p.wire.tap(), p.wire.tap(sender=p.a.node)
        p.transfer(3000)
    for frame, after in pairwise(both.frames):
        cable_ns = 0 if after in sent.frames else 500
        assert after.time_ns - frame.time_ns == pytest.approx((len(frame.data) + 24) * 0.8 + cable_ns)
    assert (len(sent.frames), len(both.frames)) == (3, 4)
    saved = [(frame.data, frame.time_ns) for frame in CaptureReader(tmp_path / name)]
    assert saved == [(frame.data, round(frame.time_ns)) for frame in both.frames]


def test_an_open_wire_carries_raw_frames():
    tb = Testbed()
    wire = tb.open_wire(node := tb.add_node())
    qp = verbs.QP(verbs.PD(node), verbs.CQ(node))
    qp.modify(
        verbs.QpState.INIT, ah_attr=verbs.AHAttr(dgid="10.0.0.9", dmac="02:00:00:00:00:09"), dest_qp_num=5
    )
    qp.modify(verbs.QpState.RTR)
    qp.modify(verbs.QpState.RTS, timeout=0)
    arp = Ether(src=node.mac, dst=node.mac) / ARP(hwsrc=node.mac, psrc=node.ip, pdst=node.ip)
    wire.send(arp)
    wire.send(arp, bad=True)
    qp.post_send([verbs.SendWR()] * 3)
    assert len(wire.recv().data) == 60, "the MAC pads"
    assert len(wire.drain()) == 2
    assert list(node.counters("rx_not_rdma", "rx_mac_error").values()) == [1, 1]
    with pytest.raises(WaitError, match="node0 has sent no frame"):
        wire.recv()


MISUSE = {
    "no engine 'fpga'": lambda p: Testbed("fpga"),
    "only the engine rtl writes waves": lambda p: Testbed(waves="x.fst"),
    "node0 already has a wire": lambda p: p.tb.open_wire(p.a.node),
    "not a node of this testbed": lambda p: Testbed().open_wire(p.a.node),
    "node2 is not on this wire": lambda p: p.wire.drop(sender=p.tb.add_node()),
    "must be a function": lambda p: p.wire.drop(3),
    "loss is 2": lambda p: setattr(p.wire, "loss", 2),
    "delay of -1 ns": lambda p: p.wire.delay(-1),
    "cannot run for inf": lambda p: p.tb.run(float("inf")),
    "testbed is closed": lambda p: (p.tb.close(), p.a.qp.close(), p.tb.run(1)),
    "chance is 2": lambda p: p.wire.drop(chance=2),
    "not str": lambda p: p.tb.open_wire(p.tb.add_node()).send("text"),
}


@pytest.mark.parametrize("cause", MISUSE)
def test_misuse_names_its_cause(cause):
    with pytest.raises(InputError, match=cause):
        MISUSE[cause](Pair())


def test_a_rule_may_take_frames_by_chance():
    tb = Testbed()
    wire = tb.open_wire(node := tb.add_node())
    rule = wire.drop(chance=0.25, count=None)
    for _ in range(400):
        wire.send(bytes(60))
    wire.drain()
    assert 60 < rule.hits < 140
    assert node.counters()["rx_not_rdma"] == 400 - rule.hits


@pytest.mark.parametrize("models", [(False, False), (False, True), (True, False)])
def test_rtl_nodes_meet_faults_and_model_peers(models):
    with Testbed("rtl") as tb:
        tb.connect(*(tb.add_node(model=model) for model in models))
        p = Pair(tb, psn=0, path_mtu=256)
        assert [node.engine for node in tb.nodes] == ["model" if model else "rtl" for model in models]
        rule = p.wire.drop(second)
        p.transfer(1024)
        assert (rule.hits, p.a.node.counters()["packet_seq_err"]) == (1, 1)
        with pytest.raises(WaitError, match="no work has moved on"):
            p.a.cq.wait()
