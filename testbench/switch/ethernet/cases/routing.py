"""The choice of a route, and of one of its next hops."""

from collections import Counter
from functools import reduce
from ipaddress import IPv4Address, IPv6Address
from operator import xor

import pytest

from verbena.models.spec import ethernet_switch as s
from verbena.testbench.switch.case import case

HOP_MAC = 0x06_00_00_00_01_00
"""Plus the next hop's index, which thus shows in each packet that leaves."""
ADDRESSES = {32: IPv4Address, 128: IPv6Address}
TCP, UDP = 6, 17


def router(rig):
    """Two ends, the second of which has every next hop."""
    a, b = rig.plug_in(2)
    for index in range(rig.params.hops):
        rig.write_entry(s.NEXT_HOP, HOP_MAC + index, index=index, port=b.number)
    return a, b


def set_route(rig, index, prefix=0, length=0, *, bits=32, first=None, count=1):
    """By default its next hop has its own index."""
    first = index if first is None else first
    rig.write_entry(s.IP_ROUTE, prefix, index=index, length=length, first=first, count=count, ipv4=bits == 32)


def hops_taken(rig, b):
    rig.settle()
    return [int.from_bytes(frame[:6]) - HOP_MAC for frame in b.take()]


def hop_by_the_book(count, mixer, src_ip, dst_ip, protocol, ports=(0, 0)):
    def words(address):
        return [int(address) >> shift & 0xFFFF for shift in range(0, 128, 16)]

    def rotated(word, bits):
        return int((f"{word:016b}" * 2)[bits : bits + 16], 2)

    parts = [*words(src_ip), *(rotated(word, 5) for word in words(dst_ip)), protocol]
    flow = reduce(xor, [*parts, ports[0], rotated(ports[1], 9)])
    return flow * (mixer | 1) % 0x10000 // 0x100 * count // 0x100


def some_flow(rig, bits, protocol):
    draw = rig.random.getrandbits
    addresses = {name: ADDRESSES[bits](draw(bits)) for name in ("src_ip", "dst_ip")}
    return addresses | {"protocol": protocol, "ports": (draw(16), draw(16))}


@case
def no_route_and_no_next_hop_is_in_use_after_reset(rig):
    a, _ = rig.plug_in(2)
    for to in ("0.0.0.0", "255.255.255.255", "::", "ffff::1"):
        a.stream(to, 1)
    rig.settle()
    set_route(rig, 0, count=31)
    a.send(*(a.frame("10.0.0.1", ports=(port, 9)) for port in range(64)))
    rig.settle()
    assert a.drops() == {"no_route": 68}


@case
def the_longest_prefix_wins_in_its_own_family(rig):
    a, b, c, d = rig.plug_in(4)
    for prefix, end in {"0.0.0.0/0": b, "10.1.0.0/16": c, "10.1.2.0/23": d, "::a01:0/112": d}.items():
        rig.switch.route(prefix, [end.hop])
    wanted = {"10.2.0.1": b, "10.1.4.0": c, "10.1.3.255": d, "::a01:400": d, "a01:400::": None}
    for to, end in wanted.items():
        a.stream(to, 1)
        rig.settle()
        assert [peer for peer in rig.peers if peer.take()] == [end] * bool(end), to
    assert a.drops() == {"no_route": 1}


@case(wide=True)
def a_prefix_of_any_length_matches_exactly_its_bits(rig):
    a, b = router(rig)
    per_round = rig.params.routes - 1
    for bits, family in ADDRESSES.items():
        address = rig.random.getrandbits(bits)
        set_route(rig, per_round, bits=bits)
        for longest in range(bits, 0, -per_round):
            lengths = range(longest, 0, -1)[:per_round]
            for index in range(per_round):
                set_route(rig, index, address, max(longest - index, 0), bits=bits)
            # An address that first differs just beyond a prefix matches it, and none that is longer.
            for length in (*lengths, lengths[-1] - 1):
                a.stream(str(family(address ^ 1 << bits >> length + 1)), 1, 60)
            assert hops_taken(rig, b) == list(range(len(lengths) + 1))


