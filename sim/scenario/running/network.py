"""A scenario's topology on a testbed, with its managers and its faults."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from verbena.models.spec.port import PortState
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.sim.engines import Frame, wire_ns
from verbena.sim.node import Node
from verbena.sim.port import Port
from verbena.sim.scenario.description import End, Fault, Link, LinkChange, ManagerKill, Noise, Scenario
from verbena.sim.scenario.running.fit import Fit, crossing_ns, life_code
from verbena.sim.scenario.running.meters import Meters
from verbena.sim.subnet.manager import SubnetManager
from verbena.sim.subnet.manager.settings import Settings
from verbena.sim.testbed import Testbed
from verbena.sim.wires import Wire
from verbena.sim.wires.rules import Rule

_TOP_PRIORITY = 15
_SWITCH_PARAMETERS = ("ports", "lanes", "buffer_kib", "lids", "groups")
"""The others are the testbed's."""


class Network:
    def __init__(self, testbed: Testbed, scenario: Scenario, fit: Fit, captures: Mapping[Link, Path]) -> None:
        topology, self._subnet, self._testbed = scenario.topology, scenario.subnet, testbed
        self.meters = Meters(topology.links, scenario.hca)
        self.managers: dict[str, SubnetManager] = {}
        self.crossing_ns = crossing_ns(topology)
        self.nodes = {name: testbed.add_node(name) for name in topology.hosts}
        build = {name: getattr(fit.switch, name) for name in _SWITCH_PARAMETERS}
        self.switches = {name: testbed.add_switch(name, **build) for name in topology.switches}

        self.ports: dict[End, Port] = {End(name, 1): node.port for name, node in self.nodes.items()}
        self.ports |= {end: self.switches[end.device].port(number) for end, number in fit.ports.items()}
        self._ends = {port: end for end, port in self.ports.items()}
        self.links = {end: link for link in topology.links for end in link.ends}
        self.wires: dict[Link, Wire] = {}
        for link in topology.links:
            a, b = (self.ports[end] for end in link.ends)
            wire = testbed.connect(a, b, delay_ns=link.delay_ns, rate=link.rate, activate=False)
            wire._listen(partial(self._see, link))
            if link in captures:
                wire.tap(captures[link])
            self.wires[link] = wire
        slowest_gbps = min(wire.gbps for wire in self.wires.values())
        self.packet_ns = wire_ns(MAX_FRAME_BYTES, scenario.hca, slowest_gbps)
        """The longest that a packet takes on any link."""
        self._losses: dict[Link, list[float]] = defaultdict(list)
        self._corruptions: dict[int, dict[Link, Rule]] = {}

    def bring_up(self) -> None:
        """Starts the managers, and waits for the first. Raises WaitError."""
        subnet = self._subnet
        # An SMP may wait behind a few packets at each end, and behind one in each switch, both ways.
        patience_ns = 4 * self.crossing_ns + 2 * (6 + len(self.switches)) * self.packet_ns
        for rank, host in enumerate(subnet.managers):
            self.managers[host] = SubnetManager(
                self.nodes[host],
                priority=_TOP_PRIORITY - rank,
                routing=subnet.routing,
                lmc=subnet.lmc,
                vls=subnet.vls,
                sl_to_vl=subnet.sl_to_vl,
                low=subnet.low,
                high=subnet.high,
                high_limit=subnet.high_limit,
                hoq_life=life_code(subnet.hoq_life_ns),
                poll_ns=subnet.poll_ns or Settings.poll_ns,
                timeout_ns=max(Settings.timeout_ns, patience_ns),
            )
            self.managers[host].wait_until_up()

    def route(self, source: str, dlid: int) -> Iterator[End]:
        """The ports that a packet leaves by, as far as the switches' tables now take it."""
        end: End | None = End(source, 1)
        for _ in range(len(self.switches) + 1):
            if end is None:
                return
            yield end
            switch = self.switches.get(self.links[end].far(end).device)
            end = self._ends.get(switch.port(switch.routes.get(dlid, 0))) if switch else None

    def inactive(self) -> list[Link]:
        """Those that are up, and wait for a manager."""
        return [
            link
            for link, wire in self.wires.items()
            if wire.up and any(port.state is not PortState.ACTIVE for port in wire.ends)
        ]

    def corrupting(self) -> list[Link]:
        noisy = {link for rules in self._corruptions.values() for link in rules}
        return [link for link in self.wires if link in noisy]

    def begin(self, fault: Fault) -> None:
        match fault:
            case LinkChange(link=link, up=True):
                self.wires[link].mend()
            case LinkChange(link=link):
                self.wires[link].cut()
                self.meters.cut(link, self._testbed.now_ns)
            case ManagerKill(host=host):
                self.managers[host].kill()
            case Noise(corrupts=True):
                self._corruptions[id(fault)] = {
                    link: self.wires[link].corrupt(count=None, chance=fault.probability)
                    for link in fault.links
                }
            case Noise():
                for link in fault.links:
                    self._losses[link].append(fault.probability)
                    self._set_loss(link)

    def end(self, noise: Noise) -> None:
        if noise.corrupts:
            for rule in self._corruptions.pop(id(noise)).values():
                rule.remove()
        else:
            for link in noise.links:
                self._losses[link].remove(noise.probability)
                self._set_loss(link)

    def _set_loss(self, link: Link) -> None:
        self.wires[link].loss = 1 - math.prod(1 - chance for chance in self._losses[link])

    def _see(self, link: Link, sender: Node | Port | None, frame: Frame) -> None:
        assert sender is not None
        self.meters.see(link, self._ends[sender.port if isinstance(sender, Node) else sender], frame)
