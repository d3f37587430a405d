"""Connections on each link layer and engine, and how the way to the peer is found."""

import pytest

from verbena.models.spec.mad import PATH_RECORD, Method, MgmtClass
from verbena.models.spec.mad_subnet import PORT_INFO, SmpAttribute
from verbena.models.wire import Framing
from verbena.sim import Testbed, cm, verbs
from verbena.sim.subnet import Mad, Peer, start_agents
from verbena.sim.subnet.manager import SubnetManager, query_path
from verbena.testbench.sim.cm.ends import PORT, Ends, failure, name, state
from verbena.testbench.sim.pair import ENGINES, SMALL
from verbena.testbench.sim.subnet.manager.fabrics import ask

WHOLE = "REQ REP RTU DREQ DREP"


def fabric(engine="model", **settings):
    """Two nodes under a subnet manager. On the RTL, for speed, no switch is between them."""
    tb = Testbed(engine, "ib10")
    a, b = tb.add_node(), tb.add_node()
    if engine == "rtl":
        tb.connect(a, b, activate=False)
    else:
        switch = tb.add_switch()
        tb.connect(a, switch.port(1))
        tb.connect(b, switch.port(2))
    manager = SubnetManager(b, **settings)
    manager.wait_until_up()
    return tb, manager


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("preset", [SMALL, "ib10"])
def test_a_connection_from_start_to_end(engine, preset):
    ends = Ends(Testbed(engine, preset))
    client = ends.call(private_data=b"hi")
    assert (state(ends.a.qp), ends.listener.pending) == ("INIT", 0)
    request = ends.listener.get_request()
    assert (request.private_data, request.peer) == (b"hi".ljust(56, b"\0"), (ends.a.node.gid, client.port))
    ends.server = request.accept(ends.b.qp, b"welcome")
    assert (ends.server.state, state(ends.b.qp)) == (cm.State.REP_SENT, "RTR")
    client.wait()
    ends.server.wait()
    assert (client.private_data, client.peer) == (b"welcome".ljust(196, b"\0"), (ends.b.node.gid, PORT))
    assert client.state is ends.server.state is cm.State.ESTABLISHED
    ends.exchange()
    ends.b.qp.post_recv(verbs.RecvWR())
    ends.part()
    assert ends.b.cq.wait()[0].status is verbs.WcStatus.WR_FLUSH_ERR
    assert ends.seen() == WHOLE


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("preset", [SMALL, "ib10"])
def test_two_qps_of_one_node(engine, preset):
    tb = Testbed(engine, preset)
    node, _ = tb.back_to_back()
    ends = Ends(tb, (node, node.open_context())).establish()
    ends.exchange()
    ends.part()
    assert not ends.tap.packets


@pytest.mark.parametrize(
    ("engine", "addresses", "entry", "framing"),
    [
        ("model", ("10.1.0.1", "10.1.0.2"), {"vlan": 7}, Framing.ROCE_V2_IPV4),
        ("model", ("fd00::1", "fd00::2"), {}, Framing.ROCE_V2_IPV6),
        ("rtl", ("fd00::1", "fd00::2"), {"vlan": 7}, Framing.ROCE_V2_IPV6),
        ("model", ("fe80::1", "fe80::2"), {"version": 1}, Framing.ROCE_V1),
        ("model", ("10.1.0.1", "10.1.0.2"), {"version": 1, "vlan": 7}, Framing.ROCE_V1),
    ],
)
def test_each_kind_of_gid(engine, addresses, entry, framing):
    ends = Ends(Testbed(engine, SMALL if engine == "rtl" else "roce100"))
    for side, address in zip((ends.a, ends.b), addresses, strict=True):
        side.node.add_gid(address, **entry)
    ends.establish(addresses[1], pcp=3)
    assert ends.server.peer[0] == addresses[0]
    ends.exchange()
    if "vlan" in entry:
        assert {packet.vlan.pcp for packet in ends.tap.packets if not name(packet)} == {3}
    ends.part()
    assert {(p.framing, p.vlan.vid if "vlan" in p else None) for p in ends.tap.packets} == {
        (framing, entry.get("vlan"))
    }


