"""HCAs in different subnets, with routers between them."""

import pytest

from verbena.models.golden.link.packets import is_link_packet
from verbena.models.spec.mad import PORT_COUNTERS, Attribute, Method, MgmtClass, Status
from verbena.models.spec.mad_subnet import NODE_INFO, SmpAttribute
from verbena.models.spec.port import PortState
from verbena.models.wire import Link, decode
from verbena.sim import Testbed, cm, verbs
from verbena.sim.errors import InputError
from verbena.sim.subnet import Mad, Peer, start_agents
from verbena.sim.subnet.manager import SubnetManager, query_path
from verbena.sim.verbs import QpState, SendWR, WcStatus, WrOpcode
from verbena.testbench.models.wire.outside import read, tshark
from verbena.testbench.sim.pair import Side, ready
from verbena.testbench.sim.pcap.command import expect, report
from verbena.testbench.switch.router.rig import BUILD
from verbena.testbench.switch.scoreboard import Scoreboard

engines = pytest.mark.parametrize("engine", ["model", "rtl"])
LID, QKEY = 1, 0x1234
"""Both hosts have this LID."""


def prefix(subnet):
    return 0xFD00 << 48 | subnet


class Chain:
    """Two hosts and some routers in series, set up by hand. Router n has the LIDs 10n + 11 and 10n + 12."""

    def __init__(self, tb, routers=1, *, model=False, observer=None):
        self.routers = [tb.add_switch(observer=observer, **BUILD) for _ in range(routers)]
        a, b = (tb.add_node(model=model) for _ in "ab")
        ends = [a, *(router.port(number) for router in self.routers for number in (1, 2)), b]
        lids = [LID, *(10 * n + 10 + number for n in range(routers) for number in (1, 2)), LID]
        for end, lid in zip(ends, lids, strict=True):
            end.set_lid(lid)
        self.wires = [tb.connect(*ends[n : n + 2], activate=True) for n in range(0, len(ends), 2)]
        for subnet, node in enumerate((a, b), 1):
            node.set_gid_prefix(prefix(subnet))
        for n, router in enumerate(self.routers):
            router.route("fd00:0:0:1::/64", 1, dlid=lids[2 * n])
            router.route(b.gid, 2, dlid=lids[2 * n + 3])
        self.a, self.b = Side(a), Side(b)
        self.gateways = {self.a: lids[1], self.b: lids[-2]}

    def path(self, side, **fields):
        other = self.b if side is self.a else self.a
        return verbs.AHAttr(dlid=self.gateways[side], dgid=other.node.gid, **fields)

    def connect(self, path=(), **attrs):
        for side, other in ((self.a, self.b), (self.b, self.a)):
            way = self.path(side, **dict(path))
            side.qp.modify(QpState.INIT)
            side.qp.modify(QpState.RTR, ah_attr=way, dest_qp_num=other.qp.qp_num, rq_psn=7, path_mtu=1024)
            side.qp.modify(QpState.RTS, sq_psn=7, **attrs)


def succeed(*sides):
    for side in sides:
        assert [wc.status for wc in side.cq.wait()] == [WcStatus.SUCCESS]


def exchange(a, b):
    """A WRITE, a READ and a SEND, each of three packets."""
    data, remote = bytes(n % 251 + 1 for n in range(2500)), {"remote_addr": b.mr.addr, "rkey": b.mr.rkey}
    a.mr.array[:2500] = list(data)
    a.qp.post_send(SendWR(WrOpcode.RDMA_WRITE, [a.mr.sge(0, 2500)], **remote))
    succeed(a)
    a.qp.post_send(SendWR(WrOpcode.RDMA_READ, [a.mr.sge(4096, 2500)], **remote))
    succeed(a)
    b.qp.post_recv(verbs.RecvWR([b.mr.sge(4096, 2500)]))
    a.qp.post_send(SendWR(WrOpcode.SEND, [a.mr.sge(4096, 2500)]))
    succeed(a, b)
    assert a.mr.array.tobytes() == b.mr.array.tobytes() == data.ljust(4096, b"\0") * 2


def datagram_and_answer(chain):
    a, b = chain.a, chain.b
    ud_a, ud_b = (ready(side.another(verbs.QpType.UD), qkey=QKEY) for side in (a, b))
    handle = verbs.AH(a.pd, chain.path(a))
    for sender, qp, receiver, to in ((a, ud_a, b, ud_b), (b, ud_b, a, ud_a)):
        to.post_recv(verbs.RecvWR([receiver.mr.sge(7000, 140)]))
        qp.post_send(
            SendWR(sg_list=[sender.mr.sge(0, 100)], ah=handle, remote_qpn=to.qp_num, remote_qkey=QKEY)
        )
        succeed(sender)
        (wc,) = receiver.cq.wait()
        assert (wc.status, wc.slid) == (WcStatus.SUCCESS, chain.gateways[receiver])
        assert bytes(receiver.mr.array[7040:7140]) == bytes(range(1, 101))
        handle = verbs.AH.from_wc(receiver.pd, wc, receiver.mr.array[7000:7040])


