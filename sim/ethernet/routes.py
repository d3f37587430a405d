"""Where IP routes and their next hops go in a switch's tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple, Self

Prefix = IPv4Network | IPv6Network


class Hop(NamedTuple):
    port: int
    mac: int


class Route(NamedTuple):
    prefix: Prefix
    first: int
    hops: tuple[Hop, ...]


@dataclass(frozen=True)
class Tables:
    """The routes, longest prefix first, and the next hops that are or have been in use."""

    routes: tuple[Route, ...]
    hops: tuple[Hop | None, ...]

    def changed(self, prefix: Prefix, hops: tuple[Hop, ...]) -> Self | None:
        """With one route set or, if it has no hops, removed. None if the next hops do not fit.

        Frames in the switch refer to next hops by their places. So those in use move only as a last resort.
        """
        others = [route for route in self.routes if route.prefix != prefix]
        if not hops:
            return type(self)(tuple(others), self.hops)
        for kept in (self.routes, others):
            if (first := self._place(hops, kept)) is not None:
                return self._with(Route(prefix, first, hops))
        return self._packed({route.prefix: route.hops for route in others} | {prefix: hops})

    def _packed(self, wanted: Mapping[Prefix, tuple[Hop, ...]]) -> Self | None:
        tables = type(self)((), (None,) * len(self.hops))
        for prefix, hops in sorted(wanted.items(), key=lambda item: -len(item[1])):
            if (first := tables._place(hops, tables.routes)) is None:
                return None
            tables = tables._with(Route(prefix, first, hops))
        return tables

    def _place(self, hops: tuple[Hop, ...], kept: Iterable[Route]) -> int | None:
        """Where they share the most entries, and then overwrite the fewest that were once in use."""
        if len(hops) > len(self.hops):
            return None
        taken = {index for route in kept for index in self._span(route.first, route.hops)}
        costs = []
        for first in range(len(self.hops)):
            new = [index for index, hop in self._span(first, hops).items() if self.hops[index] != hop]
            if taken.isdisjoint(new):
                costs.append((len(new), sum(self.hops[index] is not None for index in new), first))
        return min(costs)[-1] if costs else None

    def _span(self, first: int, hops: tuple[Hop, ...]) -> dict[int, Hop]:
        return {index % len(self.hops): hop for index, hop in enumerate(hops, first)}

    def _with(self, route: Route) -> Self:
        routes = {each.prefix: each for each in (*self.routes, route)}.values()
        span = self._span(route.first, route.hops)
        return type(self)(
            tuple(sorted(routes, key=lambda each: -each.prefix.prefixlen)),
            tuple(span.get(index, hop) for index, hop in enumerate(self.hops)),
        )
