"""The command line that `make mutate` calls."""

import argparse
import json
import re
import signal
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import asdict
from pathlib import Path

from verbena.sim.cli.common import Status, print_table
from verbena.sim.cli.waiting import Meter
from verbena.sim.errors import ToolError
from verbena.sim.sweep.workers import workers
from verbena.sim.toolchain import progress
from verbena.testbench import arguments
from verbena.testbench.mutation.equivalents import equivalents
from verbena.testbench.mutation.hunt import HANGS, SoundDesignError, hunt
from verbena.testbench.mutation.sites import all_mutants
from verbena.testbench.mutation.targets import choose

OUT = Path("build/mutation/results.json")
FORMAT, VERSION = "verbena-mutation", 1
LEAST_CAUGHT = 0.95


def _parser():
    parser = argparse.ArgumentParser(
        "make mutate", description="Shows that the cases notice faults in the RTL."
    )
    add = parser.add_argument
    add("--seed", type=arguments.seed, default=1, help="of the draw: a number, or `random`")
    add("--mutants", type=arguments.number(1, 2000), default=120, help="how many to draw")
    add("--only", type=lambda text: text.split(","), help="names of drawn mutants, with commas between")
    add("--test", type=arguments.pattern, default=re.compile(""), help="a regular expression for the cases")
    add("--jobs", type=arguments.number(1, 1024), default=arguments.cores(), help="cases at once")
    return parser


def _last_catches():
    """The trial that caught each mutant in the last run. It is only a hint."""
    try:
        return {each["name"]: each["caught_by"] for each in json.loads(OUT.read_bytes())["mutants"]}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _errands(shares, wanted, pattern):
    """Each is a target, a trial and its suspects. What caught a mutant last time is tried on it first."""
    hints, spared, hinted, others = _last_catches(), set(), [], []
    for target, built in shares.items():
        suspects = [name for name in built if name in wanted and name not in spared]
        for place, trial in enumerate(filter(pattern.search, target.trials())):
            hinted += [(target, trial, [name]) for name in suspects if hints.get(name) == trial]
            # The first catches too many for halving to pay.
            groups = [suspects] if place else [[name] for name in suspects]
            others += [(target, trial, group) for group in groups]
        spared |= equivalents().keys() & built  # One build is enough to try a claim on.
    return hinted + others


def _catch(shares, errands, jobs):
    """The trial and the symptom for each mutant that is caught, and the trials that fail by themselves."""
    caught, unsound, pending, waiting = {}, set(), {}, errands[::-1]
    with workers(jobs, None) as executor, Meter() as meter:
        while waiting or pending:
            while waiting and len(pending) < jobs:
                target, trial, suspects = waiting.pop()
                if alive := tuple(name for name in suspects if name not in caught):
                    pending[executor.submit(hunt, target, shares[target], trial, alive)] = trial
            for future in wait(pending, 1, FIRST_COMPLETED).done:
                trial = pending.pop(future)
                try:
                    caught = {name: (trial, symptom) for name, symptom in future.result().items()} | caught
                except SoundDesignError as error:
                    progress(f"{trial} fails with no mutant, and so is left out: {error}")
                    unsound.add(trial)
            meter.tell(1 - len(waiting) / len(errands), f"{len(caught)} caught")
    return caught, unsound


def _results(names, caught):
    results, known = [], equivalents()
    for mutant in sorted(map(all_mutants().get, names), key=lambda mutant: (mutant.file, mutant.line)):
        trial, symptom = caught.get(mutant.name, (None, None))
        verdict = "caught" if trial else "equivalent" if mutant.name in known else "SURVIVED"
        if trial and mutant.name in known:
            verdict = "NOT EQUIVALENT"
        results.append(asdict(mutant) | {"verdict": verdict, "caught_by": trial, "symptom": symptom})
    return results


def judge(results, whole):
    """Prints what was not simply caught. Only a `whole` draw is held to `LEAST_CAUGHT`."""
    rows = [
        [each["name"], each["verdict"], f"hdl/{each['file']}:{each['line']}", each["right"], each["wrong"]]
        for each in results
        if each["verdict"] != "caught"
    ]
    if rows:
        print_table(["mutant", "result", "place", "right", "wrong"], rows)
    caught = [each for each in results if each["caught_by"]]
    share, hangs = len(caught) / len(results), sum(each["symptom"] == HANGS for each in caught)
    print(
        f"{len(caught)} of {len(results)} mutants are caught ({share:.1%}), {hangs} of them by a time limit"
    )
    explained = all(each["verdict"] in ("caught", "equivalent") for each in results)
    return Status.GOOD if explained and (share >= LEAST_CAUGHT or not whole) else Status.FAULTY


def main(argv=None):
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        total, shares = choose(options.seed, options.mutants)
        drawn = {name for built in shares.values() for name in built}
        if unknown := [name for name in options.only or () if name not in drawn]:
            parser.error(f"{unknown[0]!r} is not among the {len(drawn)} mutants of seed {options.seed}")
        wanted = set(options.only or drawn)
        if not (errands := _errands(shares, wanted, options.test)):
            parser.error(f"no case matches {options.test.pattern!r}")
        progress(f"seed {options.seed} draws {len(drawn)} of {total:,} possible mutants")
        caught, unsound = _catch(shares, errands, options.jobs)
    except ToolError as error:
        progress(str(error))
        return Status.UNUSABLE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    results = _results(wanted, caught)
    if whole := not options.only and not options.test.pattern:
        OUT.parent.mkdir(parents=True, exist_ok=True)
        record = {"format": FORMAT, "version": VERSION, "seed": options.seed, "possible": total}
        OUT.write_text(json.dumps(record | {"mutants": results}, indent=1) + "\n")
    else:
        for each in filter(lambda each: each["caught_by"], results):
            print(f"{each['name']} is caught by {each['caught_by']}: {each['symptom']}")
    status = judge(results, whole)
    for trial in sorted(unsound):
        print(f"{trial} fails with no mutant")
    return Status.FAULTY if unsound else status
