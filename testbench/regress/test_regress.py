"""`make regress`, scaled down and on the model."""

import json
import os
import runpy
import signal
import threading
import time
from xml.etree import ElementTree

import pytest

from verbena.models.spec.codes import WrOpcode
from verbena.models.wire import CaptureReader, Packet
from verbena.sim.cli.common import Status
from verbena.testbench.hca.case import BUILDS
from verbena.testbench.hca.rig import rigged
from verbena.testbench.regress import command, runs, store
from verbena.testbench.regress.largest import write_largest
from verbena.testbench.traffic import Bench

SMALL = "--engine model --jobs 1 --preset roce10,ib10 --messages 100 --bytes 3000001 --seeds 2"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def regress(options):
    return command.main([*SMALL.split(), *options.split()])


def verdicts(out=runs.OUT):
    listed = json.loads((out / "results.json").read_text())["runs"]
    return [(run["test"], run["preset"], run["seed"], run["verdict"], run.get("text")) for run in listed]


def test_seeds_take_turns_at_the_presets_and_long_runs_are_done_at_each(capsys):
    assert regress("--test random,largest,soak") is Status.GOOD
    assert [each[:4] for each in verdicts()] == [
        ("random", "ib10", 1, "passed"),
        ("random", "roce10", 2, "passed"),
        *((test, preset, 1, "passed") for test in ("largest", "soak") for preset in ("roce10", "ib10")),
    ]
    out, err = capsys.readouterr()
    assert "6 passed and 0 failed, on model\n" in out
    assert "[6/6] passed soak-ib10-1" in err


def test_a_run_that_is_too_short_is_made_longer():
    def cycles(options):
        regress(f"--test random --seeds 1 --messages 20 {options}")
        return json.loads((runs.OUT / "results.json").read_text())["runs"][0]["cycles"]

    assert cycles(f"--cycles {(short := cycles('')) + 1}") > short


def test_a_scenario_leaves_its_reports_and_one_that_shows_nothing_fails(capsys, tmp_path):
    assert regress("--test pfc-deadlock,slow-receiver") is Status.FAULTY
    out = capsys.readouterr().out
    assert "rerun  make regress TEST=slow-receiver SEED=1\n" in out
    assert "1 passed and 1 failed, on model\n" in out
    assert len(list(tmp_path.glob("build/regress/pfc-deadlock/*/report.html"))) == 2


@pytest.fixture
def seeds_run(monkeypatch):
    """Seed 7 fails, and Ctrl-C comes during seed 9."""

    def stand_in(run, tell):
        seeds.append(run.seed)
        assert run.seed != 7, "a byte <&\x01> is wrong"
        if seeds == [7, 8, 9]:
            raise KeyboardInterrupt
        return "", 0

    monkeypatch.setitem(runs.RUNS, "random", stand_in)
    return (seeds := [])


def test_a_failure_says_how_to_repeat_it_and_the_rest_go_on(capsys, seeds_run):
    assert regress("--test random --seed 7") is Status.FAULTY
    rerun = "make regress TEST=random SEED=7 PRESET=ib10 MESSAGES=100 SEEDS=1"
    out = capsys.readouterr().out
    assert f"rerun  {rerun}\n" in out
    assert "1 passed and 1 failed" in out
    failed, passed = ElementTree.parse(runs.OUT / "results.xml").iter("testcase")
    assert (failed.get("classname"), failed.get("name"), failed[0].get("message")) == (
        "random@ib10",
        "seed 7",
        rerun,
    )
    assert "a byte <&?> is wrong" in failed.findtext("failure")
    assert not len(passed)


