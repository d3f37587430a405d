"""Adds up the counters of many trials: for each model as Verilator counts, and for the source over all."""

from collections import defaultdict

import numpy as np

from verbena.testbench.coverage.code.probes import BLOCK, FALSE, TRUE
from verbena.testbench.coverage.code.sites import sites


class ModelTally:
    """How many trials have raised each of one model's counters."""

    def __init__(self, legend):
        self.legend, self.trials = legend, 0
        self._raised = np.zeros(legend["counters"], int)
        self._ports = {
            line: np.arange(counter, counter + 2 * bits)
            for counter, kind, file, line, _, bits in legend["points"]
            if kind == "toggle" and file == "probes.v"
        }
        self._ways = [
            (tuple(map(tuple, calls)), kind) for probe in legend["ways"] for calls, kind in probe["ways"]
        ]
        self._rises = self._counters([port for probe in legend["ways"] for port in probe["ports"]])[1::2]

    def add(self, raised):
        """Returns the ways that this trial took."""
        self._raised += raised
        self.trials += 1
        return {self._ways[index] for index in np.flatnonzero(raised[self._rises])}

    @property
    def ways(self):
        return set(self._ways)

    def points(self, kind):
        """Verilator's own points of a kind, "line" or "branch", in the design's Verilog."""
        counters = [row[0] for row in self.legend["points"] if row[1] == kind and row[2] != "probes.v"]
        return _share(self._raised[counters])

    def registers(self):
        """Each with its toggles. A bit has two, a rise and a fall."""
        for register in self.legend["registers"]:
            described = {key: value for key, value in register.items() if key != "ports"}
            yield described | _share(self._raised[self._counters(register["ports"])])

    def _counters(self, ports):
        return np.concatenate([np.zeros(0, int), *(self._ports[port] for port in ports)])


def _share(counts):
    return {"hit": int(np.count_nonzero(counts)), "total": len(counts)}


def source_ways(models, takers, sources):
    """Every way through `sources`, which gives each file's text. `takers` has the trials that took each."""
    ways = [
        _way(calls[0][:2], kind, [call[:2] for call in calls[1:]], takers.get((calls, kind), []), built=True)
        for calls, kind in sorted({way for model in models for way in model.ways})
    ]
    reached = defaultdict(set)
    for file, line in (each for model in models for each in model.legend["lines"]):
        reached[file].add(line)
    for file, text in sources.items():
        for site in sites(text):
            if reached[file].isdisjoint(site.lines):
                kinds = (BLOCK,) if site.is_block else (TRUE, FALSE)
                ways += [_way((file, site.lines.start), kind, [], [], built=False) for kind in kinds]
    return sorted(ways, key=lambda way: (way["file"], way["line"]))


def _way(place, kind, via, trials, built):
    return {
        "file": place[0],
        "line": place[1],
        "kind": kind,
        "via": [f"{file}:{line}" for file, line in via],
        "built": built,
        "trials": len(trials),
        "example": trials[0] if trials else None,
    }
