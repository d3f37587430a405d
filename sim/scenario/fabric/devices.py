"""The engine's rules and delays, and the tables of its ports, from a scenario's builds and settings."""

from functools import cache

import numpy as np

from verbena.models.fabric import timing, world
from verbena.models.fabric.compiled import NEVER, NONE, Table, record
from verbena.models.spec import ethernet, headers
from verbena.models.spec.port import BLOCK_BYTES, DELIMITER_BYTES, MAX_OVERHEAD_BYTES, window
from verbena.models.spec.presets import MAX_FRAME_BYTES, MIN_FRAME_BYTES, PRESETS
from verbena.sim.dcb import thresholds
from verbena.sim.engines import FRAME_OVERHEAD_BYTES
from verbena.sim.host.bus import HostBus
from verbena.sim.scenario.description import Ethernet, Scenario, Subnet
from verbena.sim.scenario.fabric.fit import Fit, input_kib
from verbena.sim.scenario.fabric.graph import Graph
from verbena.sim.scenario.transports import TRANSPORTS

KERNEL_NS = 5000

_RECOVERIES = {"go-back-n": world.GO_BACK_N, "go-back-0": world.GO_BACK_0, "selective": world.SELECTIVE}
_PATHS = {"sprayed": world.SPRAYED, "adaptive": world.ADAPTIVE}
_CACHED_PORTS = 10_000
"""With more, the engine gains by fetching its rows ahead."""
_TCP_BYTES = 32
"""With timestamps."""
_OUTPUT_BYTES = 3072
"""An output takes a packet while its queue of 8 KiB has room for the largest, and for what is on its way."""
_CYCLES = {"match": (5, 9), "pause": (24, 60), "notify": (45, 130), "react": (40, 110)}
"""Of a wide build and a narrow one. They do not show on an idle wire, and are estimates."""


def picoseconds(ns: float) -> int:
    return round(ns * 1000) if ns * 1000 < NEVER else NEVER


def delays(scenario: Scenario, fit: Fit) -> world.Delays:
    hca, measured, transport = scenario.hca, timing.stored()[scenario.preset], scenario.transport
    beat, narrow = 1e6 / hca.clock_mhz, PRESETS[scenario.preset].narrow
    memory = 1000 * (HostBus.latency_ns if scenario.devices.memory_ns is None else scenario.devices.memory_ns)
    kernel = (
        1000 * (KERNEL_NS if transport.kernel_ns is None else transport.kernel_ns) * (transport.kind == "tcp")
    )
    load = measured.send / 2 * beat  # The stages before the transmit buffer and after it are about as long.
    times = {name: cycles[narrow] * beat for name, cycles in _CYCLES.items()} | {
        "beat": beat,
        "memory": memory,
        "fetch": load + memory + kernel,
        "load": load,
        "answer": measured.answer * beat + 2 * kernel,
        "complete": measured.complete * beat + memory + kernel,
        "deliver": measured.deliver * beat + memory + kernel,
        "serve": measured.serve * beat - load + 2 * kernel,
        "land": measured.land * beat + memory + kernel,
        "operate": measured.operate * beat + 2 * kernel,
        "issue": measured.per_write * beat,
        "issue_another": measured.per_write_spread * beat,
        "take_write": measured.per_write * beat,
        "take_send": measured.per_send * beat,
        "take_read": measured.per_read * beat,
        "take_atomic": measured.per_atomic * beat,
        "staging": hca.rx_staging_kib * 1024 / hca.beat_bytes * beat,
        "forward": measured.forward * beat,
        "credit": measured.flow_control * beat,
    }
    widths = {
        "beat_bytes": hca.beat_bytes * fit.host_scale,
        "crossbar_bytes": hca.beat_bytes * fit.switch_scale,
    }
    return record(world.Delays, **{name: round(time) for name, time in times.items()}, **widths)


def rules(scenario: Scenario, fit: Fit, graph: Graph) -> world.Rules:
    hca, fabric, kind = scenario.hca, scenario.fabric, TRANSPORTS[scenario.transport.kind]
    if hca.infiniband:
        link_bytes, gap_bytes = headers.LRH.size + headers.VCRC_BYTES, DELIMITER_BYTES
    else:
        link_bytes, gap_bytes = headers.ETH.size + headers.IPV4.size + headers.UDP.size, FRAME_OVERHEAD_BYTES
    sizes = {"header_bytes": link_bytes + headers.BTH.size + headers.ICRC_BYTES, "pad": 4}
    sizes |= {"reth_bytes": headers.RETH.size, "aeth_bytes": headers.AETH.size}
    if scenario.transport.kind == "tcp":
        sizes = {"header_bytes": headers.ETH.size + headers.IPV4.size + _TCP_BYTES, "pad": 1}
    dcqcn = fabric.dcqcn if isinstance(fabric, Ethernet) else None
    tx_bytes = max(
        hca.tx_buffer_kib * 1024 * fit.host_scale,
        hca.tx_buffer_kib * 1024 * fit.frame_bytes // MAX_FRAME_BYTES,
    )
    refresh_quanta = ethernet.PAUSE_TIME.record.decode(ethernet.PAUSE_TIME.reset())["refresh"]
    return record(
        world.Rules,
        infiniband=hca.infiniband,
        output_queues=scenario.devices.output_queues,
        recovery=_RECOVERIES[kind.recovery],
        paths=_PATHS.get(kind.paths, world.BY_DESTINATION if hca.infiniband else world.HASHED),
        lanes=len(fit.lanes) * fit.levels,
        level_lanes=len(fit.lanes),
        cnp_lane=fit.lanes.index(fabric.classes.lane(dcqcn.cnp_priority))
        if dcqcn and isinstance(fabric, Ethernet)
        else 0,
        hosts=len(graph.hosts),
        looks_ahead=len(graph.ends) > _CACHED_PORTS,
        columns=graph.columns.max() + 1,
        gap_bytes=gap_bytes,
        least_bytes=0 if hca.infiniband else MIN_FRAME_BYTES,
        largest_blocks=thresholds.blocks(fit.mtu + MAX_OVERHEAD_BYTES),
        output_bytes=_OUTPUT_BYTES * fit.switch_scale,
        # The buffer keeps room for the largest packet, and still holds the one that is leaving.
        tx_blocks=(tx_bytes - max(fit.frame_bytes, MAX_FRAME_BYTES) - fit.frame_bytes) // BLOCK_BYTES,
        tx_packets=hca.lane_depth * fit.host_scale,
        ack_every=scenario.transport.ack_every or kind.ack_every,
        refresh_bytes=refresh_quanta * ethernet.QUANTUM_BITS // 8,
        **sizes,
    )


