"""The MAC table, the IP routes and their next hops."""

from typing import NamedTuple

from verbena.models.golden.ethernet_switch.ip import Ip, folded
from verbena.models.spec.switch import SwitchParameters


class Station(NamedTuple):
    mac: int
    port: int


class Route(NamedTuple):
    prefix: int
    length: int
    first: int
    hops: int
    ipv4: bool

    def matches(self, ip: Ip) -> bool:
        bits = 32 if self.ipv4 else 128
        differing = (self.prefix ^ ip.header.dst) % (1 << bits)
        return self.ipv4 == ip.is_v4 and self.hops > 0 and not differing >> max(bits - self.length, 0)


class Tables:
    def __init__(self, params: SwitchParameters) -> None:
        self._params = params
        self._stations: dict[int, Station] = {}
        self._routes: dict[int, Route] = {}
        """In the order of their indices."""
        self.hops: dict[int, Station] = {}

    def place(self, mac: int) -> int:
        return folded(mac, self._params.stations.bit_length() - 1)

    def set_station(self, mac: int, port: int) -> None:
        self._stations[self.place(mac)] = Station(mac, port)

    def port_of(self, mac: int) -> int | None:
        station = self._stations.get(self.place(mac))
        return station.port if station and station.mac == mac and station.port <= self._params.ports else None

    def set_route(self, index: int, route: Route) -> None:
        if index < self._params.routes:
            self._routes = dict(sorted((self._routes | {index: route}).items()))

    def set_hop(self, index: int, hop: Station) -> None:
        if index < self._params.hops:
            self.hops[index] = hop

    def next_hop(self, ip: Ip, frame: bytes, mixer: int) -> int | None:
        """Its index, if a route matches and that next hop has been set."""
        route = next((each for each in self._routes.values() if each.matches(ip)), None)
        if route is None:
            return None
        top_byte = ip.flow(frame) * (mixer | 1) >> 8 & 0xFF
        index = (route.first + (top_byte * route.hops >> 8)) % self._params.hops
        return index if index in self.hops else None
