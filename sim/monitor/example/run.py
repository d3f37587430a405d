"""Builds responder.v and runs bench.py on it, with cocotb's own runner. The status is 1 if the test fails."""

import argparse
import sys
from pathlib import Path

from verbena.sim.errors import ToolError
from verbena.sim.monitor import use_verilator

HERE = Path(__file__).resolve().parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", type=int, choices=range(4), default=0, help="see responder.v")
    parser.add_argument("--sim", default="verilator", help="a simulator that cocotb knows, such as icarus")
    options = parser.parse_args()
    try:
        from cocotb_tools.runner import get_results, get_runner
    except ImportError:
        parser.error("this needs cocotb: pip install 'cocotb~=2.1'")
    try:
        build_args = use_verilator() if options.sim == "verilator" else []
        runner = get_runner(options.sim)
    except (ToolError, ValueError) as error:
        parser.error(str(error))

    runner.build(
        sources=[HERE / "responder.v"],
        hdl_toplevel="responder",
        parameters={"FAULT": options.fault},
        build_args=build_args,
        build_dir=HERE / "build" / options.sim,
        timescale=("1ns", "1ps"),
        always=True,
    )
    tests, failures = get_results(runner.test(test_module="bench", hdl_toplevel="responder"))
    return int(failures > 0 or not tests)


if __name__ == "__main__":
    sys.exit(main())
