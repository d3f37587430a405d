"""Routes, timeouts and the firmware's share of an HCA."""

import pytest

from verbena.models.spec.mad import Attribute, Method, MgmtClass, Status
from verbena.models.spec.mad_subnet import NODE_INFO, SmpAttribute
from verbena.models.spec.port import MANAGEMENT_VL
from verbena.models.wire import Framing, Packet
from verbena.sim import Testbed, verbs
from verbena.sim.errors import InputError
from verbena.sim.subnet import Mad, Peer, start_agents
from verbena.testbench.sim.pair import ENGINES
from verbena.testbench.sim.subnet.hand import A_LID, B_LID, LEFT, LEFT_LID, RIGHT, RIGHT_LID, B, Chain

WHO = Method.GET, SmpAttribute.NODE_INFO
CLASS_INFO = Mad.of(MgmtClass.PERFORMANCE, Method.GET, Attribute.CLASS_PORT_INFO)


def who(answer):
    info = NODE_INFO.unpack(answer.data)
    return info["node_guid"], info["local_port"]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_directed_route_crosses_each_wire_on_vl15(engine):
    net = Chain(engine)
    tap = net.trunk.tap()
    for route, device, port in (([], net.a, 1), (LEFT, net.left, 1), (RIGHT, net.right, 4), (B, net.b, 1)):
        assert who(net.ask(Mad.directed(route, *WHO))) == (device.guid, port)
    assert {(p.lrh.vl, p.lrh.dlid, p.lrh.slid, p.bth.dest_qp) for p in tap.packets} == {
        (MANAGEMENT_VL, 0xFFFF, 0xFFFF, 0)
    }
    *_, there, back = (Mad(packet.payload) for packet in tap.packets)
    assert (there.returning, there.hop_pointer, back.returning, back.hop_pointer) == (0, 2, 1, 2)
    assert back.return_path.to_bytes(64)[:5] == bytes([0, 1, 4, 1, 0])


@pytest.mark.parametrize("engine", ENGINES)
def test_routes_by_lid_and_mixed_routes(engine):
    net = Chain(engine).up()
    for lid, device, port in ((A_LID, net.a, 1), (RIGHT_LID, net.right, 4), (B_LID, net.b, 1)):
        assert who(net.ask(Mad.of(MgmtClass.SUBNET, *WHO), Peer(lid))) == (device.guid, port)
    for mad, to in (
        (Mad.directed([2], *WHO, dr_slid=A_LID), Peer(RIGHT_LID)),
        (Mad.directed(LEFT, *WHO, dr_dlid=B_LID), None),
        (Mad.directed([3], *WHO, dr_slid=A_LID, dr_dlid=B_LID), Peer(LEFT_LID)),
    ):
        assert who(net.ask(mad, to, retries=0)) == (net.b.guid, 1)


@pytest.mark.parametrize("route", [[2], [1, 2], [1, 9], [1, 0], [*B, 1]])
def test_a_route_that_leads_nowhere_times_out(route):
    net = Chain()
    start = net.tb.now_ns
    assert net.ask(Mad.directed(route, *WHO), timeout_ns=50_000, retries=2) is None
    assert 150_000 <= net.tb.now_ns - start < 151_000


def test_the_longest_route_works_and_a_longer_one_is_refused():
    net = Chain()
    net.tb.connect(net.left.port(4), net.right.port(3))
    assert who(net.ask(Mad.directed([1] + [3] * 62, *WHO), timeout_ns=1e6)) == (net.left.guid, 4)
    with pytest.raises(ValueError, match="at most 63 hops"):
        Mad.directed([1] * 64, *WHO)


