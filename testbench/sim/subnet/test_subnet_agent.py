"""Each attribute is set in band, and then seen to hold in the hardware."""

import struct

import pytest

from verbena.models.spec import mad_subnet as spec
from verbena.models.spec.mad import Attribute, Method, MgmtClass, Status
from verbena.models.spec.mad_subnet import NOTICE, PORT_INFO, SWITCH_INFO, PhysicalState, SmpAttribute, Trap
from verbena.models.spec.port import PORT_CONTROL, PortState
from verbena.models.spec.presets import preset
from verbena.models.spec.rates import LinkRate
from verbena.models.spec.switch import PORT_FORWARDING
from verbena.models.wire import Framing, Packet
from verbena.sim.subnet import Mad, Peer
from verbena.testbench.sim.pair import ENGINES
from verbena.testbench.sim.subnet.hand import B_LID, LEFT, LEFT_LID, RIGHT, RIGHT_LID, B, Chain

CLASS_INFO = Mad.of(MgmtClass.PERFORMANCE, Method.GET, Attribute.CLASS_PORT_INFO)


def traps(net, repress=True):
    """The list to which the number, issuer and details of each trap that reaches `a` are added."""
    seen = []

    def take(mad, sender):
        notice = NOTICE.unpack(mad.data)
        seen.append((notice["trap"], sender.lid, spec.TRAP_DETAILS[notice["trap"]].decode(notice["details"])))
        if repress:
            net.a.firmware.send(mad.answer(), sender)

    net.a.firmware.listen(MgmtClass.SUBNET, take)
    return seen


def test_a_device_tells_what_it_is():
    net = Chain()
    net.tb.connect(net.left.port(2), net.tb.add_node("x" + "é" * 40, guid=0x0002C903_00001234))
    info = spec.NODE_INFO.unpack(net.get([1, 2], SmpAttribute.NODE_INFO))
    assert (info["node_type"], info["ports"], info["vendor_id"]) == (spec.NodeType.HCA, 1, 0x0002C9)
    assert net.get([1, 2], SmpAttribute.NODE_DESCRIPTION).decode() == "x" + "é" * 31 + "\0"
    assert net.get([1, 2], SmpAttribute.GUID_INFO)[:9].hex() == "0002c9030000123400"
    info = spec.NODE_INFO.unpack(net.get(RIGHT, SmpAttribute.NODE_INFO))
    assert (info["node_type"], info["ports"]) == (spec.NodeType.SWITCH, 4)
    info = SWITCH_INFO.unpack(net.get(RIGHT, SmpAttribute.SWITCH_INFO))
    assert (info["linear_cap"], info["multicast_cap"]) == (256, 32)


@pytest.mark.parametrize("rate", ["1xSDR", "12xDDR", "8xQDR", "4xFDR", "4xEDR", "2xHDR", "1xNDR", "1xXDR"])
def test_port_info_gives_the_wires_rate(rate):
    net = Chain(preset=preset("ib100", clock_mhz=500))
    net.tb.connect(net.left.port(2), net.tb.add_node(), rate=rate)
    assert spec.active_rate(net.port_info(LEFT, 2)) == LinkRate.named(rate)
    assert spec.active_rate(net.port_info([1, 2])) == LinkRate.named(rate)
    assert spec.active_rate(net.port_info(LEFT, 3)) == LinkRate("EDR")
    assert net.left.port(2).read(PORT_FORWARDING)["gbps"] == round(LinkRate.named(rate).gbps)


