"""Runs many cases on all cores."""

import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from verbena.sim.errors import ToolError
from verbena.testbench.runner.cases import Case
from verbena.testbench.runner.simulator import Result, Verdict, build_simulator, run_case


def run(
    cases: list[Case], folder: Path, *, seed: int, waves: bool, jobs: int, tell: Callable[[Result], None]
) -> list[Result]:
    """One result for each case, in order. `tell` hears of each as it arrives."""
    folder.mkdir(parents=True, exist_ok=True)
    by_design = defaultdict(list)
    for case in cases:
        by_design[repr(case.bench.design(case.bench.params))].append(case)

    def attempt(case: Case, simulator: Path | str) -> Result:
        if case.test.skip:
            result = Result(case, Verdict.SKIPPED)
        elif isinstance(simulator, str):
            result = Result(case, Verdict.FAILED, simulator)
        else:
            result = run_case(case, simulator, folder, seed=seed, waves=waves)
        tell(result)
        return result

    # Amaranth is not made for threads, so builds stay on this one. Each overlaps the tests of those before.
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = {}
        for sharers in sorted(by_design.values(), key=len, reverse=True):
            simulator = _build(sharers[0], waves=waves)
            futures |= {case.id: pool.submit(attempt, case, simulator) for case in sharers}
        return [futures[case.id].result() for case in cases]
    finally:
        pool.shutdown(cancel_futures=True)


def _build(case: Case, *, waves: bool) -> Path | str:
    """The simulator, or why there is none. A design that does not build fails its own tests, not the rest."""
    try:
        return build_simulator(case.bench.design(case.bench.params), waves=waves)
    except ToolError as error:
        return str(error)
    except Exception:
        return traceback.format_exc()
