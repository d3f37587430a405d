"""The command line that `make sim` calls."""

import argparse
import os
import secrets
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from verbena.models.spec.limits import ParameterError
from verbena.sim.cli.common import Status
from verbena.sim.errors import InputError, ToolError
from verbena.sim.toolchain import progress
from verbena.testbench.runner import regression, report
from verbena.testbench.runner.cases import Case, discover, select
from verbena.testbench.runner.simulator import Result, Verdict

JUNIT = "results.xml"


def parser(folder: Path) -> argparse.ArgumentParser:
    """The options that `make sim` and `make waves` share."""
    parser = argparse.ArgumentParser(description="Runs cocotb benches under Verilator.")
    parser.add_argument("--test", default="", help="ids of tests, or parts of them, with commas between")
    parser.add_argument("--seed", default="1", help="a number, or `random`")
    parser.add_argument("--preset", help="run the benches on this preset")
    parser.add_argument("--jobs", default=str(len(os.sched_getaffinity(0))), help="tests to run at once")
    parser.add_argument("--out", type=Path, default=folder, help="the folder for the results")
    parser.add_argument("--package", default="verbena.testbench", help="where to look for benches")
    return parser


def _number(name: str, text: str, lowest: int) -> int:
    if not text.isdecimal() or int(text) < lowest:
        raise InputError(f"{name} is {text!r}; it must be a whole number from {lowest} up")
    return int(text)


def simulate(cases: list[Case], options: argparse.Namespace) -> list[Result]:
    """Runs the cases and reports on them."""
    seed = secrets.randbelow(10**6) if options.seed == "random" else _number("the seed", options.seed, 0)
    jobs = _number("the number of jobs", options.jobs, 1)
    finished = count(1)

    def tell(result: Result) -> None:
        progress(f"[{next(finished)}/{len(cases)}] {result.verdict} {result.case.id} {result.seconds:.1f} s")

    results = regression.run(cases, options.out, seed=seed, waves=options.waves, jobs=jobs, tell=tell)
    report.write_junit(results, seed, options.out / JUNIT)
    report.print_summary(results, seed)
    print(f"seed {seed}; results in {options.out / JUNIT}", flush=True)
    return results


def status(results: list[Result]) -> Status:
    return Status.FAULTY if any(result.verdict == Verdict.FAILED for result in results) else Status.GOOD


def guarded(run: Callable[[argparse.Namespace], Status], options: argparse.Namespace) -> Status:
    try:
        return run(options)
    except (InputError, ParameterError, ToolError) as error:
        progress(str(error))
        return Status.UNUSABLE


def _run(options: argparse.Namespace) -> Status:
    if not options.list:
        (options.out / JUNIT).unlink(missing_ok=True)  # An earlier pass must not outlive this run's failure.
    cases = select(discover(options.package, options.preset), options.test)
    if options.list:
        print("\n".join(case.id for case in cases))
        return Status.GOOD
    return status(simulate(cases, options))


def main(argv: Sequence[str] | None = None) -> Status:
    options = parser(Path("build/sim"))
    options.add_argument("--waves", action="store_true", help="write an FST file for each test")
    options.add_argument("--list", action="store_true", help="only list the tests")
    return guarded(_run, options.parse_args(argv))