@pytest.mark.parametrize("engine", ENGINES)
def test_port_info_reaches_the_registers(engine):
    net = Chain(engine)
    link = {"neighbour_mtu": 3, "operational_vls": 1, "high_limit": 9, "state": PortState.ARMED}
    own = {"lid": 8, "lmc": 2, "gid_prefix": 0xFEC0 << 48, "sm_lid": 5, "sm_sl": 6}
    lifetime = {"hoq_life": 7, "stall_count": 2}
    assert net.change(B, **link, **own).items() >= (link | own).items()
    assert net.change(RIGHT, 2, **link, **lifetime).items() >= (link | lifetime).items()
    for port in (net.b.port, net.right.port(2)):
        assert (port.state, port.vls) == (PortState.ARMED, 1)
        assert port.read(PORT_CONTROL) == {"disabled": 0, "vls": 1, "mtu": 3, "high_limit": 9}
    assert net.right.port(2).read(PORT_FORWARDING) == lifetime | {"gbps": 8}
    assert (net.b.lid, net.b.lmc, net.b.gid[:6], net.b.firmware.sm) == (8, 2, "fec0::", Peer(5, 6))


@pytest.mark.parametrize(
    "wrong",
    [
        {"state": PortState.ACTIVE},
        {"state": 9},
        {"physical_state": PhysicalState.LINK_UP},
        {"operational_vls": 3},
        {"neighbour_mtu": 6},
        {"width_enabled": 1},
        {"speed_enabled": 2},
        {"lid": 0xC000},
        {"lid": 6, "lmc": 2},
        {"sm_lid": 0xFFFF},
        {"gid_prefix": 0xFF12 << 48},
    ],
    ids=str,
)
def test_a_bad_value_changes_nothing(wrong):
    net = Chain()
    before = net.port_info(B)
    assert net.change(B, status=Status.BAD_VALUE, **{"lid": 4, "high_limit": 1} | wrong) == before


@pytest.mark.parametrize(
    ("route", "fields", "status"),
    [
        (B, {"class_version": 2}, Status.BAD_VERSION),
        (B, {"base_version": 0x80}, Status.BAD_VERSION),
        (B, {"method": Method.GET_TABLE}, Status.BAD_METHOD),
        (B, {"attribute": 0xFF90}, Status.BAD_ATTRIBUTE),
        (B, {"attribute": SmpAttribute.SWITCH_INFO}, Status.BAD_ATTRIBUTE),
        (B, {"attribute": SmpAttribute.NODE_INFO, "method": Method.SET}, Status.BAD_ATTRIBUTE),
        (B, {"modifier": 2}, Status.BAD_VALUE),
        (B, {"attribute": SmpAttribute.GUID_INFO, "modifier": 1}, Status.BAD_VALUE),
        (B, {"attribute": SmpAttribute.P_KEY_TABLE, "modifier": 1}, Status.BAD_VALUE),
        (B, {"attribute": SmpAttribute.VL_ARBITRATION, "modifier": 2 << 16}, Status.BAD_VALUE),
        (LEFT, {"modifier": 5, "method": Method.SET}, Status.BAD_VALUE),
        (LEFT, {"attribute": SmpAttribute.P_KEY_TABLE, "modifier": 1 << 16}, Status.BAD_VALUE),
        (LEFT, {"attribute": SmpAttribute.SL_TO_VL, "modifier": 0x501}, Status.BAD_VALUE),
        (LEFT, {"attribute": SmpAttribute.VL_ARBITRATION, "modifier": 1 << 16}, Status.BAD_VALUE),
        (LEFT, {"attribute": SmpAttribute.LINEAR_TABLE, "modifier": 4}, Status.BAD_VALUE),
        (LEFT, {"attribute": SmpAttribute.MULTICAST_TABLE, "modifier": 1}, Status.BAD_VALUE),
        (LEFT, {"attribute": SmpAttribute.MULTICAST_TABLE, "modifier": 1 << 28}, Status.BAD_VALUE),
    ],
)
def test_a_refusal_has_the_right_status(route, fields, status):
    mad = Mad.directed(route, Method.GET, SmpAttribute.PORT_INFO).replace(**fields)
    assert Chain().ask(mad).status == status


