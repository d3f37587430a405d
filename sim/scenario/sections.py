"""Checks a scenario's subnet, hosts, traffic and faults against its topology, and expands shorthands."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from verbena.models.spec.limits import VL_COUNTS
from verbena.models.spec.opcodes import ATOMIC_BYTES
from verbena.models.spec.port import arbitration_entries
from verbena.sim.scenario import schema
from verbena.sim.scenario.description import (
    End,
    Ethernet,
    Fault,
    Flow,
    Freeze,
    HostSettings,
    Link,
    LinkChange,
    ManagerKill,
    Noise,
    Operation,
    Subnet,
    Topology,
)
from verbena.sim.scenario.places import Place, shown, unknown
from verbena.sim.scenario.wiring import socket

MAX_FLOWS = 65536
MAX_FAULTS = 1024
MAX_MANAGERS = 16
"""One for each priority."""
MIN_POLL_NS = 10_000
OUTSTANDING_BYTES = 1 << 20
DEPTHS = (2, 128)
"""By default a flow has `OUTSTANDING_BYTES` posted, but within these numbers of messages."""


class Names:
    """Finds what a scenario refers to."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self._hosts = topology, list(topology.hosts)
        self._links = {link.name: link for link in topology.links}
        self._by_end = {end: link for link in topology.links for end in link.ends}

    def host(self, host: str | int, place: Place) -> str:
        if isinstance(host, int):
            if not 0 <= host < len(self._hosts):
                raise place.error(f"there is no host {host}; they count from 0 to {len(self._hosts) - 1}")
            return self._hosts[host]
        if host in self.topology.switches:
            raise place.error(f"{shown(host)} is a switch, not a host")
        if host not in self.topology.hosts:
            raise place.error(unknown("host", host, self._hosts))
        return host

    def hosts(self, hosts: Sequence[str | int] | None, place: Place) -> list[str]:
        """None means all."""
        if hosts is None:
            return list(self._hosts)
        if not hosts:
            raise place.error("it names no host")
        found: dict[str, None] = {}
        for number, host in enumerate(hosts):
            if (name := self.host(host, place.at(number))) in found:
                raise place.at(number).error(f"{shown(name)} is named twice")
            found[name] = None
        return list(found)

    def link(self, text: str, place: Place) -> Link:
        """By its name or by either end."""
        if text in self._links:
            return self._links[text]
        known = {**self._links, **self.topology.hosts, **self.topology.switches}
        device, port = socket(text, known, place, "link, host or switch")
        if port is None and device in self.topology.switches:
            raise place.error(f"name one port of the switch, as in {shown(f'{device}:1')}")
        if (end := End(device, 1 if port is None else port)) not in self._by_end:
            raise place.error(f"port {end.port} of {shown(device)} has no link")
        return self._by_end[end]


def subnet(table: schema.Subnet, place: Place, names: Names, lanes: int) -> Subnet:
    managers = names.hosts(table.managers, place.at("managers"))
    if len(managers) > MAX_MANAGERS:
        raise place.at("managers").error(f"it is above the limit of {MAX_MANAGERS} managers")
    vls = table.vls or lanes
    if vls not in VL_COUNTS:
        raise place.at("vls").error(f"it is {vls}; it must be one of {', '.join(map(str, VL_COUNTS))}")
    if vls > lanes:
        raise place.at("vls").error(f"it is {vls}, but the parameter lanes is {lanes}")
    if table.poll is not None and table.poll < MIN_POLL_NS:
        raise place.at("poll").error(f"it must be at least {MIN_POLL_NS // 1000} us")

    def check_vls(key: str, listed: Sequence[int], most: int) -> None:
        if len(listed) > most:
            raise place.at(key).error(f"it has {len(listed)} entries, and there is room for {most}")
        for number, vl in enumerate(listed):
            if vl >= vls:
                raise place.at(key, number).error(f"there is no VL {vl}; those in use are 0 to {vls - 1}")

    def weights(key: str, entries: list[schema.Weight] | None) -> tuple[tuple[int, int], ...] | None:
        check_vls(key, [entry.vl for entry in entries or ()], arbitration_entries(lanes))
        return None if entries is None else tuple((entry.vl, entry.weight) for entry in entries)

    mapped = table.sl_to_vl or []
    check_vls("sl_to_vl", mapped, schema.SLS)
    return Subnet(
        managers=tuple(managers),
        routing=table.routing,
        lmc=table.lmc,
        vls=vls,
        sl_to_vl=(*mapped, *(sl % vls for sl in range(len(mapped), schema.SLS))),
        low=weights("low", table.low),
        high=weights("high", table.high),
        high_limit=table.high_limit,
        hoq_life_ns=table.hoq_life,
        poll_ns=table.poll,
        place=place,
    )


