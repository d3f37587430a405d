"""Line, branch and toggle coverage, on a design small enough to work out by hand."""

import ctypes
from pathlib import Path

import pytest
from amaranth.hdl import Fragment

from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.transport.states import QpStates
from verbena.models.spec.presets import PRESETS
from verbena.sim.engines import native
from verbena.sim.toolchain import Design
from verbena.sim.toolchain.verilog import to_verilog
from verbena.testbench.coverage.code import sample
from verbena.testbench.coverage.code.builder import HDL, Builder
from verbena.testbench.coverage.code.countable import countable
from verbena.testbench.coverage.code.places import Places
from verbena.testbench.coverage.code.probes import BLOCK, Probes, pins_of
from verbena.testbench.coverage.code.tally import ModelTally, source_ways

HERE = Path(sample.__file__).resolve().parent
SOURCE = Path(sample.__file__).read_text()
EVERY_WAY = {"outer block", "outer skipped", "mux true", "mux false", "inner block", "empty block"}


def label(line, kind):
    return f"{SOURCE.splitlines()[line - 1].rpartition('# ')[2]} {kind}"


def ways_of(root, make):
    places = Places(root)
    with places.noted():
        fragment = Fragment.get(component := make(), None)
    return {way for probe in Probes(fragment, pins_of(component), places).ways for way in probe["ways"]}


def test_each_block_and_each_side_of_a_mux_is_a_way():
    assert {label(way.calls[0].line, way.kind) for way in ways_of(HERE, sample.Sample)} == EVERY_WAY


def test_an_idiom_counts_for_its_user_and_a_step_is_one_block_at_either_width():
    text = (HDL / "transport/states.py").read_text().splitlines()
    narrow, wide = (
        {
            way.calls
            for way in ways_of(HDL, lambda name=name: QpStates(PRESETS[name], 1, 1))
            if way.kind == BLOCK
        }
        for name in ("roce10", "roce100")
    )
    by_line = {
        text[calls[0].line - 1].split("(")[0].strip(): calls
        for calls in narrow & wide
        if "states" in calls[0].file
    }
    assert [call.file for call in by_line["outbox"]] == ["transport/states.py", "stream/flow.py"]
    assert len(by_line["with visit.step"]) == len(by_line["with visit.Elif"]) == 1


def test_next_values_move_into_the_clocked_blocks():
    plain = to_verilog(Fifo(8, 4), "fifo")
    prepared = countable(plain)
    assert "always @*" in plain
    assert "always @*" not in prepared
    assert "if (_always" not in prepared
    assert sorted(line for line in prepared.splitlines() if "<=" in line) == sorted(
        line for line in plain.splitlines() if "<=" in line
    )


class Chip:
    """One instance of a model, through the functions of top.h."""

    def __init__(self, path):
        pointer, self._size = ctypes.c_void_p, ctypes.c_size_t()
        table = ctypes.cast(
            ctypes.CFUNCTYPE(pointer)(("design", ctypes.CDLL(path)))(), ctypes.POINTER(pointer)
        )
        text, size = ctypes.c_char_p, ctypes.POINTER(ctypes.c_size_t)
        shapes = [
            (pointer,),
            (None, pointer),
            (pointer, pointer, text, ctypes.c_int),
            (None, pointer),
            (pointer, pointer, text, size),
        ]
        opened, self._close, add, self._eval, self._pin = (
            ctypes.CFUNCTYPE(*shape)(table[number]) for number, shape in enumerate(shapes)
        )
        self._family = opened()
        self._top = add(self._family, b"sample", 1)

    def set(self, **pins):
        for name, value in pins.items():
            address = self._pin(self._top, name.encode(), self._size)
            ctypes.memmove(address, value.to_bytes(self._size.value, "little"), self._size.value)
        self._eval(self._top)

    def cycle(self, **pins):
        self.set(clk=0, **pins)
        self.set(clk=1)

    def close(self):
        self._close(self._family)


@pytest.mark.thorough
def test_only_what_meets_a_clock_edge_out_of_reset_counts():
    builder, sources = Builder(HERE), [Path(native.__file__).with_name(name) for name in ("top.cpp", "top.h")]
    chip = Chip(str(builder(Design("sample", sample.Sample), sources, shared=True)))
    chip.cycle(rst=1, go=1, value=1 << 79)
    chip.cycle(rst=0, go=0, pick=0)  # The Mux is false, but its statement is not active.
    chip.set(go=1)
    chip.cycle(go=1, pick=1, value=0b101)
    chip.cycle(value=0b001)
    chip.close()

    (model,) = builder.models
    tally = ModelTally(model.legend())
    takers = {way: ["trial"] for way in tally.add(model.take())}
    ways = source_ways([tally], takers, {"sample.py": SOURCE})
    missed = {(label(way["line"], way["kind"]), way["built"]) for way in ways if not way["trials"]}
    assert missed == {("inner block", True), ("mux false", True), ("spare block", False)}
    assert len(ways) == len(EVERY_WAY) + 1
    assert [(each["hit"], each["total"]) for each in tally.registers() if each["name"] == "kept"] == [
        (3, 160)
    ]
    assert tally.points("branch") == {"hit": 10, "total": 10}  # Verilator's own points are not so strict.
    assert not model.take().any()
