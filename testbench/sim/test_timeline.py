"""When firmware runs, and what it does to a wait."""

import pytest

from verbena.sim import Testbed, WaitError
from verbena.sim.errors import InputError
from verbena.sim.subnet.manager import SubnetManager
from verbena.testbench.sim.pair import Pair


def test_actions_run_in_order_at_their_times():
    tb, seen = Testbed(), []
    for name, time_ns in (("c", 7e6), ("a", 300), ("b", 300)):
        tb._at(time_ns, lambda name=name: seen.append((name, tb.now_ns)))
    tb.run(1e7)
    assert seen == [("a", 300), ("b", 300), ("c", 7e6)]


def test_firmware_runs_only_between_steps_and_never_inside_itself():
    p, depths, inside = Pair(), [], []

    def poll():
        inside.append(None)
        depths.append(len(inside))
        p.b.cq.poll()  # Time passes.
        inside.pop()

    p.tb._firmware(poll)
    p.tb._at(500, poll)
    p.a.node.counters()
    assert not depths
    p.transfer(8192)
    assert set(depths) == {1}


def test_firmware_may_not_wait():
    p = Pair()
    p.tb._at(0, p.a.cq.wait)
    with pytest.raises(InputError, match="may not wait"):
        p.tb.run(1)


def test_firmware_sees_at_once_what_a_model_did_for_it():
    p, seen = Pair(), []
    p.tb._firmware(lambda: seen.append(p.tb.now_ns))
    p.tb._at(1000, p.a.cq.req_notify)
    p.tb.run(1e6)
    assert seen == [0, 1000, 1100, 1e6]


@pytest.mark.parametrize("grace_ns", [0, 5e6])
def test_a_wait_lasts_while_firmware_is_busy_and_for_its_grace(grace_ns):
    tb = Testbed()
    tb._keep_alive(lambda: tb.now_ns < 3e6, grace_ns)
    with pytest.raises(WaitError):
        tb.run_until(lambda: False)
    assert tb.now_ns == pytest.approx(3e6 + grace_ns, abs=1e5)


def test_a_managers_sweeps_do_not_keep_a_hopeless_wait_alive():
    tb = Testbed("model", "ib10")
    switch = tb.add_switch()
    for port in switch.ports[:2]:
        tb.connect(tb.add_node(), port)
    managers = [SubnetManager(node, priority=number) for number, node in enumerate(tb.nodes)]
    managers[1].wait_until_up()
    with pytest.raises(WaitError, match="no work has moved on"):
        tb.run_until(lambda: False)
    assert tb.now_ns < 1e7
