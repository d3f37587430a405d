"""Checks a scenario's subnet, hosts and faults against its topology."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from verbena.models.spec.limits import VL_COUNTS
from verbena.models.spec.port import arbitration_entries
from verbena.sim.errors import InputError
from verbena.sim.scenario import schema
from verbena.sim.scenario.description import (
    End,
    Ethernet,
    Fault,
    Freeze,
    HostSettings,
    Link,
    LinkChange,
    ManagerKill,
    Noise,
    Subnet,
    Topology,
)
from verbena.sim.scenario.places import Place, shown, some, unknown
from verbena.sim.scenario.wiring import check_connected, socket

MAX_FAULTS = 1024
MAX_MANAGERS = 16
"""One for each priority."""
MIN_POLL_NS = 10_000


class Names:
    """Finds what a scenario refers to."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self._hosts = topology, list(topology.hosts)
        self._links = {link.name: link for link in topology.links}
        self._known = {**self._links, **topology.hosts, **topology.switches}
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
        device, port = socket(text, self._known, place, "link, host or switch")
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
    usual = HostSettings()
    exceptions: dict[str, dict[str, int]] = defaultdict(dict)
    for number, table in enumerate(tables):
        host = None if table.host is None else names.host(table.host, place.at(number, "host"))
        for key in table.model_fields_set - {"host"}:
            if host is None:
                usual, exceptions[key] = replace(usual, **{key: getattr(table, key)}), {}
            else:
                exceptions[key][host] = getattr(table, key)
    settings = dict.fromkeys(names.topology.hosts, usual)
    for key, values in exceptions.items():
        for host, value in values.items():
            settings[host] = replace(settings[host], **{key: value})
    return settings


def window(table: schema.Window, place: Place) -> tuple[float, float] | None:
    if table.end <= table.start:
        raise place.at("end").error("it must be later than `start`")
    return (table.start, table.end) if table.model_fields_set else None


def without_failed(topology: Topology, table: schema.Topology, place: Place, seed: int) -> Topology:
    """Links that have failed before the start are just not there, so all routes go round them."""
    if not table.failed and not table.failed_trunks:
        return topology
    names = Names(topology)
    failed = {names.link(text, place.at("failed", n)): None for n, text in enumerate(table.failed)}
    trunks = [
        link
        for link in topology.links
        if link not in failed and all(end.device in topology.switches for end in link.ends)
    ]
    if table.failed_trunks > len(trunks):
        raise place.at("failed_trunks").error(f"only {len(trunks):,} links join two switches")
    failed |= dict.fromkeys(random.Random(f"{seed} failed").sample(trunks, table.failed_trunks))
    left = replace(
        topology,
        links=tuple(link for link in topology.links if link not in failed),
        notes=(*topology.notes, f"failed, and left out: {some(link.name for link in failed)}"),
    )
    try:
        check_connected(left)
    except InputError as error:
        cause = str(error).rpartition(": ")[2]
        raise place.at("failed" if table.failed else "failed_trunks").error(
            f"without them, {cause}"
        ) from None
    return left


def faults(
    tables: Sequence[schema.Fault], place: Place, names: Names, fabric: Subnet | Ethernet
) -> tuple[Fault, ...]:
    """In the order of their times."""
    if len(tables) > MAX_FAULTS:
        raise place.error(f"it is above the limit of {MAX_FAULTS:,} faults")
    made = [(_fault(table, place.at(n), names, fabric), place.at(n)) for n, table in enumerate(tables)]
    by_loss = defaultdict(list)
    for link in names.topology.links:
        by_loss[link.loss].append(link)
    made += [(Noise(0, math.inf, tuple(links), p, False), place) for p, links in by_loss.items() if p]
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
        if table.probability is None and table.every is None:
            raise place.at("probability").error("it is missing")
        if table.probability is not None and table.every is not None:
            raise place.at("every").error("give it or a probability, not both")
        corrupts = table.kind == "corruption"
        return Noise(table.at, table.until, links, table.probability or 0, corrupts, table.every)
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
