"""How routes and next hops are laid out in a switch's tables."""

import random
from ipaddress import ip_network

from verbena.sim.ethernet.routes import Hop, Tables

A, B, C, D, E = (Hop(port, port) for port in range(1, 6))
NETS = [ip_network(f"10.{number}.0.0/{16 + number % 3}") for number in range(8)]


def tables(*groups, size=4):
    result = Tables((), (None,) * size)
    for prefix, hops in zip(NETS, groups, strict=False):
        result = result.changed(prefix, hops)
    return result


def lookup(result):
    size = len(result.hops)
    return {
        route.prefix: tuple(result.hops[(route.first + n) % size] for n in range(len(route.hops)))
        for route in result.routes
    }


def test_routes_share_next_hops_and_parts_of_their_groups():
    assert tables((A, B), (A, B), (B,), (B, C), (C, D, A)).hops == (A, B, C, D)


def test_a_freed_next_hop_is_the_last_to_be_used_again():
    result = tables((A,), (B,)).changed(NETS[0], ()).changed(NETS[2], (C,))
    assert result.hops == (A, B, C, None)


def test_next_hops_move_only_when_nothing_else_fits():
    scattered = tables((A,), (B,), (C,), (D,)).changed(NETS[0], ()).changed(NETS[2], ())
    assert scattered.changed(NETS[4], (E,)).hops == (E, B, C, D)
    assert lookup(scattered.changed(NETS[4], (A, E))) == {NETS[1]: (B,), NETS[3]: (D,), NETS[4]: (A, E)}
    assert scattered.changed(NETS[4], (A, E, C)) is None


def test_any_changes_leave_each_route_its_hops_and_the_longest_prefixes_first():
    draw, result, wanted, refused = random.Random(1), tables(size=8), {}, 0
    for _ in range(500):
        prefix, hops = draw.choice(NETS), tuple(draw.sample([A, B, C, D, E], draw.randrange(4)))
        if not (changed := result.changed(prefix, hops)):
            refused += 1
            continue
        result, wanted[prefix] = changed, hops
        assert lookup(result) == {prefix: hops for prefix, hops in wanted.items() if hops}
        lengths = [route.prefix.prefixlen for route in result.routes]
        assert lengths == sorted(lengths, reverse=True)
    assert 0 < refused < 250
