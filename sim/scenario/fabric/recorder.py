"""Takes the engine's counters at even steps, and makes the recording and the window of them."""

import math
from dataclasses import asdict, dataclass

import numpy as np

from verbena.models.fabric.compiled import NEVER, NONE
from verbena.models.spec.port import BLOCK_BYTES
from verbena.sim.scenario.description import Ethernet
from verbena.sim.scenario.fabric.network import Network
from verbena.sim.scenario.recording import (
    MAX_EVENTS,
    MAX_SERIES,
    MAX_STEPS,
    Event,
    FlowSeries,
    PauseSeries,
    QueueSeries,
    Recording,
    SpreadSeries,
)
from verbena.sim.scenario.results import Window
from verbena.sim.scenario.running.meters import WARM_UP
from verbena.sim.scenario.running.recorder import first_step_ns

MOST_BYTES = 256 << 20
"""A large network has fewer steps."""
_FEWEST_STEPS = 16


@dataclass(frozen=True)
class Sample:
    """The arrays of lanes are by port and by the scenario's lane, with a dragonfly's levels added up."""

    at_ns: float
    placed_bytes: np.ndarray
    signals: np.ndarray
    """The marks, CNPs and paced rates of the first flows."""
    busy_ns: np.ndarray
    paused_ns: np.ndarray
    held: np.ndarray
    queued: np.ndarray


def take(network: Network, at_ns: float) -> Sample:
    w, lanes, now = network.w, network.lanes, round(at_ns * 1000)
    flows, ports = w.flows.rows, w.ports.rows

    def merged(values: np.ndarray) -> np.ndarray:
        return np.asarray(values.reshape(len(values), network.fit.levels, -1).sum(axis=1, dtype=values.dtype))

    each = np.arange(len(lanes))
    busy = lanes.busy.copy()  # An output counts a packet when it takes it.
    busy[each, ports.last_lane] -= (ports.free_at - now).clip(0)
    paused = lanes.paused_for + lanes.paused * (now - lanes.paused_at).clip(0)
    held = lanes.held
    if w.rules.infiniband:  # A packet that has not started has used no credit yet.
        waiting, credits = (ports.begun_at > now) * (ports.free_at - ports.begun_at), lanes.credits.copy()
        credits[each, ports.last_lane] += (waiting / ports.byte_time / BLOCK_BYTES).astype(int)
        held = (lanes.reserved - credits[ports.peer]).clip(0)
    first = flows[:MAX_SERIES]
    rates = np.where(first.paced & (first.completed < first["count"]), w.paces.rows.gbps[:MAX_SERIES], np.nan)
    return Sample(
        at_ns,
        flows.placed_bytes.copy(),
        np.array([first.marks, first.cnps, rates]),
        merged(busy.clip(0)) / 1000,
        paused.reshape(len(paused), network.fit.levels, -1).max(axis=1) / 1000,
        merged(held),
        merged(lanes.queued),
    )