def captured(folder, engine, *, model=False):
    """Both kinds of traffic through one router. Gives each direction's captures, before it and after."""
    scoreboard = Scoreboard() if engine == "rtl" else None
    paths = [[folder / f"{way}-{place}.pcap" for place in ("before", "after")] for way in ("out", "back")]
    with Testbed(engine, "ib10") as tb:
        chain = Chain(tb, model=model, observer=scoreboard)
        [router], (near, far) = chain.routers, chain.wires
        router.route(chain.b.node.gid, 2, dlid=LID, sl=5)
        router.map_sls(1, 2, [0] * 5 + [1])
        near.tap(paths[0][0], sender=chain.a.node)
        far.tap(paths[0][1], sender=router.port(2))
        far.tap(paths[1][0], sender=chain.b.node)
        near.tap(paths[1][1], sender=router.port(1))
        chain.connect({"traffic_class": 0x68, "flow_label": 0x12345, "hop_limit": 2})
        exchange(chain.a, chain.b)
        datagram_and_answer(chain)
        tb.run(5000)
        if scoreboard:
            scoreboard.rest()
            for port in router.ports:
                port.counters()
    return paths


@pytest.mark.parametrize(("engine", "model"), [("model", True), ("rtl", True), ("rtl", False)])
def test_rc_and_ud_cross_a_router(tmp_path, engine, model):
    leaving = [{"lrh_slid": 12, "lrh_sl": 5, "lrh_vl": 1}, {"lrh_slid": 11}]
    for paths, changes in zip(captured(tmp_path, engine, model=model), leaving, strict=True):
        before, after = (
            [each.data for each in read(path) if not is_link_packet(each.data)] for path in paths
        )
        assert len(before) >= 6
        for came, left in zip(before, after, strict=True):
            old, new = (decode(frame, Link.INFINIBAND).fields() for frame in (came, left))
            assert new.pop("vcrc") != old.pop("vcrc")
            assert new == old | changes | {"lrh_dlid": LID, "grh_hop_limit": old["grh_hop_limit"] - 1}
            assert came[16:-2] == left[16:-2]
        for path in paths:
            expect(report("check", path, "model"), status=0, icrc_ok=len(before), vcrc_ok=len(before))


def test_tshark_sees_the_same_icrc_and_a_new_lrh(tmp_path):
    same = ("invariant.crc", "grh.sgid", "grh.dgid", "grh.tclass", "grh.flowlabel", "bth.opcode", "bth.psn")
    names = [f"infiniband.{name}" for name in ("lrh.slid", "lrh.dlid", "lrh.sl", "grh.hoplmt", *same)]
    (out, _) = captured(tmp_path, "rtl", model=True)
    before, after = (
        [list(row.values()) for row in tshark(path, *names) if any(row.values())] for path in out
    )
    assert [row[:4] for row in before] == [["1", "11", "0", "2"]] * 7 + [["1", "11", "0", "64"]]
    assert [row[:4] for row in after] == [["12", "1", "5", "1"]] * 7 + [["12", "1", "5", "63"]]
    assert [row[4:] for row in before] == [row[4:] for row in after]
    assert all(map(all, after))


@engines
def test_two_routers_in_series(engine):
    with Testbed(engine, "ib10") as tb:
        chain = Chain(tb, 2, model=True)
        taps = [wire.tap() for wire in chain.wires]
        chain.connect({"hop_limit": 3})
        exchange(chain.a, chain.b)
        firsts = [tap.packets[0] for tap in taps]
        ways = [(each.lrh.slid, each.lrh.dlid, each.grh.hop_limit) for each in firsts]
        assert ways == [(LID, 11, 3), (12, 21, 2), (22, LID, 1)]
        assert len({tap.frames[0].data[-6:-2] for tap in taps}) == 1


@engines
def test_a_hop_limit_that_runs_out_at_the_second_router_ends_the_retries(engine):
    with Testbed(engine, "ib10") as tb:
        chain = Chain(tb, 2, model=True)
        chain.connect({"hop_limit": 2}, timeout=1, retry_cnt=2)
        chain.a.qp.post_send(SendWR(sg_list=[chain.a.mr.sge(0, 8)]))
        assert [wc.status for wc in chain.a.cq.wait()] == [WcStatus.RETRY_EXC_ERR]
        assert [router.port(1).counters("rx_hop_limit")["rx_hop_limit"] for router in chain.routers] == [0, 3]


