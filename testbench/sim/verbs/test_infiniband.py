"""The verbs that only InfiniBand has, and the mistakes that come of taking one link layer for the other."""

import re

import pytest

from verbena.models.spec import registers
from verbena.sim import Testbed, verbs
from verbena.sim.verbs import AH, AHAttr, Framing, QpState, QpType, SendWR
from verbena.testbench.sim.pair import ENGINES, Pair, Side, ready, spy_on_writes

GROUP = "ff12:401b:ffff::1"
QKEY = 0x1234


@pytest.fixture(params=ENGINES)
def pair(request):
    with Testbed(request.param, "ib10") as testbed:
        yield Pair(testbed)


def datagram(sender, qp, ah, receiver, receiving, **fields):
    """Sends 8 bytes, and returns the receive's completion."""
    receiving.post_recv(verbs.RecvWR([receiver.mr.sge(4096, 128)]))
    remote = {"remote_qpn": receiving.qp_num, "remote_qkey": QKEY} | fields
    qp.post_send(SendWR(sg_list=[sender.mr.sge(0, 8)], ah=ah, **remote))
    assert sender.cq.wait()[0].status is verbs.WcStatus.SUCCESS
    (wc,) = receiver.cq.wait()
    assert wc.status is verbs.WcStatus.SUCCESS
    return wc


def test_connect_uses_the_lids_the_sl_and_the_partition_of_each_end(pair):
    a, b = pair.a.node, pair.b.node
    a.set_lid(0x40, lmc=2)
    a.map_sls([0] * 9 + [1])
    a.set_pkeys([0xFFFF, 0x8005])
    b.set_pkeys([0xFFFF, 0x0005])
    b.set_gid_prefix(0xFEC0 << 48)
    tap = pair.wire.tap()
    pair.a.qp, pair.b.qp = pair.another(sl=9, pkey_index=1, is_global=True, traffic_class=0x23)
    pair.transfer(100)
    seen = [(p.lrh.slid, p.lrh.dlid, p.lrh.sl, p.lrh.vl, p.bth.pkey, p.grh.tclass) for p in tap.packets]
    assert seen == [(0x40, 2, 9, 1, 0x8005, 0x23), (2, 0x40, 9, 0, 0x0005, 0x23)]
    grh = tap.packets[0].grh
    assert (grh.sgid, grh.dgid) == (0xFE80 << 112 | a.guid, 0xFEC0 << 112 | b.guid)


@pytest.mark.parametrize("is_global", [False, True])
def test_a_datagram_tells_of_its_sender_and_can_be_answered(pair, is_global):
    a, b = pair.a, pair.b
    a.node.set_lid(8, lmc=1)
    b.node.set_lid(16, lmc=2)
    near, far = (ready(side.another(QpType.UD), qkey=QKEY, sl=5) for side in (a, b))
    grh = {"dgid": b.node.gid, "traffic_class": 0x47} if is_global else {}
    wc = datagram(a, near, AH(a.pd, AHAttr(dlid=19, sl=5, src_path_bits=1, **grh)), b, far)
    assert (wc.src_qp, wc.slid, wc.sl, wc.dlid_path_bits, wc.byte_len) == (near.qp_num, 9, 5, 3, 48)
    assert wc.framing is (Framing.IB_GLOBAL if is_global else Framing.IB_LOCAL)

    back = AH.from_wc(b.pd, wc, b.mr.array[4096:] if is_global else None)
    assert (back.attr.dgid, back.attr.traffic_class) == ((a.node.gid, 0x47) if is_global else (None, 0))
    answer = datagram(b, far, back, a, near)
    assert (answer.slid, answer.sl, answer.dlid_path_bits, answer.framing) == (19, 5, 1, wc.framing)


def test_a_group_is_reached_by_its_lid_and_gid(pair):
    near, far = (ready(side.another(QpType.UD), qkey=QKEY) for side in (pair.a, pair.b))
    far.attach_mcast(GROUP)
    ah = AH(pair.a.pd, AHAttr(dlid=0xC001, dgid=GROUP))
    wc = datagram(pair.a, near, ah, pair.b, far, remote_qpn=verbs.MULTICAST_QPN)
    back = AH.from_wc(pair.b.pd, wc, pair.b.mr.array[4096:]).attr
    assert (back.dlid, back.dgid) == (pair.a.node.lid, pair.a.node.gid)


