"""An Ethernet switch in a testbed, as the processor on its port 0 sees it."""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import ip_network
from typing import TYPE_CHECKING

from verbena.models.spec import ethernet
from verbena.models.spec import ethernet_switch as spec
from verbena.models.spec.port import BLOCK_BYTES
from verbena.models.spec.switch import NO_ROUTE, SwitchParameters
from verbena.sim.engines import Phy, SwitchDevice
from verbena.sim.errors import InputError
from verbena.sim.ethernet.port import EthernetPort
from verbena.sim.ethernet.routes import Hop, Route, Tables
from verbena.sim.page import Page
from verbena.sim.switch import BaseSwitch, changed_routes, parsed_prefix
from verbena.sim.verbs.addresses import mac_number, mac_text

if TYPE_CHECKING:
    from verbena.sim.testbed import Testbed

_MOST_HOPS = spec.IP_ROUTE.record["count"].mask
_WORD = 0xFFFFFFFF


class EthernetSwitch(BaseSwitch[EthernetPort]):
    def __init__(
        self, name: str, mac: int, params: SwitchParameters, engine: str, device: SwitchDevice, clock: Testbed
    ) -> None:
        """`mac` is port 0's, and those of the others follow it."""
        self._mac, self._tables = mac, Tables((), (None,) * params.hops)
        super().__init__(name, params, engine, device, clock)

    def configure(self, *, mixer: int | None = None, flood_lossless: bool | None = None) -> None:
        """Changes fields of FORWARDING."""
        given = {"mixer": mixer, "flood_lossless": flood_lossless}
        changes = {name: value for name, value in given.items() if value is not None}
        self.write(spec.FORWARDING, **self.read(spec.FORWARDING) | changes)
        self._flush()

    def station(self, mac: str, port: int | None) -> None:
        """Sets the port by which a MAC address is reached, or empties its entry."""
        number = NO_ROUTE if port is None else self._number(port)
        self._set_key(mac_number(mac), 48)
        self.write(spec.STATION, port=number)
        self._flush()

    @property
    def routes(self) -> dict[str, list[tuple[int, str]]]:
        """The next hops of each prefix, as `route` has set them, longest prefix first."""
        return {
            str(route.prefix): [(hop.port, mac_text(hop.mac)) for hop in route.hops]
            for route in self._tables.routes
        }

    def route(self, prefix: str, hops: Iterable[tuple[int, str]] | None) -> None:
        """Sets the next hops of an IP prefix, each a port and a MAC address. With none it has no route."""
        old, params = self._tables, self.params
        key = parsed_prefix(prefix, ip_network, "an IP prefix", "10.1.0.0/24")
        new = old.changed(key, self._hops(prefix, hops))
        if new is None:
            raise InputError(f"{self} has no room for the next hops of {prefix}: it has hops={params.hops}")
        if len(new.routes) > params.routes:
            raise InputError(f"{self} has no room for a route to {prefix}: it has routes={params.routes}")
        for index, hop in enumerate(new.hops):
            if hop and hop != old.hops[index]:
                self._set_key(hop.mac, 48)
                self.write(spec.NEXT_HOP, index=index, port=hop.port)
        for index, route in changed_routes(old.routes, new.routes):
            self._set_route(index, route)
        self._tables = new
        self._flush()

    def _hops(self, prefix: str, hops: Iterable[tuple[int, str]] | None) -> tuple[Hop, ...]:
        try:
            pairs = [] if hops is None else [(port, mac) for port, mac in hops]
        except (TypeError, ValueError):
            raise InputError(
                f"the hops of {prefix} are {hops!r}; they must be a list of (port, mac)"
            ) from None
        if len(pairs) > _MOST_HOPS:
            raise InputError(f"{prefix} has {len(pairs)} next hops; a route may have {_MOST_HOPS}")
        return tuple(Hop(self._number(port), mac_number(mac)) for port, mac in pairs)

    def _set_route(self, index: int, route: Route | None) -> None:
        if route is None:
            self.write(spec.IP_ROUTE, index=index, count=0)
            return
        prefix = route.prefix
        self._set_key(int(prefix.network_address), 128)
        self.write(
            spec.IP_ROUTE,
            index=index,
            length=prefix.prefixlen,
            first=route.first,
            count=len(route.hops),
            ipv4=prefix.version == 4,
        )

    def _new_port(self, number: int, page: Page, phy: Phy | None) -> EthernetPort:
        return EthernetPort(self, number, page, phy, self._mac + number)

    def _build(self) -> tuple[dict[str, int], dict[str, int]]:
        sizes = {name: getattr(self.params, name) for name in ("stations", "routes", "hops")}
        sizes["buffer"] = self.params.buffer_kib * 1024 // BLOCK_BYTES
        return self.read(spec.BUILD) | self.read(spec.TABLES), sizes

    def _open(self) -> None:
        super()._open()
        for port in self._ports:
            mac = mac_number(port.mac)
            port._page.write(ethernet.MAC_LOW, address=mac & _WORD)
            port._page.write(ethernet.MAC_HIGH, address=mac >> 32)
        self._flush()
