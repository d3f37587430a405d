"""The command line that `make coverage` calls."""

import argparse
import json
import os
import time
from concurrent.futures import as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from verbena.sim.cli.common import Status, print_table
from verbena.sim.errors import ToolError
from verbena.sim.sweep.workers import workers
from verbena.sim.toolchain import progress
from verbena.testbench.arguments import pattern
from verbena.testbench.coverage import optional
from verbena.testbench.coverage import results as merging
from verbena.testbench.coverage.page import render
from verbena.testbench.coverage.results import percent
from verbena.testbench.coverage.running import run
from verbena.testbench.coverage.selection import chosen
from verbena.testbench.coverage.store import Store
from verbena.testbench.hca import case

_PROGRESS_SECONDS = 20
_INTERRUPTED = 130
BUILDS = (*case.BUILDS, *optional.BUILDS)


def _presets(text):
    names = list(BUILDS) if text == "all" else text.split(",")
    for name in names:
        if name not in BUILDS:
            raise argparse.ArgumentTypeError(
                f"there is no build {name!r}; choose from {', '.join(BUILDS)}, or all"
            )
    return names


def _jobs(text):
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1024")
    return int(text)


def _parser():
    parser = argparse.ArgumentParser("make coverage", description="Measures what the directed cases cover.")
    add = parser.add_argument
    add("--test", type=pattern, metavar="REGEX", help="only the trials whose DESIGN/CASE-BUILD has a match")
    add(
        "--preset",
        type=_presets,
        metavar="LIST",
        help="every case at these builds, with commas between, or all",
    )
    add("--jobs", type=_jobs, default=len(os.sched_getaffinity(0)), metavar="N", help="trials to run at once")
    add(
        "--out",
        type=Path,
        default=Path("build/coverage"),
        metavar="DIR",
        help="for the report and the records",
    )
    return parser


def _gather(trials, store, jobs):
    """Each trial's record, from the store or from a run."""
    records = {str(trial): record for trial in trials if (record := store.record(trial))}
    missing = [trial for trial in trials if str(trial) not in records]
    progress(f"{len(records)} of {len(trials)} trials are on record, and {len(missing)} are to run")
    told = time.monotonic()
    with workers(jobs, None) as executor:
        running = {executor.submit(run, str(trial)): trial for trial in missing}
        for future in as_completed(running):
            trial, (record, legends) = running.pop(future), future.result()
            store.add(trial, record, legends)
            records[str(trial)] = record
            if record["error"]:
                print(f"\nFAILED {trial}\n{record['error']}", flush=True)
            if time.monotonic() > told + _PROGRESS_SECONDS:
                told = time.monotonic()
                progress(f"[{len(records)}/{len(trials)}] {trial}")
    return records


def _summarise(results):
    def shown(share):
        return f"{percent(share)} of {share['total']:,}"

    counts = [(table["title"], table["counts"]) for table in results["tables"]]
    print_table(
        ["functional bins", ">hit", ">missed", ">excluded", ">excluded but hit"],
        [(title, *each.values()) for title, each in (*counts, ("All", results["totals"]["bins"]))],
    )
    print()
    kinds = ("line", "branch", "toggle")
    rows = [(f"Verilog of {each['name']}", each["trials"], each) for each in results["builds"]]
    rows.append(("Amaranth source, all builds", results["passed"], results["totals"]))
    print_table(
        ["code", ">trials", *(f">{kind}" for kind in kinds)],
        [(name, trials, *(shown(shares[kind]) for kind in kinds)) for name, trials, shares in rows],
    )
    print("", *results["faults"] or ["Every goal is met."], sep="\n")


def main(argv=None):
    parser = _parser()
    options = parser.parse_args(argv)
    if not (trials := chosen(options.test, options.preset)):
        parser.error("no trial fits --test and --preset")
    try:
        store, sources = Store(options.out / "records"), merging.rtl_sources()
        results = merging.merged(_gather(trials, store, options.jobs), store.legend, sources)
        (options.out / "coverage.json").write_text(json.dumps(results) + "\n")
        (page := options.out / "index.html").write_text(render(results, sources), encoding="utf-8")
    except (ToolError, OSError, BrokenProcessPool) as error:
        progress(str(error))
        return Status.UNUSABLE
    except KeyboardInterrupt:
        progress("interrupted; the same command goes on from here")
        return _INTERRUPTED
    _summarise(results)
    print(f"The report is {page}")
    return Status.FAULTY if results["faults"] else Status.GOOD
