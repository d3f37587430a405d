"""Topologies, as a list of cables between switches and the number of hosts on each."""

import itertools
import random

from verbena.sim.subnet.manager.routing import End, Graph


def ring(size, parallel=1):
    return [(n, (n + 1) % size) for n in range(size)] * parallel, [1] * size


def torus(*sides):
    places = {place: n for n, place in enumerate(itertools.product(*map(range, sides)))}
    cables = [
        (n, places[(*place[:axis], (place[axis] + 1) % side, *place[axis + 1 :])])
        for place, n in places.items()
        for axis, side in enumerate(sides)
    ]
    return cables, [1] * len(places)


def leaf_spine(leaves, spines, hosts, parallel=1):
    cables = [(spine, spines + leaf) for leaf in range(leaves) for spine in range(spines)]
    return cables * parallel, [0] * spines + [hosts] * leaves


def fat_tree(radix):
    half = radix // 2
    middles, edges = half * half, half * half + radix * half
    cables = []
    for pod, a, b in itertools.product(range(radix), range(half), range(half)):
        cables += [
            (a * half + b, middles + pod * half + a),
            (middles + pod * half + a, edges + pod * half + b),
        ]
    return cables, [0] * edges + [half] * (radix * half)


def tangle(seed, most=14):
    """Connected, with parallel cables, cables from a switch to itself, and switches without hosts."""
    dice = random.Random(seed)
    size = dice.randint(1, most)
    names = dice.sample(range(size), size)
    cables = [(names[n], names[dice.randrange(n)]) for n in range(1, size)]
    cables += [(dice.randrange(size), dice.randrange(size)) for _ in range(dice.randrange(2 * size))]
    return cables, [dice.choice((0, 1, 1, 3)) for _ in range(size)]


class Cabled(Graph):
    """Ports are numbered in the order of the cables, and a cable that is `cut` keeps its numbers."""

    def __init__(self, cables, hosts, lmc=0, cut=()):
        links, ports = [{} for _ in hosts], [itertools.count(1) for _ in hosts]
        self.far = {}
        for number, (a, b) in enumerate(cables):
            here, there = next(ports[a]), next(ports[b])
            if number not in cut:
                links[a][here], links[b][there] = b, a
                self.far[a, here], self.far[b, there] = (b, there), (a, here)
        lids = (range(n << lmc, n + 1 << lmc) for n in itertools.count(1))
        ends = [End(n, next(ports[n]), next(lids)) for n, count in enumerate(hosts) for _ in range(count)]
        super().__init__(links, ends + [End(n, 0, next(lids)[:1]) for n in range(len(hosts))])
