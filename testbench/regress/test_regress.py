"""`make regress`, scaled down and on the model."""

import pytest

from verbena.models.wire import Packet
from verbena.sim.cli.common import Status
from verbena.testbench.hca.case import BUILDS
from verbena.testbench.hca.rig import rigged
from verbena.testbench.regress import runs
from verbena.testbench.regress.command import main
from verbena.testbench.regress.largest import write_largest

SMALL = [
    "--engine",
    "model",
    "--preset",
    "roce10",
    "--messages",
    "200",
    "--bytes",
    "10000001",
    "--seeds",
    "2",
]


@pytest.mark.parametrize("preset", ["roce10", "ib10"])
def test_every_run_is_done_and_listed(capsys, preset):
    assert main([*SMALL, "--preset", preset, "--test", "random,largest,soak"]) is Status.GOOD
    out, err = capsys.readouterr()
    assert [line.split()[:3] for line in out.splitlines()[2:-1]] == [
        ["random", "1", "passed"],
        ["random", "2", "passed"],
        ["largest", "1", "passed"],
        ["soak", "1", "passed"],
    ]
    assert "[4/4] passed soak" in err


def test_a_scenario_leaves_its_reports_and_one_that_shows_nothing_fails(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main(["--engine", "model", "--test", "pfc-deadlock,slow-receiver"]) is Status.FAULTY
    out = capsys.readouterr().out
    assert "rerun  make regress TEST=slow-receiver SEED=1\n" in out
    assert "1 passed and 1 failed, on model\n" in out
    assert len(list(tmp_path.glob("build/regress/pfc-deadlock/*/report.html"))) == 2


def test_a_failure_says_how_to_repeat_it_and_the_rest_go_on(capsys, monkeypatch):
    def fails_once(options, seed, progress):
        assert seed != 7, "a byte is wrong"
        return "", 0

    monkeypatch.setitem(runs.RUNS, "random", fails_once)
    assert main([*SMALL, "--test", "random", "--seed", "7"]) is Status.FAULTY
    out = capsys.readouterr().out
    assert "a byte is wrong" in out
    assert "rerun  make regress TEST=random SEED=7 PRESET=roce10 MESSAGES=200 SEEDS=1\n" in out
    assert "1 passed and 1 failed" in out


@pytest.mark.parametrize(
    ("option", "value", "complaint"),
    [
        ("--test", "sock", "there is no run 'sock'"),
        ("--bytes", str(2**31 + 1), "from 1 to 2147483648"),
        ("--qps", "65", "roce10 has only 64"),
    ],
)
def test_bad_options_are_named(capsys, option, value, complaint):
    with pytest.raises(SystemExit) as stop:
        main([*SMALL, option, value])
    assert stop.value.code == Status.UNUSABLE
    assert complaint in capsys.readouterr().err


def test_one_wrong_byte_in_a_long_message_is_found():
    def spoil(packet: Packet):
        return packet.replace(payload=bytes([packet.payload[0] ^ 1]) + packet.payload[1:])

    with pytest.raises(AssertionError, match=f"byte {300 * 4096} is wrong"):  # noqa: PT012
        with rigged("model", BUILDS["roce10"], rtl="") as rig:
            rig.wire.rewrite(spoil, sender=rig.a, skip=300)
            write_largest(rig, 3 << 20, lambda fraction: None)
