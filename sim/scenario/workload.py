"""Turns a scenario's `[[traffic]]` into flows."""

import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from verbena.models.spec.opcodes import ATOMIC_BYTES
from verbena.models.spec.port import SLS
from verbena.sim.scenario import collectives, schema
from verbena.sim.scenario.description import Collective, Ethernet, Flow, Operation, Subnet
from verbena.sim.scenario.foreign import flow_files
from verbena.sim.scenario.foreign.sizes import distribution
from verbena.sim.scenario.places import Place, shown, unreadable
from verbena.sim.scenario.sections import Names
from verbena.sim.scenario.units import MAX_BYTES, time_text

MAX_FLOWS = 500_000
MAX_SOURCES = 1024
"""Entries of the kinds "load" and "file". Each is work, even if it gives no flow."""
OUTSTANDING_BYTES = 1 << 20
DEPTHS = (2, 128)
"""By default a flow has `OUTSTANDING_BYTES` posted, but within these numbers of messages."""

_NOT_FOR = {
    "load": ("size", "count"),
    "all-reduce": ("operation", "duration", "scatter"),
    "all-to-all": ("operation", "duration", "scatter"),
    "file": ("size", "count", "duration"),
}


class Workload:
    def __init__(self, names: Names, fabric: Subnet | Ethernet, seed: int) -> None:
        self.collectives: list[Collective] = []
        self.notes: list[str] = []
        self.epoch_ns = 0.0
        self._names, self._fabric, self._seed = names, fabric, seed
        self._flows: dict[str, Flow] = {}
        self._sources = 0
        self._gbps = {end.device: link.gbps for link in names.topology.links for end in link.ends}

    def add(self, table: schema.Traffic, number: int, place: Place, folder: Callable[[str], Path]) -> None:
        """`folder` tells where the file of a key starts from."""
        for key in _NOT_FOR.get(table.kind, ()):
            if key in table.model_fields_set:
                raise place.at(key).error(f"it does not apply to the kind {shown(table.kind)}")
        self._sources += isinstance(table, schema.Load | schema.Listed)
        if self._sources > MAX_SOURCES:
            raise place.error(
                f'it is above the limit of {MAX_SOURCES:,} entries of the kinds "load" and "file"'
            )
        self._table, self._place, self._name = table, place, table.name or f"{table.kind}{number}"
        self._draw = random.Random(f"{self._seed} traffic {number}")
        if isinstance(table, schema.Load):
            self._load(table, folder("sizes"))
        elif isinstance(table, schema.Grouped):
            self._collectives(table)
        elif isinstance(table, schema.Listed):
            self._listed(table, folder("file") / table.file)
        else:
            size, pairs = _size(table, place), self._pairs(table)
            self._expect(len(pairs))
            for part, (source, destination) in enumerate(pairs):
                count = table.count or (1 if table.duration == math.inf else None)
                suffix = "" if table.kind == "flow" else f".{part}"
                self._flow(suffix, source, destination, size, count, duration_ns=table.duration)

    def finish(self) -> tuple[Flow, ...]:
        subnet, flows = self._fabric, tuple(self._flows.values())
        if isinstance(subnet, Subnet) and not _has_weight(subnet, vl := subnet.sl_to_vl[0]):
            asking = any(flow.source != subnet.managers[0] for flow in flows)
            if asking:
                raise subnet.place.at("low").error(f"VL {vl} needs a weight, since path queries use SL 0")
        return flows

    def _expect(self, flows: float) -> None:
        if len(self._flows) + flows > MAX_FLOWS:
            raise self._place.error(
                f"the traffic has {len(self._flows) + flows:,.0f} flows, above the limit of {MAX_FLOWS:,}"
            )

    def _flow(
        self, suffix: str, source: str, destination: str, size: int, count: int | None, **own: Any
    ) -> Flow:
        """`own` has the fields in which it differs from its table."""
        table, place, name = self._table, own.pop("place", self._place), self._name + suffix
        if source == destination:
            raise (place if place.line else place.at("to")).error(f"{shown(source)} would send to itself")
        if name in self._flows:
            raise self._place.at("name").error(f"the name {shown(name)} is used twice")
        if size > MAX_BYTES:
            raise place.error(f"a message would have {size:,} B, above the limit of {MAX_BYTES >> 30} GiB")
        depth = table.depth or min(max(OUTSTANDING_BYTES // max(size, 1), DEPTHS[0]), DEPTHS[1])
        depth = min(depth, count or depth)
        if table.scatter:
            _check_scatter(table, place.at("scatter"), depth * max(size, 1))
        level, lane = self._class(own.pop("level", None), place)
        usual: dict[str, Any] = {
            "operation": table.operation,
            "start_ns": table.start,
            "duration_ns": math.inf,
        }
        flow = self._flows[name] = Flow(
            name=name,
            source=source,
            destination=destination,
            size=size,
            count=count,
            level=level,
            lane=lane,
            scatter=table.scatter,
            mtu=table.mtu,
            depth=depth,
            ack_timeout_ns=table.ack_timeout,
            retries=table.retries,
            place=place,
            **usual | own,
        )
        return flow

    def _class(self, listed: int | None, place: Place) -> tuple[int, int]:
        """Its SL or priority, and its lane. What the table says goes before what a file has `listed`."""
        table, fabric = self._table, self._fabric
        if isinstance(fabric, Ethernet):
            priority = next(
                each for each in (table.priority, listed, fabric.usual_priority) if each is not None
            )
            return priority, fabric.classes.lane(priority)
        sl = table.sl if listed is None or "sl" in table.model_fields_set else listed % SLS
        if not _has_weight(fabric, vl := fabric.sl_to_vl[sl]):
            raise place.at("sl").error(f"SL {sl} is on VL {vl}, which has no weight in subnet.low or high")
        return sl, vl

    def _hosts(self, table: schema.Among) -> list[str]:
        hosts = self._names.hosts(table.hosts, self._place.at("hosts"))
        if len(hosts) < 2:
            what = "an" if table.kind[0] == "a" else "a"
            raise self._place.at("hosts").error(f"{what} {table.kind} needs at least 2 hosts")
        return hosts

    def _pairs(self, table: schema.Traffic) -> list[tuple[str, str]]:
        names, place = self._names, self._place
        if isinstance(table, schema.Flow):
            return [(names.host(table.source, place.at("from")), names.host(table.to, place.at("to")))]
        if isinstance(table, schema.Incast):
            sink = names.host(table.to, place.at("to"))
            sources = names.hosts(table.sources, place.at("from"))
            pairs = [(source, sink) for source in sources if table.sources or source != sink]
            if not pairs:
                raise place.error("an incast needs at least 2 hosts")
            return pairs
        assert isinstance(table, schema.Permutation)
        hosts = self._hosts(table)
        if table.shift and not table.shift % len(hosts):
            raise place.at("shift").error(f"among {len(hosts)} hosts, each would send to itself")
        shift = (table.shift or 0) % len(hosts)
        targets = hosts[shift:] + hosts[:shift]
        while any(a == b for a, b in zip(hosts, targets, strict=True)):
            self._draw.shuffle(targets)
        return list(zip(hosts, targets, strict=True))

    def _load(self, table: schema.Load, folder: Path) -> None:
        """Flows arrive at random, so that each host offers that share of its link's rate."""
        place, hosts = self._place, self._hosts(table)
        if table.duration == math.inf:
            raise place.at("duration").error("it is missing; flows arrive for so long")
        if table.operation is Operation.ATOMIC:
            raise place.at("operation").error(f"an atomic has {ATOMIC_BYTES} B, whatever the sizes")
        sizes = distribution(table.sizes, folder, place.at("sizes"))
        gbps = np.array([self._gbps[host] for host in hosts])
        expected = table.load * gbps.sum() * table.duration / 8 / sizes.mean
        self._expect(expected)
        draw = np.random.default_rng(self._draw.getrandbits(64))
        self._expect(count := draw.poisson(expected))
        sources = draw.choice(len(hosts), count, p=gbps / gbps.sum())
        destinations = (sources + draw.integers(1, len(hosts), count)) % len(hosts)
        starts = np.sort(table.start + table.duration * draw.random(count)).round()
        columns = (sources, destinations, sizes.draw(draw, count), starts)
        for part, (source, to, size, start) in enumerate(
            zip(*(each.tolist() for each in columns), strict=True)
        ):
            self._flow(f".{part}", hosts[source], hosts[to], size, 1, start_ns=start)

    def _collectives(self, table: schema.Grouped) -> None:
        hosts, place, size = self._hosts(table), self._place, _size(table, self._place)
        group = table.group or len(hosts)
        if len(hosts) % group:
            raise place.at("group").error(f"{len(hosts):,} hosts do not make whole groups of {group:,}")
        if not size or size % collectives.ELEMENT_BYTES:
            raise place.at("size").error(
                f"it must be a whole number of {collectives.ELEMENT_BYTES} B elements"
            )
        self._expect(len(hosts) // group * collectives.most_flows(table, group))
        name = self._name
        if table.scattered:
            self._draw.shuffle(hosts)

        def flow(suffix: str, source: str, destination: str, size: int, count: int, order: Any) -> Flow:
            return self._flow(suffix, source, destination, size, count, order=order, operation=Operation.SEND)

        for number, first in enumerate(range(0, len(hosts), group)):
            self._name = f"{name}.{number}" if group < len(hosts) else name
            members = tuple(hosts[first : first + group])
            plan = Collective(self._name, "", members, size, table.count or 1, ())
            self.collectives.append(collectives.expand(table, plan, flow, self._draw.getrandbits(64)))

    def _listed(self, table: schema.Listed, path: Path) -> None:
        try:
            listing = flow_files.read(path, table.format, table.mtu, self._expect)
        except (OSError, UnicodeError) as error:
            raise self._place.at("file").error(unreadable(path, error)) from None
        self.notes += listing.notes
        epoch_ns = min((row.start_ns for row in listing.rows), default=0)
        if epoch_ns:
            self.epoch_ns = epoch_ns
            self.notes.append(f"{path}: times count from its first flow's start, at {time_text(epoch_ns)}")
        hosts = {number: name for name, number in self._names.topology.host_numbers().items()}
        for part, row in enumerate(listing.rows):
            for number in (row.source, row.destination):
                if number not in hosts:
                    known = f"its hosts are {min(hosts)} to {max(hosts)}" + " with gaps" * (
                        max(hosts) - min(hosts) >= len(hosts)
                    )
                    raise row.place.error(f"the topology has no host {number}; {known}")
            self._flow(
                f".{part}",
                hosts[row.source],
                hosts[row.destination],
                row.size,
                row.count,
                start_ns=table.start + row.start_ns - epoch_ns,
                duration_ns=row.duration_ns,
                level=row.priority,
                order=row.order,
                service_port=row.service_port,
                place=row.place,
            )


def _check_scatter(table: schema.Traffic, place: Place, outstanding_bytes: int) -> None:
    if table.operation is Operation.ATOMIC:
        raise place.error("a flow's atomics all add to one word")
    if table.scatter and table.scatter < outstanding_bytes:
        raise place.error(
            f"it must hold the {outstanding_bytes:,} B that are outstanding; raise it or lower depth"
        )


def _has_weight(subnet: Subnet, vl: int) -> bool:
    return subnet.low is None or any(v == vl and w for v, w in (*subnet.low, *(subnet.high or ())))


def _size(table: schema.Traffic, place: Place) -> int:
    if table.operation is Operation.ATOMIC:
        if table.size not in (None, ATOMIC_BYTES):
            raise place.at("size").error(f"an atomic has {ATOMIC_BYTES} B")
        return ATOMIC_BYTES
    if table.size is None:
        raise place.at("size").error("it is missing")
    return table.size