def test_only_what_has_passed_on_the_same_code_is_not_done_again(capsys, seeds_run, monkeypatch):
    options = "--test random --seed 7 --seeds 4"
    assert regress(options) == 128 + signal.SIGINT
    assert [each[3] for each in verdicts()] == ["failed", "passed", "not done", "not done"]
    assert "2 are not done" in capsys.readouterr().out
    assert regress(options) is Status.FAULTY
    assert seeds_run[3:] == [7, 9, 10]
    next(runs.OUT.glob("passed/random-ib10-9-*")).write_text("{")
    regress(options)
    assert seeds_run[6:] == [7, 9]
    regress(f"{options} --messages 101")
    monkeypatch.setattr(store, "code_digest", lambda: "edited")
    regress(options)
    assert seeds_run[8:] == [7, 8, 9, 10] * 2


def test_a_failure_is_shrunk_to_a_case_that_fails_alike(capsys, monkeypatch):
    """The stand-in for a fault is a check that objects to any READ."""
    sound = Bench._finish

    def finish(bench):
        assert not bench.tally.opcodes[WrOpcode.RDMA_READ], "a READ"
        sound(bench)

    monkeypatch.setattr(Bench, "_finish", finish)
    assert regress("--test random --seed 3 --seeds 1 --messages 40") is Status.FAULTY
    folder = runs.OUT / "cases/random-ib10-3"
    assert "random-ib10-3 is shrunk from 40 messages to 1 messages" in capsys.readouterr().out
    assert "AssertionError: a READ" in (folder / "failure.txt").read_text()
    assert "faults=" not in (folder / "case.py").read_text()
    with CaptureReader(folder / "capture.pcapng") as capture:
        assert len(list(capture)) >= 2
    case = runpy.run_path(str(folder / "case.py"))["test_case"]
    with pytest.raises(AssertionError, match="a READ"):
        case()
    monkeypatch.setattr(Bench, "_finish", sound)
    case()


def test_failures_are_alike_if_they_differ_only_in_numbers():
    def signature(text):
        with pytest.raises(ValueError, match="node") as raised:
            raise ValueError(text)
        return runs.signature(raised.value)

    first = signature("node a, cycle 7: PSN 0x1f is late\nmore")
    assert first == signature("node b, cycle 1,234: PSN 0xabc is late")
    assert first != signature("node a, cycle 7: PSN 0x1f is early")


@pytest.mark.thorough
def test_a_cluster_gives_the_same_verdicts_though_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    options, local, remote = "--test random --seeds 12", tmp_path / "local", tmp_path / "remote"
    assert regress(f"{options} --jobs 2 --out {local}") is Status.GOOD
    where = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **where) as cluster:

        def kill():
            while not any(remote.glob("passed/*")):
                time.sleep(0.01)
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
            done_before.extend(remote.glob("passed/*"))

        done_before = []
        threading.Thread(target=kill, daemon=True).start()
        assert regress(f"{options} --scheduler {cluster.scheduler_address} --out {remote}") is Status.GOOD
    assert 0 < len(done_before) < 12
    assert verdicts(remote) == verdicts(local)


def test_a_worker_with_other_code_refuses():
    with pytest.raises(RuntimeError, match="differs from this one"):
        command._on_worker("another", print)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--test sock", "there is no run 'sock'"),
        ("--test random --preset roce10,rose", "there is no preset 'rose'"),
        (f"--bytes {2**31 + 1}", "from 1 to 2147483648"),
        ("--test soak --qps 65", "roce10 has only 64"),
        ("--test hostile", "runs only on the RTL"),
    ],
)
def test_bad_options_are_named(capsys, options, complaint):
    with pytest.raises(SystemExit) as stop:
        regress(options)
    assert stop.value.code == Status.UNUSABLE
    assert complaint in capsys.readouterr().err


def test_one_wrong_byte_in_a_long_message_is_found():
    def spoil(packet: Packet):
        return packet.replace(payload=bytes([packet.payload[0] ^ 1]) + packet.payload[1:])

    with pytest.raises(AssertionError, match=f"byte {300 * 4096} is wrong"):  # noqa: PT012
        with rigged("model", BUILDS["roce10"], rtl="") as rig:
            rig.wire.rewrite(spoil, sender=rig.a, skip=300)
            write_largest(rig, 3 << 20, lambda fraction: None)
