"""The example, copied and run as a user would."""

import os
import subprocess
import sys

import pytest
from cocotb_tools.runner import get_results, get_runner

from verbena.sim.pcap import judges
from verbena.sim.pcap.check import check


def python(*arguments):
    # Under pytest, cocotb's runner would keep its results elsewhere and judge them itself.
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False
    )


@pytest.fixture
def folder(tmp_path):
    assert python("-m", "verbena.sim.monitor", tmp_path / "example").returncode == 0
    return tmp_path / "example"


def test_the_good_design_passes_and_any_port_can_be_watched(folder):
    """One test, since the second part borrows the build."""
    done, build = python(folder / "run.py"), folder / "build/verilator"
    assert done.returncode == 0, done.stdout + done.stderr
    with judges.model() as judge:
        counts = check(build / "port.pcap", judge).counts
    assert (counts.icrc_ok, counts.icrc_bad) == (19, 1)

    results = get_runner("verilator").test(
        "verbena.testbench.sim.monitor.attached", "responder", hdl_toplevel_lang="verilog", build_dir=build
    )
    assert get_results(results) == (10, 0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "[ack-corrupt] at "),
        pytest.param(2, "[nak-repeated] at ", marks=pytest.mark.thorough),
        pytest.param(3, "[icrc] at ", marks=pytest.mark.thorough),
    ],
)
def test_a_faulty_design_fails_and_is_told_why(folder, fault, message):
    done = python(folder / "run.py", "--fault", str(fault))
    assert done.returncode == 1
    assert message in done.stdout, done.stdout + done.stderr


def test_a_copy_overwrites_nothing(tmp_path):
    done = python("-m", "verbena.sim.monitor", tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "File exists" in done.stderr
