"""The command line of `make fuzz`, and its table."""

import argparse
import os
import shlex
import sys
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

from verbena.sim.cli.common import Status, print_table
from verbena.sim.errors import InputError, ToolError
from verbena.sim.toolchain import progress
from verbena.testbench.fuzz.search import environment, search
from verbena.testbench.fuzz.targets import TARGETS


def main(argv=None):
    parser = argparse.ArgumentParser("make fuzz")
    parser.add_argument("--test", default="", help="parts of targets' names, with commas between")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for corpora, logs and findings")
    parser.add_argument(
        "--repeat", type=Path, metavar="FILE", help="give one target this input, and no other"
    )
    options = parser.parse_args(argv)
    try:
        names = _chosen(options.test)
        if options.repeat:
            return _repeat(names, options.repeat.read_bytes())
        for key in ("seconds", "seed"):  # To libFuzzer, 0 means for ever and at random.
            if not 0 < getattr(options, key) < 1 << 31:
                raise InputError(f"--{key} is {getattr(options, key)}; it must be from 1 to {(1 << 31) - 1}")
        return _fuzz(names, options)
    except (InputError, ToolError, OSError) as error:
        progress(str(error))
        return Status.UNUSABLE


def _chosen(wanted):
    parts = wanted.split(",")
    for part in parts:
        if not any(part in name for name in TARGETS):
            raise InputError(f"no target matches {part!r}; choose from {', '.join(TARGETS)}")
    return [name for name in TARGETS if any(part in name for part in parts)]


def _repeat(names, data):
    if len(names) != 1:
        raise InputError(f"--repeat needs --test with one of {', '.join(TARGETS)}")
    with TemporaryDirectory() as folder:
        try:
            print(f"The input is {TARGETS[names[0]].examine(data, Path(folder))}, and breaks no rule.")
        except Exception:
            traceback.print_exc()
            return Status.FAULTY
    return Status.GOOD


def _children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def _fuzz(names, options):
    env, outcomes, seconds = environment(), {}, {}
    for number, name in enumerate(names, 1):
        progress(f"[{number}/{len(names)}] {name}, for {options.seconds} s")
        before = _children_seconds()
        outcomes[name] = search(name, TARGETS[name], options.out, options.seconds, options.seed, env)
        seconds[name] = round(_children_seconds() - before)
    rows = [
        (name, seconds[name], f"{each.executions:,}", f"{each.edges:,}", "FOUND" if each.finding else "none")
        for name, each in outcomes.items()
    ]
    print_table(["target", ">CPU seconds", ">executions", ">edges", "finding"], rows)
    findings = {name: each.finding for name, each in outcomes.items() if each.finding}
    for name, path in findings.items():
        command = shlex.join([sys.executable, "-m", __package__, "--test", name, "--repeat", str(path)])
        path.with_suffix(".sh").write_text(f"{command}\n")
        print(f"FAILED {name}: see {options.out / name / 'log'}, and repeat it with\n  {command}")
    return Status.FAULTY if findings else Status.GOOD
