import graphlib
import itertools
import random
from collections import Counter, defaultdict

import pytest

from verbena.models.spec.switch import NO_ROUTE
from verbena.sim.subnet.manager.routing import minhop, multicast_tree, updown, uplinks
from verbena.testbench.sim.subnet.manager.graphs import Cabled, fat_tree, leaf_spine, ring, tangle, torus

SHAPES = {
    "ring": ring(5),
    "double ring": ring(8, parallel=2),
    "torus": torus(4, 5),
    "cube": torus(3, 3, 3),
    "leaf and spine": leaf_spine(4, 3, 3, parallel=2),
    "fat tree": fat_tree(4),
}


def graphs():
    yield from (Cabled(*shape) for shape in SHAPES.values())
    yield from (Cabled(*tangle(seed), lmc=seed % 3) for seed in range(150))


def path(graph, tables, switch, end, lid):
    """The links between switches, as (switch, port), that take a packet to its end."""
    links = []
    while (link := (switch, int(tables[switch, lid]))) != end[:2]:
        assert link not in links
        links.append(link)
        switch = graph.far[link][0]
    return links


def paths(graph, tables):
    """Each source switch, end and path."""
    for end in graph.ends:
        for lid in end.lids:
            yield from ((switch, end, path(graph, tables, switch, end, lid)) for switch in range(graph.size))


def has_cycle(routes):
    """In the graph of which link's buffer waits for which."""
    waits = graphlib.TopologicalSorter()
    for links in routes:
        for held, wanted in itertools.pairwise(links):
            waits.add(held, wanted)
    try:
        waits.prepare()
    except graphlib.CycleError:
        return True
    return False


def distances(graph, start):
    found, queue = {start: 0}, [start]
    for switch in queue:
        for peer in set(graph.links[switch].values()) - found.keys():
            found[peer] = found[switch] + 1
            queue.append(peer)
    return found


def loads(graph, tables, offset=0):
    """The pairs of hosts that use each link."""
    hosts, load = [end for end in graph.ends if end.port], Counter(dict.fromkeys(graph.far, 0))
    for source in hosts:
        for end in hosts:
            load.update(path(graph, tables, source.switch, end, end.lids[offset]))
    return load


def test_minhop_joins_all_pairs_by_shortest_paths():
    for graph in graphs():
        shortest = [distances(graph, switch) for switch in range(graph.size)]
        for switch, end, links in paths(graph, minhop(graph)):
            assert len(links) == shortest[switch][end.switch]


def test_updown_joins_all_pairs_and_cannot_deadlock():
    for graph in graphs():
        assert not has_cycle(links for _, _, links in paths(graph, updown(graph)))


@pytest.mark.parametrize("shape", ["ring", "torus"])
def test_minhop_can_deadlock(shape):
    graph = Cabled(*SHAPES[shape])
    assert has_cycle(links for _, _, links in paths(graph, minhop(graph)))


@pytest.mark.parametrize("route", [minhop, updown])
@pytest.mark.parametrize("lmc", [0, 1])
@pytest.mark.parametrize(
    "shape", [leaf_spine(4, 4, 4), leaf_spine(3, 2, 4, parallel=2), ([(0, 1)] * 3, [6, 6])], ids=range(3)
)
def test_equal_links_carry_equal_loads(route, lmc, shape):
    graph = Cabled(*shape, lmc=lmc)
    for offset in range(1 << lmc):
        assert len(set(loads(graph, route(graph), offset).values())) == 1


@pytest.mark.parametrize("route", [minhop, updown])
def test_each_tier_of_a_fat_tree_is_loaded_evenly(route):
    graph = Cabled(*fat_tree(6))
    # A link above an edge switch serves one host's 51 strangers, and one above a pod the 45 of other pods.
    assert set(loads(graph, route(graph)).values()) == {51, 45}


@pytest.mark.parametrize("route", [minhop, updown])
def test_the_lids_of_a_port_take_different_spines(route):
    graph = Cabled(*leaf_spine(3, 4, 3), lmc=2)
    tables = route(graph)
    for end in graph.ends:
        if end.port and end.switch != 4:
            assert len(set(tables[4, end.lids])) == 4


def test_only_the_routes_over_a_dead_link_move():
    shape = leaf_spine(4, 4, 8)
    whole, broken = Cabled(*shape), Cabled(*shape, cut={5})
    before = minhop(whole)
    after = minhop(broken, keep=before)
    for switch, end, links in paths(whole, before):
        if set(links) <= broken.far.keys():
            assert path(broken, after, switch, end, end.lids[0]) == links
    assert (after != minhop(broken)).any()


def test_kept_routes_do_not_let_updown_deadlock():
    for seed in range(40):
        graph = Cabled(*tangle(seed))
        assert not has_cycle(links for _, _, links in paths(graph, updown(graph, keep=minhop(graph))))


@pytest.mark.parametrize("route", [minhop, updown])
def test_the_parts_of_a_split_fabric_are_routed_apart(route):
    graph = Cabled(*ring(6), cut={2, 5})
    tables = route(graph)
    for end in graph.ends:
        for switch in range(6):
            if switch // 3 == end.switch // 3:
                assert len(path(graph, tables, switch, end, end.lids[0])) == abs(switch - end.switch)
            else:
                assert tables[switch, end.lids[0]] == NO_ROUTE


def flood(graph, tree, switch, arrival, trail=()):
    """Each host that a multicast packet reaches, and the links that took it there."""
    for port in tree.get(switch, set()) - {arrival}:
        if (switch, port) in graph.far:
            copies = list(flood(graph, tree, *graph.far[switch, port], (*trail, (switch, port))))
            assert copies, "a copy went where nobody listens"
            yield from copies
        else:
            yield (switch, port), trail


def test_a_multicast_tree_reaches_each_receiver_once_and_adds_no_deadlock():
    for seed, graph in enumerate(graphs()):
        dice, roles = random.Random(seed), defaultdict(list)
        for end in graph.ends:
            if end.port:
                roles[dice.choice(("receiver", "sender", "stranger"))].append(end)
        chosen = {switch: dice.choice(ports) for switch, ports in enumerate(uplinks(graph)) if ports}
        parents = {switch: (port, *graph.far[switch, port]) for switch, port in chosen.items()}
        tree = multicast_tree(parents, roles["receiver"], roles["sender"])
        routes = [links for _, _, links in paths(graph, updown(graph))]
        for source in roles["receiver"] + roles["sender"]:
            copies = list(flood(graph, tree, source.switch, source.port))
            assert sorted(host for host, _ in copies) == [
                end[:2] for end in roles["receiver"] if end != source
            ]
            routes += [trail for _, trail in copies]
        assert not has_cycle(routes)
