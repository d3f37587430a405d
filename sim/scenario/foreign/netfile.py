"""Topologies as ibnetdiscover writes them and ibsim reads them."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from verbena.models.spec.rates import LinkRate
from verbena.sim.scenario.description import End, Topology
from verbena.sim.scenario.places import Place, printable, read_text, shown, unreadable
from verbena.sim.scenario.schema import MAX_DEVICES
from verbena.sim.scenario.values import MAX_NAME
from verbena.sim.scenario.wiring import Cable, Socket, Wiring

MAX_BYTES = 16 << 20
MAX_FILES = 64
MAX_LINE = 1024

_NODE = re.compile(r'(switch|hca|ca|rt)\s*([0-9]{1,3})\s*"([^"]+)"\s*(?:#\s*(.*))?', re.IGNORECASE)
_EXTRAS = r"(?:\s*(?:\[ext [0-9]+\]|\([0-9a-fA-Fx]+\)))*"
"""After a port's number: its number on the outside of a chassis, and its GUID."""
_PORT = re.compile(
    rf'\[\s*([0-9]{{1,3}})\s*\]{_EXTRAS}\s*"([^"]+)"\s*(?:\[\s*([0-9]{{1,3}})\s*\])?{_EXTRAS}'
    r"((?:\s*[a-z]=[0-9]+)*)\s*(?:#(.*))?"
)
_INCLUDE = re.compile(r'include\s+"?([^"#]*[^"#\s])"?\s*(?:#.*)?')
_CHATTER = re.compile(
    r"$|#|(vendid|devid|(?=\w*guid)\w*+)\s*[=+]|(Non-)?Chassis\b|Hostname:|ibwarn:|\S+\.c:[0-9]+;|DR path "
)
"""Lines that say nothing of the wiring. The last three are ibnetdiscover's warnings and progress."""
_RATE = re.compile(r"\blid [0-9]+ ([0-9]+x[A-Z][A-Z0-9]*)")
_AGGREGATION_NODE = "Aggregation Node"

_WIDTHS = {1: 1, 2: 4, 3: 4, 4: 4, 8: 12, 12: 12, 16: 2}
"""ibsim's `w`: 1, 4 and 12 as its manual has them, and the others as PortInfo's mask."""
_SPEEDS = {"e": ("FDR", "EDR", "HDR", "NDR"), "s": ("SDR", "DDR", "QDR")}
"""ibsim's masks of enabled speeds, lowest bit first."""


@dataclass
class _Node:
    kind: str
    ports: int
    description: str
    place: Place
    linked: set[int] = field(default_factory=set)

    @property
    def is_switch(self) -> bool:
        return self.kind == "switch"

    @property
    def is_left_out(self) -> bool:
        return self.kind == "rt" or (not self.is_switch and self.description.endswith(_AGGREGATION_NODE))


@dataclass
class _Link:
    ends: tuple[End, End]
    rate: LinkRate | None
    place: Place


def read(path: Path, cable: Cable, *, keep_rates: bool) -> Topology:
    """Links are like `cable`, but with `keep_rates` those that have a rate in the file keep it."""
    wiring = Wiring(Place(str(path)))
    usual = cable.rate if isinstance(cable.rate, LinkRate) else LinkRate("SDR")
    nodes, listed = _records(path, usual, wiring.notes)
    links = []
    for link in _paired(nodes, listed):
        one, other = (nodes[end.device] for end in link.ends)
        if one is other and one.is_switch:
            wiring.notes.append(f"{link.place}: a cable between two ports of one switch is left out")
        elif not (one.is_left_out or other.is_left_out):
            links.append(link)
    if left_out := sum(node.is_left_out for node in nodes.values()):
        wiring.notes.append(f"{path}: routers and switches' aggregation nodes are left out ({left_out})")
    nodes = {key: node for key, node in nodes.items() if not node.is_left_out}
    for link in links:
        for end in link.ends:
            nodes[end.device].linked.add(end.port)

    sockets: dict[End, Socket] = {}
    uses = Counter([*nodes, *(node.description for key, node in nodes.items() if node.description != key)])
    for key, node in nodes.items():
        name = printable(node.description if node.description and uses[node.description] == 1 else key)
        if node.is_switch or len(node.linked) < 2:
            wiring.add(name, node.place, switch=node.is_switch)
            sockets |= {End(key, port): (name, port if node.is_switch else 1) for port in node.linked}
        else:  # Our HCA has one port.
            for port in sorted(node.linked):
                wiring.add(f"{name}/{port}", node.place, switch=False)
                sockets[End(key, port)] = f"{name}/{port}", 1
    for link in links:
        own = replace(cable, rate=link.rate, rate_place=link.place) if keep_rates and link.rate else cable
        wiring.join(sockets[link.ends[0]], sockets[link.ends[1]], own, link.place)
    return wiring.finish()