def test_a_listener_names_the_vlan_of_an_address_that_is_on_two():
    tb = Testbed()
    a, b = tb.back_to_back()
    b.add_gid("10.1.0.2", vlan=7)
    ends = Ends(tb, sgid_index=b.add_gid("10.1.0.2", vlan=8))
    ends.establish("10.1.0.2", sgid_index=a.add_gid("10.1.0.1", vlan=8)).exchange()
    assert {packet.vlan.vid for packet in ends.tap.packets} == {8}
    assert failure(ends.call(b.ip, qp=ends.a.another())).reason is cm.Reason.INVALID_SERVICE_ID
    other = cm.listen(b, PORT, sgid_index=0)
    ends.call(b.ip, qp=ends.a.another())
    assert other.get_request().peer[0] == a.ip


def test_through_a_router_each_side_is_given_its_next_hop():
    tb = Testbed("model", SMALL)
    switch, a, b = tb.add_switch(), tb.add_node(ip="10.1.0.1"), tb.add_node(ip="10.2.0.1")
    for number, node in enumerate((a, b), 1):
        tb.connect(node, switch.port(number))
        switch.route(f"10.{number}.0.0/24", [(number, node.mac)])
    ends = Ends(tb, dmac=switch.port(2).mac).establish(dmac=switch.port(1).mac, hop_limit=9)
    ends.exchange()
    ends.part()
    assert len(ends.tap.packets) == len(ends.tap.frames)  # So there was no ARP.
    assert {packet.ipv4.ttl for packet in ends.tap.packets if not name(packet)} == {9, 8}


def test_the_server_asks_the_way_back_without_holding_up_the_client():
    ends = Ends()
    ends.call(dmac=ends.b.node.mac)
    assert ends.client.state is cm.State.REQ_SENT
    ends.server = ends.listener.accept(ends.b.qp)
    ends.server.wait()
    assert [frame.data[12:14].hex() for frame in ends.tap.frames] == ["0800", "0806", "0806", "0800", "0800"]


def test_lost_arp_requests_are_repeated_for_all_who_wait():
    ends = Ends()
    ends.wire.drop(count=3)
    clients = [ends.call(qp=ends.a.another()) for _ in range(3)]
    assert {client.state for client in clients} == {cm.State.RESOLVING}
    ends.tb.run_until(lambda: ends.listener.pending == 3)
    assert len(ends.tap.frames) == 4 + 1 + 3


def test_an_address_that_nobody_has():
    ends = Ends()
    error = failure(ends.call("10.0.0.9"))
    assert (error.reason, state(ends.a.qp)) == (None, "ERR")
    assert "10.0.0.9 port 7471 has no route: nobody answered its ARP requests" in str(error)
    ends.a.node.steer_raw(ends.a.another(verbs.QpType.RAW_PACKET))
    assert "steered to QP" in str(failure(ends.call(qp=ends.a.another())))


@pytest.mark.parametrize("engine", ENGINES)
def test_the_administrator_gives_the_path_and_keeps_its_share_of_qp1(engine):
    tb, _ = fabric(engine, mtu=1024)
    ends = Ends(tb).establish(sl=1)
    for qp, peer in ((ends.a.qp, ends.b.node), (ends.b.qp, ends.a.node)):
        assert (qp.query().ah_attr, qp.query().path_mtu) == (verbs.AHAttr(dlid=peer.lid, sl=1), 1024)
    assert ends.sent("REQ")[0]["rate"] == 3
    assert query_path(ends.a.node, dgid=ends.b.node.gid).dlid == ends.b.node.lid
    ends.exchange()
    ends.part()
    assert ends.seen() == WHOLE


