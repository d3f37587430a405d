"""Classes, thresholds, watchdogs and marking, as they reach a port."""

import re
import warnings

import pytest

from verbena.models.spec import ethernet, ethernet_switch, registers
from verbena.models.spec.presets import preset
from verbena.models.wire import pause_frame
from verbena.sim import Testbed, verbs
from verbena.sim.dcb import Classes, LosslessWarning, set_classes, set_ecn, set_watchdogs
from verbena.testbench.sim.pair import ENGINES, Pair

engines = pytest.mark.parametrize("engine", ENGINES)
pytestmark = pytest.mark.filterwarnings("error::verbena.sim.dcb.LosslessWarning")


def link(metres, engine="model"):
    """The testbed, a node's port and a switch's."""
    tb = Testbed(engine)
    node, switch = tb.add_node(), tb.add_switch()
    tb.connect(node, switch.port(1), delay_ns=5 * metres)
    return tb, node.port, switch.port(1)


@pytest.mark.parametrize(
    ("given", "lanes", "expected"),
    [
        (Classes(), 3, ({3: 1, 6: 2}, {0: 50, 1: 50}, (2,))),
        (Classes(), 2, ({3: 1}, {0: 50, 1: 50}, ())),
        (Classes(), 1, ({}, {0: 100}, ())),
        (Classes((2, 3, 4)), 3, ({2: 1, 3: 2, 4: 2}, {0: 33, 1: 33, 2: 34}, ())),
        (Classes(weights={2: 20}), 3, ({3: 1, 6: 2}, {0: 40, 1: 40, 2: 20}, ())),
        (Classes(lanes={3: 2}, weights={2: 70}), 3, ({3: 2}, {0: 30, 2: 70}, ())),
    ],
)
def test_what_is_left_open_suits_the_build(given, lanes, expected):
    fitted = given.fitted(lanes)
    assert (fitted.lanes, fitted.weights, fitted.strict) == expected
    assert fitted.fitted(lanes) == fitted


@pytest.mark.parametrize(("lossless", "metres"), [((3, 4), 100), ((3,), 300)])
def test_roce100_holds_its_lossless_lanes_with_room_to_work(lossless, metres):
    for port in link(metres)[1:]:
        thresholds = set_classes(port, Classes(lossless))
        round_trip = 2 * 5 * metres * 100 / 8
        assert min(thresholds.xoff.values()) - thresholds.resume > round_trip
        assert thresholds.classes.lane(0) not in map(thresholds.classes.lane, lossless)


def test_settings_that_cannot_be_lossless_are_written_with_a_warning():
    port = link(1000)[1]
    with pytest.warns(LosslessWarning, match="port 1 of node0 cannot be lossless.*1000 m.*shorter") as caught:
        thresholds = set_classes(port, Classes((3, 4)))
    assert thresholds.warnings == (str(caught[0].message),)
    assert port.read(ethernet.PRIORITY)["lossless"] == 0b11000
    assert not set_classes(port, Classes(())).warnings
    with pytest.warns(LosslessWarning, match="its headroom is for 10 m, and its wire has 1000"):
        set_classes(port, Classes(), length_m=10)


def test_the_highest_xoff_that_a_warning_names_is_exact():
    port = link(100)[2]
    with pytest.warns(LosslessWarning) as caught:
        set_classes(port, Classes((3, 4)), xoff=200_000)
    most = int(re.search("at most ([0-9,]+)", str(caught[0].message))[1].replace(",", ""))
    assert set_classes(port, Classes((3, 4)), xoff=most).xoff[1] == most
    with pytest.warns(LosslessWarning):
        set_classes(port, Classes((3, 4)), xoff=most + 1)


def test_a_slower_wire_needs_less_headroom():
    tb = Testbed()
    switch = tb.add_switch()
    for port, gbps in zip(switch.ports, (10, 25, 40, 100), strict=False):
        tb.open_wire(port, gbps=gbps)
    headrooms = [set_classes(port, Classes(), length_m=100).headroom for port in switch.ports[:4]]
    assert headrooms == sorted(set(headrooms))


@engines
@pytest.mark.parametrize(
    ("classes", "path", "lane"),
    [
        (Classes(), {"traffic_class": 26 << 2}, 1),
        (Classes(dscp={26: 6}), {"traffic_class": 26 << 2}, 2),
        (Classes(by_pcp=True), {"traffic_class": 26 << 2}, 0),
        (Classes(by_pcp=True), {"traffic_class": 26 << 2, "sgid_index": 1}, 1),
        (Classes(lanes={5: 2}, lossless=()), {"lane": 2}, 2),
    ],
)
def test_a_qp_takes_its_lane_from_the_maps(engine, classes, path, lane):
    tb = Testbed(engine)
    for number, node in enumerate(tb.back_to_back(), 1):
        node.add_gid(f"10.9.0.{number}", vlan=9)
        set_classes(node, classes)
    pair = Pair(tb, **path)
    tap = pair.wire.tap(sender=pair.a.node)
    pair.a.node.driver.write(registers.LANE_PAUSE, lanes=0b111 ^ 1 << lane)
    pair.transfer(8)
    if "lane" in path:
        assert tap.packets[0].ipv4.dscp >> 3 == 5


def test_a_qp_that_is_sending_keeps_its_lane_until_it_has_been_through_sqd():
    pair = Pair(traffic_class=24 << 2)
    with pytest.warns(LosslessWarning, match="sends priority 3 from lane 0, not 1"):
        set_classes(pair.a.node, Classes())
    pair.a.qp.modify(verbs.QpState.RTS, timeout=9)
    pair.a.qp.modify(verbs.QpState.SQD)
    pair.a.qp.modify(verbs.QpState.RTS)
    set_classes(pair.a.node, Classes())
    pair.a.node.driver.write(registers.LANE_PAUSE, lanes=0b101)
    pair.transfer(8)


