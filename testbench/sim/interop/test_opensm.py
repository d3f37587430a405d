"""`verbena interop opensm`."""

import json
import os
from pathlib import Path

import pytest

from verbena.models.wire import CaptureReader
from verbena.sim.cli import main
from verbena.sim.interop import opensm, programs
from verbena.sim.subnet import performance
from verbena.sim.subnet.port_info import LinkInfo
from verbena.testbench.sim.processes import children

MISSING = [name for name in programs.PACKAGES if not programs.find(name)]
needs_tools = pytest.mark.skipif(
    bool(MISSING), reason=f"no {', '.join(MISSING)}; {programs.remedy(*MISSING)}"
)


def run(capsys, out, engine="model"):
    """The exit status, the JSON, and what each check that failed saw."""
    before = children()
    status = main(["interop", "opensm", "--out", str(out), "--engine", engine, "--json"])
    assert children() <= before
    result = json.loads(capsys.readouterr().out)
    return (
        status,
        result,
        {check["name"]: check["detail"] for check in result["checks"] if not check["passed"]},
    )


def replace_opensm(monkeypatch, folder, script):
    (path := folder / "opensm").write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@needs_tools
@pytest.mark.parametrize("engine", ["model", pytest.param("rtl", marks=pytest.mark.thorough)])
def test_opensm_manages_the_fabric(engine, capsys, tmp_path):
    out = tmp_path / "a folder; $(with) signs"
    status, result, failures = run(capsys, out, engine)
    assert (failures, status, result["passed"], result["failed"]) == ({}, 0, 11, 0)
    assert "SUBNET UP" in (out / "opensm.log").read_text()
    captures = list((out / "captures").iterdir())
    assert len(captures) == 6
    assert all(any(len(frame.data) > 4096 for frame in CaptureReader(path)) for path in captures)


@needs_tools
def test_agents_that_lie_are_caught(capsys, tmp_path, monkeypatch):
    true_info, true_counts = LinkInfo.get, performance._Tally.counts
    monkeypatch.setattr(LinkInfo, "get", lambda self: true_info(self) | {"width_active": 2})
    monkeypatch.setattr(
        performance._Tally, "counts", lambda *args: {name: n // 2 for name, n in true_counts(*args).items()}
    )
    status, _, failures = run(capsys, tmp_path)
    assert status == 1
    assert failures.keys() >= {"ibnetdiscover", "iblinkinfo", "path records", "perfquery"}
    assert "RC transfer" not in failures


@needs_tools
@pytest.mark.parametrize(
    ("script", "cause"),
    [("exit 3", "ended with status 3"), ("trap '' TERM; exec sleep 60", "no SUBNET UP after 20 us")],
)
def test_a_manager_that_dies_or_hangs_is_a_failure(script, cause, capsys, tmp_path, monkeypatch):
    replace_opensm(monkeypatch, tmp_path, script)
    monkeypatch.setattr(opensm, "_TIMEOUT_NS", 20_000 if "sleep" in script else 5e6)
    status, result, failures = run(capsys, tmp_path / "out")
    assert (status, result["passed"]) == (1, 0)
    assert cause in failures["subnet up"]


@needs_tools
def test_only_an_earlier_runs_files_are_replaced(capsys, tmp_path, monkeypatch):
    replace_opensm(monkeypatch, tmp_path, "exit 3")
    (dump := tmp_path / "ibnetdiscover.txt").write_text("of a real fabric")
    assert main(["interop", "opensm", "--out", str(tmp_path), "--engine", "model"]) == 2
    assert "ibnetdiscover.txt: no run wrote it" in capsys.readouterr().err
    dump.rename(tmp_path / "mine.txt")
    assert [run(capsys, tmp_path)[0] for _ in range(2)] == [1, 1]


def test_missing_tools_are_named_with_their_packages(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "find", lambda name: Path(name) if name == "opensm" else None)
    assert main(["interop", "opensm", "--out", str(tmp_path / "out")]) == 2
    assert (
        "libumad2sim.so not found; run `sudo apt install infiniband-diags libumad2sim0`"
        in capsys.readouterr().err
    )
    assert not (tmp_path / "out").exists()
    assert main(["doctor", "--json"]) == 0
    remedies = {tool["name"]: tool["remedy"] for tool in json.loads(capsys.readouterr().out)["tools"]}
    assert (remedies["opensm"], remedies["perfquery"]) == (None, "run `sudo apt install infiniband-diags`")


def test_an_ethernet_preset_is_refused(capsys, tmp_path):
    assert main(["interop", "opensm", "--out", str(tmp_path), "--preset", "roce10"]) == 2
    assert "needs an InfiniBand preset" in capsys.readouterr().err