class Recorder:
    """When it has all the samples that it may, it drops every other one, and goes on at half the pace."""

    def __init__(self, network: Network) -> None:
        self._network, self._events = network, list[Event]()
        self._samples = [take(network, 0)]
        size = sum(each.nbytes for each in vars(self._samples[0]).values() if isinstance(each, np.ndarray))
        self._most = min(max(MOST_BYTES // size, _FEWEST_STEPS), MAX_STEPS) & ~1
        self._step_ns = first_step_ns(network.scenario, steps=self._most // 2)
        self._edges_ns = [ns for ns in network.scenario.window_ns or () if ns < math.inf]
        self._edges: list[Sample] = []

    @property
    def due_ns(self) -> float:
        return min([len(self._samples) * self._step_ns, *self._edges_ns[len(self._edges) :]])

    def note(self, at_ns: float, text: str) -> None:
        if len(self._events) < MAX_EVENTS and all(each.text != text for each in self._events[-1:]):
            self._events.append(Event(at_ns=round(at_ns, 1), text=text))

    def sample(self, now_ns: float) -> None:
        if any(ns <= now_ns for ns in self._edges_ns[len(self._edges) :]):
            self._edges.append(take(self._network, now_ns))
        if len(self._samples) * self._step_ns <= now_ns:
            self._samples.append(take(self._network, now_ns))
            if len(self._samples) > self._most:
                self._samples, self._step_ns = self._samples[::2], 2 * self._step_ns

    def close(self, now_ns: float) -> Sample:
        if now_ns <= self._samples[-1].at_ns and len(self._samples) > 1:
            self._samples.pop()
        self._samples.append(take(self._network, now_ns))
        return self._samples[-1]

    def window(self) -> tuple[Window, Sample, Sample] | None:
        """With the samples at its ends. A steady one is cut down to whole steps."""
        flows, last = self._network.w.flows.rows, self._samples[-1]
        if not (flows.first_placed_at < NEVER).any() or not last.at_ns:
            return None
        from_ns, until_ns = flows.first_placed_at.max() / 1000, flows.last_placed_at.min() / 1000
        if chosen := bool(self._edges and self._edges[0].at_ns < last.at_ns):
            ends = [*self._edges, last][:2]
            steady = bool(from_ns <= ends[0].at_ns and ends[1].at_ns <= until_ns)
        else:
            ends = [
                each
                for each in self._samples
                if from_ns + WARM_UP * (until_ns - from_ns) <= each.at_ns <= until_ns
            ]
            if not (steady := len(ends) > 1):
                ends = self._samples
        return (
            Window(start_ns=ends[0].at_ns, end_ns=ends[-1].at_ns, steady=steady, chosen=chosen),
            ends[0],
            ends[-1],
        )

    def recording(self) -> Recording | None:
        if not self._samples[-1].at_ns:
            return None
        self._lengths = np.diff(self._series("at_ns"))
        queues, more_queues = self._queues()
        paused = np.diff(self._series("paused_ns"), axis=0) / self._lengths[:, None, None]
        longest, more_pauses = _largest(self._samples[-1].paused_ns)
        flows, placed = self._flows(), np.diff([each.placed_bytes.sum() for each in self._samples])
        return Recording(
            step_ns=self._step_ns,
            steps=len(self._lengths),
            goodput_gbps=(8 * placed / self._lengths).round(3).tolist(),
            flows=flows,
            queues=queues,
            pauses=[self._pause(port, lane, paused[:, port, lane]) for port, lane in longest],
            spread=self._spread(paused.max(axis=2)),
            events=self._events,
            left_out={
                "flows": len(self._network.scenario.flows) - len(flows),
                "queues": more_queues,
                "pauses": more_pauses,
            },
            ladder=None,
        )

    def _series(self, name: str) -> np.ndarray:
        return np.array([getattr(each, name) for each in self._samples])

    def _flows(self) -> list[FlowSeries]:
        placed = np.diff([each.placed_bytes[:MAX_SERIES] for each in self._samples], axis=0)
        marks, cnps, rates = self._series("signals").transpose(1, 2, 0)
        paced = self._network.control or self._network.w.dcqcn.enabled
        return [
            FlowSeries(
                name=flow.name,
                goodput_gbps=(8 * placed[:, number] / self._lengths).round(3).tolist(),
                rate_gbps=[
                    None if math.isnan(rate) else round(rate, 3) for rate in rates[number, 1:].tolist()
                ]
                if paced
                else None,
                marks=np.diff(marks[number]).astype(int).tolist(),
                cnps=np.diff(cnps[number]).astype(int).tolist(),
            )
            for number, flow in enumerate(self._network.scenario.flows[:MAX_SERIES])
        ]

    def _queues(self) -> tuple[list[QueueSeries], int]:
        network, ports = self._network, self._network.w.ports.rows
        held, queued = self._series("held")[1:], self._series("queued")[1:]
        shown = (network.graph.owners != NONE)[:, None] & (not network.w.rules.infiniband)
        deepest, more = _largest(np.array([held.max(axis=0), queued.max(axis=0) * shown]))
        found = []
        for side, port, lane in deepest:
            end, own = network.graph.ends[port], network.lanes[port, lane]
            queue = QueueSeries(
                device=end.device,
                port=end.port,
                lane=network.fit.lanes[lane],
                side=("input", "output")[side],
                bytes=(BLOCK_BYTES * (held, queued)[side][:, port, lane]).tolist(),
                lossless=bool(network.w.classes[lane].lossless),
            )
            if not side:  # A dynamic limit falls as the lane fills. This is where the two would meet.
                shared = (ports.shared[port] - held[:, port].sum(axis=1) + held[:, port, lane]).clip(0)
                limit = np.maximum((own.reserved + own.alpha * shared) / (1 + own.alpha), own.reserved)
                queue.limit = (BLOCK_BYTES * np.ceil(limit)).astype(int).tolist()
            elif ports.mark_chance[port] >= 0:
                queue.kmin, queue.kmax = (
                    BLOCK_BYTES * int(each[port]) for each in (ports.mark_low, ports.mark_high)
                )
            found.append(queue)
        return found, more

    def _pause(self, port: int, lane: int, shares: np.ndarray) -> PauseSeries:
        network, fabric = self._network, self._network.scenario.fabric
        assert isinstance(fabric, Ethernet)
        end, classes = network.graph.ends[port], fabric.classes
        return PauseSeries(
            device=end.device,
            port=end.port,
            priority=next(each for each in classes.lossless if classes.lane(each) == network.fit.lanes[lane]),
            by=asdict(network.graph.links[end].far(end)),
            frames=int(network.lanes.pauses[port, lane]),
            paused_ns=round(float(self._samples[-1].paused_ns[port, lane]), 1),
            share=shares.round(3).tolist(),
            intervals=None,
        )

    def _spread(self, shares: np.ndarray) -> list[SpreadSeries]:
        graph = self._network.graph
        tiers = np.append(graph.tiers + 1, 0)[graph.owners].astype(int)  # A host's owner is the last entry.
        return [
            SpreadSeries(
                tier=tier,
                ports=int((tiers == tier).sum()),
                paused=shares[:, tiers == tier].sum(axis=1).round(2).tolist(),
            )
            for tier in np.unique(tiers[shares.any(axis=0)]).tolist()[:MAX_SERIES]
        ]


def _largest(values: np.ndarray) -> tuple[list[list[int]], int]:
    """The indices of the `MAX_SERIES` largest that are not 0, and how many more there are."""
    order = np.argsort(-values, axis=None, kind="stable")[: np.count_nonzero(values)]
    return np.transpose(np.unravel_index(order[:MAX_SERIES], values.shape)).tolist(), len(order[MAX_SERIES:])
