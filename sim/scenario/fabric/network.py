"""A scenario as the engine holds it, and the means to move it on."""

import random

import numpy as np

from verbena.models.fabric import agenda, world
from verbena.models.fabric.compiled import NONE, Table, record
from verbena.sim.scenario.description import Ethernet, Link, Scenario, Subnet
from verbena.sim.scenario.fabric import controls, devices, flows, kernel
from verbena.sim.scenario.fabric.fit import Fit
from verbena.sim.scenario.fabric.graph import Graph

MAX_ITEMS = 1 << 26
MAX_REPORTS = 1 << 23
"""With a congestion control, each item has room for its telemetry."""

_EVENTS_AT_ONCE = 200_000
_SPARE_ITEMS = 4096


class CrowdedError(Exception):
    """More packets are on their way than there is memory for."""


class Network:
    def __init__(self, scenario: Scenario, fit: Fit) -> None:
        self.scenario, self.fit, fabric = scenario, fit, scenario.fabric
        self.control = controls.load(scenario.transport)
        self.graph = graph = Graph(scenario.topology, fabric.pins if isinstance(fabric, Ethernet) else {})
        draw, rules = random.Random(f"{scenario.seed} fabric"), devices.rules(scenario, fit, graph)
        ports, lanes, self.warnings = devices.ports(scenario, fit, graph)
        flow_table = flows.flow_table(scenario, fit, graph)
        gates, ties = flows.gate_tables(scenario.flows, flow_table.rows)
        routes, exits = self._routes(())

        switches, hosts = Table(world.Switch, len(graph.switches)), Table(world.Host, len(graph.hosts))
        switches.rows.salt = [draw.getrandbits(30) for _ in graph.switches]
        switches.rows.divisor = graph.divisors()
        hosts.rows.column = graph.columns
        hosts.rows.miss_limit = [scenario.hosts[name].miss_limit for name in graph.hosts]
        self.w = w = world.World(
            clock=record(world.Clock, random=draw.getrandbits(60)),
            rules=rules,
            delays=devices.delays(scenario, fit),
            dcqcn=devices.dcqcn(scenario),
            wheel=Table(world.Chain, agenda.SLOTS),
            items=Table(world.Item, 0),
            threads=Table(world.Thread, 0),
            reports=Table(world.Report, 0),
            ports=ports,
            lanes=lanes,
            classes=devices.classes(scenario, fit),
            queues=Table(world.Queue, ports.rows.radix.sum() * rules.lanes),
            switches=switches,
            routes=routes,
            exits=exits,
            hosts=hosts,
            rosters=Table(world.Roster, len(graph.hosts) * rules.lanes),
            flows=flow_table,
            paces=Table(world.Pace, len(scenario.flows)),
            slots=Table(world.Slot, 0),
            stamps=Table(world.Stamp, (flow_table.rows.depth + flow_table.rows.samples).sum()),
            gates=gates,
            ties=ties,
        )
        self.ways = flows.ways(w, graph)
        self.w = w._replace(slots=Table(world.Slot, flows.set_paces(w, scenario, self.ways)))
        self.lanes = lanes.rows.reshape(len(graph.ends), -1)
        """By port."""
        if self.control:
            self._states = np.repeat(self.control.first_state, len(scenario.flows))
            rules.control, rules.paces = self.control.function.address, w.paces.address
            rules.states, rules.state_bytes = self._states.ctypes.data, self._states.itemsize
        # One event may start all of a gate's flows, and a READ then asks for each message.
        widest = max(gates.rows.targets.max(initial=0), len(graph.ends) * rules.lanes)
        reads = (flow_table.rows.operation == world.READ).any()
        rules.spare_items = (
            _SPARE_ITEMS + 4 * rules.tx_packets + 2 * widest * (1 + 64 * (reads and len(gates.rows) > 0))
        )
        self._grow()
        if scenario.flows:
            first = int(flow_table.rows.start_at.argmin())
            agenda.tell_flow(self.w, agenda.START, flow_table[first].start_at, first, 0)
        self._advance = kernel.compiled(self.w)

    @property
    def now_ns(self) -> float:
        return int(self.w.clock.now) / 1000

    @property
    def has_ended(self) -> bool:
        return bool(self.w.clock.ended == len(self.scenario.flows))

    def advance(self, until_ns: float) -> bool:
        """Runs for a moment of real time, and tells whether it has got so far."""
        reached = self._advance(
            self.w, devices.picoseconds(until_ns), _EVENTS_AT_ONCE, len(self.scenario.flows)
        )
        if self.w.clock.free_items < self.w.rules.spare_items:
            self._grow()
        return reached

    def blocked(self) -> np.ndarray:
        """The lanes whose packets flow control holds back."""
        rules, lanes = self.w.rules, self.lanes
        barred = lanes.credits < rules.largest_blocks if rules.infiniband else lanes.paused
        return np.asarray(barred & (lanes.head != NONE))

    def reroute(self, down: tuple[Link, ...]) -> None:
        routes, exits = self._routes(down)
        self.w = self.w._replace(routes=routes, exits=exits)

    def _routes(self, down: tuple[Link, ...]) -> tuple[Table[world.Route], Table[world.Exit]]:
        fabric = self.scenario.fabric
        return self.graph.routes(down, up_down=isinstance(fabric, Subnet) and fabric.routing == "updown")

    def _grow(self) -> None:
        w, had = self.w, len(self.w.items.rows)
        size = had + max(had // 2, 2 * w.rules.spare_items)
        if size > (most := MAX_REPORTS if self.control else MAX_ITEMS):
            raise CrowdedError(f"more than {most:,} packets and events are on their way at once")
        items, reports = Table(world.Item, size), Table(world.Report, size if self.control else 0)
        items.rows[:had], reports.rows[: len(w.reports.rows)] = w.items.rows, w.reports.rows
        threads = Table(world.Thread, size)
        threads.rows.next = [*w.threads.rows.next, *range(had + 1, size), w.clock.free]
        w.clock.free, w.clock.free_items, w.rules.reports = (
            had,
            w.clock.free_items + size - had,
            reports.address,
        )
        self.w = w._replace(items=items, threads=threads, reports=reports)
