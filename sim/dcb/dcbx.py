"""DCBX's rules: how `Classes` are advertised, what a willing port takes, and where two ports disagree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, pairwise

from verbena.models.spec.ethernet import PRIORITIES
from verbena.models.spec.lldp import TRAFFIC_CLASSES, Algorithm, Selector
from verbena.sim.dcb.classes import Classes
from verbena.sim.net.lldp import WHOLE_LINK, Advertisement, Application, Ets, Pfc
from verbena.sim.verbs.priorities import DSCPS


def advertised(identity: Advertisement, classes: Classes, lanes: int, willing: bool) -> Advertisement:
    """`identity` with the TLVs for fitted classes. Only a port that is not willing recommends its own."""
    tables = _tables(classes)
    dscps = () if classes.by_pcp else range(DSCPS)
    return replace(
        identity,
        pfc=Pfc(willing, lanes, tuple(classes.lossless)),
        ets=tables._replace(willing=willing, most_classes=lanes),
        recommended=None if willing else tables,
        applications=tuple(Application(Selector.DSCP, dscp, classes.priority(dscp)) for dscp in dscps),
    )


def is_willing(said: Advertisement) -> bool:
    tlv = said.pfc or said.ets
    return bool(tlv and tlv.willing)


def taken(own: Classes, mac: str, theirs: Advertisement, lanes: int) -> Classes:
    """What a willing port comes to. Of two willing ports, that with the lower MAC address prevails."""
    if not is_willing(theirs) or theirs.mac < mac:
        own = _with_priorities(own, theirs)
    return _with_lanes(own, theirs.recommended, lanes) if theirs.recommended else own


def mismatches(classes: Classes, theirs: Advertisement, lanes: int) -> Iterator[str]:
    """Where fitted classes differ from what the neighbour says."""
    wanted = _with_priorities(classes, theirs)
    if wanted.lossless != classes.lossless:
        yield f"the lossless priorities are {list(classes.lossless)} here and {list(wanted.lossless)} there"
    if wanted.by_pcp != classes.by_pcp:
        here, there = ("PCP", "DSCP") if classes.by_pcp else ("DSCP", "PCP")
        yield f"priorities go by the {here} here and by the {there} there"
    elif odd := [dscp for dscp in range(DSCPS) if wanted.priority(dscp) != classes.priority(dscp)]:
        first = odd[0]
        yield f"DSCP {first} has priority {classes.priority(first)} here and {wanted.priority(first)} there"
    if ets := theirs.recommended:
        if _tables(_with_lanes(classes, ets, lanes)) != _tables(classes):
            yield "the lanes or their shares are not those recommended there"
        elif (count := len(set(ets.classes))) > lanes:
            yield f"the {count} traffic classes recommended there are merged into {lanes} here"


def _with_priorities(own: Classes, theirs: Advertisement) -> Classes:
    if theirs.pfc:
        own = replace(own, lossless=theirs.pfc.lossless)
    if theirs.applications is None:
        return own
    dscp = {each.protocol: each.priority for each in theirs.applications if each.selector == Selector.DSCP}
    if not dscp:  # No TLV says which field to trust, so this follows Linux: the DSCP if any has an entry.
        return replace(own, by_pcp=True)
    unusual = {key: priority for key, priority in dscp.items() if key < DSCPS and priority != key >> 3}
    return replace(own, dscp=unusual, by_pcp=False)


@dataclass(frozen=True)
class _Group:
    """One or more of a neighbour's traffic classes."""

    number: int
    priorities: frozenset[int]
    percentage: int
    strict: bool


def _with_lanes(own: Classes, ets: Ets, lanes: int) -> Classes:
    groups = [_group(ets, number) for number in sorted(set(ets.classes))]

    def unlikeness(pair: tuple[_Group, _Group]) -> tuple[bool, bool, int]:
        a, b = pair
        a_lossy, b_lossy = (each.priorities.isdisjoint(own.lossless) for each in pair)
        return a_lossy != b_lossy, a.strict != b.strict, b.number - a.number

    while len(groups) > lanes:
        a, b = min(combinations(groups, 2), key=unlikeness)
        both = _Group(
            a.number, a.priorities | b.priorities, a.percentage + b.percentage, a.strict and b.strict
        )
        groups = [both if each is a else each for each in groups if each is not b]
    placed = {each.number: each for each in groups} if groups[-1].number < lanes else dict(enumerate(groups))
    return replace(
        own,
        lanes={priority: lane for lane, each in placed.items() for priority in each.priorities},
        weights={lane: each.percentage for lane, each in placed.items() if not each.strict},
        strict=[lane for lane, each in placed.items() if each.strict],
    )


def _group(ets: Ets, number: int) -> _Group:
    priorities = frozenset(priority for priority, each in enumerate(ets.classes) if each == number)
    if number >= TRAFFIC_CLASSES:  # Before the standard, 15 was the group with no limit. Some still send it.
        return _Group(number, priorities, 0, strict=True)
    strict = ets.algorithms[number] in (Algorithm.STRICT, Algorithm.CREDIT_SHAPER)
    return _Group(number, priorities, ets.percentages[number], strict)


def _tables(classes: Classes) -> Ets:
    """The percentages of a TLV must add up to 100, so the weights are scaled."""
    sharing = [lane for lane in classes._used if lane not in (classes.strict or ())]
    weights = [classes.weights[lane] for lane in sharing]
    weights = weights if any(weights) else [1] * len(sharing)
    bounds = [0, *(WHOLE_LINK * total // sum(weights) for total in accumulate(weights))]
    percentages = {lane: high - low for lane, (low, high) in zip(sharing, pairwise(bounds), strict=True)}
    return Ets(
        tuple(map(classes.lane, range(PRIORITIES))),
        tuple(percentages.get(lane, 0) for lane in range(TRAFFIC_CLASSES)),
        tuple(Algorithm.ETS if lane in sharing else Algorithm.STRICT for lane in range(TRAFFIC_CLASSES)),
    )