def dcqcn(scenario: Scenario) -> world.Dcqcn:
    if not isinstance(scenario.fabric, Ethernet) or not (settings := scenario.fabric.dcqcn):
        return record(world.Dcqcn)
    given = {
        name.removesuffix("_ns"): picoseconds(value) if name.endswith("_ns") else value
        for name, value in vars(settings).items()
    }
    known = {name: value for name, value in given.items() if name in world.Dcqcn.__annotations__}
    return record(world.Dcqcn, enabled=True, cut_share=0.5**settings.cut_shift, **known)


def classes(scenario: Scenario, fit: Fit) -> Table[world.Class]:
    table, fabric = Table(world.Class, len(fit.lanes) * fit.levels), scenario.fabric
    for number, lane in enumerate(fit.lanes * fit.levels):
        if isinstance(fabric, Subnet):
            high, low = (
                sum(weight for vl, weight in each or () if vl == lane) for each in (fabric.high, fabric.low)
            )
            rank, weight, lossless = 2 if high else 1, high or low or 1, True
        else:
            weight, lossless = fabric.classes.weights.get(lane, 0), lane in fabric.classes._lossless_lanes
            rank = 2 + lane if lane in (fabric.classes.strict or ()) else 1 if weight else 0
        table.rows[number] = rank, weight or 1, lossless
    return table


def ports(
    scenario: Scenario, fit: Fit, graph: Graph
) -> tuple[Table[world.Port], Table[world.Lane], list[str]]:
    """With any warnings."""
    count, lanes = len(graph.ends), len(fit.lanes) * fit.levels
    table, lane_table = Table(world.Port, count), Table(world.Lane, count * lanes)
    rows, links = table.rows, [graph.links[end] for end in graph.ends]
    rows.peer, rows.switch, rows.mark_chance = graph.peers, graph.owners, NONE
    rows.delay = [picoseconds(link.delay_ns) for link in links]
    rows.byte_time = [8000 / link.gbps for link in links]
    rows.climbs = [link.joins_groups for link in links]
    switched = graph.owners != NONE
    rows.place[switched] = switched.nonzero()[0] - graph.firsts[graph.owners[switched]]
    rows.radix[switched] = np.diff(graph.firsts)[graph.owners[switched]]
    rows.queues = (rows.radix.cumsum() - rows.radix) * lanes
    sizes = [input_kib(scenario, fit, end.device) for end in graph.ends]
    by_lane, fabric = lane_table.rows.reshape(count, lanes), scenario.fabric
    if isinstance(fabric, Subnet):
        by_lane.credits = np.array([window(sizes[peer], fabric.vls) for peer in graph.peers])[:, None]
        by_lane.reserved = by_lane.credits[graph.peers]
        return table, lane_table, []

    @cache
    def divided(kib: int, gbps: float, delay_ns: float, in_switch: bool) -> thresholds.Thresholds:
        planned_ns = delay_ns if fabric.length_m is None else fabric.length_m * thresholds.NS_PER_METRE
        link = thresholds.Link(gbps, planned_ns, scenario.hca.clock_mhz, fit.mtu)
        return thresholds.divide(
            fabric.classes, kib, link, *((fabric.xoff, fabric.alpha) if in_switch else (None, None))
        )

    found = [
        divided(kib, link.gbps, link.delay_ns, own)
        for kib, link, own in zip(sizes, links, switched.tolist(), strict=True)
    ]
    rows.blocks = [each.buffer // BLOCK_BYTES * fit.levels for each in found]
    rows.shared = [each.shared // BLOCK_BYTES for each in found]
    rows.resume = [each.resume // BLOCK_BYTES for each in found]
    for number, lane in enumerate(fit.lanes * fit.levels):
        by_lane.reserved[:, number] = [each.reserved[lane] // BLOCK_BYTES for each in found]
        by_lane.alpha[:, number] = [each.alpha[lane] for each in found]
    if fabric.marking:
        levels = [fabric.marking_by_rate.get(link.gbps, fabric.marking) for link in links]
        rows.mark_low, rows.mark_high = (
            np.round([getattr(each, key) / BLOCK_BYTES for each in levels]) for key in ("kmin", "kmax")
        )
        chances = np.array([each.pmax for each in levels]) / np.maximum(rows.mark_high - rows.mark_low, 1)
        rows.mark_chance = np.where(switched, chances, NONE)
    warned = [(end, each.warnings[0]) for end, each in zip(graph.ends, found, strict=True) if each.warnings]
    return (
        table,
        lane_table,
        [f"{len(warned):,} ports, such as {end}, cannot be lossless: {text}" for end, text in warned[:1]],
    )
