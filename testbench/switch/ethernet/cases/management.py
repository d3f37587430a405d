"""Port 0, and the registers."""

from itertools import product

from verbena.models.spec import ethernet as e
from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.switch import port_address
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.cases.rewriting import as_scapy_sends
from verbena.testbench.switch.ethernet.ends import FOR_LONG
from verbena.testbench.switch.ethernet.frames import BROADCAST, LARGEST, PRIORITY_OF_LANE


@case(wide=True)
def port_0_names_the_port_both_ways(rig):
    host, peers = rig.host, rig.plug_all()
    ignored = (BROADCAST, s.LINK_LOCAL + 0xE, peers[0], "10.0.0.1")
    outward = {peer: [] for peer in peers}
    for to in ignored:
        for peer in peers:
            outward[peer] += host.send(host.frame(to, 60), port=peer.number)
    inward = [(peer.stream(host, 1)[0], peer.number) for peer in peers]
    rig.settle()
    assert {peer: peer.take() for peer in peers} == outward
    assert sorted(host.take_tagged()) == sorted(inward)


@case
def port_0_is_routed_and_checked_like_any_other(rig):
    host, a = rig.host, rig.plug()
    rig.switch.route("10.0.0.0/8", [a.hop])
    host.send(host.frame(a, 13), host.frame(a, LARGEST + 1), port=a.number)
    host.send(host.frame(a), port=a.number, bad=True)
    rig.switch.device.send(host.frame(a), rig.params.ports + 1, False)
    (sent,) = host.stream("10.0.0.1", 1)
    rig.settle()
    assert a.take() == [as_scapy_sends(sent, by=a)]
    assert host.drops() == {"errors": 3, "no_route": 1}


@case
def a_stalled_port_0_loses_nothing_and_holds_up_no_other(rig):
    a, b = rig.plug_in(2)
    rig.switch.paused = True
    waiting, passing = a.stream(rig.host, 16, 1000), a.stream(b, 2)
    rig.settle()
    assert (rig.host.take(), b.take()) == ([], passing)
    rig.switch.paused = False
    rig.settle()
    assert rig.host.take() == waiting


@case
def port_0_sends_and_obeys_pauses(rig):
    host, a = rig.host, rig.plug()
    for end in (host, a):
        end.stop(1)
    host.limit(1, 4)
    outward, inward = host.stream(a, 2, lane=1), a.stream(host, 2, lane=1)
    rig.settle()
    assert (host.take(), host.hears()) == ([], [{PRIORITY_OF_LANE[1]: FOR_LONG}])
    for end in (host, a):
        end.go()
    assert (a.take(), host.take(), host.hears()) == (outward, inward, [{PRIORITY_OF_LANE[1]: 0}])


@case(wide=True)
def each_port_has_its_own_settings(rig):
    """The scoreboard also compares the values after reset with the model's."""
    device, wanted = rig.switch.device, {}
    settings = [register for register in s.PORT_REGISTERS if register.access == "rw"]
    for number, register in product((0, 1, rig.params.ports), settings):
        for word in range(register.count):
            address, value = port_address(number, register) + 4 * word, rig.random.getrandbits(32)
            device.read32(address)
            device.write32(address, value)
            is_built = register is e.DSCP_MAP or word < rig.params.lanes
            wanted[address] = register.record.encode(**register.record.decode(value)) * is_built
    assert {address: device.read32(address) for address in wanted} == wanted
