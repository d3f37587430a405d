"""Ethernet switches and wires in a testbed."""

from ipaddress import ip_address

import numpy as np
import pytest

from verbena.models.spec import congestion, ethernet, ethernet_switch
from verbena.models.spec.headers import Framing
from verbena.models.wire import Link, Packet, decode
from verbena.sim import Testbed
from verbena.sim.errors import InputError
from verbena.sim.verbs.addresses import mac_number
from verbena.testbench.sim.pair import ENGINES, SMALL, Pair

engines = pytest.mark.parametrize("engine", ENGINES)
HOST = "02:00:00:00:00:77"


def opened(engine):
    tb = Testbed(engine, SMALL)
    switch = tb.add_switch()
    return tb, switch, {port.number: tb.open_wire(port) for port in switch.ports}


def frame(mac, ip="10.0.0.1"):
    address = ip_address(ip)
    framing = Framing.ROCE_V2_IPV4 if address.version == 4 else Framing.ROCE_V2_IPV6
    return Packet.build(framing, 4, eth_dst=mac_number(mac), **{f"ipv{address.version}_dst": address})


def exits(wires, packet):
    """The ports by which a packet for port 1 leaves."""
    wires[1].send(packet)
    return [number for number, wire in wires.items() if wire.drain(1000 * (number == 1))]


@pytest.mark.parametrize(("engine", "models"), [("model", ()), ("rtl", ()), ("rtl", ("a", "right"))])
def test_a_transfer_crosses_two_switches_and_a_slow_long_wire(engine, models):
    tb = Testbed(engine, SMALL)
    a, b = (tb.add_node(name, model=name in models) for name in "ab")
    left, right = (tb.add_switch(name, model=name in models) for name in ("left", "right"))
    tb.connect(a, left.port(1))
    trunk = tb.connect(left.port(2), right.port(3), gbps=2.5, delay_ns=5000)
    last = tb.connect(right.port(4), b)
    left.station(b.port.mac, 2)
    right.station(b.port.mac, 4)
    taps = trunk.tap(sender=left.port(2)), last.tap(sender=right.port(4))
    Pair(tb, path_mtu=1024).transfer(8192)
    sent, passed = ([each for each in tap.frames if len(each.data) > 1024] for tap in taps)
    frame_ns = (len(sent[-1].data) + 24) * 8 / 2.5
    assert np.diff([each.time_ns for each in sent[1:]]) == pytest.approx([frame_ns] * 6)
    assert 0 < passed[-1].time_ns - sent[-1].time_ns - 5000 - frame_ns + 12 * 8 / 2.5 + 1 < 500
    assert (left.port(2).peer, a.port.peer, trunk.delay_ns) == (right.port(3), left.port(1), 5000)
    assert len({port.mac for port in (a.port, b.port, *left.ports, *right.ports)}) == 14


@engines
def test_a_wires_rate_reaches_the_registers_of_its_ports(engine):
    tb = Testbed(engine, SMALL)
    node, switch = tb.add_node(), tb.add_switch()
    tb.connect(node, switch.port(1), gbps=2.5)
    quanta = [port.read(ethernet.QUANTUM)["per_cycle"] for port in (node.port, *switch.ports[:2])]
    assert quanta == [2048, 2048, 8192]
    assert node.port.read(congestion.LINE_RATE) == {"rate": 2 << 16}


@engines
def test_a_write_keeps_the_fields_that_it_does_not_name(engine):
    switch = Testbed(engine, SMALL).add_switch()
    switch.port(2).write(ethernet.PAUSE_TIME, quanta=100)
    switch.configure(flood_lossless=True)
    assert switch.port(2).read(ethernet.PAUSE_TIME) == {"quanta": 100, "refresh": 0x8000}
    assert switch.read(ethernet_switch.FORWARDING) == {"mixer": 0x9E37, "flood_lossless": 1}


@engines
def test_a_station_can_be_set_and_emptied(engine):
    _, switch, wires = opened(engine)
    switch.station(HOST, 3)
    assert exits(wires, frame(HOST)) == [3]
    switch.station(HOST, None)
    assert exits(wires, frame(HOST)) == [2, 3, 4, 5, 6]


