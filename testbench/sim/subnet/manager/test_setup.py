import itertools
from collections import Counter

import pytest

from verbena.models.spec.mad import Method
from verbena.models.spec.mad_subnet import HIGH_TABLE, LOW_TABLE, PORT_INFO, SmpAttribute
from verbena.models.spec.port import PORT_CONTROL, PortState
from verbena.models.spec.switch import PORT_FORWARDING
from verbena.sim import Testbed, WaitError
from verbena.sim.subnet import Mad
from verbena.sim.subnet.manager import SmState, SubnetManager, join_group, query_path
from verbena.testbench.sim.pair import Pair
from verbena.testbench.sim.subnet.manager.fabrics import TWINS, Net, ask, mad_in, smps
from verbena.testbench.sim.subnet.manager.graphs import leaf_spine, ring, tangle
from verbena.testbench.sim.subnet.manager.test_routing import has_cycle


@pytest.mark.parametrize("routing", ["minhop", "updown"])
@pytest.mark.parametrize("shape", [TWINS, ring(5), leaf_spine(3, 2, 2), tangle(9, most=5)], ids=range(4))
def test_every_host_reaches_every_other(shape, routing):
    net = Net(*shape, ports=16)
    manager = SubnetManager(net.hosts[-1], routing=routing)
    manager.wait_until_up()
    assert manager.state is SmState.MASTER
    assert {port.state for wire in net.wires for port in wire.ends} == {PortState.ACTIVE}
    net.check_all_pairs()


@pytest.mark.parametrize(("routing", "cyclic"), [("minhop", True), ("updown", False)])
def test_the_tables_of_a_ring_have_a_credit_cycle_only_under_minhop(routing, cyclic):
    net = Net(*ring(5))
    SubnetManager(net.hosts[0], routing=routing).wait_until_up()

    def path(port, target):
        while (device := port.peer.owner) is not target:
            yield (port := device.port(device.routes[target.lid]))

    assert has_cycle(path(a.port, b) for a, b in itertools.permutations(net.hosts, 2)) == cyclic


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_two_hosts_need_no_switch(engine):
    with Testbed(engine, "ib10") as tb:
        a, b = tb.add_node(), tb.add_node()
        tb.connect(a, b, activate=False)
        SubnetManager(a).wait_until_up()
        assert query_path(b, dgid=a.gid).dlid == a.lid != b.lid
        assert join_group(a, "ff12::1") == join_group(b, "ff12::1")
        Pair(tb).transfer(5000)


def test_lids_are_kept_unless_they_clash_or_do_not_fit():
    net = Net([], [6], ports=8)
    for host, lid in zip(net.hosts, (0, 200, 200, 7, 256, 4), strict=True):
        host.set_lid(lid)
    SubnetManager(net.hosts[0], lmc=2).wait_until_up()
    assert net.lids == [8, 200, 12, 16, 20, 4]
    assert net.switches[0].firmware.lid == 1
    net.check_all_pairs(lmc=2)


def test_each_link_gets_the_vls_that_both_ends_have():
    tb = Testbed("model", "ib100")
    wide, narrow = tb.add_switch(), tb.add_switch(lanes=2)
    a, b = tb.add_node(), tb.add_node()
    wires = [
        tb.connect(a, wide.port(1)),
        tb.connect(wide.port(2), narrow.port(1)),
        tb.connect(narrow.port(2), b),
    ]
    SubnetManager(a).wait_until_up()
    assert [[port.vls for port in wire.ends] for wire in wires] == [[4, 4], [2, 2], [2, 2]]
    taps = [wire.tap() for wire in wires]
    Pair(tb, sl=7).transfer(100)
    assert [{packet.lrh.vl for packet in tap.packets if not mad_in(packet)} for tap in taps] == [
        {3},
        {1},
        {1},
    ]


