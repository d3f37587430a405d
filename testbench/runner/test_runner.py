"""The runner, on a bench that fails in every way that a bench can."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from verbena.testbench.waves import layout_of

BLOCK = """
from amaranth import Module
from amaranth.lib.wiring import Component, In, Out

class Delay(Component):
    i: In(8)
    o: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.o.eq(self.i)
        return m
"""

BENCH = """
import os, random, time
import cocotb
from cocotb.triggers import ClockCycles
from toy.block import Delay
from verbena.sim.toolchain import Design
from verbena.testbench.runner import Bench, params, start

def design(p):
    return Design("delay", Delay)

def broken(p):
    return Design("delay", Delay, "an argument too many")

BENCHES = [
    Bench(design, "roce100", skip=["hangs"]),
    Bench(design, "roce10", name="brief", overrides={"qps": 4}, only=["hangs"], timeout=3),
    Bench(broken, "roce10", name="broken", overrides={"qps": 4}, only=["passes"]),
]

@cocotb.test()
async def passes(dut):
    await start(dut)
    dut.i.value = params().beat_bytes
    await ClockCycles(dut.clk, 2)
    assert dut.o.value == params().width // 8

@cocotb.test()
async def fails(dut):
    await start(dut)
    raise AssertionError(f"drew {random.getrandbits(64)}")

@cocotb.test()
async def exits_early(dut):
    os._exit(0)

@cocotb.test()
async def hangs(dut):
    time.sleep(600)

@cocotb.test(skip=True)
async def is_skipped(dut):
    pass
"""


@pytest.fixture
def sim(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    for name, text in {"__init__": "", "block": BLOCK, "tb_delay": BENCH}.items():
        (package / f"{name}.py").write_text(text)

    def run(*arguments):
        command = [sys.executable, "-m", "verbena.testbench.runner", "--package", "toy", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def test_every_kind_of_failure_is_reported(sim, tmp_path):
    assert sim().returncode == 1
    records = ElementTree.parse(tmp_path / "build/sim/results.xml").iter("testcase")
    outcomes = {(r.get("classname"), r.get("name")): [(c.tag, c.text) for c in r] for r in records}
    assert outcomes.pop(("delay@roce100", "passes")) == []
    assert outcomes.pop(("delay@roce100", "is_skipped")) == [("skipped", None)]
    causes = {
        ("delay@roce100", "fails"): "drew",
        ("delay@roce100", "exits_early"): "gave no result",
        ("delay@brief", "hangs"): "hung",
        ("delay@broken", "passes"): "TypeError",
    }
    assert outcomes.keys() == causes.keys()
    for case, [(tag, text)] in outcomes.items():
        assert tag == "failure"
        assert causes[case] in text


def test_the_printed_command_repeats_a_failure_with_waves(sim, tmp_path):
    def line_with(word, run):
        return next(line for line in run.stdout.splitlines() if word in line)

    first = sim("--test", "fails", "--seed", "random", "--preset", "roce10")
    words = dict(word.split("=", 1) for word in shlex.split(line_with("rerun", first))[3:])
    assert words["WAVES"] == "1"
    again = sim("--test", words["TEST"], "--preset", words["PRESET"], "--seed", words["SEED"], "--waves")
    ports = layout_of(tmp_path / line_with("waves:", again).split()[1])["ports"]
    assert {name.partition(".")[2]: width for name, width in ports.items()} == {
        "clk": 1,
        "rst": 1,
        "i": 8,
        "o": 8,
    }
    other = sim("--test", words["TEST"], "--preset", words["PRESET"], "--seed", words["SEED"] + "1")
    assert (
        line_with("Error: drew", first) == line_with("Error: drew", again) != line_with("Error: drew", other)
    )


def test_a_passing_selection_succeeds(sim):
    assert sim("--test", "passes@roce100").returncode == 0


def test_a_preset_moves_only_the_benches_without_overrides(sim):
    listed = sim("--list", "--preset", "roce10").stdout.split()
    assert {name.partition("@")[2] for name in listed} == {"roce10", "brief", "broken"}
    listed = sim("--list", "--preset", "roce100").stdout.split()
    assert {name.partition("@")[2] for name in listed} == {"roce100"}


def test_a_bench_of_a_switch_has_a_switchs_parameters_and_presets(sim, tmp_path):
    bench = BENCH.replace('"roce100", skip', '"ib10", of="switch", skip')
    (tmp_path / "toy/tb_delay.py").write_text(bench.replace("params().beat_bytes", "params().ports * 2"))
    assert sim("--test", "passes@ib10").returncode == 0
    assert "delay.passes@ib100" in sim("--list", "--preset", "ib100").stdout.split()
    listed = sim("--list", "--preset", "roce10").stdout.split()
    assert {name.partition("@")[2] for name in listed} == {"brief", "broken"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--test", "passes,pases"], "did you mean passes?"),
        (["--preset", "roce1"], "no preset 'roce1'"),
        (["--seed", "x"], "the seed is 'x'"),
    ],
)
def test_bad_arguments_are_refused(sim, arguments, cause):
    run = sim(*arguments)
    assert run.returncode == 2
    assert cause in run.stderr


def test_a_test_that_no_build_runs_is_refused(sim, tmp_path):
    (tmp_path / "toy/tb_delay.py").write_text(BENCH.replace('only=["hangs"]', 'only=["fails"]'))
    run = sim("--list")
    assert run.returncode == 2
    assert "none of BENCHES runs hangs" in run.stderr


def test_the_bench_in_the_manual_passes(sim, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/simulation.md").read_text()
    (tmp_path / "toy/tb_fifo.py").write_text(re.search(r"(?s)```python\n(.*?)```", manual)[1])
    run = sim("--test", "starts_empty@w128")
    assert run.returncode == 0, run.stdout