@pytest.mark.parametrize("engine", ENGINES)
def test_a_port_is_disabled_enabled_and_retrained(engine):
    net = Chain(engine).up()
    info = net.change(RIGHT, 2, physical_state=PhysicalState.DISABLED)
    assert (info["state"], info["physical_state"]) == (PortState.DOWN, PhysicalState.DISABLED)
    assert net.b.port.state is PortState.DOWN
    assert net.change(RIGHT, 2, physical_state=PhysicalState.POLLING)["state"] == PortState.INIT
    # The answer has to leave by the link that the request takes down, and takes it down only once.
    info = net.change(RIGHT, 4, state=PortState.DOWN, operational_vls=1)
    assert (info["state"], info["operational_vls"]) == (PortState.INIT, 1)
    assert net.right.port(4).counters("link_downed") == {"link_downed": 1}


@pytest.mark.parametrize("engine", ENGINES)
def test_the_sl_and_arbitration_tables_steer_packets(engine):
    net = Chain(engine).up()
    taps = [wire.tap(sender=wire.ends[0]) for wire in (net.a.wire, net.trunk, net.b.wire)]
    table = spec.pack_vls([0, 0, 0, 1] + [0] * 12)
    assert net.set([], SmpAttribute.SL_TO_VL, table)[:8] == table == bytes([0, 1, 0, 0, 0, 0, 0, 0])
    net.set(LEFT, SmpAttribute.SL_TO_VL, table, modifier=2 << 8 | 3)
    net.set(RIGHT, SmpAttribute.SL_TO_VL, table, modifier=spec.ALL_INPUTS | 2)
    assert net.get(RIGHT, SmpAttribute.SL_TO_VL, 1 << 8 | 2)[:8] == table
    assert net.ask(CLASS_INFO, Peer(B_LID, sl=3))
    assert [[packet.lrh.vl for packet in tap.packets if packet.lrh.sl] for tap in taps] == [[1], [0], [1]]

    low, high = spec.LOW_TABLE << 16 | 2, spec.HIGH_TABLE << 16 | 2
    assert net.get(RIGHT, SmpAttribute.VL_ARBITRATION, low)[:6] == bytes([0, 64, 1, 64, 0, 0])
    net.set(RIGHT, SmpAttribute.VL_ARBITRATION, bytes([0, 5, 7, 5]), low)
    assert not net.ask(CLASS_INFO, Peer(B_LID, sl=3), timeout_ns=30_000, retries=0)
    assert net.set(RIGHT, SmpAttribute.VL_ARBITRATION, bytes([1, 5]), high)[:4] == bytes([1, 5, 0, 0])
    assert net.ask(CLASS_INFO, Peer(B_LID, sl=3), retries=0)


def test_the_linear_table_ends_at_its_top():
    net, who = Chain().up(), Mad.of(MgmtClass.SUBNET, Method.GET, SmpAttribute.NODE_INFO)
    assert net.get(LEFT, SmpAttribute.LINEAR_TABLE)[:6] == bytes([0xFF, 1, 0, 3, 3, 0xFF])
    net.set(LEFT, SmpAttribute.SWITCH_INFO, SWITCH_INFO.pack(linear_top=RIGHT_LID))
    assert net.ask(who, Peer(RIGHT_LID))
    assert not net.ask(who, Peer(B_LID))
    net.set(LEFT, SmpAttribute.SWITCH_INFO, SWITCH_INFO.pack(linear_top=256), status=Status.BAD_VALUE)


def test_the_multicast_table_has_a_second_mask_for_port_16():
    net = Chain(ports=16, groups=64)
    source, *sinks = (net.tb.open_wire(net.left.port(number)) for number in (2, 5, 6, 16))
    for position, mask in ((0, 1 << 5), (1, 0xFFFF)):
        masks = net.set(LEFT, SmpAttribute.MULTICAST_TABLE, struct.pack(">2H", 0, mask), position << 28 | 1)
        assert struct.unpack_from(">2H", masks) == (0, 1 if position else mask)
    source.send(Packet.build(Framing.IB_GLOBAL, 0x64, dlid=0xC021, slid=9, dest_qp=0xFFFFFF))
    assert [len(sink.drain()) for sink in sinks] == [1, 0, 1]


