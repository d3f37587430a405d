"""The command line that `make regress` calls."""

import signal
from collections import defaultdict
from concurrent.futures import as_completed
from contextlib import contextmanager

from verbena.sim.cli.common import Status, print_table
from verbena.sim.errors import InputError, ToolError
from verbena.sim.sweep.workers import workers
from verbena.sim.toolchain import progress
from verbena.testbench.regress import options as command_line
from verbena.testbench.regress.published import EXPERIMENTS
from verbena.testbench.regress.runs import Result, perform
from verbena.testbench.regress.shrinking import CASE, shrink
from verbena.testbench.regress.store import Store, code_digest

MOST_SHRUNK = 4


def _on_worker(code, function, *arguments):
    if code_digest() != code:
        raise ToolError("a worker's Verbena differs from this one; install the same, and start it again")
    return function(*arguments)


@contextmanager
def _crew(jobs, scheduler):
    """Gives a function that calls another with each value of a dict, and yields the keys and results.

    Where a worker died, or the call was lost some other way, the result is the exception.
    """
    if jobs == 1 and not scheduler:
        yield lambda function, calls: ((key, function(*call)) for key, call in calls.items())
        return

    def each(function, calls):
        keys = {
            executor.submit(_on_worker, code_digest(), function, *call): key for key, call in calls.items()
        }
        for future in as_completed(keys):
            error = InterruptedError("the scheduler has gone") if future.cancelled() else future.exception()
            if isinstance(error, ToolError):
                raise error
            yield keys[future], error or future.result()

    with workers(jobs, scheduler) as executor:
        yield each


def _do(runs, results, store, each):
    for run, result in each(perform, {run: (run,) for run in runs if run not in results}):
        if not isinstance(result, Result):
            progress(f"{run} is lost: {result!r}")
            continue
        results[run] = result
        store.keep(run, result)
        verdict = "passed" if result.passed else "FAILED"
        progress(f"[{len(results)}/{len(runs)}] {verdict} {run}, {result.seconds:.0f} s")
        if not result.passed:
            print(f"\nFAILED {run}\n{result.text}  rerun  {run.command}\n", flush=True)


def _shrink(runs, results, store, each):
    """The first failure of each kind."""
    firsts = {}
    for run in runs:
        if run in results and results[run].play:
            firsts.setdefault(results[run].signature, run)
    calls = {run: (results[run].play, wanted) for wanted, run in list(firsts.items())[:MOST_SHRUNK]}
    if calls:
        progress(f"shrinking {', '.join(map(str, calls))}")
    for run, shrunk in each(shrink, calls):
        if isinstance(shrunk, BaseException):
            progress(f"{run} could not be shrunk: {shrunk!r}")
            continue
        folder = store.keep_case(run, shrunk.files)
        print(f"{run} is shrunk from {results[run].play.size} to {shrunk.size}, in {folder}")
        print(f"  rerun  .venv/bin/pytest {folder / CASE}\n", flush=True)


def _summarise(runs, results):
    groups = defaultdict(list)
    for run in filter(results.get, runs):
        groups[run.test, run.preset or ""].append(results[run])
    rows = []
    for group, own in groups.items():
        passed, cycles = sum(each.passed for each in own), sum(each.cycles for each in own)
        figures = f"{cycles:,}" if cycles else "", f"{sum(each.seconds for each in own):.0f}"
        rows.append(
            [*group, passed, len(own) - passed, *figures, own[0].text if len(own) == passed == 1 else ""]
        )
    print_table(["run", "preset", ">passed", ">failed", ">cycles", ">seconds", ""], rows)
    engines = sorted({run.engine if run.test not in EXPERIMENTS else "fabric" for run in runs})
    passed = sum(each.passed for each in results.values())
    print(f"{passed} passed and {len(results) - passed} failed, on {' and '.join(engines)}")
    if left := len(runs) - len(results):
        print(f"{left} are not done; the same command does them")
    return Status.GOOD if passed == len(runs) else Status.FAULTY


def main(argv=None):
    options, runs = command_line.parse(argv)
    try:
        store = Store(options.out)
    except OSError as error:
        progress(f"cannot write to {options.out}: {error.strerror}")
        return Status.UNUSABLE
    results, status = {run: found for run in runs if (found := store.find(run))}, None
    if results:
        progress(
            f"{len(results):,} of the {len(runs):,} runs have passed on this code, says {store.path}/passed"
        )
    try:
        if left := len(runs) - len(results):
            with _crew(min(options.jobs, left), options.scheduler) as each:
                _do(runs, results, store, each)
                _shrink(runs, results, store, each)
    except (InputError, ToolError) as error:
        progress(str(error))
        status = Status.UNUSABLE
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    store.finish(runs, results)
    verdict = _summarise(runs, results)
    return status or verdict
