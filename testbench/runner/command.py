"""The command line that `make sim` calls."""

import argparse
import os
import secrets
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from verbena.models.spec.presets import ParameterError
from verbena.sim.cli.common import Status
from verbena.sim.errors import InputError, ToolError
from verbena.sim.toolchain import progress
from verbena.testbench.runner import regression, report
from verbena.testbench.runner.cases import discover, select
from verbena.testbench.runner.simulator import Result, Verdict


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m verbena.testbench.runner", description="Runs cocotb benches.")
    parser.add_argument("--test", default="", help="ids of tests, or parts of them, with commas between")
    parser.add_argument("--seed", default="1", help="a number, or `random`")
    parser.add_argument("--preset", help="run the benches on this preset")
    parser.add_argument("--waves", action="store_true", help="write an FST file for each test")
    parser.add_argument("--list", action="store_true", help="only list the tests")
    parser.add_argument("--jobs", default=str(len(os.sched_getaffinity(0))), help="tests to run at once")
    parser.add_argument("--out", type=Path, default=Path("build/sim"), help="the folder for the results")
    parser.add_argument("--package", default="verbena.testbench", help="where to look for benches")
    return parser


def _number(name: str, text: str, lowest: int) -> int:
    if not text.isdecimal() or int(text) < lowest:
        raise InputError(f"{name} is {text!r}; it must be a whole number from {lowest} up")
    return int(text)


def _run(options: argparse.Namespace) -> Status:
    junit = options.out / "results.xml"
    if not options.list:
        junit.unlink(missing_ok=True)  # An earlier run's pass must not outlive this run's failure.
    seed = secrets.randbelow(10**6) if options.seed == "random" else _number("the seed", options.seed, 0)
    jobs = _number("the number of jobs", options.jobs, 1)
    cases = select(discover(options.package, options.preset), options.test)
    if options.list:
        print("\n".join(case.id for case in cases))
        return Status.GOOD

    finished = count(1)

    def tell(result: Result) -> None:
        progress(f"[{next(finished)}/{len(cases)}] {result.verdict} {result.case.id} {result.seconds:.1f} s")

    results = regression.run(cases, options.out, seed=seed, waves=options.waves, jobs=jobs, tell=tell)
    report.write_junit(results, seed, junit)
    report.print_summary(results, seed)
    print(f"seed {seed}; results in {junit}")
    return Status.FAULTY if any(result.verdict == Verdict.FAILED for result in results) else Status.GOOD


def main(argv: Sequence[str] | None = None) -> Status:
    try:
        return _run(_parser().parse_args(argv))
    except (InputError, ParameterError, ToolError) as error:
        progress(str(error))
        return Status.UNUSABLE