@pytest.mark.parametrize(("route", "lid"), [(B, B_LID), (RIGHT, RIGHT_LID)])
def test_two_limited_members_cannot_talk(route, lid):
    net, limited = Chain().up(), struct.pack(">2H", 0x8001, 0x7FFF)
    assert net.set(route, SmpAttribute.P_KEY_TABLE, limited)[:6] == limited + bytes(2)
    assert net.ask(CLASS_INFO, Peer(lid))
    net.set([], SmpAttribute.P_KEY_TABLE, limited)
    assert not net.ask(CLASS_INFO, Peer(lid), retries=1)
    if route == B:
        assert net.port_info(B)["p_key_violations"] == 2
        assert net.change(B, p_key_violations=0)["p_key_violations"] == 0


@pytest.mark.parametrize(("level", "shown"), [(0, 77), (1, 0), (2, None), (3, None)])
def test_the_m_key_protects_a_port(level, shown):
    net = Chain().up()
    seen = traps(net)
    kept = net.change(B, m_key=77, m_key_protect=level) | {"state": 0, "physical_state": 0}
    get = Mad.directed(B, Method.GET, SmpAttribute.PORT_INFO, m_key=78)
    answer = net.ask(get, retries=0)
    assert (answer and PORT_INFO.unpack(answer.data)["m_key"]) == shown
    assert not net.ask(get.replace(PORT_INFO.pack(**kept | {"lid": 9}), method=Method.SET), retries=0)
    info = net.port_info(B, m_key=77)
    assert (info["m_key"], info["lid"], info["m_key_violations"]) == (77, B_LID, 1 + (shown is None))
    assert (seen[-1][:2], seen[-1][2]["m_key"]) == ((Trap.BAD_M_KEY, B_LID), 78)


@pytest.mark.parametrize(
    ("lease", "renewed", "lapses"), [(1, False, True), (1, True, False), (0, False, False)]
)
def test_protection_lapses_after_the_lease(lease, renewed, lapses):
    net, get = Chain(), Mad.directed(B, Method.GET, SmpAttribute.PORT_INFO)
    net.change(B, m_key=77, m_key_protect=2, m_key_lease=lease)
    assert not net.ask(get)
    if renewed:
        assert net.ask(get.replace(m_key=77))
    net.tb.run(1e9)
    assert bool(net.ask(get)) == lapses


@pytest.mark.parametrize("engine", ENGINES)
def test_a_link_that_changes_raises_one_trap(engine):
    net = Chain(engine).up()
    seen = traps(net)

    def changed(**fields):
        data = SWITCH_INFO.pack(linear_top=B_LID, **fields)
        return SWITCH_INFO.unpack(net.set(RIGHT, SmpAttribute.SWITCH_INFO, data))["port_state_change"]

    assert (changed(), changed(port_state_change=1)) == (1, 0)
    net.b.wire.cut()
    net.tb.run(150_000)
    assert seen == [(Trap.LINK_CHANGED, RIGHT_LID, {"lid": RIGHT_LID})]
    assert changed() == 1
    assert net.port_info(RIGHT, 2)["physical_state"] == PhysicalState.POLLING


def test_a_trap_that_is_not_repressed_is_repeated_for_a_while():
    net = Chain().up()
    seen = traps(net, repress=False)
    net.trunk.cut()
    net.tb.run(5e6)
    assert seen == [(Trap.LINK_CHANGED, LEFT_LID, {"lid": LEFT_LID})] * 8


def test_a_new_manager_is_announced_and_clients_are_told_to_register():
    net, calls = Chain().up(), []
    seen = traps(net)
    net.b.firmware.is_sm = True
    capabilities = net.port_info(B)["capabilities"]
    assert capabilities & spec.Capability.IS_SM
    assert [(trap, lid, details["capabilities"]) for trap, lid, details in seen] == [
        (Trap.CAPABILITIES_CHANGED, B_LID, capabilities)
    ]
    net.b.firmware.on_reregister(lambda: calls.append(net.b.firmware.sm))
    net.change(B)
    net.change(B, sm_lid=7, client_reregister=1)
    assert calls == [Peer(7)]
