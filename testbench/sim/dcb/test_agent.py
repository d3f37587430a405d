"""LLDP and DCBX between devices, and against real captures."""

import warnings
from dataclasses import replace

import pytest

from verbena.models.spec import ethernet
from verbena.sim import Testbed, WaitError
from verbena.sim.dcb import Classes, LosslessWarning, set_classes, start_lldp
from verbena.sim.net import lldp
from verbena.testbench.models.wire.outside import read, sample
from verbena.testbench.sim.pair import ENGINES, Pair

engines = pytest.mark.parametrize("engine", ENGINES)
pytestmark = pytest.mark.filterwarnings("error::verbena.sim.dcb.LosslessWarning")

OURS = Classes(lossless=(2, 5), lanes={2: 1, 5: 2}, dscp={9: 5}, weights={0: 10, 1: 90}, strict=(2,))
PEER = "02:00:00:00:00:99"
HELLO = lldp.Advertisement(mac=PEER, chassis=PEER, port=PEER, ttl_s=2, pfc=lldp.Pfc(False, 8, (4,)))
SETTLED_NS = 12_000


def star(engine, classes, hosts=1):
    tb = Testbed(engine)
    switch = tb.add_switch()
    for port in switch.ports[:hosts]:
        tb.connect(tb.add_node(), port, delay_ns=250)
        set_classes(port, classes)
    return tb, switch


def listener(engine="model", **options):
    tb = Testbed(engine)
    node = tb.add_node()
    return tb, node, tb.open_wire(node), start_lldp(node, **options).port()


def settings(port):
    words = [(ethernet.PRIORITY, 1), (ethernet.LANE_MAP, 1), (ethernet.DSCP_MAP, 8), (ethernet.BUFFER, 1)]
    words += [(ethernet.LANE_BUFFER, 3), (ethernet.LANE_SHARE, 3)]
    return [port.read(register, word) for register, count in words for word in range(count)]


def lossless(node):
    return node.port.read(ethernet.PRIORITY)["lossless"]


@engines
def test_willing_nodes_take_their_switchs_classes_and_still_find_each_other(engine):
    tb, switch = star(engine, OURS, hosts=2)
    a, b = tb.nodes
    for number, node in enumerate(tb.nodes, 1):
        node.add_gid(f"fd00::{number}")
    agents = [start_lldp(device) for device in (switch, a, b)]
    tb.run(SETTLED_NS)
    assert settings(a.port) == settings(b.port) == settings(switch.port(1))
    assert agents[1].port().classes == OURS
    assert [agent.port(1).mismatches for agent in agents] == [()] * 3
    assert (agents[0].port(2).neighbour.name, agents[2].port().neighbour.port) == (
        "node1",
        switch.port(2).mac,
    )
    assert a.netdev.resolve(b.ip) == a.netdev.resolve("fd00::2") == b.mac
    assert not any(map(lldp.is_lldp, [*b.netdev.received, *(frame for frame, _ in switch.received)]))
    assert switch.received, "port 0 still gets the broadcasts"
    Pair(tb, traffic_class=9 << 2).transfer(5000)

    agents[0].stop()
    tb.run(SETTLED_NS)
    assert (agents[1].port().neighbour, lossless(a)) == (None, 0)


@pytest.mark.parametrize(
    "classes", [Classes(), Classes(by_pcp=True), Classes((), strict=(0, 1)), Classes((1, 7))]
)
def test_a_change_at_the_switch_reaches_the_node_at_once(classes):
    tb, switch = star("model", OURS)
    start_lldp(switch), start_lldp(tb.nodes[0])
    tb.run(SETTLED_NS)
    set_classes(switch.port(1), classes)
    tb.run(SETTLED_NS)
    assert settings(tb.nodes[0].port) == settings(switch.port(1))


def test_weights_that_do_not_add_up_are_advertised_in_proportion():
    tb, switch = star("model", Classes(lanes={3: 1}, weights={0: 1, 1: 3}))
    start_lldp(switch)
    port = start_lldp(tb.nodes[0]).port()
    tb.run_until(lambda: port.neighbour)
    assert port.classes.weights == {0: 25, 1: 75}


def test_an_unwilling_node_keeps_its_own_and_both_ends_say_so_once():
    tb, switch = star("model", OURS)
    set_classes(node := tb.nodes[0], Classes())
    before, port = settings(node.port), start_lldp(node, willing=False, interval_ns=3000).port()
    start_lldp(switch, interval_ns=3000)
    with pytest.warns(LosslessWarning, match="disagrees with its neighbour") as caught:
        tb.run(SETTLED_NS)
    assert (len(caught), settings(node.port)) == (2, before)
    assert port.mismatches == (
        "the lossless priorities are [3] here and [2, 5] there",
        "DSCP 9 has priority 1 here and 5 there",
        "the lanes or their shares are not those recommended there",
    )


