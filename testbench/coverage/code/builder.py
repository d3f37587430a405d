"""Builds the models that count their coverage, and collects what they have counted."""

import ctypes
import json
from pathlib import Path

import numpy as np

from verbena import hdl
from verbena.sim.toolchain import build
from verbena.testbench.coverage.code.counters import take_list
from verbena.testbench.coverage.code.probed import Probed

HDL = Path(hdl.__file__).resolve().parent

_FLAGS = ("--coverage-line", "--coverage-toggle", "--inline-mult", "0")
_COUNTING = Path(__file__).with_name("counting.cpp")


class Model:
    """One design's library."""

    def __init__(self, path, probed):
        self.name, self._probed = probed.folder.name, probed
        self._library = library = ctypes.CDLL(str(path))
        library.coverage_points.restype = ctypes.c_char_p
        library.coverage_counters.restype = ctypes.c_size_t
        library.coverage_raised.restype = ctypes.POINTER(ctypes.c_uint8)
        self._raised = np.ctypeslib.as_array(library.coverage_raised(), (library.coverage_counters(),))

    def take(self):
        """Which counters the instances that have closed since the last call had raised."""
        raised = self._raised.astype(bool)
        self._raised[:] = 0
        return raised

    def legend(self):
        """What the counters mean: the probes' JSON, and Verilator's `points`."""
        points = json.loads(self._library.coverage_points())
        meanings = json.loads((self._probed.folder / "probes.json").read_text())
        return meanings | {"points": points, "counters": len(self._raised)}


class Builder:
    """For `built_by`. `models` has what it has built."""

    def __init__(self, root=HDL):
        self.models, self._root = [], root

    def __call__(self, design, sources, **options):
        probed = Probed(design, self._root)
        top = next(source for source in sources if source.name == "top.cpp")
        generated = {"top.inc": top.read_text(), "probes.v": (probed.folder / "probes.v").read_text()}
        sources = [_COUNTING, *(source for source in sources if source != top)]
        path = build(probed, sources, generated=generated, flags=_FLAGS, revise=take_list, **options)
        self.models.append(Model(path, probed))
        return path
