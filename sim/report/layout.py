"""Where each device goes: a tree or a Clos network in tiers, and any other as its distances suggest."""

import cmath
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean

import numpy as np

Graph = Mapping[str, Sequence[str]]

PAGE_PX = 1150
DOWN = 1j

_HOST_PITCH_PX, _TIGHTEST_PITCH_PX = 46, 8.5
_CLEARANCE_PX = 24
_STRAIGHT_SWITCHES = 8
"""A longer line is bent round, to stay on the page."""
_ROUNDS = 150


@dataclass(frozen=True)
class Layout:
    places: dict[str, complex]
    outward: dict[str, complex]
    """The way from each host in which there is room for its name."""


def neighbours(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    graph: dict[str, dict[str, None]] = {}
    for one, other in pairs:
        graph.setdefault(one, {})[other] = graph.setdefault(other, {})[one] = None
    return {name: list(others) for name, others in graph.items()}


def hops(graph: Graph, starts: Iterable[str]) -> dict[str, int]:
    """From the nearest start, for all that can be reached."""
    found = dict.fromkeys(starts, 0)
    queue = list(found)
    for name in queue:
        for other in graph[name]:
            if other not in found:
                found[other] = found[name] + 1
                queue.append(other)
    return found


def lay_out(hosts: Sequence[str], switches: Sequence[str], graph: Graph, switch_px: float) -> Layout:
    """`switch_px` is the width of the widest switch."""
    homes = {host: graph[host][0] for host in hosts if host in graph and graph[host][0] in switches}
    core = [*switches, *(host for host in hosts if host not in homes)]
    trunks = {name: [other for other in graph.get(name, ()) if other not in homes] for name in core}
    fans = {name: [host for host in homes if homes[host] == name] for name in core}
    tiers = hops(trunks, [name for name in core if fans[name]])
    layered = len(tiers) == len(core) > 0 and max(tiers.values()) > 0
    if layered and all(tiers[name] != tiers[other] for name in core for other in trunks[name]):
        return _in_tiers(trunks, fans, tiers, switch_px)
    return _in_clusters(trunks, fans, switch_px)


def _in_tiers(trunks: Graph, fans: Graph, tiers: Mapping[str, int], switch_px: float) -> Layout:
    rows = [[name for name in trunks if tiers[name] == tier] for tier in range(max(tiers.values()) + 1)]
    # Sorting each row by where its neighbours are, up and down, takes most crossings out.
    for fixed, row in [*pairwise(rows), *pairwise(rows[::-1])] * 2 + [*pairwise(rows)]:
        rank = {name: index / len(fixed) for index, name in enumerate(fixed)}
        keys = {name: fmean([rank[n] for n in trunks[name] if n in rank] or [0.5]) for name in row}
        row.sort(key=keys.__getitem__)

    slots = sum(len(fans[name]) + 0.5 for name in rows[0])
    pitch = min(max(PAGE_PX / slots, _TIGHTEST_PITCH_PX), _HOST_PITCH_PX)
    widths = [max(pitch * (len(fans[name]) + 0.5), switch_px + 4) for name in rows[0]]
    rise = min(max(sum(widths) / 7, 80), 150)
    places: dict[str, complex] = {}
    for name, width, right in zip(rows[0], widths, accumulate(widths), strict=True):
        places[name] = right - width / 2
        for index, host in enumerate(fans[name]):
            places[host] = places[name] + pitch * (index - (len(fans[name]) - 1) / 2) + 76 * DOWN
    for tier, row in enumerate(rows[1:], 1):
        step = max(sum(widths) / len(row), switch_px + 4)
        for index, name in enumerate(row):
            places[name] = sum(widths) / 2 + step * (index - (len(row) - 1) / 2) - tier * rise * DOWN
    return Layout(places, {host: DOWN for fan in fans.values() for host in fan})


def _in_clusters(trunks: Graph, fans: Graph, switch_px: float) -> Layout:
    """Each switch has its hosts round it, and the switches move apart until all are clear of each other."""
    centres = dict(zip(trunks, _by_distance(trunks).tolist(), strict=True))
    few = len(trunks) <= _STRAIGHT_SWITCHES
    reach = (100 if len(trunks) == 1 else 68 if few else 28) + switch_px / 3
    offsets = {(name, name): 0j for name in trunks}
    for name, centre in centres.items():
        taken = [cmath.phase(centres[other] - centre) for other in trunks[name]]
        offsets |= {(host, name): at for host, at in _fan(fans[name], taken, reach).items()}

    homes = np.array([centres[home] for _, home in offsets])
    around = np.array(list(offsets.values()))
    radii = np.array([(switch_px if name == home else 0) / 2 + _CLEARANCE_PX / 2 for name, home in offsets])
    apart = homes[:, None] != homes
    # In a mesh, hosts lie among the trunks and need more room than on the outside of a line or a ring.
    mesh = any(len(others) > 2 for others in trunks.values())
    for scale in np.geomspace(230 if mesh else 130 if few else 56, PAGE_PX, 32):
        places = scale * homes + around
        if (abs(places[:, None] - places) >= radii[:, None] + radii)[apart].all():
            break
    return Layout(
        {name: place for (name, _), place in zip(offsets, places.tolist(), strict=True)},
        {name: offset / abs(offset) if offset else DOWN for (name, _), offset in offsets.items()},
    )


def _fan(hosts: Sequence[str], taken: Sequence[float], reach: float) -> dict[str, complex]:
    """Places round a switch, in the widest gap between the angles of its trunks."""
    if not hosts:
        return {}
    if taken:
        angles = sorted(taken)
        gaps = [(end - start, (start + end) / 2) for start, end in pairwise([*angles, angles[0] + math.tau])]
        gap, middle = max(gaps, key=lambda each: (round(each[0], 2), math.sin(each[1])))
        step = min(gap / (len(hosts) + 1), math.radians(42))
    else:
        step = math.tau / len(hosts)
        middle = step / 2 - math.pi
    radius = max(reach, 15 / step)
    first = middle + step * (len(hosts) - 1) / 2
    return {host: cmath.rect(radius, first - step * index) for index, host in enumerate(hosts)}


def _by_distance(graph: Graph) -> np.ndarray:
    """Places that are about as far apart as they are hops, by stress majorisation from classical scaling."""
    size = len(graph)
    if size == 1:
        return np.zeros(1, complex)
    reached = [hops(graph, [name]) for name in graph]
    beyond = max(max(each.values()) for each in reached) + 1
    wanted = np.array([[each.get(name, beyond) for name in graph] for each in reached], float)
    if beyond == size > _STRAIGHT_SWITCHES:
        wanted = np.minimum(wanted, size + 1 - wanted)

    centring = np.eye(size) - 1 / size
    values, vectors = np.linalg.eigh(-centring @ wanted**2 @ centring / 2)
    places = (vectors[:, -2:] * np.sqrt(values[-2:].clip(0))) @ [1j, 1]
    # Switches with the same neighbours start in one place, from which nothing would move them.
    places += 1e-3 * np.exp(1j * np.arange(size))
    weights = np.divide(1, wanted**2, out=np.zeros_like(wanted), where=wanted > 0)
    spread = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    for _ in range(_ROUNDS):
        places = spread @ (weights * wanted * np.exp(1j * np.angle(places[:, None] - places))).sum(axis=1)

    # The long way goes across the page, and the first switch to the left. A round shape has no long way.
    moment = (places**2).sum()
    round_shape = abs(moment) < 0.05 * (abs(places) ** 2).sum()
    places *= np.exp(-1j * (np.angle(places[0]) if round_shape else np.angle(moment) / 2))
    return -places if places[0].real > 0 else places