def hosts(tables: Sequence[schema.Hosts], place: Place, names: Names) -> dict[str, HostSettings]:
    """A later entry overrides what an earlier one gave."""
    settings = dict.fromkeys(names.topology.hosts, HostSettings())
    for number, table in enumerate(tables):
        given = {key: getattr(table, key) for key in table.model_fields_set - {"host"}}
        for host in (
            list(settings) if table.host is None else [names.host(table.host, place.at(number, "host"))]
        ):
            settings[host] = replace(settings[host], **given)
    return settings


def window(table: schema.Window, place: Place) -> tuple[float, float] | None:
    if table.end <= table.start:
        raise place.at("end").error("it must be later than `start`")
    return (table.start, table.end) if table.model_fields_set else None


def flows(
    tables: Sequence[schema.Traffic], place: Place, names: Names, fabric: Subnet | Ethernet, seed: int
) -> tuple[Flow, ...]:
    made: dict[str, Flow] = {}
    for number, table in enumerate(tables):
        here = place.at(number)
        size, (level, lane) = _size(table, here), _class(table, here, fabric)
        count = table.count or (1 if table.duration == math.inf else None)
        depth = table.depth or min(max(OUTSTANDING_BYTES // max(size, 1), DEPTHS[0]), DEPTHS[1])
        depth = min(depth, count or depth)
        _check_scatter(table, here.at("scatter"), depth * max(size, 1))
        pairs = _pairs(table, here, names, random.Random(f"{seed} traffic {number}"))
        for part, (source, destination) in enumerate(pairs):
            if source == destination:
                raise here.at("to").error(f"{shown(source)} would send to itself")
            name = (table.name or f"{table.kind}{number}") + ("" if table.kind == "flow" else f".{part}")
            if name in made:
                raise here.at("name").error(f"the name {shown(name)} is used twice")
            if len(made) == MAX_FLOWS:
                raise here.error(f"the traffic is above the limit of {MAX_FLOWS:,} flows")
            made[name] = Flow(
                name=name,
                source=source,
                destination=destination,
                operation=table.operation,
                size=size,
                count=count,
                level=level,
                lane=lane,
                start_ns=table.start,
                duration_ns=table.duration,
                scatter=table.scatter,
                mtu=table.mtu,
                depth=depth,
                ack_timeout_ns=table.ack_timeout,
                retries=table.retries,
                place=here,
            )
    if isinstance(fabric, Subnet) and any(flow.source != fabric.managers[0] for flow in made.values()):
        _check_queries(fabric)
    return tuple(made.values())


def _check_queries(subnet: Subnet) -> None:
    if not _has_weight(subnet, vl := subnet.sl_to_vl[0]):
        raise subnet.place.at("low").error(f"VL {vl} needs a weight, since path queries use SL 0")


def _class(table: schema.Traffic, place: Place, fabric: Subnet | Ethernet) -> tuple[int, int]:
    """Its SL or priority, and its lane."""
    if isinstance(fabric, Ethernet):
        priority = fabric.usual_priority if table.priority is None else table.priority
        return priority, fabric.classes.lane(priority)
    if not _has_weight(fabric, vl := fabric.sl_to_vl[table.sl]):
        raise place.at("sl").error(f"SL {table.sl} is on VL {vl}, which has no weight in subnet.low or high")
    return table.sl, vl


def _check_scatter(table: schema.Traffic, place: Place, outstanding_bytes: int) -> None:
    if table.scatter and table.operation is Operation.ATOMIC:
        raise place.error("a flow's atomics all add to one word")
    if table.scatter and table.scatter < outstanding_bytes:
        raise place.error(
            f"it must hold the {outstanding_bytes:,} B that are outstanding; raise it or lower depth"
        )


def _has_weight(subnet: Subnet, vl: int) -> bool:
    return subnet.low is None or any(v == vl and w for v, w in (*subnet.low, *(subnet.high or ())))


def _size(table: schema.Traffic, place: Place) -> int:
    if table.operation is Operation.ATOMIC:
        if table.size not in (None, ATOMIC_BYTES):
            raise place.at("size").error(f"an atomic has {ATOMIC_BYTES} B")
        return ATOMIC_BYTES
    if table.size is None:
        raise place.at("size").error("it is missing")
    return table.size


def _pairs(table: schema.Traffic, place: Place, names: Names, draw: random.Random) -> list[tuple[str, str]]:
    if isinstance(table, schema.Flow):
        return [(names.host(table.source, place.at("from")), names.host(table.to, place.at("to")))]
    if isinstance(table, schema.Incast):
        sink = names.host(table.to, place.at("to"))
        sources = names.hosts(table.sources, place.at("from"))
        pairs = [(source, sink) for source in sources if table.sources or source != sink]
        if not pairs:
            raise place.error("an incast needs at least 2 hosts")
        return pairs
    assert isinstance(table, schema.Permutation)
    hosts = names.hosts(table.hosts, place.at("hosts"))
    if len(hosts) < 2:
        raise place.at("hosts").error("a permutation needs at least 2 hosts")
    if table.shift and not table.shift % len(hosts):
        raise place.at("shift").error(f"among {len(hosts)} hosts, each would send to itself")
    shift = (table.shift or 0) % len(hosts)
    targets = hosts[shift:] + hosts[:shift]
    while any(a == b for a, b in zip(hosts, targets, strict=True)):
        draw.shuffle(targets)
    return list(zip(hosts, targets, strict=True))


def faults(
    tables: Sequence[schema.Fault], place: Place, names: Names, fabric: Subnet | Ethernet
) -> tuple[Fault, ...]:
    """In the order of their times."""
    if len(tables) > MAX_FAULTS:
        raise place.error(f"it is above the limit of {MAX_FAULTS:,} faults")
    made = [(_fault(table, place.at(n), names, fabric), place.at(n)) for n, table in enumerate(tables)]
    made.sort(key=lambda entry: entry[0].at_ns)
    for where, cause in _contradictions(made):
        raise where.error(cause)
    return tuple(fault for fault, _ in made)


def _fault(table: schema.Fault, place: Place, names: Names, fabric: Subnet | Ethernet) -> Fault:
    if isinstance(table, schema.LinkChange):
        return LinkChange(table.at, names.link(table.link, place.at("link")), up=table.kind == "link-up")
    if isinstance(table, schema.Noise | schema.Freeze) and table.until <= table.at:
        raise place.at("until").error("it must be later than `at`")
    if isinstance(table, schema.Freeze):
        return Freeze(table.at, table.until, names.host(table.host, place.at("host")))
    if isinstance(table, schema.Noise):
        links = (names.link(table.link, place.at("link")),) if table.link else names.topology.links
        return Noise(table.at, table.until, links, table.probability, corrupts=table.kind == "corruption")
    assert isinstance(table, schema.ManagerKill)
    if isinstance(fabric, Ethernet):
        raise place.at("kind").error("Ethernet has no subnet manager")
    if (host := names.host(table.host, place.at("host"))) not in fabric.managers:
        raise place.at("host").error(f"{shown(host)} is not among subnet.managers")
    return ManagerKill(table.at, host)


def _contradictions(made: Sequence[tuple[Fault, Place]]) -> Iterator[tuple[Place, str]]:
    dead: set[Link | str] = set()
    thaws_ns: dict[str, float] = {}
    for fault, place in made:
        if isinstance(fault, LinkChange):
            if fault.up != (fault.link in dead):
                yield (
                    place,
                    f"the link {shown(fault.link.name)} is already {'up' if fault.up else 'down'} then",
                )
            dead ^= {fault.link}
        elif isinstance(fault, ManagerKill):
            if fault.host in dead:
                yield place, f"the manager on {shown(fault.host)} is already dead then"
            dead.add(fault.host)
        elif isinstance(fault, Freeze):
            if fault.at_ns < thaws_ns.get(fault.host, 0):
                yield place, f"{shown(fault.host)} is already frozen then"
            thaws_ns[fault.host] = fault.until_ns
