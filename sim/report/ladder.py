"""A short run's packets, as arrows between the devices. Each has a row, so time is not to scale."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from verbena.sim.report import text
from verbena.sim.report.layout import neighbours
from verbena.sim.report.run import Json, Run
from verbena.sim.report.shapes import Arrow

ROW_PX = 18

_TIMES_PX, _RAILS_PX = 80, 600
_NARROWEST_PX, _WIDEST_PX = 52, 170
_FLOW_CELLS = 20


@dataclass(frozen=True)
class Rail:
    name: str
    label: str
    x: float


@dataclass(frozen=True)
class Rung:
    arrow: Arrow
    time: str
    label: str
    detail: str


@dataclass(frozen=True)
class Ladder:
    rails: list[Rail]
    rungs: list[Rung]
    labels_x: float
    width: float
    height: float


def ladder(run: Run) -> Ladder | None:
    if not run.recording or not (packets := run.recording["ladder"]):
        return None
    names = _in_order(run, packets)
    pitch = min(max(_RAILS_PX / len(names), _NARROWEST_PX), _WIDEST_PX)
    xs = {name: _TIMES_PX + pitch * (index + 0.5) for index, name in enumerate(names)}
    times = [packet["start_ns"] for packet in packets] + [max(packet["end_ns"] for packet in packets)]
    rungs = [
        Rung(
            Arrow(
                complex(xs[packet["from"]], ROW_PX * (row + 1)),
                complex(xs[packet["to"]], ROW_PX * (max(_row_at(times, packet["end_ns"]), row) + 1)),
                f"flow {run.colour(packet['flow'])}" if packet["kind"] == "data" else packet["kind"],
                f"{packet['from']} to {packet['to']}, arrives at {packet['end_ns'] / 1000:,.3f} µs",
            ),
            time=f"{packet['start_ns'] / 1000:,.3f}",
            label=packet["label"] + " CE" * packet["marked"],
            detail=f"{packet['bytes']:,} B  {text.clipped(packet['flow'] or '', _FLOW_CELLS)}",
        )
        for row, packet in enumerate(packets)
    ]
    labels_x = _TIMES_PX + pitch * len(names)
    return Ladder(
        rails=[Rail(name, text.clipped(name, int(pitch / text.CELL_PX) - 1), x) for name, x in xs.items()],
        rungs=rungs,
        labels_x=labels_x,
        width=labels_x + max(text.width_px(f"{rung.label}  {rung.detail}  ") for rung in rungs),
        height=ROW_PX * (len(packets) + 2),
    )


def _in_order(run: Run, packets: Sequence[Json]) -> list[str]:
    """Each switch has the hosts that send on its left, and its other hosts on its right."""
    graph = neighbours((packet["from"], packet["to"]) for packet in packets)
    kinds = {device["name"]: device["kind"] for device in run.results["devices"] if device["name"] in graph}
    switches = {name: index for index, name in enumerate(kinds) if kinds[name] == "switch"}
    sources = {flow["source"] for flow in run.flows}

    def place(name: str) -> tuple[int, int]:
        if name in switches:
            return switches[name], 0
        return switches.get(graph[name][0], 0), -1 if name in sources else 1

    return sorted(kinds, key=place)


def _row_at(times: Sequence[float], ns: float) -> float:
    """Between the rows of the packets that left before and after."""
    if not (after := bisect_left(times, ns)):
        return 0
    return after - (times[after] - ns) / (times[after] - times[after - 1])