def test_of_two_willing_nodes_the_lower_address_prevails():
    tb = Testbed()
    a, b = tb.back_to_back()
    set_classes(a, Classes((1,))), set_classes(b, Classes((2,)))
    ports = [start_lldp(node).port() for node in (a, b)]
    tb.run(10 * SETTLED_NS)
    assert (lossless(a), lossless(b)) == (0b10, 0b10)
    assert max(port.counters["tx_frames"] for port in ports) <= 3


def test_what_was_taken_lasts_for_its_ttl_and_fits_the_nodes_own_options():
    tb, node, wire, port = listener()
    own = set_classes(node, Classes(), mtu=1024, length_m=50)
    before = settings(node.port)
    for _ in range(2):
        wire.send(lldp.encode(HELLO))
        tb.run(1.9e9)
        assert (lossless(node), port.thresholds.headroom) == (1 << 4, own.headroom)
    tb.run(0.2e9)
    assert (port.neighbour, port.thresholds, port.counters["expiries"]) == (None, None, 1)
    assert settings(node.port) == before


def test_it_speaks_when_its_wire_comes_and_then_at_each_interval():
    tb = Testbed()
    start_lldp(node := tb.add_node())
    tb.run(1000)
    wire = tb.open_wire(node)
    tb.run(61e9)
    assert [round(frame.time_ns / 1e9) for frame in wire.received] == [0, 30, 60]
    assert lldp.parse(wire.received[0].data)[0].ttl_s == 120
    with pytest.raises(WaitError):
        tb.run_until(lambda: False)


@engines
def test_bad_frames_and_tlvs_are_counted_and_change_nothing(engine):
    tb, node, wire, port = listener(engine)
    good = lldp.encode(HELLO)
    short_pfc = good[:-10] + bytes.fromhex("fe05 0080c20b 08 0000")
    for frame in good[:14] + good[23:], short_pfc:
        wire.send(frame)
    tb.run(SETTLED_NS)
    assert port.counters == {
        "tx_frames": 2,
        "rx_frames": 1,
        "rx_bad_frames": 1,
        "rx_bad_tlvs": 1,
        "expiries": 0,
    }
    assert (port.neighbour, lossless(node)) == (replace(HELLO, pfc=None), 0)


def test_more_classes_than_lanes_are_merged_with_their_like():
    tb, _, wire, port = listener()
    ets = lldp.Ets(tuple(range(8)), (10, 10, 10, 10, 50, 10, 0, 0), (2,) * 6 + (0, 0))
    wire.send(lldp.encode(replace(HELLO, recommended=ets)))
    tb.run(SETTLED_NS)
    assert port.classes == Classes((4,), lanes={4: 1, 6: 2, 7: 2}, weights={0: 50, 1: 50}, strict=(2,))
    assert port.mismatches == ("the 8 traffic classes recommended there are merged into 3 here",)


def test_taking_more_than_the_buffer_holds_is_a_warning():
    tb, node, wire, port = listener()
    set_classes(node, Classes(), length_m=500)
    wire.send(lldp.encode(replace(HELLO, pfc=lldp.Pfc(False, 8, (3, 4)))))
    with pytest.warns(LosslessWarning, match="cannot be lossless"):
        tb.run(SETTLED_NS)
    assert port.thresholds.warnings


@pytest.mark.parametrize(
    ("name", "frames", "expected"),
    [
        ("dcbx_pfc", 4, Classes((2, 4, 5))),
        ("dcbx_app_priority", 1, Classes((4,), by_pcp=True)),
        ("dcbx_qcn", 8, Classes((), by_pcp=True)),
        (
            "dcbx_ets",
            31,
            Classes((), {0: 2, 1: 1, 4: 2, 5: 1, 6: 0, 7: 1}, weights={0: 50, 1: 50}, strict=[2]),
        ),
    ],
)
def test_a_willing_node_takes_what_real_devices_sent(name, frames, expected):
    tb, node, wire, port = listener()
    with warnings.catch_warnings(action="error"):
        for frame in read(sample(name)):
            wire.send(frame.data)
            tb.run(2000)
    assert [port.counters[key] for key in ("rx_frames", "rx_bad_frames", "rx_bad_tlvs")] == [frames, 0, 0]
    assert port.classes == expected.fitted(3)
    assert lossless(node) == sum(1 << priority for priority in expected.lossless)


MISUSES = {
    "is not a node or a switch on Ethernet": lambda tb, node: start_lldp(node.port),
    "node0 is not a node or a switch": lambda tb, node: start_lldp(Testbed("model", "ib10").add_node()),
    "node0 already runs LLDP": lambda tb, node: start_lldp(node),
    "interval_ns is 0": lambda tb, node: start_lldp(tb.add_node(), interval_ns=0),
    "willing is 'no'": lambda tb, node: start_lldp(tb.add_node(), willing="no"),
    "a port of switch0 is 0": lambda tb, node: start_lldp(tb.add_switch()).port(0),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISUSES[message](*listener()[:2])