@engines
def test_the_longest_prefix_wins_whatever_the_order_of_the_calls(engine):
    _, switch, wires = opened(engine)
    for prefix, port in {"0.0.0.0/0": 2, "10.1.2.0/24": 4, "10.1.0.0/16": 3, "2001:db8::/32": 5}.items():
        switch.route(prefix, [(port, HOST)])
    assert list(switch.routes) == ["2001:db8::/32", "10.1.2.0/24", "10.1.0.0/16", "0.0.0.0/0"]
    probes = [frame(switch.port(1).mac, ip) for ip in ("11.0.0.1", "10.1.9.1", "10.1.2.1", "2001:db8::1")]
    assert [exits(wires, probe) for probe in probes] == [[2], [3], [4], [5]]
    switch.route("10.1.2.0/24", None)
    switch.route("0.0.0.0/0", [])
    assert [exits(wires, probe) for probe in probes] == [[], [3], [3], [5]]
    wires[1].send(probes[1])
    header = decode(wires[3].recv().data, Link.ETHERNET).eth
    assert (header.src, header.dst) == (mac_number(switch.port(3).mac), mac_number(HOST))


@engines
def test_port_0_sends_and_receives(engine):
    tb, switch, wires = opened(engine)
    data = frame("01:80:c2:00:00:0e").encode().ljust(60, b"\0")
    switch.send(data, 2)
    wires[2].send(wires[2].recv())
    tb.run_until(lambda: switch.received)
    assert list(switch.received) == [(data, 2)]


@engines
def test_a_cut_loses_the_frames_on_their_way(engine):
    tb = Testbed(engine, SMALL)
    left, right = tb.add_switch(), tb.add_switch()
    wire = tb.connect(left.port(1), right.port(1), delay_ns=5000)
    for cut in (True, False):
        left.send(frame(HOST), 1)
        tb.run(2000)
        if cut:
            wire.cut()
            wire.mend()
        tb.run(6000)
        assert right.port(1).counters("rx_frames") == {"rx_frames": int(not cut)}


def fill(switch, hops):
    for number in range(switch.params.routes + 1):
        switch.route(f"10.{number}.0.0/16", hops(number))


MISUSES = {
    "gbps is 11, and a datapath": lambda tb, switch: tb.open_wire(switch.port(1), gbps=11),
    "gbps is 'fast'; it must be a number": lambda tb, switch: tb.open_wire(switch.port(1), gbps="fast"),
    "gbps is nan": lambda tb, switch: tb.open_wire(switch.port(1), gbps=float("nan")),
    "gbps is for Ethernet": lambda *_: (tb := Testbed(preset="ib10")).open_wire(tb.add_node(), gbps=2),
    "has no guid": lambda tb, switch: tb.add_switch(guid=5),
    "a lane of switch0 is 2": lambda tb, switch: switch.port(1).held(2),
    "only a switch's port has a queue": lambda tb, switch: tb.add_node().port.queued(0),
    "no port counter 'rx_errors'": lambda tb, switch: tb.add_node().port.counters("rx_errors"),
    "BUFFER has no field 'xoff'": lambda tb, switch: switch.port(1).write(ethernet.BUFFER, xoff=1),
    "the word of DSCP_MAP is 8": lambda tb, switch: switch.port(1).read(ethernet.DSCP_MAP, 8),
    "LANE_HELD cannot be written": lambda tb, switch: switch.port(1).write(ethernet.LANE_HELD, blocks=1),
    "mixer is 65536": lambda tb, switch: switch.configure(mixer=1 << 16),
    "has bits set beyond its length": lambda tb, switch: switch.route("10.0.0.1/8", []),
    "'10/8' is not an IP prefix": lambda tb, switch: switch.route("10/8", []),
    "must be a list of": lambda tb, switch: switch.route("10.0.0.0/8", (1, HOST)),
    "a port of switch0 is 7": lambda tb, switch: switch.route("10.0.0.0/8", [(7, HOST)]),
    "a route may have 31": lambda tb, switch: switch.route("10.0.0.0/8", [(1, HOST)] * 32),
    "no room for a route to 10.32": lambda tb, switch: fill(switch, lambda n: [(1, HOST)]),
    "no room for the next hops of 10.32": lambda tb, switch: fill(
        switch, lambda n: [(1, f"02:00:00:00:00:{n:02x}")]
    ),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_misuse_is_named(cause):
    tb = Testbed("model", SMALL)
    with pytest.raises(InputError, match=cause):
        MISUSES[cause](tb, tb.add_switch())
