"""The linear and multicast tables, SL-to-VL, and packets of every length."""

from itertools import permutations

from verbena.models.golden.link.packets import sealed
from verbena.models.spec import switch as registers
from verbena.models.spec.port import BLOCK_BYTES, FIRST_MULTICAST_LID, PERMISSIVE_LID
from verbena.models.wire import Link, inspect
from verbena.testbench.switch.case import case
from verbena.testbench.switch.frames import LARGEST, SMALLEST, changed, field

GROUP = FIRST_MULTICAST_LID


@case(wide=True, cocotb=True)
def every_port_reaches_every_other(rig):
    peers = rig.plug_in(rig.params.ports)
    sent = {(a, b): a.stream(b, 2, rig.some_size(150)) for a, b in permutations(peers, 2)}
    rig.settle()
    for b in peers:
        got = sorted(b.take(), key=lambda packet: field(packet, "slid"))
        assert got == [packet for a in peers if a is not b for packet in sent[a, b]]


@case(wide=True)
def every_entry_of_the_linear_table_is_its_own(rig):
    a, *others = rig.plug_in(4)
    routes = {lid: rig.random.choice(others) for lid in range(1, rig.params.lids)}
    for lid, end in routes.items():
        rig.switch.route(lid, end.number)
    sent = {lid: a.stream(lid, 1, SMALLEST)[0] for lid in routes}
    rig.settle()
    for end in others:
        assert end.take() == [sent[lid] for lid in routes if routes[lid] is end]


@case(wide=True)
def no_lid_has_a_route_after_reset(rig):
    a, b = rig.plug_in(2)
    lids = [*range(rig.params.lids), *range(GROUP, GROUP + rig.params.groups)]
    lids = [lid for lid in lids if lid not in (b.lid, rig.host.lid)]
    for lid in lids:
        a.stream(lid, 1, SMALLEST)
    rig.settle()
    assert a.drops() == {"relay": len(lids)}


@case(cocotb=True)
def packets_without_a_route_count_where_they_came_in(rig):
    a, b = rig.plug_in(2)
    beyond = rig.params.lids
    for lid, port in (
        (0, b.number),
        (9, rig.params.ports + 1),
        (10, 0x80 | b.number),
        (beyond + 11, b.number),
    ):
        rig.switch.write(registers.ROUTE, lid=lid, port=port)
    rig.switch.read(registers.ID)
    lids = [0, a.lid, 9, 10, 11, beyond + 11, beyond + b.lid, GROUP - beyond + b.lid, PERMISSIVE_LID]
    for lid in lids:
        a.stream(lid, 1)
    good = a.stream(b, 1)
    rig.settle()
    assert b.take() == good
    assert a.drops() == {"relay": len(lids)}


@case
def routes_change_and_end_at_the_top(rig):
    a, b, c = rig.plug_in(3)

    def goes_to(lid):
        sent = a.stream(lid, 1)
        rig.settle()
        return [end for end in (b, c) if end.take() == sent], a.drops()

    nowhere = [], {"relay": 1}
    for lid in (20, 21):
        rig.switch.route(lid, b.number)
    rig.switch.set_route_top(20)
    assert goes_to(20) == ([b], {})
    assert goes_to(21) == nowhere
    rig.switch.set_route_top(21)
    assert goes_to(21) == ([b], {})
    rig.switch.route(21, c.number)
    assert goes_to(21) == ([c], {})
    rig.switch.route(21, None)
    assert goes_to(21) == nowhere


@case(wide=True, cocotb=True)
def a_multicast_packet_goes_to_each_port_but_its_own(rig):
    a, b, c, d = rig.plug_in(4)
    last = GROUP + rig.params.groups - 1
    rig.switch.group(GROUP, [0, a.number, b.number, d.number])
    rig.switch.group(last, [c.number])
    rig.switch.set_route_top(1)
    many = [packet for size in (SMALLEST, 66, 190) for packet in a.stream(GROUP, 2, size)]
    one = a.stream(last, 1)
    rig.settle()
    assert (b.take(), c.take(), d.take()) == (many, one, many)
    assert rig.host.take() == [(packet, a.number) for packet in many]


@case
def multicast_packets_without_a_route(rig):
    a, b = rig.plug_in(2)
    beyond = rig.params.groups
    rig.switch.group(GROUP, [b.number])
    rig.switch.group(GROUP + 1, [a.number])
    rig.switch.write(registers.GROUP, index=beyond + 2, ports=1 << b.number)
    rig.switch.write(registers.GROUP, index=3, ports=2 << rig.params.ports)
    rig.switch.read(registers.ID)
    lids = [GROUP + index for index in (1, 2, 3, beyond, beyond + 2)] + [PERMISSIVE_LID - 1]
    for lid in lids:
        a.stream(lid, 1)
    a.smps(GROUP, 1)
    rig.settle()
    assert a.drops() == {"relay": len(lids) + 1}


@case
def multicast_copies_go_to_the_lowest_port_first(rig):
    a, *members = rig.plug_in(4)
    rig.switch.group(GROUP, [end.number for end in members])
    sent = a.stream(GROUP, 1, 1022)
    rig.settle()
    assert [end.take() for end in members] == [sent] * 3
    times = [end.arrived[0].time_ns for end in members]
    assert times == sorted(times)