def test_a_lost_smp_is_tried_again_and_a_cancelled_one_is_not():
    net = Chain()
    tap = net.trunk.tap(sender=net.left.port(3))
    net.trunk.drop(count=2)
    assert who(net.ask(Mad.directed(B, *WHO))) == (net.b.guid, 1)
    assert len({packet.payload for packet in tap.packets}) == 1 < len(tap.packets) == 3
    net.trunk.drop(count=1)
    request = net.a.firmware.request(Mad.directed(B, *WHO), None, pytest.fail)
    net.tb.run(10_000)
    net.a.firmware.cancel(request)
    net.tb.run(1e6)
    assert len(tap.packets) == 4


@pytest.mark.parametrize("engine", ENGINES)
def test_a_burst_to_many_peers_loses_nothing(engine):
    net, answers = Chain(engine).up(), []
    for lid in [LEFT_LID, RIGHT_LID, B_LID] * 14:
        net.a.firmware.request(Mad.of(MgmtClass.SUBNET, *WHO), Peer(lid), answers.append, retries=0)
    for lid in [LEFT_LID, RIGHT_LID, B_LID] * 4:
        net.a.firmware.request(CLASS_INFO, Peer(lid), answers.append, retries=0)
    net.tb.run_until(lambda: len(answers) == 54)
    assert all(answers)


def test_a_data_vl_that_cannot_send_holds_up_no_smp():
    net, answers = Chain().up(), []
    net.a.port.arbitrate(low=[])
    for lid in [LEFT_LID, RIGHT_LID, B_LID] * 20:
        net.a.firmware.request(CLASS_INFO, Peer(lid), answers.append, retries=0)
    assert net.ask(Mad.of(MgmtClass.SUBNET, *WHO), Peer(B_LID), retries=0)
    assert not any(answers)


def test_a_class_goes_to_its_listener_and_is_refused_without_one():
    net = Chain().up()
    for mgmt_class, attribute in ((MgmtClass.SUBNET, SmpAttribute.SM_INFO), (0x30, 7)):
        mad = Mad.of(mgmt_class, Method.GET, attribute)
        net.b.firmware.listen(mgmt_class, lambda mad, sender: net.b.firmware.send(mad.answer(b"hi"), sender))
        assert net.ask(mad, Peer(B_LID, sl=3)).data.startswith(b"hi\0")
        net.b.firmware.listen(mgmt_class, None)
        assert net.ask(mad, Peer(B_LID)).status == Status.BAD_ATTRIBUTE


@pytest.mark.parametrize("kind", ["node", "switch"])
def test_only_a_sound_mad_on_the_right_qp_is_answered(kind):
    tb = Testbed("model", "ib10")
    device = tb.add_node() if kind == "node" else tb.add_switch()
    wire = tb.open_wire(device if kind == "node" else device.port(1))
    start_agents(device)
    mad = Mad.directed([1], *WHO, hop_pointer=1)
    good = Packet.build(Framing.IB_LOCAL, 0x64, vl=15, dlid=0xFFFF, slid=0xFFFF, payload=mad.raw)
    for change in (
        {"payload": b""},
        {"payload": mad.raw[:-4]},
        {"payload": mad.raw + bytes(256)},
        {"payload": CLASS_INFO.raw},
        {"payload": mad.replace(hop_count=200, hop_pointer=100).raw},
        {"payload": mad.replace(hop_pointer=3).raw},
        {"icrc": 0},
        {"dest_qp": 1},
        {"opcode": 0x04},
    ):
        wire.send(good.replace(**change))
        assert wire.drain() == [], change
    wire.send(good)
    assert len(wire.drain()) == 1


def test_the_user_may_take_all_the_other_address_handles():
    net = Chain().up()
    pd = verbs.PD(net.a)
    for _ in range(net.a.params.handles - 4):
        verbs.AH(pd, verbs.AHAttr(dlid=B_LID))
    assert all(net.ask(CLASS_INFO, Peer(lid)) for lid in (LEFT_LID, RIGHT_LID, B_LID))
    assert net.a.get_async_event() is None


def test_ethernet_has_no_agents():
    with pytest.raises(InputError, match="node0 is on Ethernet"):
        start_agents(Testbed().add_node())
