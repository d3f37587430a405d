"""Things that take time, and how much of them lies between any two times."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from verbena.sim.scenario.results import Window

Floats = NDArray[np.float64]


class Series:
    """Amounts that follow one another, each spread evenly over the time that it took."""

    def __init__(self) -> None:
        self.starts, self.ends, self._amounts = array("d"), array("d"), array("d")

    def add(self, start_ns: float, end_ns: float, amount: float) -> None:
        self.starts.append(start_ns)
        self.ends.append(end_ns)
        self._amounts.append(amount)

    def between(self, edges_ns: Sequence[float] | Floats) -> Floats:
        """The amount from each of these times to the next."""
        edges = np.asarray(edges_ns, float)
        if not self.starts:
            return np.zeros(len(edges) - 1)
        starts, ends, amounts = np.array(self.starts), np.array(self.ends), np.array(self._amounts)
        last = (starts.searchsorted(edges) - 1).clip(min=0)
        to_come = ((ends[last] - edges) / (ends - starts)[last]).clip(0, 1) * amounts[last]
        return np.diff(amounts.cumsum()[last] - to_come)

    def total(self, start_ns: float, end_ns: float) -> float:
        return float(self.between([start_ns, end_ns])[0])

    def rate(self, window: Window) -> float:
        """In a nanosecond."""
        return self.total(window.start_ns, window.end_ns) / (window.end_ns - window.start_ns)


class Pauses:
    """When one priority of a port was to be paused."""

    def __init__(self) -> None:
        self.frames = 0
        self.intervals: list[list[float]] = []

    def ask(self, at_ns: float, time_ns: float) -> None:
        """The new time replaces the one running."""
        self.frames += 1
        if self.covers(at_ns):
            self.intervals[-1][1] = at_ns + time_ns
        elif time_ns:
            self.intervals.append([at_ns, at_ns + time_ns])

    def covers(self, at_ns: float) -> bool:
        """Whether the last pause is not yet over."""
        return bool(self.intervals) and at_ns <= self.intervals[-1][1]


def paused(pauses: Iterable[Pauses]) -> Series:
    """The time for which any of them lasted."""
    series, covered_ns = Series(), 0.0
    for start_ns, end_ns in sorted(interval for each in pauses for interval in each.intervals):
        if end_ns > (start_ns := max(start_ns, covered_ns)):
            series.add(start_ns, end_ns, end_ns - start_ns)
            covered_ns = end_ns
    return series
