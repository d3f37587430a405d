"""All that changes during a run, as charts on one time axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import fmean, median

import numpy as np

from verbena.models.spec.presets import MAX_MTU
from verbena.sim.report import text
from verbena.sim.report.charts import HEADROOM, Axis, Chart, Point, Trace, area, line, stairs
from verbena.sim.report.run import COLOURS, OTHERS, Json, Run, port_name

QUEUES_SHOWN, PAUSES_SHOWN = 3, 8
"""The rest are folded away."""

_FAR = 5
"""A threshold over so many times a queue's peak is left off its chart, or the queue would look empty."""
_SMOOTH_PACKETS, _SMOOTH_SHARE = 24, 0.05
"""Goodput is averaged over so many packets of a middling flow, but over no more of the run than this."""
_GBPS = {"Gb/s": 1}


@dataclass(frozen=True)
class Event:
    number: int
    at: float
    """A percentage of the time axis."""
    time: str
    text: str


@dataclass(frozen=True)
class Timeline:
    x: Axis
    window: tuple[float, float] | None
    """Percentages of the time axis."""
    events: list[Event]
    rates: list[Chart]
    queues: list[Chart]
    more_queues: list[Chart]
    pauses: list[Chart]
    more_pauses: list[Chart]
    signals: list[Chart]
    remarks: list[str]


def timeline(run: Run) -> Timeline | None:
    if not (recording := run.recording) or not recording["steps"] or not run.results["duration_ns"]:
        return None
    plot = _Plotter(run, recording)
    # An output's queue is the sum of its inputs', so by depth alone no input might be shown.
    firsts = {queue["side"]: queue for queue in reversed(recording["queues"])}.values()
    queues = [plot.queue(each) for each in sorted(recording["queues"], key=lambda each: each not in firsts)]
    pauses = [plot.pause(each) for each in recording["pauses"]]
    signals = [plot.counts("ECN marks received", "marks"), plot.counts("CNPs sent", "cnps")]
    window = run.results["window"]
    return Timeline(
        x=plot.x,
        window=window and (plot.percent(window["start_ns"]), plot.percent(window["end_ns"])),
        events=[
            Event(number, plot.percent(event["at_ns"]), text.time(event["at_ns"]), event["text"])
            for number, event in enumerate(recording["events"], 1)
        ],
        rates=[chart for chart in (plot.total(), plot.goodput(), plot.paced()) if chart],
        queues=queues[:QUEUES_SHOWN],
        more_queues=queues[QUEUES_SHOWN:],
        pauses=[*plot.spread(), *pauses[:PAUSES_SHOWN]],
        more_pauses=pauses[PAUSES_SHOWN:],
        signals=[chart for chart in signals if chart],
        remarks=_remarks(run, recording),
    )


def _remarks(run: Run, recording: Json) -> list[str]:
    remarks = [f"A step is {text.time(recording['step_ns'])}."]
    if window := run.results["window"]:
        remarks.append(
            f"Links and steady rates are measured in the shaded window, from {text.time(window['start_ns'])} "
            f"to {text.time(window['end_ns'])}."
        )
    nouns = {"flows": "flow", "queues": "queue", "pauses": "paused port"}
    if missing := [text.counted(n, nouns[key]) for key, n in recording["left_out"].items() if n]:
        remarks.append(f"Not recorded: {', '.join(missing)}.")
    return remarks


