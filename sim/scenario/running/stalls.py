"""Tells when traffic that has stopped will not start again, and whether credits are to blame."""

import math
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from verbena.models.spec.port import REPEAT_NS
from verbena.sim.scenario.description import End, Scenario
from verbena.sim.scenario.running.flows import Transfer
from verbena.sim.scenario.running.network import Network

Lane = tuple[End, int]
"""A VL of a port that sends."""

AWAITED_LIFE_NS = 2e6
"""Without a time limit, no longer head-of-queue lifetime is sat out: each could take hours to simulate."""

_DOUBT = 1e-9
"""The chance that is allowed of taking lost flow-control packets for a deadlock."""
_LONGEST_TIMEOUTS = 4
"""An HCA retries after between one and so many ACK timeouts."""


class Watch:
    def __init__(self, network: Network, scenario: Scenario, transfers: Sequence[Transfer]) -> None:
        self._network, self._subnet, self._transfers = network, scenario.subnet, transfers
        limit_ns, life_ns = scenario.time_limit_ns, scenario.subnet.hoq_life_ns
        self.awaits_lifetime = life_ns <= (limit_ns if limit_ns < math.inf else AWAITED_LIFE_NS)
        """Whether the switches are given the time to break a deadlock by themselves."""
        self.settling_ns = 2 * (REPEAT_NS + network.crossing_ns + network.packet_ns)
        """Once wires that lose nothing have been quiet so long, each port knows its true credits."""

    def patience_ns(self) -> float:
        """The longest that the wires can be quiet before a timer moves some flow on, or ends it."""
        timers = [
            (each.flow.retries + 1) * _LONGEST_TIMEOUTS * each.timeout_ns
            for each in self._transfers
            if not each.ended
        ]
        timers += [2 * self._subnet.hoq_life_ns] if self.awaits_lifetime else []
        timers += [self._recovery_ns(wire.loss) for wire in self._network.wires.values()]
        return self.settling_ns + max(filter(math.isfinite, timers), default=0)

    def deadlock(self, quiet_ns: float) -> list[Lane]:
        """Lanes that lack credit, each because its packets wait for the next, and the last for the first."""
        waits: TopologicalSorter[Lane] = TopologicalSorter()
        for route in self._routes():
            for lane, following in pairwise(route):
                if self._starved(lane, quiet_ns) and self._starved(following, quiet_ns):
                    waits.add(following, lane)
        try:
            waits.prepare()
        except CycleError as error:
            return list(error.args[1][:-1])
        return []

    def starved(self, quiet_ns: float) -> list[Lane]:
        """Those on the way of unfinished flows."""
        lanes = dict.fromkeys(lane for route in self._routes() for lane in route)
        return [lane for lane in lanes if self._starved(lane, quiet_ns)]

    def _routes(self) -> Iterator[list[Lane]]:
        for each in self._transfers:
            if each.started and not each.completed:
                vl = self._subnet.sl_to_vl[each.flow.sl]
                for near, far in ((each.source, each.destination), (each.destination, each.source)):
                    yield [(end, vl) for end in self._network.route(near.node.name, each.lids[far])]

    def _starved(self, lane: Lane, quiet_ns: float) -> bool:
        end, vl = lane
        wire = self._network.wires[self._network.links[end]]
        settled = quiet_ns >= self._recovery_ns(wire.loss)
        return wire.up and settled and self._network.meters.channels[end].lacks_credit(vl)

    def _recovery_ns(self, loss: float) -> float:
        """The time in which a flow-control packet is all but sure to get through each way."""
        if loss == 1:
            return math.inf
        return self.settling_ns * (math.ceil(math.log(_DOUBT, loss)) if loss else 1)
