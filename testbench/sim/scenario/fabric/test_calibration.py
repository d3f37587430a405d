"""The fabric engine against the RTL."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from verbena.models.fabric import timing
from verbena.models.spec.presets import PRESETS
from verbena.sim.cli import main
from verbena.sim.scenario.calibration import comparison, delays

QUICK = ("slow-reads", "slow-permutation", "ib-slow-ring", "small-reads", "parking-lot")


@pytest.mark.parametrize(
    "preset", [pytest.param(name, marks=[pytest.mark.thorough] * ("100" in name)) for name in PRESETS]
)
def test_the_delays_have_not_drifted_from_the_rtls(preset):
    stored, measured = timing.stored()[preset], delays.measure(preset)
    assert not delays.drifted(measured, stored), f"the RTL has {measured}; run: verbena calibrate --write"
    assert delays.drifted(replace(measured, answer=stored.answer + 2), stored) == ["answer"]


def test_the_command_says_whether_they_have_drifted_and_writes_them(monkeypatch, tmp_path, capsys):
    def run(*options):
        return main(["calibrate", "--preset", "ib10", *options]), capsys.readouterr().out.splitlines()[-1]

    stored = timing.stored()["ib10"]
    monkeypatch.setattr(timing, "FILE", copy := Path(shutil.copy(timing.FILE, tmp_path)))
    monkeypatch.setattr(delays, "measure", lambda _: stored)
    assert run() == (0, "The fabric engine's agree with these.")
    monkeypatch.setattr(delays, "measure", lambda _: replace(stored, answer=999))
    assert run() == (1, "The fabric engine's have drifted for ib10. --write gives it these.")
    assert run("--write") == (0, f"The fabric engine now has these, in {copy}.")
    written = json.loads(copy.read_text())
    assert (written["ib10"]["answer"], written.keys()) == (999, PRESETS.keys())


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name, marks=[pytest.mark.thorough] * (case.name not in QUICK))
        for case in comparison.CASES
    ],
)
def test_both_engines_agree(case):
    verdict = comparison.compare(case)
    assert verdict.agrees, verdict
    assert not replace(verdict, finish_ns=(100, 111)).agrees
