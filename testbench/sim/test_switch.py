"""Switches in a testbed."""

import pytest

from verbena.models.spec.port import PortState
from verbena.models.spec.switch import SWITCH_PRESETS
from verbena.models.wire import Link, decode
from verbena.sim import Testbed
from verbena.sim.engines import SwitchObserver
from verbena.sim.errors import InputError
from verbena.testbench.sim.pair import Pair
from verbena.testbench.sim.test_links import engines, packet


def opened(engine, **options):
    """A switch with an open wire on each port, and LID n behind port n."""
    tb = Testbed(engine, "ib10")
    switch = tb.add_switch(**options)
    for number in range(5):
        switch.route(number or 9, number)
    return tb, switch, [None, *map(tb.open_wire, switch.ports)]


@pytest.mark.parametrize(("engine", "models"), [("model", ()), ("rtl", ()), ("rtl", ("a", "right"))])
def test_a_transfer_crosses_two_switches(engine, models):
    tb = Testbed(engine, "ib10")
    a, b = (tb.add_node(name, model=name in models) for name in "ab")
    left, right = (tb.add_switch(name, model=name in models) for name in ("left", "right"))
    tb.connect(a, left.port(1), activate=True)
    tb.connect(left.port(2), right.port(3), activate=True, rate="1xDDR", delay_ns=500)
    tb.connect(right.port(4), b, activate=True)
    for switch, ports in ((left, (1, 2)), (right, (3, 4))):
        for node, port in zip((a, b), ports, strict=True):
            switch.route(node.lid, port)
    Pair(tb, path_mtu=1024).transfer(8192)
    assert right.port(4).counters("port_xmit_packets") == {"port_xmit_packets": 8}
    assert (left.routes, right.engine) == ({1: 1, 2: 2}, "model" if models else engine)


@engines
def test_the_tables_can_be_written(engine):
    _, switch, wires = opened(engine)
    switch.group(0xC001, [2, 4])
    switch.map_sls(1, 4, [0] * 9 + [1])
    switch.route(3, None)
    switch.set_route_top(3)
    for dlid in (2, 3, 4, 0xC001):
        wires[1].send(packet(dlid, sl=9))
    wires[1].drain()
    got = [[decode(frame.data, Link.INFINIBAND).lrh for frame in wire.received] for wire in wires[2:]]
    assert [[(lrh.dlid, lrh.vl) for lrh in each] for each in got] == [
        [(2, 0), (0xC001, 0)],
        [],
        [(0xC001, 1)],
    ]


@engines
def test_port_0_sends_and_receives(engine):
    tb, switch, wires = opened(engine)
    switch.send(packet(2))
    switch.send(packet(0xFFFF, vl=15), 3)
    assert wires[2].recv().data == packet(2).encode()
    assert wires[3].recv().data == packet(0xFFFF, vl=15).encode()
    switch.paused = True
    wires[4].send(packet(9))
    tb.run(2000)
    assert not switch.received
    switch.paused = False
    tb.run_until(lambda: switch.received)
    assert list(switch.received) == [(packet(9).encode(), 4)]


@engines
def test_changes_of_link_raise_the_interrupt(engine):
    tb, switch, wires = opened(engine)
    assert (switch.changes(), switch.changes(), switch.irq) == ([1, 2, 3, 4], [], False)
    wires[3].cut()
    tb.run_until(lambda: switch.irq)
    assert (switch.changes(), switch.port(3).state) == ([3], PortState.DOWN)


@engines
def test_every_port_can_be_driven_at_the_line_rate(engine):
    tb, _, wires = opened(engine)
    for number in range(1, 5):
        for _ in range(100):
            wires[number].send(packet(number % 4 + 1, size=1020))
    tb.run_until(lambda: all(len(wire.received) == 100 for wire in wires[1:]))
    for wire in wires[1:]:
        busy_ns = 99 * (len(wire.received[0].data) + 2)
        assert busy_ns / (wire.received[-1].time_ns - wire.received[0].time_ns) > 0.98


def test_a_tap_and_a_mended_cut_leave_cut_through_alone():
    tb, observer, passages = Testbed("rtl", "ib10"), SwitchObserver(), []
    observer.frame_in = observer.frame_out = passages.append
    first, second = tb.add_switch(), tb.add_switch(observer=observer)
    source, _ = tb.open_wire(first.port(1)), tb.open_wire(second.port(2))
    wire = tb.connect(first.port(2), second.port(1), activate=True)
    tap = wire.tap()
    wire.cut()
    wire.mend()
    for port in wire.ends:
        port.activate()
        port.owner.route(7, 2)
    tb.run(1000)
    start_ns = tb.now_ns
    source.send(packet(7, size=4096))
    source.drain()
    entered, left = (each for each in passages if len(each.data) > 6)
    assert (entered.port, left.port, len(tap.packets)) == (1, 2, 1)
    assert start_ns / 8 < entered.first_cycle < left.first_cycle < start_ns / 8 + 100


def test_a_switch_has_the_testbeds_datapath_and_the_nearest_presets_tables():
    for name, params in SWITCH_PRESETS.items():
        assert Testbed("model", name).add_switch().params == params
    assert len(Testbed("model", "ib10").add_switch(ports=16).ports) == 16


MISUSES = {
    "a port of switch0 is 5": lambda tb, switch: switch.port(5),
    "a LID in switch0's table is 256": lambda tb, switch: switch.route(256, 1),
    "a multicast LID in switch0's table is 5": lambda tb, switch: switch.group(5, [1]),
    "a VL is 16": lambda tb, switch: switch.map_sls(1, 2, [16]),
    "is for management": lambda tb, switch: tb.open_wire(switch.port(0)),
    "goes to one of its ports": lambda tb, switch: tb.open_wire(switch),
    "port 1 of switch0 already has a wire": lambda tb, switch: [tb.open_wire(switch.port(1)) for _ in "12"],
    "has the testbed's width, which is 64": lambda tb, switch: tb.add_switch(width=128),
    "only an RTL switch can have an observer": lambda tb, switch: tb.add_switch(observer=SwitchObserver()),
    "has the testbed's infiniband, which is 1": lambda tb, switch: tb.add_switch(infiniband=0),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_misuse_is_named(cause):
    tb = Testbed("model", "ib10")
    with pytest.raises(InputError, match=cause):
        MISUSES[cause](tb, tb.add_switch())