@engines
def test_rc_recovers_from_a_packet_that_is_corrupted_before_the_router(engine):
    with Testbed(engine, "ib10") as tb:
        chain = Chain(tb, model=True)
        chain.connect(timeout=4)
        chain.wires[0].corrupt(lambda packet: packet.bth.psn == 8, count=1)
        exchange(chain.a, chain.b)
        assert chain.b.node.port.counters("port_rcv_remote_physical_errors").popitem()[1] == 1


def test_a_connection_without_a_manager_is_given_the_routers_lid():
    chain = Chain(Testbed("model", "ib10"))
    listener = cm.listen(chain.b.node, 7)
    client = cm.connect(chain.a.qp, chain.b.node.gid, 7, dlid=11, is_global=True, path_mtu=1024)
    listener.accept(chain.b.qp)
    client.wait()
    assert chain.b.qp.query().ah_attr.dlid == 12
    exchange(chain.a, chain.b)


@engines
def test_each_subnet_has_its_own_manager(engine):
    with Testbed(engine, "ib10") as tb:
        router, switch = tb.add_switch(**BUILD), tb.add_switch(model=True)
        a, neighbour, b = (tb.add_node(model=True) for _ in range(3))
        for number, end in enumerate((a, neighbour, router.port(1)), 1):
            tb.connect(end, switch.port(number))
        tb.connect(b, router.port(3))
        near = SubnetManager(neighbour, gid_prefix=prefix(1), lmc=1, mtu=2048)
        near.wait_until_up()
        assert (b.lid, router.port(3).lid, router.port(3).state) == (0, 0, PortState.INIT)
        far = SubnetManager(b, gid_prefix=prefix(2), lmc=1)
        far.wait_until_up()
        assert (near.state.name, far.state.name, neighbour.lid, router.port(1).lmc) == (
            "MASTER",
            "MASTER",
            b.lid,
            1,
        )
        router.route(a.gid, 1, dlid=a.lid)
        router.route(b.gid, 3, dlid=b.lid)

        path = query_path(a, dgid=b.gid)
        assert (path.dgid, path.dlid, path.hop_limit, path.mtu) == (b.gid, router.port(1).lid, 255, 2048)
        for gid in (neighbour.gid, neighbour.gid.replace("fd00:0:0:1:", "fe80::")):
            path = query_path(a, dgid=gid)
            assert (path.dgid, path.dlid, path.hop_limit) == (neighbour.gid, neighbour.lid, 0)
        own = query_path(b, dlid=router.port(3).lid).dgid
        assert verbs.addresses.gid_number(own) == prefix(2) << 64 | router.port(3).guid

        one, other, tap = Side(a), Side(b), b.wire.tap()
        listener = cm.listen(b, 7)
        client = cm.connect(one.qp, b.gid, 7, sl=1)
        listener.accept(other.qp)
        client.wait()
        exchange(one, other)
        routed = {(each.lrh.sl, each.lrh.vl, each.grh.hop_limit) for each in tap.packets if "grh" in each}
        assert routed == {(1, 1, 254), (1, 1, 255)}
        assert router.port(1).counters("port_rcv_switch_relay_errors").popitem()[1] == 0


@engines
def test_a_ports_agents_answer_for_it_alone_and_pass_nothing_on(engine):
    with Testbed(engine, "ib10") as tb:
        router, a, b = tb.add_switch(**BUILD), tb.add_node(model=True), tb.add_node(model=True)
        tb.connect(a, router.port(2))
        tb.connect(b, router.port(1))
        SubnetManager(a).wait_until_up()

        def ask(mad, to=None):
            answers = []
            a.firmware.request(mad, to, answers.append, timeout_ns=10_000, retries=0)
            tb.run_until(lambda: answers)
            return answers[0]

        def smp(route, attribute, port=0):
            return ask(Mad.directed(route, Method.GET, attribute, modifier=port))

        info = NODE_INFO.unpack(smp([1], SmpAttribute.NODE_INFO).data)
        assert (info["node_type"], info["ports"], info["local_port"]) == (3, 3, 2)
        assert (info["node_guid"], info["port_guid"]) == (router.guid, router.guid + (2 << 32))
        assert smp([1], SmpAttribute.PORT_INFO, 1).status == Status.BAD_VALUE
        assert smp([1, 1], SmpAttribute.NODE_INFO) is None
        assert b.port.counters("port_rcv_packets") == {"port_rcv_packets": 0}

        query = Mad.of(
            MgmtClass.PERFORMANCE, Method.GET, Attribute.PORT_COUNTERS, PORT_COUNTERS.pack(port_select=2)
        )
        counts = PORT_COUNTERS.unpack(ask(query, Peer(router.port(2).lid)).data)
        assert counts["port_rcv_packets"] == router.port(2).counters("rx_for_agents")["rx_for_agents"] > 0


