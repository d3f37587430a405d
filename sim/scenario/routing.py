"""The ways through an Ethernet fabric: all the shortest, but for those that a scenario pins."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from ipaddress import IPv4Address

from verbena.sim.scenario.description import End, Ethernet, Pins, Topology
from verbena.sim.scenario.places import shown

Exits = tuple[End, ...]
"""The ports of one switch among which ECMP chooses."""

_FIRST_ADDRESS = IPv4Address("10.0.0.0")


def check_pins(topology: Topology, fabric: Ethernet) -> None:
    routing = Routing(topology, fabric.pins) if fabric.pins else None
    pinned = defaultdict(list)
    for switch, host in fabric.pins:
        pinned[host].append(switch)
    for host, switches in pinned.items():
        if routing and (loop := routing.loop(host, switches)):
            place = fabric.place.at("ethernet", "routes")
            raise place.error(f"packets for {shown(host)} would go round {' -> '.join(loop)}")


class Routing:
    """The hosts of a switch share a /24, so that others need only one route to them."""

    def __init__(self, topology: Topology, pins: Pins) -> None:
        self.switches, self._hosts, self._pins = topology.switches, topology.hosts, pins
        self._far = {end: link.far(end) for link in topology.links for end in link.ends}
        self._ends: dict[str, list[End]] = defaultdict(list)
        for end in sorted(self._far, key=lambda end: end.port):
            self._ends[end.device].append(end)
        self._numbers = {name: number for number, name in enumerate([*topology.switches, *topology.hosts])}
        self._distances: dict[str, dict[str, int]] = {}

    def address(self, host: str) -> IPv4Address:
        edge = self._edge(host)
        return _FIRST_ADDRESS + (self._numbers[edge.device] << 8 | edge.port)

    def exits(self, switch: str, host: str) -> Exits:
        return self._pins.get((switch, host)) or self._shortest(switch, host)

    def exits_to(self, switch: str, neighbours: Collection[str]) -> Exits:
        return tuple(end for end in self._ends[switch] if self._far[end].device in neighbours)

    def table(self, switch: str) -> Mapping[str, Exits]:
        """Its routes, by prefix."""
        return {prefix: exits for host in self._hosts for prefix, exits in self._routes(switch, host)}

    def loop(self, host: str, pinned: Collection[str]) -> list[str]:
        """Switches round which the pins would send a host's packets. Any loop has one of the `pinned`."""
        following: dict[str, list[str]] = {}
        reached = list(pinned)
        for switch in reached:
            if switch in self.switches and switch not in following:
                following[switch] = [self._far[end].device for end in self.exits(switch, host)]
                reached += following[switch]
        self._distances.clear()  # Those to thousands of hosts would take gigabytes.
        try:
            TopologicalSorter(following).prepare()
        except CycleError as error:
            return list(reversed(error.args[1]))
        return []

    def _routes(self, switch: str, host: str) -> Iterator[tuple[str, Exits]]:
        address, edge = self.address(host), self._edge(host)
        if edge.device != switch:
            yield f"{address - edge.port}/24", self._shortest(switch, host)
        if edge.device == switch or (switch, host) in self._pins:
            yield f"{address}/32", self.exits(switch, host)

    def _edge(self, host: str) -> End:
        return self._far[End(host, 1)]

    def _shortest(self, switch: str, host: str) -> Exits:
        edge = self._edge(host)
        if edge.device == switch:
            return (edge,)
        hops = self._hops_to(edge.device)
        return tuple(end for end in self._ends[switch] if hops[self._far[end].device] < hops[switch])

    def _hops_to(self, target: str) -> dict[str, int]:
        if target not in self._distances:
            hops, reached = {target: 0}, [target]
            for device in reached:
                for end in self._ends[device]:
                    if (neighbour := self._far[end].device) not in hops:
                        hops[neighbour] = hops[device] + 1
                        reached.append(neighbour)
            self._distances[target] = hops
        return self._distances[target]
