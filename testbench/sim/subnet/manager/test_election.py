import numpy as np
import pytest

from verbena.models.spec.mad import Method, Status
from verbena.models.spec.mad_subnet import SM_INFO, SmControl, SmpAttribute
from verbena.sim import verbs
from verbena.sim.subnet import Mad
from verbena.sim.subnet.manager import SmState, SubnetManager, join_group, leave_group, query_path
from verbena.testbench.sim.subnet.manager.fabrics import TWINS, Net, ask, smps
from verbena.testbench.sim.subnet.manager.graphs import leaf_spine

MASTER, STANDBY = SmState.MASTER, SmState.STANDBY


def states(managers):
    for manager in managers:
        manager.wait_until_up()
    return [manager.state for manager in managers]


def with_standby(net):
    managers = [SubnetManager(net.hosts[0], priority=1), SubnetManager(net.hosts[-1])]
    assert states(managers) == [MASTER, STANDBY]
    return managers


@pytest.mark.parametrize(("priorities", "winner"), [((0, 0, 0), 0), ((1, 3, 3), 1), ((0, 1, 2), 2)])
def test_the_highest_priority_wins_and_then_the_lowest_guid(priorities, winner):
    net = Net(*TWINS)
    managers = [SubnetManager(net.hosts[n], priority=priority) for n, priority in enumerate(priorities)]
    managers[winner - 1].wait_until_up()
    net.check_all_pairs()
    assert states(managers) == [MASTER if n == winner else STANDBY for n in range(3)]
    assert {host.firmware.sm.lid for host in net.hosts} == {net.hosts[winner].lid}


def test_a_master_hands_over_to_a_better_one():
    net = Net(*TWINS)
    first = SubnetManager(net.hosts[0])
    first.wait_until_up()
    before, tap = (net.lids, net.routes), net.hosts[3].wire.tap()
    assert states([SubnetManager(net.hosts[3], priority=1), first]) == [MASTER, STANDBY]
    orders = [mad for mad in smps(tap) if (mad.attribute, mad.method) == (SmpAttribute.SM_INFO, Method.SET)]
    assert [mad.modifier for mad in orders] == [SmControl.HANDOVER, SmControl.ACKNOWLEDGE]
    assert (net.lids, net.routes) == before
    assert query_path(net.hosts[1], dlid=net.hosts[2].lid).dgid == net.hosts[2].gid


def test_a_standby_writes_nothing_and_then_keeps_what_it_inherits():
    net = Net(*leaf_spine(3, 2, 2))
    master, standby = with_standby(net)
    a, b, c, d, e, _ = net.hosts
    # After this history, neither the routes nor the MLID are what a new manager would choose.
    join_group(a, "ff12::1")
    (group,) = {join_group(host, "ff12::2", qkey=0) for host in (c, e)}
    join_group(b, "ff12::2", send_only=True)
    leave_group(a, "ff12::1")
    tap = standby.node.wire.tap(sender=standby.node)
    net.trunks[2].cut()
    master.wait_until_up()
    before = net.lids, net.routes
    assert not any(mad.method == Method.SET for mad in smps(tap))

    master.kill()
    while standby.sweeps < 3:
        assert net.hearers(b, group) == [c, e]
    assert (master.state, standby.state) == (SmState.INACTIVE, MASTER)
    assert (net.lids, net.routes) == before
    assert not any(
        (mad.method, mad.attribute) == (Method.SET, SmpAttribute.LINEAR_TABLE) for mad in smps(tap)
    )
    assert join_group(d, "ff12::2") == group
    leave_group(c, "ff12::2")
    assert net.hearers(b, group) == [d, e]


def test_a_join_during_a_failover_waits_for_the_old_groups():
    net = Net(*TWINS)
    master, _ = with_standby(net)
    old = join_group(net.hosts[1], "ff12::1")
    net.hosts[1].wire.drop(lambda packet: packet.bth.dest_qp == 1, sender=net.hosts[1])
    master.kill()
    assert join_group(net.hosts[2], "ff12::2").mlid != old.mlid
    assert join_group(net.hosts[2], "ff12::1") == old


def test_a_standby_whose_route_to_the_master_dies_finds_another():
    net = Net(*TWINS)
    _, standby = with_standby(net)
    net.trunks[0].cut()
    net.tb.run(1e6)
    assert (standby.state, standby.sweeps) == (STANDBY, 0)


def test_each_half_of_a_split_fabric_has_a_master_until_they_meet():
    net = Net(*TWINS)
    managers, lids = with_standby(net), net.lids
    for wire in net.trunks:
        wire.cut()
    assert states(managers) == [MASTER, MASTER]
    net.trunks[1].mend()
    assert states(managers) == [MASTER, STANDBY]
    assert net.lids == lids
    net.check_all_pairs()


