"""Each flow's latency, from its median out to its worst."""

from dataclasses import dataclass

from verbena.sim.report import text
from verbena.sim.report.charts import Axis, Chart, Trace, line
from verbena.sim.report.run import OTHERS, Run

PERCENTILES = {
    "p50": "latency_p50_ns",
    "p90": "latency_p90_ns",
    "p99": "latency_p99_ns",
    "p99.9": "latency_p999_ns",
    "max": "latency_max_ns",
}
MOST_FLOWS = 256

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
    measured.sort(key=lambda flow: (run.colour(flow["name"]) == OTHERS, -flow["latency_max_ns"]))
    flows = {flow["name"]: [flow[key] for key in PERCENTILES.values()] for flow in measured[:MOST_FLOWS]}
    least, most = min(map(min, flows.values())), max(map(max, flows.values()))
    if least and most > _LINEAR_RATIO * least:
        y = Axis.decades(least, most)
    else:
        y = Axis.linear(1.06 * most, text.TIME_UNITS, 5)
    x = Axis(0, len(PERCENTILES) - 1, dict(enumerate(PERCENTILES)))
    traces = [
        Trace(name, f"flow {run.colour(name)}", line((x.share(n), y.share(ns)) for n, ns in enumerate(times)))
        for name, times in reversed(flows.items())
    ]
    keys = {name: f"flow {colour}" for name, colour in run.colours.items() if name in flows}
    remarks = []
    if len(measured) > len(flows):
        remarks.append(f"{text.counted(len(measured) - len(flows), 'faster flow')} left out.")
    if any(flow["messages"] < _ENOUGH_MESSAGES for flow in measured):
        remarks.append(f"With fewer than {_ENOUGH_MESSAGES:,} messages, a flow's p99.9 is about its worst.")
    return Latency(x, Chart("From post to completion", y, traces, 200, keys), remarks)
