import random

import pytest

from verbena.models.spec.mad import Method
from verbena.models.spec.mad_subnet import SmpAttribute
from verbena.models.spec.port import PortState
from verbena.sim import WaitError
from verbena.sim.subnet.manager import SmState, SubnetManager, join_group
from verbena.testbench.sim.subnet.manager.fabrics import TWINS, Net, is_trap, smps
from verbena.testbench.sim.subnet.manager.graphs import leaf_spine, ring

NEVER = 1e9


def managed(shape=TWINS, **settings):
    net = Net(*shape)
    manager = SubnetManager(net.hosts[0], **settings)
    manager.wait_until_up()
    return net, manager


def uses(net, wire):
    return any(port.number in port.owner.routes.values() for port in wire.ends)


@pytest.mark.parametrize("routing", ["minhop", "updown"])
@pytest.mark.parametrize("cut", [0, 2])
def test_traps_alone_move_routes_off_a_dead_link_and_back(routing, cut):
    net, _ = managed(ring(5), routing=routing, sweep_ns=NEVER)
    before, lids = net.routes, net.lids
    net.trunks[cut].cut()
    net.tb.run(100_000)
    net.check_all_pairs()
    net.trunks[cut].mend()
    net.tb.run(100_000)
    assert (net.routes, net.lids) == (before, lids)
    net.check_all_pairs()


def test_a_sweep_finds_a_change_whose_traps_were_lost():
    net, _ = managed()
    rule = net.hosts[0].wire.drop(is_trap, count=None)
    net.trunks[0].cut()
    net.tb.run_until(lambda: not uses(net, net.trunks[0]))
    assert rule.hits
    net.check_all_pairs()


def test_a_repair_reads_only_the_switches_that_changed_and_writes_only_routes():
    net, manager = managed(leaf_spine(3, 2, 2))
    tap = net.hosts[0].wire.tap(sender=net.hosts[0])
    net.trunks[-1].cut()
    manager.wait_until_up()
    assert sum(mad.attribute == SmpAttribute.PORT_INFO for mad in smps(tap)) == 2 * 5
    written = {mad.attribute for mad in smps(tap) if mad.method == Method.SET}
    assert written == {SmpAttribute.SWITCH_INFO, SmpAttribute.LINEAR_TABLE}
    net.check_all_pairs()


def test_a_link_that_is_up_but_carries_nothing_is_avoided_if_the_manager_uses_it():
    net, manager = managed()
    net.trunks[0].loss = 1
    net.tb.run_until(lambda: not uses(net, net.trunks[0]), timeout_ns=2e6)
    manager.wait_until_up()
    net.check_all_pairs()


def test_a_host_that_returns_finds_its_lid_and_its_groups():
    net, manager = managed(([], [3]))
    a, b, away = net.hosts
    group, lid = join_group(away, "ff12::1"), away.lid
    join_group(a, "ff12::1")
    away.wire.cut()
    manager.wait_until_up()
    assert lid not in net.switches[0].routes
    net.hosts.append(newcomer := net.tb.add_node())
    net.tb.connect(newcomer, net.switches[0].port(4))
    net.tb.run_until(lambda: newcomer.port.state is PortState.ACTIVE)
    away.wire.mend()
    manager.wait_until_up()
    assert away.lid == lid not in (a.lid, b.lid, newcomer.lid)
    net.check_all_pairs()
    assert net.hearers(a, group) == [away]


def test_the_managers_own_link_may_go_and_return():
    net, manager = managed()
    wire = net.hosts[0].wire
    wire.cut()
    wire.mend()
    manager.wait_until_up()
    net.check_all_pairs()
    wire.cut()
    with pytest.raises(WaitError, match="its link is down"):
        manager.wait_until_up()
    wire.mend()
    manager.wait_until_up()
    net.check_all_pairs()


def test_periodic_rounds_keep_no_hopeless_wait_alive():
    net, manager = managed()
    SubnetManager(net.hosts[3])
    with pytest.raises(WaitError, match="no work has moved on"):
        net.tb.run_until(lambda: False)
    assert manager.sweeps < 20


def upheaval(seed):
    """Links and managers come and go at any point of a sweep. In the end all must be well."""
    dice, net = random.Random(seed), Net([(0, 1), (1, 2), (2, 0), (0, 1)], [1, 1, 2], seed=seed)
    routing, managers, cut = dice.choice(("minhop", "updown")), {}, set()

    def start(host):
        managers[host] = SubnetManager(host, priority=dice.randrange(2), routing=routing)

    start(net.hosts[0])
    managers[net.hosts[0]].wait_until_up()
    lids, members = net.lids, net.hosts[1:]
    (group,) = {join_group(host, "ff12::1") for host in members}
    for _ in range(12):
        wire, host = dice.choice(net.wires), dice.choice(net.hosts)
        if dice.random() < 0.6:
            wire.mend() if wire in cut else wire.cut()
            cut ^= {wire}
        elif host in managers:
            managers.pop(host).kill()
        else:
            start(host)
        net.tb.run(dice.choice((3_000, 30_000, 300_000)) * dice.random())
    for wire in filter(cut.__contains__, net.wires):
        wire.mend()
    if not managers:
        start(net.hosts[2])
    net.tb.run(2e6)
    best = max(managers, key=lambda host: (managers[host]._settings.priority, -host.guid))
    assert {host: each.state for host, each in managers.items()} == {
        host: SmState.MASTER if host is best else SmState.STANDBY for host in managers
    }
    assert net.lids == lids
    net.check_all_pairs()
    assert net.hearers(members[0], group) == members[1:]


@pytest.mark.parametrize("seed", [0, 1, 20, 22])
def test_any_upheaval_settles(seed):
    upheaval(seed)