def test_the_settings_reach_every_port():
    net = Net(*TWINS)
    settings = {"mtu": 1024, "high_limit": 3, "hoq_life": 7, "low": [(0, 10), (1, 30)], "high": [(1, 5)]}
    SubnetManager(net.hosts[0], sl_to_vl=[0, 0, 1, 15] * 4, **settings).wait_until_up()
    for port in (port for wire in net.wires for port in wire.ends):
        assert port.read(PORT_CONTROL) == {"disabled": 0, "vls": 2, "mtu": 3, "high_limit": 3}
        assert port.owner in net.hosts or port.read(PORT_FORWARDING)["hoq_life"] == 7
    for route, port in ([], 1), ([1], 2), ([1, 1], 4), ([1, 1, 4], 1):
        for block, entries in (LOW_TABLE, [0, 10, 1, 30]), (HIGH_TABLE, [1, 5]):
            get = Mad.directed(route, Method.GET, SmpAttribute.VL_ARBITRATION, modifier=block << 16 | port)
            assert ask(net.hosts[0], get).data.rstrip(b"\0") == bytes(entries)
    source, target = net.hosts[1], net.hosts[2]
    tap, qpn = target.wire.tap(), net.mailbox(target).qp.qp_num
    assert [net.receivers(source, qpn, dlid=target.lid, sl=sl) for sl in (1, 2, 3)] == [
        [target],
        [target],
        [],
    ]
    assert [packet.lrh.vl for packet in tap.packets if not mad_in(packet)] == [0, 1]


def test_vls_can_be_fewer():
    net = Net(*TWINS)
    SubnetManager(net.hosts[0], vls=1).wait_until_up()
    assert {port.vls for wire in net.wires for port in wire.ends} == {1}
    target = net.hosts[3]
    assert net.receivers(net.hosts[0], net.mailbox(target).qp.qp_num, dlid=target.lid, sl=1) == [target]


def test_it_sends_four_smps_at_a_time_and_none_that_is_needless():
    net = Net(*TWINS)
    tap = net.hosts[0].wire.tap()
    manager = SubnetManager(net.hosts[0])
    net.tb.run_until(lambda: manager.sweeps)
    assert max(itertools.accumulate(-1 if mad.returning else 1 for mad in smps(tap))) == 4
    requests = [mad.replace(tid=0) for mad in smps(tap) if not mad.returning]
    assert len(set(requests)) == len(requests)
    # There are 13 ports beyond its own, counting each port 0, and 11 of them have links.
    assert Counter((mad.method, mad.attribute) for mad in requests) == {
        (Method.GET, SmpAttribute.NODE_INFO): 6,
        (Method.GET, SmpAttribute.SWITCH_INFO): 2,
        (Method.GET, SmpAttribute.PORT_INFO): 13,
        (Method.SET, SmpAttribute.SWITCH_INFO): 2 * 2,
        (Method.SET, SmpAttribute.PORT_INFO): 2 + 2 * 11,
        (Method.SET, SmpAttribute.SL_TO_VL): 5,
        (Method.SET, SmpAttribute.LINEAR_TABLE): 2,
    }
    assert not any(port.counters()["VL15_dropped"] for wire in net.wires for port in wire.ends)

    tap = net.hosts[0].wire.tap(sender=net.hosts[0])
    net.tb.run_until(lambda: manager.sweeps == 4)
    assert [(mad.method, mad.attribute) for mad in smps(tap)] == [(Method.GET, SmpAttribute.SWITCH_INFO)] * 6


@pytest.mark.parametrize("seed", range(3))
def test_lost_smps_are_sent_again(seed):
    net = Net(*TWINS, seed=seed)
    rules = [wire.drop(count=None, chance=0.07) for wire in net.wires]
    SubnetManager(net.hosts[0]).wait_until_up()
    for rule in rules:
        rule.remove()
    assert sum(rule.hits for rule in rules) > 10
    net.check_all_pairs()