def test_qp0_needs_no_lid(pair):
    near, far = (ready(side.another(QpType.UD, qp_num=0)) for side in (pair.a, pair.b))
    pair.a.node.set_lid(0)
    wc = datagram(pair.a, near, AH(pair.a.pd, AHAttr(dlid=0xFFFF)), pair.b, far)
    assert (wc.src_qp, wc.slid) == (0, 0xFFFF)


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_raw_datagram_of_either_kind_arrives(pair, ipv6):
    a, b = pair.a, pair.b
    near, far = (ready(side.another(QpType.RAW_PACKET)) for side in (a, b))
    b.node.steer_raw(far)
    far.post_recv(verbs.RecvWR([b.mr.sge()]))
    near.post_send(SendWR(sg_list=[a.mr.sge(0, 48)], ah=AH(a.pd, AHAttr(dlid=b.node.lid, sl=3)), ipv6=ipv6))
    (wc,) = b.cq.wait()
    assert (wc.ipv6, wc.slid, wc.sl, wc.src_qp, wc.framing) == (ipv6, a.node.lid, 3, None, None)
    assert b.mr.array[: wc.byte_len].tobytes() == a.mr.array[:48].tobytes()
    assert AH.from_wc(b.pd, wc).attr == AHAttr(dlid=a.node.lid, sl=3)


def test_a_connected_receive_names_no_sender(pair):
    pair.b.qp.post_recv(verbs.RecvWR())
    pair.a.qp.post_send(SendWR())
    (wc,) = pair.b.cq.wait()
    assert wc.slid is wc.sl is wc.dlid_path_bits is wc.src_qp is wc.framing is None


def test_a_cut_wire_raises_an_event(pair):
    pair.wire.cut()
    pair.tb.run_until(lambda: pair.a.node.irq)
    assert pair.a.node.get_async_event() == verbs.AsyncEvent(event_type=verbs.EventType.PORT_ERR)


def test_the_drivers_copies_are_what_the_registers_hold(pair):
    node = pair.a.node
    assert (node.pkeys, node.sl_to_vl) == ((0xFFFF, *[0] * 7), (0,) * 16)
    node.set_lid(0x1230, lmc=4)
    node.map_sls(range(16))
    node.set_pkeys([0, 0x8001])
    assert (node.lid, node.lmc, node.sl_to_vl) == (0x1230, 4, tuple(range(16)))
    assert node.driver.read(registers.LID) == {"base": 0x1230, "lmc": 4}
    assert [node.driver.read(registers.SL_TO_VL, n)["vls"] for n in (0, 1)] == [0x76543210, 0xFEDCBA98]
    assert tuple(node.driver.read(registers.P_KEY, n)["key"] for n in range(8)) == node.pkeys


def test_a_new_prefix_moves_the_gids_that_had_the_old():
    node = Testbed(preset="ib10").add_node(guid=0x11)
    assert (node.gid, node.add_gid("fd00::5")) == ("fe80::11", 1)
    node.set_gid_prefix(0xFEC0 << 48)
    assert [node.query_gid(index).address for index in (0, 1)] == ["fec0::11", "fd00::5"]


def test_a_partition_is_named_by_whichever_way_came_last():
    side = Side(Testbed(preset="ib10").add_node())
    side.node.set_pkeys([0xFFFF, 0x8002])
    side.qp.modify(QpState.INIT, pkey_index=1)
    assert (side.qp.query().pkey, side.qp.query().pkey_index) == (0x8002, 1)
    side.qp.modify(QpState.INIT, pkey=0x8003)
    assert (side.qp.query().pkey, side.qp.query().pkey_index) == (0x8003, None)


def test_the_entries_of_the_management_qps_go_last_and_never_with_their_numbers():
    node = Testbed(preset="ib10").add_node()
    pd, cq = verbs.PD(node), verbs.CQ(node)
    numbers = [verbs.QP(pd, cq).qp_num for _ in range(64)]
    assert sorted(number % 64 for number in numbers[-2:]) == [0, 1]
    assert min(numbers) > 1


def path(p, **fields):
    p.a.another().modify(QpState.INIT, ah_attr=AHAttr(**fields))


def post(p, qp_type, **fields):
    p.datagram_qps[qp_type].post_send(SendWR(**fields))


