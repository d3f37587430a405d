"""An InfiniBand router in a testbed, as the processor on its port 0 sees it."""

from __future__ import annotations

from ipaddress import IPv6Network
from typing import TYPE_CHECKING, NamedTuple

from verbena.models.spec import router as spec
from verbena.models.spec.port import FIRST_MULTICAST_LID, SLS
from verbena.models.spec.router import PREFIX_STEP_BITS
from verbena.sim.engines import Phy
from verbena.sim.errors import InputError
from verbena.sim.page import Page, whole
from verbena.sim.port import Counters, Port, counters_in
from verbena.sim.switch import InfinibandSwitch, changed_routes, parsed_prefix

if TYPE_CHECKING:
    from verbena.sim.subnet import Firmware

_COUNTERS: Counters = {**Port._counters, **counters_in(spec.ROUTER_COUNTER, spec.ROUTER_COUNTERS)}
_UNROUTABLE = {"link-local": IPv6Network("fe80::/10"), "multicast": IPv6Network("ff00::/8")}


class NextHop(NamedTuple):
    port: int
    dlid: int | None
    sl: int | None


class RouterPort(Port):
    """An end of the subnet that its link leads to, as a node's port is."""

    owner: Router
    firmware: Firmware | None = None
    """Its own agents, once they are started."""
    _lid = _lmc = 0
    _counters = _COUNTERS

    @property
    def guid(self) -> int:
        return self.owner.guid ^ self.number << 32

    @property
    def lid(self) -> int:
        """The lowest of its LIDs, or 0 while it has none."""
        return self._lid

    @property
    def lmc(self) -> int:
        return self._lmc

    def set_lid(self, lid: int, lmc: int = 0) -> None:
        """Gives it the 2**lmc LIDs from `lid` on. 0 takes them away."""
        if not self.number:
            raise InputError(f"{self} is for management, and is in no subnet")
        lid = whole("lid", lid, 0, FIRST_MULTICAST_LID - 1)
        lmc = whole("lmc", lmc, 0, spec.LID.record["lmc"].mask)
        if lid % (1 << lmc):
            raise InputError(f"lid is {lid}; with lmc {lmc} it must be a multiple of {1 << lmc}")
        self._lid, self._lmc = lid, lmc
        self.write(spec.LID, base=lid, lmc=lmc)
        self._status()


class Router(InfinibandSwitch[RouterPort]):
    """An InfiniBand switch that is built with `router`."""

    _routes: tuple[tuple[IPv6Network, NextHop], ...] = ()

    @property
    def routes(self) -> dict[str, NextHop]:
        """The next hop of each prefix, as `route` has set them, longest prefix first."""
        return {str(prefix): hop for prefix, hop in self._routes}

    def route(self, prefix: str, port: int | None, *, dlid: int | None = None, sl: int | None = None) -> None:
        """Sets the next hop of a GID or a prefix or, with no `port`, removes its route.

        With no `dlid` that is the low 16 bits of each packet's DGID. With no `sl` a packet keeps its own.
        """
        hops, key = dict(self._routes), _routable(prefix)
        if port is None:
            hops.pop(key, None)
        else:
            hops[key] = NextHop(
                whole(f"a route's port on {self}", port, 1, self.params.ports),
                None if dlid is None else whole("dlid", dlid, 1, FIRST_MULTICAST_LID - 1),
                None if sl is None else whole("sl", sl, 0, SLS - 1),
            )
        if len(hops) > self.params.routes:
            raise InputError(
                f"{self} has no room for a route to {prefix}: it has routes={self.params.routes}"
            )
        routes = tuple(sorted(hops.items(), key=lambda route: -route[0].prefixlen))
        for index, route in changed_routes(self._routes, routes):
            if route:
                self._set_route(index, *route)
            else:
                self.write(spec.GID_ROUTE, index=index, port=0)
        self._routes = routes
        self._flush()

    def _set_route(self, index: int, prefix: IPv6Network, hop: NextHop) -> None:
        self._set_key(int(prefix.network_address), prefix.max_prefixlen)
        self.write(spec.GID_HOP, dlid=hop.dlid or 0, sl=hop.sl or 0, sets_sl=hop.sl is not None)
        self.write(spec.GID_ROUTE, index=index, length=prefix.prefixlen, port=hop.port)

    def _new_port(self, number: int, page: Page, phy: Phy | None) -> RouterPort:
        return RouterPort(self, number, page, phy)

    def _build(self) -> tuple[dict[str, int], dict[str, int]]:
        sizes = {"lids": 1, "groups": 1, "routes": self.params.routes}
        return self.read(spec.BUILD) | self.read(spec.TABLES), sizes


def unroutable(prefix: IPv6Network) -> str | None:
    """Its kind, if no router forwards to it."""
    return next((kind for kind, scope in _UNROUTABLE.items() if prefix.subnet_of(scope)), None)


def _routable(text: str) -> IPv6Network:
    prefix = parsed_prefix(text, IPv6Network, "a GID or a prefix", "fd00:0:0:2::/64")
    if prefix.prefixlen % PREFIX_STEP_BITS:
        raise InputError(f"the length of {text} must be a multiple of {PREFIX_STEP_BITS}")
    if kind := unroutable(prefix):
        raise InputError(f"{text} is {kind}, and no router forwards to it")
    return prefix
