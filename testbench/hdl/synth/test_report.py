"""The counting rules, on netlists small enough to count by eye."""

from itertools import count

import pytest

from verbena.hdl.synth.netlist import REGISTER_MARK
from verbena.hdl.synth.report import analyse
from verbena.hdl.synth.xilinx import XCUP


class Sketch:
    """Writes Yosys's JSON."""

    def __init__(self):
        self.module = {"cells": {}, "netnames": {}, "ports": {}}
        self.nets = count(2)

    def cell(self, kind, outputs, name=None, **inputs):
        driven = {port: [next(self.nets) for _ in range(width)] for port, width in outputs.items()}
        self.module["cells"][name or f"${len(self.module['cells'])}"] = {
            "type": kind,
            "connections": inputs | driven,
            "port_directions": dict.fromkeys(inputs, "input") | dict.fromkeys(driven, "output"),
        }
        return driven

    def register(self, name, bits=("0",)):
        q = self.cell("FDRE", {"Q": 1}, D=list(bits))["Q"]
        self.module["netnames"][name] = {"bits": q, "attributes": {REGISTER_MARK: 1}}
        self.module["netnames"]["alias"] = {"bits": q, "attributes": {}}
        return q

    def luts(self, levels, bits):
        for _ in range(levels):
            bits = self.cell("LUT2", {"O": 1}, I0=["1"], I1=bits)["O"]
        return bits


@pytest.fixture
def sketch():
    return Sketch()


def test_carry_chains_and_wide_multiplexers_add_no_level_and_carry_only_upward(sketch):
    early, late = sketch.register("a.early"), sketch.luts(2, sketch.register("a.late"))
    sums = sketch.cell("CARRY4", {"O": 4, "CO": 4}, CI=["0"], DI=["0"] * 4, S=[*early, *late, "0", "0"])["O"]
    sketch.register("low.bit", sums[:1])
    sketch.register("high.bit", sketch.luts(1, sketch.cell("MUXF7", {"O": 1}, I0=sums[3:], S=early)["O"]))
    report = analyse(sketch.module, {}, XCUP)
    assert {block.name: block.path.levels for block in report.blocks} == {"a": 0, "high": 3, "low": 0}
    steps = ["a.late", "LUT2", "LUT2", "CARRY4", "MUXF7", "LUT2", "high.bit (pin D)"]
    assert (report.total.luts, report.total.path.steps) == (3, steps)


def test_lut_ram_costs_all_its_luts_and_only_its_read_address_passes_through(sketch):
    source = sketch.register("source")
    address, deep = sketch.luts(1, source), sketch.luts(5, source)
    word = sketch.cell("RAM64M8", {"DOA": 1}, "queue.ram.0.0", ADDRA=address, ADDRH=deep, DIA=deep)["DOA"]
    sketch.register("reader.word", word)
    shape = {"parameters": {"SIZE": "1000000", "WIDTH": "111", "WR_PORTS": "1"}}
    report = analyse(sketch.module, {"queue.ram": shape, "queue.other": shape}, XCUP)
    assert (report.total.luts, report.total.ram_luts) == (14, 8)
    assert {block.name: block.path.levels for block in report.blocks} == {"queue": 5, "reader": 2}
    assert [(m.rows, m.width, m.kind) for m in report.memories] == [(64, 7, "flip-flops"), (64, 7, "LUT RAM")]


def test_shared_logic_is_split_and_blocks_include_their_submodules(sketch):
    shared = sketch.luts(4, sketch.register("source"))
    sketch.register("a.inner.x", sketch.luts(1, shared))
    sketch.cell("RAMB18E2", {"DOUTADOUT": 1}, "b.table.0.0", ADDRARDADDR=shared)
    report = analyse(sketch.module, {}, XCUP)
    figures = {block.name: (block.luts, block.ffs, block.bram) for block in [report.total, *report.blocks]}
    assert figures == {"": (5, 2, 0.5), "a": (3, 1, 0), "a.inner": (3, 1, 0), "b": (2, 0, 0.5)}


def test_a_cell_of_unknown_cost_is_not_free(sketch):
    sketch.cell("URAM288", {})
    with pytest.raises(ValueError, match="URAM288"):
        analyse(sketch.module, {}, XCUP)