def managed(**settings):
    """A model router with two hosts, each the manager of its subnet."""
    tb = Testbed("model", "ib10")
    router, hosts = tb.add_switch(**BUILD), [tb.add_node(), tb.add_node()]
    for number, node in enumerate(hosts, 1):
        tb.connect(node, router.port(number))
        SubnetManager(node, gid_prefix=prefix(number), **settings).wait_until_up()
        router.route(node.gid, number, dlid=node.lid)
    return tb, router, *hosts


def test_a_manager_limits_how_long_packets_wait_in_a_router():
    tb, router, a, b = managed(hoq_life=2)
    router.port(2).arbitrate(low=[], high=[])
    side = Side(a)
    qp = ready(side.another(verbs.QpType.UD), qkey=QKEY)
    handle = verbs.AH(side.pd, verbs.AHAttr(dlid=router.port(1).lid, dgid=b.gid))
    qp.post_send(SendWR(sg_list=[side.mr.sge(0, 8)], ah=handle, remote_qpn=2, remote_qkey=QKEY))
    succeed(side)
    for discards in (0, 1):
        tb.run(10_000)
        assert router.port(2).counters("port_xmit_discards") == {"port_xmit_discards": discards}


def test_no_path_to_a_link_local_gid_leads_to_a_router():
    _, _, a, _ = managed()
    assert query_path(a, dgid="fec0::1").hop_limit == 255
    for gid in ("fe80:0:0:5::1", "febf::1"):
        with pytest.raises(InputError, match="no such path"):
            query_path(a, dgid=gid)


def test_a_connection_fails_if_its_gid_goes_while_it_asks_the_way():
    _, _, a, b = managed()
    cm.listen(b, 7)
    client = cm.connect(Side(a).qp, b.gid, 7)
    a.set_gid_prefix(prefix(9))
    with pytest.raises(cm.ConnectError, match=r"has no route: fd00:\S+ is no longer a GID of node0"):
        client.wait()


def test_a_ports_lids_change_only_by_set_lid():
    port = Testbed("model", "ib10").add_switch(**BUILD).port(1)
    port.set_lid(8, 2)
    for name in ("lid", "lmc"):
        with pytest.raises(AttributeError):
            setattr(port, name, 1)
    assert (port.lid, port.lmc) == (8, 2)


def test_a_subnet_without_a_router_has_no_path_to_another():
    tb = Testbed("model", "ib10")
    a, b = tb.add_node(), tb.add_node()
    tb.connect(a, b, activate=False)
    SubnetManager(a, gid_prefix=prefix(1)).wait_until_up()
    with pytest.raises(InputError, match="no such path"):
        query_path(b, dgid="fd00:0:0:2::1")


MISUSES = {
    "must be a multiple of 16": lambda tb, router: router.route("fd00::/8", 1),
    "has bits set beyond its length": lambda tb, router: router.route("fd00::1/64", 1),
    "is not a GID or a prefix": lambda tb, router: router.route("10.0.0.0/16", 1),
    "names a zone": lambda tb, router: router.route("fd00::1%ib0", 1),
    "is link-local": lambda tb, router: router.route(tb.add_node().gid, 1),
    "is multicast": lambda tb, router: router.route("ff12::/16", 1),
    "a route's port on switch0 is 0": lambda tb, router: router.route("::/0", 0),
    "dlid is 49152": lambda tb, router: router.route("::/0", 1, dlid=0xC000),
    "sl is 16": lambda tb, router: router.route("::/0", 1, sl=16),
    "it has routes=8": lambda tb, router: [router.route(f"fd00::{n}", 1) for n in range(9)],
    "must be a multiple of 4": lambda tb, router: router.port(1).set_lid(6, 2),
    "is in no subnet": lambda tb, router: router.port(0).set_lid(6),
    "each have their own agents": lambda tb, router: start_agents(router),
    "is in no subnet, so it has no agents": lambda tb, router: start_agents(router.port(0)),
    "that of a multicast group": lambda tb, router: SubnetManager(tb.add_node(), gid_prefix=0xFF12 << 48),
    "needs infiniband": lambda tb, router: Testbed("model", "roce10").add_switch(router=1),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_misuse_is_named(cause):
    tb = Testbed("model", "ib10")
    with pytest.raises(ValueError, match=cause):
        MISUSES[cause](tb, tb.add_switch(**BUILD))