@case
def a_multicast_packet_waits_for_a_blocked_port_and_holds_up_no_unicast(rig):
    a, b, c, d = rig.plug(), rig.plug(), rig.plug(credits=False), rig.plug()
    rig.switch.group(GROUP, [b.number, c.number, d.number])
    sent = a.stream(GROUP, 3)
    unicast = a.stream(d, 1)
    rig.settle()
    early = d.take()
    assert (b.take(), c.take(), early[-1:]) == (sent, [], unicast)
    assert a.credits() == a.window - 6
    c.grant()
    rig.settle()
    assert (c.take(), early[:-1] + d.take()) == (sent, sent)


@case(wide=True)
def each_copy_has_its_own_vl_or_none(rig):
    a, b, c, d = rig.plug_in(4)
    rig.switch.group(GROUP, [b.number, c.number, d.number])
    for end, vls in ((b, [1, 15, 15]), (c, [15, 0, 15]), (d, [0, rig.params.lanes, 15])):
        rig.switch.map_sls(a.number, end.number, vls)
    first, second, _ = (a.stream(GROUP, 1, sl=sl)[0] for sl in range(3))
    rig.settle()
    assert (b.take(), c.take(), d.take()) == ([changed(first, vl=1)], [second], [first])
    assert a.drops() == {"relay": 6}


@case(wide=True)
def each_pair_of_ports_has_its_own_sl_to_vl(rig):
    peers, lanes = rig.plug_in(4), rig.params.lanes
    maps = {pair: rig.random.choices(range(lanes), k=16) for pair in permutations(peers, 2)}
    for (a, b), vls in maps.items():
        rig.switch.map_sls(a.number, b.number, vls)
    wanted = {b: set() for b in peers}
    for (a, b), vls in maps.items():
        for sl, vl in enumerate(vls):
            [packet] = a.stream(b, 1, 30 + 4 * rig.random.randrange(40), rig.random.randrange(lanes), sl=sl)
            wanted[b].add(changed(packet, vl=vl))
    rig.settle()
    for b in peers:
        assert sorted(b.take()) == sorted(wanted[b])


@case(cocotb=True)
def a_new_vl_changes_the_vcrc_and_nothing_else(rig):
    a, b = rig.plug_in(2)
    rig.switch.map_sls(a.number, b.number, [1] * 16)
    good = a.packet(b)
    # A switch neither checks nor mends the ICRC, nor clears the LRH's reserved bits.
    odd = bytearray(a.packet(b)[:-2])
    odd[1] |= 0x0C
    odd[4] |= 0xF8
    odd = sealed(bytes(odd))
    a.send(good, odd)
    rig.settle()
    got = b.take()
    assert got == [sealed(bytes([0x10]) + packet[1:-2]) for packet in (good, odd)]
    findings = [inspect(packet, Link.INFINIBAND) for packet in got]
    assert [(finding.icrc_ok, finding.vcrc_ok) for finding in findings] == [(True, True), (False, True)]


@case
def vl15_stays_vl15_whatever_its_sl_maps_to(rig):
    a, b = rig.plug_in(2)
    rig.switch.map_sls(a.number, b.number, [1, 15] * 8)
    sent = a.send(*(a.packet(b, vl=15, sl=sl) for sl in (0, 1)))
    rig.settle()
    assert b.take() == sent


@case
def a_vl_that_is_built_but_not_in_use(rig):
    a, b = rig.plug(), rig.plug(vls=1)
    assert (a.port.vls, b.port.vls) == (rig.params.lanes, 1)
    a.stream(b, 2, vl=1)
    b.stream(a, 3, vl=1)
    there, back = a.stream(b, 1), b.stream(a, 1)
    rig.settle()
    assert (b.take(), a.take()) == (there, back)
    assert b.drops() == {"discards": 2, "errors": 3}


@case(wide=True)
def every_length_round_the_edges_of_beats_and_blocks(rig):
    a, b, c, slow = *rig.plug_in(3), rig.plug(rate=rig.half_rate)
    sizes = [*range(SMALLEST, 4 * BLOCK_BYTES + 12, 4), 1022, 1026, 4094, 4098, LARGEST - 4, LARGEST]
    rig.switch.map_sls(slow.number, c.number, [1] * 16)
    cut, stored = (
        end.send(*(end.packet(to, size) for size in rig.random.sample(sizes, len(sizes))))
        for end, to in ((a, b), (slow, c))
    )
    rig.settle()
    assert b.take() == cut
    assert c.take() == [changed(packet, vl=1) for packet in stored]


@case(cocotb=True)
def every_length_of_two_blocks(rig):
    a, b = rig.plug_in(2)
    sent = a.send(*(a.packet(b, size) for size in range(SMALLEST, 2 * BLOCK_BYTES + 8, 4)))
    rig.settle()
    assert b.take() == sent
    words = sum(len(packet) // 4 for packet in sent)
    assert list(a.port.counters("port_rcv_packets", "port_rcv_data").values()) == [len(sent), words]
    assert list(b.port.counters("port_xmit_packets", "port_xmit_data").values()) == [len(sent), words]


@case
def a_packet_over_the_neighbours_mtu_is_discarded(rig):
    a, b = rig.plug_in(2)
    for code in range(1, 5):
        b.port.configure(mtu=code)
        longest = (128 << code) + 126
        a.stream(b, 1, longest + 4)
        fits = a.stream(b, 1, longest)
        rig.settle()
        assert (b.take(), b.drops()) == (fits, {"discards": 1})
