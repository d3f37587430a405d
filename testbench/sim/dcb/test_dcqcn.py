from dataclasses import replace

import pytest

from verbena.models.spec import congestion
from verbena.models.spec.presets import preset
from verbena.models.wire import is_cnp
from verbena.sim import Testbed, verbs
from verbena.sim.dcb import Dcqcn, set_dcqcn
from verbena.testbench.sim.pair import ENGINES, Pair, spy_on_writes

PAPER = Dcqcn.named("paper")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["paper", "mellanox", "default"])
def test_a_mark_cuts_the_rate_until_dcqcn_is_turned_off(engine, name):
    pair, settings = Pair(Testbed(engine)), Dcqcn.named(name)
    a, b, tap = pair.a.node, pair.b.node, pair.wire.tap()
    for node in a, b:
        set_dcqcn(node, replace(settings, cnp_dscp=40, rate_timer_ns=1e6))
    assert pair.a.qp.query().rate_gbps is None
    pair.wire.rewrite(lambda packet: packet.replace(ecn=3), sender=a)
    pair.transfer(8)
    pair.tb.run(5000)
    assert {packet.ipv4.ecn for packet in tap.packets} == {congestion.ECT}
    assert [packet.ipv4.dscp for packet in tap.packets if is_cnp(packet)] == [40]
    expected = 100 * (1 - settings.initial_alpha / 2**settings.cut_shift)
    assert pair.a.qp.query().rate_gbps == pytest.approx(expected, rel=0.03)

    set_dcqcn(a, None)
    pair.transfer(8)
    assert (pair.a.qp.query().rate_gbps, tap.packets[-2].ipv4.ecn) == (None, 0)


def test_only_roce_v2_packets_with_no_ecn_of_their_own_become_capable():
    tb = Testbed()
    for number, node in enumerate(tb.back_to_back(), 1):
        node.add_gid(f"fd00::{number}", version=1)
        set_dcqcn(node, PAPER)
    pair = Pair(tb, traffic_class=0x61)
    tap = pair.wire.tap(sender=pair.a.node)
    pair.transfer(8)
    pair.a.qp, pair.b.qp = pair.another(sgid_index=1)
    pair.transfer(8)
    assert (tap.packets[0].ipv4.ecn, tap.packets[1].encode()[14:16]) == (1, b"\x60\x00")
    assert pair.a.qp.query().ah_attr.traffic_class == 0


def test_real_units_become_cycles_and_bytes():
    node = Testbed().add_node()
    set_dcqcn(node, Dcqcn.named("mellanox"))
    read = node.driver.read
    assert read(congestion.DCQCN_ALPHA) == {"gain": 5 * 64, "initial": 1023 * 64}
    assert read(congestion.DCQCN_ALPHA_TIMER) == {"cycles": 250, "periodic": 1}
    assert read(congestion.DCQCN_CUT) == {"cycles": 1000, "shift": 1, "clamp": 0}
    assert read(congestion.DCQCN_TIMER) == {"cycles": 75_000, "threshold": 1}
    assert read(congestion.DCQCN_HYPER) == {"rate": congestion.rate_code(0.05, 250)}
    assert read(congestion.NOTIFY_INTERVAL) == {"cycles": 1000}


@pytest.mark.parametrize("name", ["paper", "mellanox", "default"])
def test_each_name_fits_the_registers_of_roce10(name):
    node = Testbed("model", "roce10").add_node()
    set_dcqcn(node, Dcqcn.named(name, gbps=10))
    assert node.driver.read(congestion.PACER)["enabled"]


def test_another_algorithm_gets_cnps_and_the_pacer_and_keeps_its_registers():
    node = Testbed("model", preset(congestion="aimd")).add_node()
    writes = spy_on_writes(node)
    set_dcqcn(node, PAPER)
    shared = (congestion.NOTIFY_INTERVAL, congestion.NOTIFY, congestion.PACER)
    assert [address for address, _ in writes] == [register.offset for register in shared]


MISUSES = {
    "no DCQCN setting 'timely'; choose from": lambda node: Dcqcn.named("timely"),
    "gbps is 0": lambda node: Dcqcn.named(gbps=0),
    "kmax is 1": lambda node: replace(PAPER, kmax=1),
    "g is 2": lambda node: set_dcqcn(node, replace(PAPER, g=2)),
    "rate_timer_ns is 0; it must be a number from 4": lambda node: set_dcqcn(node, Dcqcn(rate_timer_ns=0)),
    "burst_bytes is 0": lambda node: set_dcqcn(node, replace(PAPER, burst_bytes=0)),
    "settings is 'paper'": lambda node: set_dcqcn(node, "paper"),
    "is not a node": lambda node: set_dcqcn(node.port, PAPER),
    "is for Ethernet": lambda node: set_dcqcn(Testbed("model", "ib10").add_node(), PAPER),
    "congestion is 'none'": lambda node: set_dcqcn(
        Testbed("model", preset(congestion="none")).add_node(), PAPER
    ),
    "no attribute 'rate_gbps'": lambda node: Pair().a.qp.modify(verbs.QpState.RTS, rate_gbps=1),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_named_and_changes_nothing(message):
    node = Testbed().add_node()
    with pytest.raises(ValueError, match=message):
        MISUSES[message](node)
    assert node.driver.read(congestion.DCQCN_ALPHA) == {"gain": 0, "initial": 0}