def _lines(path: Path, files: list[str]) -> Iterator[tuple[str, Place]]:
    files.append(os.path.realpath(path))  # Path.resolve raises RuntimeError on a loop of links.
    # A node's description may hold any bytes.
    for number, text in enumerate(read_text(path, MAX_BYTES, errors="replace").split("\n"), 1):
        line, place = text.strip(), Place(str(path), number)
        if _CHATTER.match(line):
            continue
        if len(line) > MAX_LINE:
            raise place.error(f"the line is above the limit of {MAX_LINE:,} characters")
        if not (include := _INCLUDE.fullmatch(line)):
            yield line, place
            continue
        other = path.parent / include[1]
        if os.path.realpath(other) in files:
            raise place.error(f"{shown(include[1])} is included twice")
        if len(files) == MAX_FILES:
            raise place.error(f"the topology is above the limit of {MAX_FILES} files")
        try:
            yield from _lines(other, files)
        except OSError as error:
            raise place.error(unreadable(other, error)) from None


def _records(path: Path, usual: LinkRate, notes: list[str]) -> tuple[dict[str, _Node], list[_Link]]:
    nodes: dict[str, _Node] = {}
    links, key = [], None
    for line, place in _lines(path, []):
        if header := _NODE.fullmatch(line):
            key = header[3]
            if key in nodes:
                raise place.error(f"{shown(key)} already has a record, at {nodes[key].place}")
            if len(nodes) == MAX_DEVICES:
                raise place.error(f"the topology is above the limit of {MAX_DEVICES:,} hosts and switches")
            nodes[key] = _Node(header[1].lower(), int(header[2]), _description(header[4] or ""), place)
        elif port := _PORT.fullmatch(line):
            if key is None:
                raise place.error("a port comes before any Switch, Ca or Hca line")
            ends = End(key, int(port[1])), End(port[2], int(port[3] or 1))
            links.append(_Link(ends, _rate(port[4], port[5] or "", usual, place), place))
        elif line.split()[0] == "do":
            notes.append(f"{place}: ibsim's command {shown(line)} is not run")
        else:
            raise place.error(f"{shown(line)} is neither a node nor a port of an ibnetdiscover or ibsim file")
    return nodes, links


def _description(comment: str) -> str:
    """It may have quotes of its own."""
    return " ".join(comment[1 : comment.rfind('"')].split())[:MAX_NAME] if comment[:1] == '"' else ""


def _rate(options: str, comment: str, usual: LinkRate, place: Place) -> LinkRate | None:
    if named := _RATE.search(comment.rpartition('"')[2]):
        try:
            return LinkRate.named(named[1])
        except ValueError as error:
            raise place.error(str(error)) from None
    values = {key: int(value) for key, value in re.findall("([wse])=([0-9]+)", options) if int(value)}
    if not values:
        return None
    rate = usual
    for key in sorted(values, reverse=True):  # An extended speed, `e`, outranks `s`.
        value = values[key]
        if key == "w" and value in _WIDTHS:
            rate = replace(rate, width=_WIDTHS[value])
        elif key != "w" and value.bit_length() <= len(_SPEEDS[key]):
            rate = replace(rate, speed=_SPEEDS[key][value.bit_length() - 1])
        else:
            raise place.error(f"{key}={value} is not a link's {'width' if key == 'w' else 'speed'}")
    return rate


def _paired(nodes: dict[str, _Node], listed: list[_Link]) -> list[_Link]:
    """Each link once, though it is listed from one end or both. If they give two rates, the slower holds."""
    links: list[_Link] = []
    by_end: dict[End, _Link] = {}
    for link in listed:
        for end in link.ends:
            if end.device not in nodes:
                raise link.place.error(
                    f"{shown(end.device)} has no record of its own; is the file cut short?"
                )
            ports = nodes[end.device].ports
            if not 1 <= end.port <= ports:
                raise link.place.error(f"{shown(end.device)} has no port {end.port}; it has {ports}")
            first = by_end.setdefault(end, link)
            if set(first.ends) != set(link.ends):
                raise link.place.error(
                    f"port {end.port} of {shown(end.device)} is already used at {first.place}"
                )
        if first is link:
            links.append(link)
        elif link.rate and (not first.rate or link.rate.gbps < first.rate.gbps):
            first.rate, first.place = link.rate, link.place
    return links