class _Plotter:
    def __init__(self, run: Run, recording: Json) -> None:
        self._run, self._recording = run, recording
        self._flows: list[Json] = recording["flows"]
        self.x = Axis.linear(run.results["duration_ns"], text.TIME_UNITS, 6)
        starts = (recording["step_ns"] * step for step in range(recording["steps"] + 1))
        self._edges = [min(self.x.share(ns), 1) for ns in starts]

    def percent(self, ns: float) -> float:
        return 100 * min(max(self.x.share(ns), 0), 1)

    def total(self) -> Chart | None:
        if not self._recording["left_out"]["flows"] or not (total := self._recording["goodput_gbps"]):
            return None
        y = Axis.linear(HEADROOM * max(total), _GBPS, 4)
        return Chart("Goodput of all flows", y, [Trace("all flows", "series c0", self._curve(total, y))], 100)

    def goodput(self) -> Chart | None:
        if not self._flows:
            return None
        span = self._steps_to_average()
        series = {flow["name"]: self._averaged(flow["goodput_gbps"], span) for flow in self._flows}
        # A sum says something only if the flows share a bottleneck.
        summed = 1 < len(series) == len(self._run.flows)
        summed &= len({flow["destination"] for flow in self._run.flows}) == 1
        total = np.sum(list(series.values()), axis=0).tolist()
        y = Axis.linear(HEADROOM * max(total if summed else map(max, series.values())), _GBPS, 5)
        traces, keys = self._by_flow(series, y), self._keys()
        if summed:
            traces.insert(0, Trace("all flows", "total", self._curve(total, y)))
            keys["all flows"] = "total"
        remark = f"mean over {text.time(span * self._recording['step_ns'])}" if span > 1 else ""
        return Chart("Goodput", y, traces, 150, keys, remark)

    def paced(self) -> Chart | None:
        series = {flow["name"]: flow["rate_gbps"] for flow in self._flows if flow["rate_gbps"]}
        rates = [rate for each in series.values() for rate in each if rate is not None]
        if not rates:
            return None
        y = Axis.linear(HEADROOM * max(rates), _GBPS, 4)
        return Chart("Paced rate", y, self._by_flow(series, y), 100, remark="blank while not paced")

    def queue(self, queue: Json) -> Chart:
        peak, steps = max(queue["bytes"]), len(queue["bytes"])
        thresholds = {
            (name, style): levels
            for name, style, levels in (
                ("Kmin", "kmin", [queue["kmin"]] * steps),
                ("Kmax", "kmax", [queue["kmax"]] * steps),
                (self._limit_name(queue), "limit", queue["limit"] or [None]),
            )
            if levels[0] is not None
        }
        near = [min(levels) for levels in thresholds.values() if min(levels) <= _FAR * peak]
        highest = [max(levels) for levels in thresholds.values() if max(levels) <= _FAR * peak]
        y = Axis.linear(HEADROOM * max(peak, 1, *near, *highest), text.SIZE_UNITS, 3, whole=True)
        traces, keys = [Trace("queue", "depth", area(self._samples(queue["bytes"], y)))], {}
        for (name, style), levels in thresholds.items():
            label = f"{name} {' to '.join(dict.fromkeys(map(text.size, (min(levels), max(levels)))))}"
            if min(levels) <= y.high:
                traces.append(Trace(name, f"threshold {style}", line(self._samples(levels, y))))
            keys[label if min(levels) <= y.high else f"{label}, off the chart"] = f"threshold {style}"
        title = f"{port_name(queue)} {queue['side']} queue, {self._run.lane_word} {queue['lane']}"
        return Chart(title, y, traces, 72, keys, f"peak {text.size(peak)}")

    def pause(self, pause: Json) -> Chart:
        if pause["intervals"] is None:
            trace = Trace("share of each step", "paused", area(stairs(self._edges, pause["share"])))
        else:
            spans = ([self.percent(ns) / 100 for ns in interval] for interval in pause["intervals"])
            trace = Trace("paused", "paused exact", "".join(area(stairs(span, [1])) for span in spans))
        title = f"{port_name(pause)} paused by {port_name(pause['by'])}"
        remark = (
            f"priority {pause['priority']}, {text.time(pause['paused_ns'])}, "
            f"{text.counted(pause['frames'], 'frame')}"
        )
        return Chart(title, Axis(0, 1, {}), [trace], 12, remark=remark)

    def spread(self) -> list[Chart]:
        """Only where the paused ports are too many to be shown one by one."""
        tiers = self._recording["spread"][:COLOURS]
        if not tiers or len(self._recording["pauses"]) <= PAUSES_SHOWN:
            return []
        y = Axis.linear(HEADROOM * max(max(tier["paused"]) for tier in tiers), {"ports": 1}, 3)
        names = [f"tier {each['tier']}" if each["tier"] else "hosts" for each in tiers]
        keys = {
            f"{name}, of {tier['ports']:,}": f"c{n}"
            for n, (name, tier) in enumerate(zip(names, tiers, strict=True))
        }
        traces = [
            Trace(name, f"series {style}", self._curve(tier["paused"], y))
            for (name, style), tier in zip(keys.items(), tiers, strict=True)
        ]
        return [Chart("Pause spread", y, traces, 100, keys, "paused at once")]

    def counts(self, title: str, key: str) -> Chart | None:
        """Stacked, with the first flow lowest."""
        layers, top = [], np.zeros(self._recording["steps"], int)
        for colour, group in groupby(self._flows, key=lambda flow: self._run.colour(flow["name"])):
            flows = list(group)
            if (added := np.sum([flow[key] for flow in flows], axis=0)).any():
                top = top + added
                layers.append((OTHERS if colour == OTHERS else flows[0]["name"], colour, top))
        if not layers:
            return None
        y = Axis.linear(HEADROOM * int(top.max()), {"per step": 1}, 2, whole=True)
        traces = [
            Trace(name, f"flow solid {colour}", area(stairs(self._edges, (level / y.high).tolist())))
            for name, colour, level in reversed(layers)
        ]
        whose = "for the flows recorded" if self._recording["left_out"]["flows"] else "in all"
        return Chart(title, y, traces, 52, remark=f"{top.sum():,} {whose}")

    def _limit_name(self, queue: Json) -> str:
        if not self._run.ethernet:
            return "credit ends at"
        return "pauses at" if queue["lossless"] else "drops at"

    def _keys(self) -> dict[str, str]:
        keys = {name: f"flow {colour}" for name, colour in self._run.colours.items()}
        if (others := len(self._flows) - len(keys)) > 0:
            keys[text.counted(others, "other flow")] = f"flow {OTHERS}"
        return keys

    def _steps_to_average(self) -> int:
        """An odd number. With few packets in a step, a flow's goodput would only show whose turn it was."""
        step_ns, sizes = self._recording["step_ns"], {flow["name"]: flow["size"] for flow in self._run.flows}
        packets = [
            step_ns * fmean(rates) / (8 * min(sizes[flow["name"]], MAX_MTU))
            for flow in self._flows
            if (rates := [rate for rate in flow["goodput_gbps"] if rate])
        ]
        wanted = _SMOOTH_PACKETS / median(packets) if packets else 1
        return int(min(wanted, _SMOOTH_SHARE * self._recording["steps"])) | 1

    def _averaged(self, values: Sequence[float], span: int) -> list[float]:
        lengths, around = np.diff(self._edges), np.ones(span)
        sums, times = (np.convolve(each, around, "same") for each in (lengths * values, lengths))
        return np.divide(sums, times, out=np.zeros_like(sums), where=times > 0).tolist()

    def _by_flow(self, series: Mapping[str, Sequence[float | None]], y: Axis) -> list[Trace]:
        traces = [
            Trace(name, f"flow {self._run.colour(name)}", self._curve(values, y))
            for name, values in series.items()
        ]
        return traces[::-1]

    def _curve(self, values: Sequence[float | None], y: Axis) -> str:
        """Through the middle of each step, and level out to the edges at its ends and gaps."""
        points: list[Point | None] = []
        around = [None, *values, None]
        for step, (start, end) in enumerate(pairwise(self._edges)):
            before, value, after = around[step : step + 3]
            if value is None:
                points.append(None)
                continue
            xs = [start] * (before is None) + [(start + end) / 2] + [end] * (after is None)
            points += [(x, y.share(value)) for x in xs]
        return line(points)

    def _samples(self, values: Sequence[int], y: Axis) -> list[Point]:
        """Each was taken at the end of its step."""
        return [(x, y.share(value)) for x, value in zip(self._edges[1:], values, strict=True)]