@engines
def test_the_storm_watchdog_keeps_its_times(engine):
    tb = Testbed(engine)
    node = tb.add_node()
    wire = tb.open_wire(node)
    set_classes(node, Classes())
    set_watchdogs(node, storm_ns=5000)
    storming = []
    for quanta, ns in (0xFFFF, 4000), (0xFFFF, 3000), (0, 9000), (0, 3000):
        wire.send(pause_frame(2, {3: quanta}))
        tb.run(ns)
        storming.append(node.port.pauses()["storming"])
    assert storming == [0, 0b10, 0b10, 0]


def test_watchdogs_count_in_the_present_tick():
    port = link(0)[2]
    port.owner.set_tick(25)
    set_watchdogs(port, mute_ns=1001, storm_ns=2000, calm_ns=300)
    watchdogs = (ethernet.MUTE_AFTER, ethernet.STORM_AFTER, ethernet.STORM_CALM)
    assert [port.read(each)["ticks"] for each in watchdogs] == [11, 20, 3]
    set_watchdogs(port)
    assert [port.read(each)["ticks"] for each in watchdogs] == [0, 0, 0]


def test_marking_reaches_pmax_at_kmax():
    port = link(0)[2]
    set_ecn(port, 1, kmin=6400, kmax=64_000, pmax=0.25)
    assert port.read(ethernet_switch.ECN_LEVELS, 1) == {"low": 100, "high": 1000}
    assert port.read(ethernet_switch.ECN_SLOPE, 1)["per_block"] * 900 / 2**24 == pytest.approx(0.25, rel=1e-3)
    set_ecn(port, 1, kmin=640, kmax=640)
    assert port.read(ethernet_switch.ECN_LEVELS, 1) == {"low": 10, "high": 10}
    set_ecn(port, 1, kmin=None)
    assert port.read(ethernet_switch.ECN_LEVELS, 1)["low"] == ethernet_switch.NO_MARKING


def test_a_buffer_larger_than_its_registers_is_used_as_far_as_they_reach():
    node = Testbed("model", preset(rx_pool_kib=4096, lanes=1)).add_node()
    with warnings.catch_warnings(action="error"):
        assert (
            set_classes(node, Classes(()), mtu=256).shared == node.port.read(ethernet.BUFFER)["shared"] * 64
        )


MISUSES = {
    "a priority in lossless is 8": lambda hca, switch: Classes((8,)),
    "lossless is 3; it must be a list": lambda hca, switch: Classes(3),
    r"lanes is \[1\]; it must be a dict": lambda hca, switch: Classes(lanes=[1]),
    "a DSCP in dscp is 64": lambda hca, switch: Classes(dscp={64: 1}),
    r"weights\[1\] is 0.5": lambda hca, switch: Classes(weights={1: 0.5}),
    "the weights add up to 110": lambda hca, switch: Classes(weights={0: 60, 1: 50}),
    "lane 1 is strict": lambda hca, switch: Classes(weights={1: 50}, strict=[1]),
    "by_pcp is 'no'": lambda hca, switch: Classes(by_pcp="no"),
    "lanes names lane 3, and the build": lambda hca, switch: set_classes(hca, Classes(lanes={3: 3})),
    "it must be a Classes": lambda hca, switch: set_classes(hca, {3: 1}),
    "switch0 is not an Ethernet port": lambda hca, switch: set_classes(switch.owner, Classes()),
    "is not an Ethernet port": lambda hca, switch: set_classes(
        Testbed("model", "ib10").add_node(), Classes()
    ),
    "alpha is 3": lambda hca, switch: set_classes(hca, Classes(), alpha=3),
    "mtu is 9000": lambda hca, switch: set_classes(hca, Classes(), mtu=9000),
    "length_m is nan": lambda hca, switch: set_classes(hca, Classes(), length_m=float("nan")),
    "xoff is 0": lambda hca, switch: set_classes(hca, Classes(), xoff=0),
    "storm_ns is -1": lambda hca, switch: set_watchdogs(hca, storm_ns=-1),
    "only a switch marks": lambda hca, switch: set_ecn(hca, 0, kmin=1, kmax=2, pmax=1),
    "kmax is 1; it must be a number from 2": lambda hca, switch: set_ecn(switch, 0, kmin=2, kmax=1, pmax=1),
    "pmax is 20": lambda hca, switch: set_ecn(switch, 0, kmin=1, kmax=2, pmax=20),
    "lane is 3": lambda hca, switch: set_ecn(switch, 3, kmin=1, kmax=2, pmax=1),
    "misses is 0": lambda hca, switch: hca.owner.limit_misses(0),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_named_and_changes_nothing(message):
    _, hca, switch = link(0)
    with pytest.raises(ValueError, match=message):
        MISUSES[message](hca, switch)
    assert hca.read(ethernet.PRIORITY)["lossless"] == 0


def test_a_limit_on_misses_slows_an_rtl_receiver_until_it_is_lifted():
    pair, times = Pair(Testbed("rtl")), []
    source = verbs.MR(pair.a.pd, 1 << 19)
    for misses in 1, None:
        pair.b.node.limit_misses(misses)
        sink, start = verbs.MR(pair.b.pd, source.length), pair.tb.now_ns
        # One packet for each line of the translation cache, so that each is a miss.
        places = range(0, source.length, 1 << 15)
        pair.a.qp.post_send([pair.write(remote_addr=sink.addr + n, rkey=sink.rkey) for n in places])
        pair.a.cq.wait(len(places))
        times.append(pair.tb.now_ns - start)
    assert times[0] > 2 * times[1]