def test_subnets_that_grew_apart_get_distinct_lids_when_they_meet():
    net = Net([], [2, 2])
    managers = [SubnetManager(net.hosts[0]), SubnetManager(net.hosts[2], priority=1)]
    assert states(managers) == [MASTER, MASTER]
    assert net.lids == [1, 2, 1, 2]
    net.tb.connect(*(switch.port(4) for switch in net.switches))
    assert states(managers) == [STANDBY, MASTER]
    assert net.lids == [4, 5, 1, 2]
    net.check_all_pairs()


def test_a_standby_obeys_sminfo():
    net = Net([], [3])
    _, standby = with_standby(net)

    def tell(control):
        answer = ask(net.hosts[1], Mad.directed([1, 3], Method.SET, SmpAttribute.SM_INFO, modifier=control))
        assert SM_INFO.unpack(answer.data)["guid"] == standby.node.guid
        return answer.status, SM_INFO.unpack(answer.data)["state"]

    assert tell(SmControl.DISABLE) == (Status.OK, SmState.INACTIVE)
    assert tell(SmControl.HANDOVER) == (Status.BAD_VALUE, SmState.INACTIVE)
    for control in SmControl.STANDBY, SmControl.DISCOVER:
        assert tell(control) == (Status.OK, SmState.DISCOVERING)
        assert states([standby]) == [STANDBY]


class Stream:
    """RC messages of many sizes, with up to `WINDOW` on their way. Each is checked as it arrives."""

    WINDOW, MOST = 4, 3000

    def __init__(self, source, target):
        self.sent = self.received = self.finished = 0
        self._pds, self._cqs = zip(
            *((verbs.PD(host), verbs.CQ(host)) for host in (source, target)), strict=True
        )
        self._qps = [verbs.QP(pd, cq) for pd, cq in zip(self._pds, self._cqs, strict=True)]
        self._outbox, self._inbox = (verbs.MR(pd, self.WINDOW * self.MOST) for pd in self._pds)
        verbs.connect(*self._qps, path_mtu=1024)

    def _message(self, number):
        dice = np.random.default_rng(number)
        return dice.integers(256, size=dice.integers(1, self.MOST), dtype=np.uint8)

    def _slot(self, number):
        return number % self.WINDOW * self.MOST

    def run_until(self, condition, sending=True):
        while not condition():
            while sending and self.sent - min(self.received, self.finished) < self.WINDOW:
                self._send()
            for wc in self._cqs[0].poll(self.WINDOW):
                assert (wc.status, wc.wr_id) == (verbs.WcStatus.SUCCESS, self.finished)
                self.finished += 1
            for wc in self._cqs[1].poll(self.WINDOW):
                assert (wc.status, wc.imm_data) == (verbs.WcStatus.SUCCESS, self.received)
                arrived = self._inbox.array[self._slot(self.received) :][: wc.byte_len]
                assert np.array_equal(arrived, self._message(self.received))
                self.received += 1

    def _send(self):
        message, slot = self._message(self.sent), self._slot(self.sent)
        self._outbox.array[slot:][: len(message)] = message
        self._qps[1].post_recv(verbs.RecvWR([self._inbox.sge(slot, self.MOST)]))
        sges = [self._outbox.sge(slot, len(message))]
        self._qps[0].post_send(
            verbs.SendWR(verbs.WrOpcode.SEND_WITH_IMM, sges, imm_data=self.sent, wr_id=self.sent)
        )
        self.sent += 1


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_killing_the_master_and_then_a_link_loses_no_rc_message(engine):
    net = Net(*TWINS, engine)
    with net.tb as tb:
        master, standby = with_standby(net)
        source, target = net.hosts[1], net.hosts[2]
        stream, deadline_ns = Stream(source, target), tb.now_ns + 3e6

        def run_until(condition, **options):
            stream.run_until(lambda: condition() or tb.now_ns > deadline_ns, **options)
            assert condition()

        run_until(lambda: stream.received >= 10)
        master.kill()
        before = stream.received
        run_until(lambda: standby.sweeps)
        assert standby.state is MASTER
        assert stream.received > before + 10
        assert source.counters("local_ack_timeout_err") == {"local_ack_timeout_err": 0}

        switch = net.switches[0]
        (used := switch.port(switch.routes[target.lid])).wire.cut()
        before = stream.sent
        run_until(lambda: stream.received >= before + 20)
        run_until(lambda: stream.received == stream.finished == stream.sent, sending=False)
        assert switch.routes[target.lid] != used.number
        assert source.counters()["local_ack_timeout_err"], "the cut should have cost packets"
        assert target.counters()["out_of_buffer"] == 0
