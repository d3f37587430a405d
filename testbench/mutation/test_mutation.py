"""The parts of a mutation run, without its builds."""

import ast
import os
import sys

import pytest
from amaranth.hdl import Fragment, Module
from amaranth.sim import Simulator

from verbena.hdl.stream import fifo
from verbena.sim.cli.common import Status
from verbena.testbench.mutation import command, designs
from verbena.testbench.mutation.equivalents import equivalents
from verbena.testbench.mutation.hunt import HANGS, Outcome, SoundDesignError, apart, sift
from verbena.testbench.mutation.sites import all_mutants, sites

SOURCE = """
def block(m, a, b):
    with m.If(a & ~b):
        m.d.sync += [a.eq(1), copy(b, last=0, size=Mux(a, b + 2, a < b))]
"""


def mutants(source):
    return [mutant for site in sites(ast.parse(source), "block.py") for mutant in site.mutants]


def test_each_kind_of_slip_is_found():
    assert [(each.right, each.wrong) for each in mutants(SOURCE)] == [
        *(("a & ~b", wrong) for wrong in ("0", "1", "a", "~b")),
        ("~b", "b"),
        ("a.eq(1)", "a.eq(0)"),
        ("last=0", "last=1"),
        *(("Mux(a, b + 2, a < b)", wrong) for wrong in ("b + 2", "a < b")),
        ("b + 2", "b - 2"),
        ("a < b", "a <= b"),
    ]


def test_a_name_outlasts_an_edit_elsewhere():
    names = [each.name for each in mutants(SOURCE)]
    assert len(set(names)) == len(names)
    assert [each.name for each in mutants(f"def other(a, b):\n    return a < b\n{SOURCE}")][1:] == names


def test_every_equivalent_mutant_is_still_in_the_source():
    for name, claim in equivalents().items():
        mutant = all_mutants().get(name)
        assert mutant, f"{name} is gone from {claim['file']}"
        assert (mutant.file, mutant.right, mutant.wrong) == (claim["file"], claim["right"], claim["wrong"])
        assert claim["why"]


@pytest.mark.parametrize(("on", "level"), [(0b00, 3), (0b01, 0), (0b10, 0)])
def test_a_mutant_acts_only_when_it_is_selected(monkeypatch, on, level):
    def selector(name, o_on, **parameters):
        m = Module()
        m.d.comb += o_on.eq(on)
        return Fragment.get(m, None)

    async def push_three(context):
        context.set(queue.i.valid, 1)
        await context.tick().repeat(3)
        assert context.get(queue.level) == level

    monkeypatch.setattr(designs, "Instance", selector)
    slips = {
        (each.right, each.wrong): name
        for name, each in all_mutants().items()
        if each.file == "stream/fifo.py"
    }
    names = slips["push != pop", "push == pop"], slips["~self.level[-1]", "self.level[-1]"]
    queue = designs._mutated(fifo.__name__, "Fifo", (8, 4), {}, names, "")
    simulator = Simulator(queue)
    simulator.add_clock(1e-6)
    simulator.add_testbench(push_three)
    simulator.run()
    assert sys.modules[fifo.__name__] is fifo


def attempts(deadly, hangs=()):
    def attempt(names, patience_s):
        tried.append(names)
        return Outcome(HANGS if {*names} & {*hangs} else "wrong" if {*names} & {*deadly} else None, 1)

    return attempt, (tried := [])


def test_a_case_that_catches_none_runs_once():
    attempt, tried = attempts("")
    assert (sift(attempt, tuple("abcdef")), len(tried)) == ({}, 1)


def test_each_catch_is_of_a_mutant_alone():
    attempt, tried = attempts("be", hangs="f")
    assert sift(attempt, tuple("abcdef")) == {"b": "wrong", "e": "wrong", "f": HANGS}
    assert {("b",), ("e",), ("f",), ()} <= {*tried}


def test_two_that_fail_only_together_are_not_caught():
    assert sift(lambda names, patience_s: Outcome("wrong" if len(names) > 1 else None), ("a", "b")) == {}


def test_a_case_that_fails_by_itself_catches_nothing():
    with pytest.raises(SoundDesignError, match="broken"):
        sift(lambda names, patience_s: Outcome("broken"), ("a",))


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("action", "symptom"),
    [
        (lambda: None, None),
        (lambda: int("x"), "ValueError: invalid literal for int() with base 10: 'x'"),
        (lambda: os._exit(3), "the simulator ends with status 3"),
        (spin, HANGS),
    ],
)
def test_whatever_a_mutant_does_the_run_goes_on(action, symptom):
    assert apart(action, 1).symptom == symptom


@pytest.mark.parametrize(
    ("verdicts", "status"),
    [
        (["caught"] * 19 + ["equivalent"], Status.GOOD),
        (["caught"] * 18 + ["equivalent"], Status.FAULTY),
        (["caught"] * 99 + ["SURVIVED"], Status.FAULTY),
        (["caught"] * 99 + ["NOT EQUIVALENT"], Status.FAULTY),
    ],
)
def test_enough_must_be_caught_and_the_rest_explained(verdicts, status):
    usual = dict.fromkeys(("name", "file", "line", "right", "wrong", "symptom"), "")
    results = [
        usual | {"verdict": each, "caught_by": each in ("caught", "NOT EQUIVALENT")} for each in verdicts
    ]
    assert command.judge(results, whole=True) is status