@case
def the_lowest_index_decides_and_a_route_can_be_removed(rig):
    a, b = router(rig)
    set_route(rig, 3, 10 << 24, 8)
    set_route(rig, 4, 10 << 24, 32)
    set_route(rig, rig.params.routes, first=9)
    rig.write_entry(s.NEXT_HOP, 0, index=rig.params.hops + 3, port=0)
    a.stream("10.0.0.0", 1)
    assert hops_taken(rig, b) == [3]
    set_route(rig, 3, 10 << 24, 8, count=0)
    a.stream("10.0.0.0", 1)
    a.stream("10.0.0.1", 1)
    assert hops_taken(rig, b) == [4]
    assert a.drops() == {"no_route": 1}


@case
def a_next_hop_may_be_any_port_but_the_input(rig):
    a, _ = rig.plug_in(2)
    set_route(rig, 0)
    for port in (a.number, rig.params.ports + 1, 0x82, 0):
        rig.write_entry(s.NEXT_HOP, HOP_MAC, index=0, port=port)
        a.stream("10.0.0.1", 1)
        rig.settle()
    assert a.drops() == {"no_route": 3}
    assert [frame[:12] for frame in rig.host.take()] == [HOP_MAC.to_bytes(6) + rig.host.gateway.to_bytes(6)]


@case
def the_next_hop_is_looked_up_as_the_packet_leaves(rig):
    a, b = router(rig)
    set_route(rig, 0)
    b.stop(0)
    a.stream("10.0.0.1", 2)
    rig.settle()
    rig.write_entry(s.NEXT_HOP, HOP_MAC + 77, index=0, port=b.number)
    b.go()
    assert hops_taken(rig, b) == [77, 77]


@case(wide=True)
def ecmp_follows_the_hash(rig):
    a, b = router(rig)
    for mixer, first, count in ((None, 0, 31), (0x1234, 20, 31), (0xFFFF, 31, 2), (0, 5, 7)):
        rig.switch.configure(mixer=mixer)
        for index, bits in enumerate(ADDRESSES):
            set_route(rig, index, bits=bits, first=first, count=count)
        flows = [some_flow(rig, bits, protocol) for bits in ADDRESSES for protocol in (TCP, UDP) * 6]
        a.send(
            *(a.frame(str(flow["dst_ip"]), 70, pcp=rig.random.choice((None, 5)), **flow) for flow in flows)
        )
        offsets = [hop_by_the_book(count, 0x9E37 if mixer is None else mixer, **flow) for flow in flows]
        assert hops_taken(rig, b) == [(first + offset) % rig.params.hops for offset in offsets]


@case(wide=True)
def the_hash_has_ports_only_if_the_packet_surely_has(rig):
    a, b = router(rig)
    for index, bits in enumerate(ADDRESSES):
        set_route(rig, index, bits=bits, first=0, count=31)
    without = [(32, UDP, {"ihl": 6}), (32, UDP, {"mf": 1}), (32, TCP, {"fragment": 1})]
    without += [(32, TCP, {"fragment": 0x1000}), (32, 1, {}), (32, 132, {}), (128, 44, {}), (128, 58, {})]
    having = [(32, UDP, {"df": 1})]
    for bits, size, pcp in ((32, 38, None), (32, 42, 5), (128, 58, None), (128, 62, 5)):
        without.append((bits, UDP, {"size": size - 1, "pcp": pcp}))
        having.append((bits, UDP, {"size": size, "pcp": pcp}))
    wanted = []
    for kind in (without + having) * 2:
        bits, protocol, fields = kind
        flow = some_flow(rig, bits, protocol)
        a.stream(str(flow["dst_ip"]), 1, **flow, **fields)
        wanted.append(hop_by_the_book(31, 0x9E37, **flow | ({} if kind in having else {"ports": (0, 0)})))
    assert hops_taken(rig, b) == wanted


@case
def ecmp_spreads_flows_that_differ_only_in_their_source_ports(rig):
    a, *others = rig.plug_in(5)
    rig.switch.route("10.0.0.0/8", [peer.hop for peer in others])
    ports, ways = range(0xC000, 0xC100), []
    for _ in range(2):
        a.send(*(a.frame("10.0.0.2", 60, ports=(port, 4791)) for port in ports))
        rig.settle()
        ways.append({frame[34:36]: peer for peer in others for frame in peer.take()})
    assert ways[0] == ways[1]
    assert list(Counter(ways[0].values()).values()) == pytest.approx([len(ports) / 4] * 4, rel=0.1)
