"""Forwarding tables and multicast trees, as pure functions of a graph of switches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from verbena.models.spec.switch import NO_ROUTE

Links = Sequence[Mapping[int, int]]
"""For each switch, the switch that each of its ports leads to. Switches are numbered from 0."""
Tables = NDArray[np.uint8]
"""The output port, by switch and LID."""
_Numbers = NDArray[np.int64]
_Choices = NDArray[np.bool_]
"""A set of links, by switch and port."""

_FAR = 1 << 20
_TAKEN = 1 << 44
"""Outweighs any load, so that the LIDs of one port part ways wherever they can."""
_BARRED = 1 << 62


class End(NamedTuple):
    """Where some LIDs are: behind a port of a switch, or with port 0 in the switch itself."""

    switch: int
    port: int
    lids: range


class Graph:
    def __init__(self, links: Links, ends: Iterable[End]) -> None:
        self.links, self.ends = links, sorted(ends, key=lambda end: (not end.port, end.switch, end.port))
        self.size = len(links)
        width = 1 + max((port for ports in links for port in ports), default=0)
        # A port without a link leads back to its own switch, which is never a step towards anything.
        self.peers = np.repeat(np.arange(self.size)[:, None], width, axis=1)
        for switch, ports in enumerate(links):
            self.peers[switch, list(ports)] = list(ports.values())
        self.hosts = np.zeros(self.size, np.int64)
        np.add.at(self.hosts, [end.switch for end in self.ends if end.port], 1)

    def hops(self, target: int, over: _Choices | bool = True) -> _Numbers:
        """How far each switch is from the target."""
        start = np.full(self.size, _FAR)
        start[target] = 0
        return self.relaxed(start, over)

    def relaxed(self, hops: _Numbers, over: _Choices | bool) -> _Numbers:
        """The distances, when these links may be used to reach a switch whose distance is given."""
        while ((nearer := hops[self.peers].min(axis=1, where=over, initial=_FAR) + 1) < hops).any():
            hops = np.minimum(hops, nearer)
        return hops

    def nearer(self, hops: _Numbers) -> _Choices:
        return hops[self.peers] == hops[:, None] - 1

    def depths(self) -> _Numbers:
        """How far each switch is from the root of its part of the graph.

        The root is the most central switch that has a host. In a fat tree a spine as the root would leave the
        other spines below the leaves, where up/down cannot use them; a leaf leaves every shortest path open.
        """
        depths = np.full(self.size, _FAR)
        while len(left := np.flatnonzero(depths == _FAR)):
            candidates = left[self.hosts[left] > 0] if self.hosts[left].any() else left
            depths = np.minimum(depths, min(map(self.hops, candidates), key=np.sum))
        return depths


def minhop(graph: Graph, keep: Tables | None = None) -> Tables:
    """Shortest paths, balanced. An entry of `keep` stays if it is on one."""

    def towards(target: int) -> tuple[_Numbers, _Choices]:
        hops = graph.hops(target)
        return hops, graph.nearer(hops)

    return _balanced(graph, towards, keep)


def updown(graph: Graph, keep: Tables | None = None) -> Tables:
    """Paths that never turn towards the root after going away from it, and so cannot deadlock.

    A table does not know which way a packet came. So a switch that can reach the target by going only down
    must do so, even if going up would be shorter.
    """
    order = graph.depths() * graph.size + np.arange(graph.size)
    up, down = order[graph.peers] < order[:, None], order[graph.peers] > order[:, None]

    def towards(target: int) -> tuple[_Numbers, _Choices]:
        below = graph.hops(target, down)
        above = (below < _FAR)[:, None]
        hops = graph.relaxed(below, up & ~above)
        return hops, np.where(above, down & graph.nearer(below), up & graph.nearer(hops))

    return _balanced(graph, towards, keep)


ROUTINGS = {"minhop": minhop, "updown": updown}


def _balanced(
    graph: Graph, towards: Callable[[int], tuple[_Numbers, _Choices]], keep: Tables | None
) -> Tables:
    """Gives each LID, at each switch, the allowed port that the fewest pairs of hosts use so far.

    Counting pairs and not table entries matters from three tiers on, where most entries carry nothing. Each
    offset from a port's first LID has counts of its own, since most traffic uses offset 0 alone.
    """
    top = max((end.lids[-1] for end in graph.ends), default=0)
    tables = np.full((graph.size, top + 1), NO_ROUTE, np.uint8)
    loads: dict[int, _Numbers] = defaultdict(lambda: np.zeros_like(graph.peers))
    ports = np.arange(graph.peers.shape[1])
    for target, ends in groupby(graph.ends, lambda end: end.switch):
        hops, allowed = towards(target)
        tiers = [np.flatnonzero(hops == each) for each in range(hops[hops < _FAR].max(), 0, -1)]
        for end in ends:
            costs = np.where(allowed, 0, _BARRED)
            tables[target, end.lids] = end.port
            for offset, lid in enumerate(end.lids):
                load, senders = loads[offset], graph.hosts * bool(end.port)
                for tier in tiers:
                    cost = costs[tier] + load[tier]
                    if keep is not None and lid < keep.shape[1]:
                        cost[allowed[tier] & (keep[tier, lid, None] == ports)] = -1
                    tables[tier, lid] = chosen = cost.argmin(axis=1)
                    costs[tier, chosen] += _TAKEN
                    load[tier, chosen] += senders[tier]
                    np.add.at(senders, graph.peers[tier, chosen], senders[tier])
    return tables


def uplinks(graph: Graph) -> list[list[int]]:
    """Each switch's ports towards the root. Any one of each make a tree whose paths go up and then down."""
    return [np.flatnonzero(ports).tolist() for ports in graph.nearer(graph.depths())]


def multicast_tree(
    parents: Mapping[int, tuple[int, int, int]], receivers: Collection[End], senders: Collection[End] = ()
) -> dict[int, set[int]]:
    """The output ports of each switch that lies between the members of a group.

    `parents` is a spanning tree: for each switch but the root its uplink, its parent and the parent's port.
    """

    def below(ends: Iterable[End]) -> Counter[int]:
        counts: Counter[int] = Counter()
        for switch, _, _ in ends:
            counts[switch] += 1
            while switch in parents:
                counts[switch := parents[switch][1]] += 1
        return counts

    tree = defaultdict(set)
    for end in receivers:
        tree[end.switch].add(end.port)
    listening, members = below(receivers), below([*receivers, *senders])
    for switch in members.keys() & parents.keys():
        uplink, parent, downlink = parents[switch]
        if listening[switch] < len(receivers):
            tree[switch].add(uplink)
        if listening[switch] and members[switch] < len(receivers) + len(senders):
            tree[parent].add(downlink)
    return dict(tree)
