"""Each flow's latency, from its median out to its worst."""

from dataclasses import dataclass

from verbena.sim.report import text
from verbena.sim.report.charts import HEADROOM, Axis, Chart, Trace, area, stairs
from verbena.sim.report.run import Run

PERCENTILES = {
    "p50": "latency_p50_ns",
    "p90": "latency_p90_ns",
    "p99": "latency_p99_ns",
    "p99.9": "latency_p999_ns",
    "max": "latency_max_ns",
}
MOST_FLOWS = 256

_GROUP_WIDTH, _BAR_WIDTH = 0.76, 0.3
"""The most of a percentile's room that all bars take, and that one does."""
_LINEAR_RATIO = 20
_ENOUGH_MESSAGES = 1000


@dataclass(frozen=True)
class Latency:
    x: Axis
    chart: Chart
    remarks: list[str]


def latency(run: Run) -> Latency | None:
    measured = [flow for flow in run.flows if flow["latency_max_ns"] is not None]
    if not measured:
        return None
    measured.sort(key=lambda flow: (run.colour(flow["name"]), -flow["latency_max_ns"]))
    flows = {flow["name"]: [flow[key] for key in PERCENTILES.values()] for flow in measured[:MOST_FLOWS]}
    least, most = min(map(min, flows.values())), max(map(max, flows.values()))
    if least and most > _LINEAR_RATIO * least:
        y = Axis.decades(least, most)
    else:
        y = Axis.linear(HEADROOM * most, text.TIME_UNITS, 5)
    x = Axis(-0.5, len(PERCENTILES) - 0.5, dict(enumerate(PERCENTILES)))
    width = min(_GROUP_WIDTH / len(flows), _BAR_WIDTH)
    traces = []
    for index, (name, times) in enumerate(flows.items()):
        left = width * (index - len(flows) / 2)
        bars = (
            stairs([x.share(n + left), x.share(n + left + width)], [y.share(ns)])
            for n, ns in enumerate(times)
        )
        traces.append(Trace(name, f"flow solid {run.colour(name)}", "".join(map(area, bars))))
    keys = {name: f"flow {colour}" for name, colour in run.colours.items() if name in flows}
    remarks = []
    if len(measured) > len(flows):
        remarks.append(f"{text.counted(len(measured) - len(flows), 'faster flow')} left out.")
    if any(flow["messages"] < _ENOUGH_MESSAGES for flow in measured):
        remarks.append(f"With fewer than {_ENOUGH_MESSAGES:,} messages, a flow's p99.9 is about its worst.")
    return Latency(x, Chart("From post to completion", y, traces, 160, keys), remarks)