def test_a_link_to_something_that_never_answers_is_left_alone():
    net = Net([], [2])
    wire = net.tb.open_wire(net.switches[0].port(4), activate=False)
    SubnetManager(net.hosts[0]).wait_until_up()
    assert wire.ends[0].state is PortState.INIT
    net.check_all_pairs()
    with pytest.raises(WaitError, match="no work has moved on"):
        net.tb.run_until(lambda: False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"priority": 16}, "priority is 16; it must be from 0 to 15"),
        ({"routing": "ftree"}, "routing is 'ftree'; choose from minhop, updown"),
        ({"lmc": 1.5}, "lmc is 1.5; it must be a whole number"),
        ({"vls": 3}, "vls is 3; choose from 1, 2, 4, 8, 15"),
        ({"mtu": 1500}, "mtu is 1500; choose from 256"),
        ({"sl_to_vl": [0, 1]}, "a VL for each of 16 SLs"),
        ({"sl_to_vl": [0] * 15 + [16]}, r"sl_to_vl\[15\] is 16"),
        ({"low": [0, 64]}, r"a list of \(vl, weight\)"),
        ({"high": [(0, 256)]}, r"the weight of high\[0\] is 256"),
        ({"poll_ns": 0}, "poll_ns is 0"),
        ({"low": [(0, 1)] * 9}, "low has 9 entries, and port 1 of the .* has room for 8"),
        ({"lmc": 7}, "no LID is left for the HCA with GUID 0x0200000000000002: .* end at LID 255"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    net = Net([], [2])
    with pytest.raises(ValueError, match=message):
        SubnetManager(net.hosts[0], **settings).wait_until_up()
    SubnetManager(net.hosts[0]).wait_until_up()
    net.check_all_pairs()


def test_a_manager_needs_an_infiniband_node_to_itself():
    net = Net([], [2])
    SubnetManager(net.hosts[0])
    for device, message in (
        (net.hosts[0], "node0 already has a subnet manager"),
        (net.switches[0], "runs on a node, not on switch0"),
        (Testbed().add_node(), "on Ethernet"),
    ):
        with pytest.raises(ValueError, match=message):
            SubnetManager(device)


def test_a_port_that_an_m_key_protects_is_reported():
    host = Net([], [1]).hosts[0]
    info = PORT_INFO.unpack(ask(host, Mad.directed([], Method.GET, SmpAttribute.PORT_INFO)).data)
    locked = PORT_INFO.pack(**info | {"m_key": 7, "m_key_protect": 2, "physical_state": 0})
    ask(host, Mad.directed([], Method.SET, SmpAttribute.PORT_INFO, locked))
    with pytest.raises(ValueError, match="protected by an M_Key"):
        SubnetManager(host).wait_until_up()


def test_a_lone_manager_tells_a_missing_link_from_a_long_one():
    tb = Testbed("model", "ib10")
    a, b = tb.add_node(), tb.add_node()
    manager = SubnetManager(a)
    with pytest.raises(WaitError, match=r"up: its link is down$"):
        manager.wait_until_up()
    tb.connect(a, b, delay_ns=150_000, activate=False)
    with pytest.raises(WaitError, match=r"its link is up.*timeout_ns"):
        manager.wait_until_up()
    manager.kill()
    SubnetManager(a, timeout_ns=400_000).wait_until_up()
    assert b.port.state is PortState.ACTIVE


def test_a_wait_for_a_subnet_that_cannot_come_up_says_why():
    a, _ = Testbed("model", "ib10").back_to_back()
    manager = SubnetManager(a)
    with pytest.raises(WaitError, match="no agent answers beyond it"):
        manager.wait_until_up()
    manager.kill()
    with pytest.raises(WaitError, match="the subnet manager on node0 is not running"):
        manager.wait_until_up()

    net = Net([], [2])
    net.hosts[1].wire.drop(lambda packet: mad_in(packet).method == Method.SET, count=None)
    with pytest.raises(WaitError, match="GUID 0x0200000000000002 did not answer a SET of PORT_INFO"):
        SubnetManager(net.hosts[0]).wait_until_up()
