"""Verilog and compiled builds, and what makes them again."""

import ctypes
import subprocess
import sys

import pytest
from amaranth import Module, Signal
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.sim.errors import ToolError
from verbena.sim.toolchain import Design, build, to_verilog


class Tables(wiring.Component):
    i: In(stream.Signature(data.ArrayLayout(4, 2), always_ready=True))
    address: In(2)
    o: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.submodules.zeros = zeros = memory.Memory(shape=8, depth=4, init=[])
        m.submodules.last = last = memory.Memory(shape=8, depth=4, init=[0, 0, 0, 42])
        ports = [table.read_port(domain="comb") for table in (zeros, last)]
        pair, twin = Signal(data.StructLayout({"x": 4})), Signal(4, name="pair__x")
        m.d.comb += [port.addr.eq(self.address) for port in ports]
        m.d.comb += [pair.x.eq(self.i.payload[0]), twin.eq(1)]
        m.d.comb += self.o.eq(ports[0].data + ports[1].data + pair.x + twin)
        return m


HARNESS = """
#include "Vtop.h"
extern "C" int look_up(int address) { Vtop top; top.address = address; top.eval(); return top.o; }
"""


def test_verilog_has_plain_names_and_no_path_of_ours():
    text = to_verilog(Tables(), "tables")
    assert "\\" not in text
    assert "wire [7:0] last__read__data;" in text
    assert "module tables(\n  i__payload,\n  i__valid,\n  address,\n  o\n);" in text
    assert "/" not in text
    assert text.count("for (_row = 0; _row < 4;") == 1
    assert text == to_verilog(Tables(), "tables")


def test_a_library_runs_and_is_built_once(capsys):
    def library():
        return build(Design("tables", Tables), generated={"harness.cpp": HARNESS}, shared=True)

    path = library()
    assert [ctypes.CDLL(str(path)).look_up(address) for address in range(4)] == [1, 1, 1, 43]
    capsys.readouterr()
    assert library() == path
    assert capsys.readouterr().err == ""


def test_a_second_harness_shares_the_compiled_model(capsys):
    first = build(Design("tables", Tables), generated={"harness.cpp": HARNESS}, shared=True)
    capsys.readouterr()
    doubled = HARNESS.replace("return top.o", "return 2 * top.o")
    second = build(Design("tables", Tables), generated={"harness.cpp": doubled}, shared=True)
    assert [ctypes.CDLL(str(path)).look_up(3) for path in (first, second)] == [43, 86]
    assert "compiling" not in capsys.readouterr().err


class Rams(wiring.Component):
    address: In(4)
    write: In(1)
    o: Out(32)

    def elaborate(self, platform):
        m = Module()
        for half, width in enumerate((16, 100)):
            m.submodules[f"ram_{width}"] = ram = memory.Memory(shape=width, depth=16, init=[])
            write, read = ram.write_port(), ram.read_port(domain="comb")
            m.d.comb += [write.addr.eq(self.address), write.en.eq(self.write), read.addr.eq(self.address)]
            m.d.comb += self.o.word_select(half, 16).eq(read.data[-16:])
        return m


def test_noise_at_power_up_differs_from_row_to_row():
    harness = HARNESS.replace("Vtop top;", "Verilated::randReset(2); Verilated::randSeed(1); Vtop top;")
    library = ctypes.CDLL(str(build(Design("rams", Rams), generated={"harness.cpp": harness}, shared=True)))
    rows = [library.look_up(address) for address in range(16)]
    assert len({row & 0xFFFF for row in rows}) == len({row >> 16 for row in rows}) == 16


def test_a_failed_build_names_its_first_error():
    with pytest.raises(ToolError, match=r"harness\.cpp:1.*no good.*build\.log"):
        build(Design("tables", Tables), generated={"harness.cpp": "#error no good\n"}, shared=True)


@pytest.mark.parametrize("arguments", [(lambda: None,), (Tables, object())])
def test_a_design_that_the_cache_could_mistake_is_refused(arguments):
    with pytest.raises(ValueError, match="cannot be cached"):
        Design("tables", *arguments)


TOY = {
    "__init__": "",
    "unrelated": "",
    "value": "VALUE = 0x11",
    "middle": "from .value import VALUE",
    "top": """
from amaranth import Module
from amaranth.lib.wiring import Component, Out
from toy import middle

class Top(Component):
    o: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(middle.VALUE)
        return m
""",
}


def test_only_an_edit_to_what_a_design_imports_elaborates_it_again(tmp_path, monkeypatch):
    monkeypatch.setenv("VERBENA_CACHE", str(tmp_path / "cache"))
    (tmp_path / "toy").mkdir()
    script = "from verbena.sim.toolchain import *; from toy.top import Top; print(Design('t', Top).verilog())"

    def after(**edits):
        for name, text in edits.items():
            (tmp_path / "toy" / f"{name}.py").write_text(text)
        command = [sys.executable, "-B", "-c", script]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return "elaborating" in run.stderr, run.stdout.partition("8'h")[2][:2]

    assert after(**TOY) == (True, "11")
    assert after(unrelated="VALUE = 0") == (False, "11")
    assert after(value="VALUE = 0x22") == (True, "22")