def test_a_path_may_have_a_smaller_mtu_than_either_port():
    def narrower(packet):
        mad = Mad(packet.payload)
        return packet.replace(
            payload=mad.replace(PATH_RECORD.pack(**PATH_RECORD.unpack(mad.data) | {"mtu": 2})).raw
        )

    ends = Ends(fabric()[0])
    ends.wire.rewrite(
        narrower, lambda p: p.payload[1] == MgmtClass.ADMINISTRATION, sender=ends.a.node.port.peer
    )
    assert ends.establish().b.qp.query().path_mtu == 512


def test_port_info_tells_that_the_manager_runs():
    tb, _ = fabric()
    a, b = tb.nodes
    cm.listen(b, PORT)
    mad = Mad.of(MgmtClass.SUBNET, Method.GET, SmpAttribute.PORT_INFO)
    infos = [PORT_INFO.unpack(ask(a, mad, Peer(node.lid)).data) for node in (a, b)]
    assert [info["capabilities"] >> 16 & 1 for info in infos] == [0, 1]


def test_a_grh_and_path_bits_are_kept_both_ways():
    tb, _ = fabric(lmc=1)
    a, b = tb.nodes
    ends = Ends(tb).establish(dlid=b.lid + 1, src_path_bits=1, is_global=True, traffic_class=8)
    ends.exchange()
    ends.part()
    packets = [packet for packet in ends.tap.packets if packet.lrh.vl != 15]
    assert {(p.lrh.slid, p.lrh.dlid, p.grh.tclass) for p in packets} == {
        (a.lid + 1, b.lid + 1, 8),
        (b.lid + 1, a.lid + 1, 8),
    }


def test_an_administrator_that_has_no_path_or_is_dead():
    tb, manager = fabric()
    ends = Ends(tb)
    assert "it knows of no such path" in str(failure(ends.call("fe80::9", qp=ends.a.another())))
    manager.kill()
    assert "administrator did not answer" in str(failure(ends.call(qp=ends.a.another())))
    ends.establish(dlid=ends.b.node.lid).exchange()


def test_a_switch_with_no_manager_needs_the_lid():
    tb = Testbed("model", "ib10")
    switch, hosts = tb.add_switch(), [tb.add_node(), tb.add_node()]
    for host, port in zip(hosts, switch.ports, strict=False):
        tb.connect(host, port, activate=True)
        switch.route(host.lid, port.number)
    ends = Ends(tb)
    assert str(failure(ends.call(qp=ends.a.another()))).endswith("give a dlid, or listen first")
    start_agents(switch)
    assert "ends at a switch" in str(failure(ends.call(qp=ends.a.another())))
    ends.establish(dlid=hosts[1].lid).exchange()


@pytest.mark.parametrize(("narrow", "story"), [("a", "REQ REP RTU"), ("b", "REQ REJ REQ REP RTU")])
def test_back_to_back_the_mtu_is_at_most_that_of_either_port(narrow, story):
    ends = Ends(Testbed("model", "ib10"))
    getattr(ends, narrow).node.port.configure(mtu=2)
    assert (ends.establish().a.qp.query().path_mtu, ends.seen()) == (512, story)


def test_back_to_back_a_gid_that_the_peer_lacks_is_rejected():
    assert failure(Ends(Testbed("model", "ib10")).call("fe80::9")).reason is cm.Reason.INVALID_GID


def test_the_partition_is_the_requests_and_the_server_must_be_in_it():
    ends = Ends(Testbed("model", "ib10"))
    ends.a.node.set_pkeys([0xFFFF, 0x8005, 0x8006, 0x0007])
    ends.b.node.set_pkeys([0xFFFF, 0x0007, 0x0005])
    for outside in (2, 3):  # Two limited members cannot talk.
        assert failure(ends.call(qp=ends.a.another(), pkey_index=outside)).reason is cm.Reason.UNSUPPORTED
    ends.establish(pkey_index=1).exchange()
    assert (ends.a.qp.query().pkey, ends.b.qp.query().pkey) == (0x8005, 0x0005)
