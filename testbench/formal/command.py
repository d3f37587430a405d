"""The command line of `make formal`, and its table."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from verbena.sim.cli.common import Status, print_table
from verbena.sim.errors import InputError, ToolError
from verbena.sim.toolchain import progress
from verbena.testbench.formal.proof import all_proofs
from verbena.testbench.formal.running import TASKS, run, tools


def main(argv=None):
    parser = argparse.ArgumentParser("make formal")
    parser.add_argument("--test", default="", help="parts of proofs' names, with commas between")
    parser.add_argument("--out", type=Path, default=Path("build/formal"), help="for the logs and traces")
    options = parser.parse_args(argv)
    try:
        return _prove(_chosen(options.test), options.out)
    except (InputError, ToolError, OSError) as error:
        progress(str(error))
        return Status.UNUSABLE


def _chosen(wanted):
    proofs, parts = all_proofs(), wanted.split(",")
    for part in parts:
        if not any(part in name for name in proofs):
            raise InputError(f"no proof matches {part!r}; choose from {', '.join(proofs)}")
    return [proof for name, proof in proofs.items() if any(part in name for part in parts)]


def _prove(proofs, out):
    tools()
    outcomes, pool = {}, ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        jobs = {pool.submit(run, proof, task, out): (proof.name, task) for proof in proofs for task in TASKS}
        for job in as_completed(jobs):
            outcome = outcomes[jobs[job]] = job.result()
            verdict = "as due" if outcome.good else f"WRONG: {outcome.detail}"
            progress(
                f"[{len(outcomes)}/{len(jobs)}] {' '.join(jobs[job])}, {outcome.seconds:.0f} s, {verdict}"
            )
    finally:
        pool.shutdown(cancel_futures=True)

    rows = []
    for proof in proofs:
        holds, covers, broken = each = [outcomes[proof.name, task] for task in TASKS]
        extent = f"for {proof.depth} cycles" if proof.method == "bounded" else "always"
        verdicts = (
            extent if holds.good else "NO",
            "yes" if covers.good else "NO",
            "yes" if broken.good else "NO",
        )
        rows.append((proof.name, *verdicts, f"{sum(outcome.seconds for outcome in each):.0f}"))
    print_table(["proof", "holds", "covers reached", "fault found", ">seconds"], rows)
    wrong = {key: outcome for key, outcome in outcomes.items() if not outcome.good}
    for (name, task), outcome in wrong.items():
        print(f"FAILED {name} {task}: {outcome.detail}; its traces are under {out / name / task}")
    return Status.FAULTY if wrong else Status.GOOD