ON_INFINIBAND = {
    "needs dlid": lambda p: AH(p.a.pd, AHAttr(dgid="fe80::1")),
    "IPv4 address 10.0.0.2 is for Ethernet": lambda p: AH(p.a.pd, AHAttr(dgid="10.0.0.2")),
    "IPv4 address 224.0.0.1 is for Ethernet": lambda p: p.datagram_qps[QpType.UD].attach_mcast("224.0.0.1"),
    "dmac is for Ethernet": lambda p: path(p, dlid=2, dmac="02:00:00:00:00:02"),
    "pcp is for Ethernet": lambda p: path(p, dlid=2, pcp=0),
    "dlid is 0": lambda p: path(p, dlid=0),
    "dlid is 65536": lambda p: AH(p.a.pd, AHAttr(dlid=1 << 16)),
    "need a unicast LID": lambda p: path(p, dlid=0xC000),
    "sl is 16": lambda p: p.another(sl=16),
    "src_path_bits is 128": lambda p: path(p, dlid=2, src_path_bits=128),
    "flow_label is for a GRH": lambda p: path(p, dlid=2, flow_label=1),
    "GID entry 1 of node0 is empty": lambda p: path(p, dlid=2, dgid="fe80::1", sgid_index=1),
    "give is_global=True": lambda p: p.another(traffic_class=32),
    "lane, unlike sl, is for Ethernet": lambda p: p.another(lane=1),
    "its sl belongs in ah_attr": lambda p: p.a.qp.modify(QpState.RTS, sl=1),
    "node2 has no LID yet": lambda p: verbs.connect(p.a.another(), p.lone.qp),
    "node2 has no LID yet; wire it": lambda p: p.lone_ud.post_send(SendWR(ah=p.lone_ah)),
    "entry 3 of the partition table of node0 is empty": lambda p: p.another(pkey_index=3),
    "pkey_index is 8": lambda p: p.another(pkey_index=8),
    "and pkey is another": lambda p: p.another(pkey_index=0, pkey=0x8001),
    "QP0 is for management": lambda p: p.a.another(qp_num=0),
    "QP1 is for management": lambda p: p.a.another(QpType.RAW_PACKET, qp_num=1),
    "a raw datagram needs ah": lambda p: post(p, QpType.RAW_PACKET),
    "ipv6 is for a RAW_PACKET QP": lambda p: post(p, QpType.UD, ah=p.group, ipv6=True),
    "needs the group's dgid too": lambda p: post(p, QpType.UD, ah=p.group),
    "lid is 49152": lambda p: p.a.node.set_lid(0xC000),
    "must be a multiple of 4": lambda p: p.a.node.set_lid(6, lmc=2),
    "lmc is 8": lambda p: p.a.node.set_lid(256, lmc=8),
    "vls[1] is 16": lambda p: p.a.node.map_sls([0, 16]),
    "must be a list of numbers": lambda p: p.a.node.map_sls({1: 1}),
    "keys has 9 entries": lambda p: p.a.node.set_pkeys(range(9)),
    "prefix is 'fe80::'": lambda p: p.a.node.set_gid_prefix("fe80::"),
    "that of a multicast group": lambda p: p.a.node.set_gid_prefix(0xFF12 << 48),
    "a VLAN is for Ethernet": lambda p: p.a.node.add_gid("fd00::1", vlan=1),
    "a RoCE version is for Ethernet": lambda p: p.a.node.add_gid("fd00::1", version=2),
    "the netdev is for Ethernet": lambda p: p.a.node.netdev,
    "a MAC address is for Ethernet": lambda p: p.a.node.mac,
    "different link layers": lambda p: verbs.connect(p.a.another(), Side(Testbed().add_node()).qp),
}
ON_ETHERNET = {
    "dlid is for InfiniBand": lambda p: AH(p.a.pd, AHAttr(dlid=2)),
    "needs dgid": lambda p: AH(p.a.pd, AHAttr()),
    "sl is for InfiniBand": lambda p: p.another(sl=1),
    "sl is for InfiniBand, and": lambda p: p.datagram_qps[QpType.UD].modify(QpState.RTS, sl=1),
    "pkey_index is for InfiniBand": lambda p: p.another(pkey_index=0),
    "ipv6 is for a RAW_PACKET QP on InfiniBand": lambda p: post(p, QpType.RAW_PACKET, ipv6=True),
    "a LID is for InfiniBand": lambda p: p.a.node.lid,
    "a GUID is for InfiniBand": lambda p: p.a.node.guid,
    "set_lid is for InfiniBand": lambda p: p.a.node.set_lid(1),
    "map_sls is for InfiniBand": lambda p: p.a.node.map_sls([]),
    "set_pkeys is for InfiniBand": lambda p: p.a.node.set_pkeys([]),
    "set_gid_prefix is for InfiniBand": lambda p: p.a.node.set_gid_prefix(1),
}


def refuses(pair, misuse, cause):
    pair.datagram_qps = {kind: ready(pair.a.another(kind)) for kind in (QpType.UD, QpType.RAW_PACKET)}
    writes = [spy_on_writes(node) for node in pair.tb.nodes]
    with pytest.raises(verbs.VerbsError, match=re.escape(cause)):
        misuse(pair)
    assert not any(writes)
    pair.transfer(8)


@pytest.mark.parametrize("cause", ON_INFINIBAND)
def test_misuse_on_infiniband_names_its_cause_and_changes_nothing(cause):
    pair = Pair(Testbed(preset="ib10"))
    pair.group, pair.lone = AH(pair.a.pd, AHAttr(dlid=0xC000)), Side(pair.tb.add_node())
    pair.lone_ud, pair.lone_ah = ready(pair.lone.another(QpType.UD)), AH(pair.lone.pd, AHAttr(dlid=1))
    refuses(pair, ON_INFINIBAND[cause], cause)


@pytest.mark.parametrize("cause", ON_ETHERNET)
def test_what_belongs_to_infiniband_is_refused_on_ethernet(cause):
    refuses(Pair(), ON_ETHERNET[cause], cause)
