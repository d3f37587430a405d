"""Runs one of a proof's three tasks under SymbiYosys."""

import linecache
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from verbena.sim.errors import ToolError
from verbena.sim.toolchain import yosys
from verbena.sim.toolchain.tools import SYMBIYOSYS, from_pip

TASKS = ("holds", "covers", "broken")
TIMEOUT_S = 900

_SCRIPT = """\
read_rtlil harness.il
hierarchy -top top
delete t:$meminit_v2
{start}
prep -flatten -top top
"""
_FROM_ANY_STATE = "setattr -unset init a:init a:from_reset %d"


class Outcome(NamedTuple):
    good: bool
    seconds: float
    detail: str


def tools():
    """SymbiYosys and the solver. The rest is the Yosys that synthesis uses."""
    return from_pip(SYMBIYOSYS, "yowasp-sby"), yosys()


def _runs(proof, task):
    """SymbiYosys' mode, engine and depth for each run that the task takes."""
    if task == "covers":
        return {task: ("cover", "smtbmc yices", proof.depth)}
    if task == "broken" or proof.method == "bounded":
        return {task: ("bmc", "abc bmc3", proof.depth)}
    if proof.method == "pdr":
        return {task: ("prove", "abc pdr", proof.depth)}
    # SymbiYosys' own induction needs an SMT solver, and Yices stalls on adders where ABC's CaDiCaL does not.
    return dict.fromkeys(("base", "step"), ("bmc", "abc bmc3 -c", proof.steps + 1))


def run(proof, task, out):
    started, due = time.monotonic(), "FAIL" if task == "broken" else "PASS"
    for name, options in _runs(proof, task).items():
        folder = out / proof.name / task / (name if name != task else "")
        log = _solve(proof, name, folder, *options)
        status = found[1] if (found := re.search(r"DONE \((\w+)", log)) else "ERROR"
        if status != due:
            break
    return Outcome(status == due, time.monotonic() - started, _detail(name, status, log, folder))


def _solve(proof, name, folder, mode, engine, depth):
    """Returns SymbiYosys' log."""
    folder.mkdir(parents=True, exist_ok=True)
    fault = proof.fault if name == "broken" else ()
    command = [sys.executable, "-m", f"{__package__}.export", proof.name, name, *fault]
    exported = subprocess.run(command, capture_output=True, text=True, check=False)
    if exported.returncode:
        raise ToolError(f"{proof.name} cannot be built: {exported.stderr.splitlines()[-1]}")
    (folder / "harness.il").write_text(exported.stdout)

    options = f"mode {mode}\ndepth {depth}\ntimeout {TIMEOUT_S}\n"
    script = _SCRIPT.format(start=_FROM_ANY_STATE if name == "step" else "")
    text = f"[options]\n{options}\n[engines]\n{engine}\n\n[script]\n{script}\n[files]\nharness.il\n"
    (folder / "run.sby").write_text(text)
    sby, native = tools()
    helpers = {name: native.path.with_name(f"yosys-{name}") for name in ("abc", "smtbmc", "witness")}
    paths = [f"--{name}={path}" for name, path in (helpers | {"yosys": native.path}).items()]
    # Not through a pipe, which a solver that outlives its timeout would hold open.
    with (folder / "sby.log").open("w") as file:
        subprocess.run(
            [sby.path, "-f", *paths, "run.sby"],
            cwd=folder,
            env=sby.env,
            stdout=file,
            stderr=file,
            check=False,
        )
    return (folder / "sby.log").read_text()


def _detail(name, status, log, folder):
    if status == "PASS":
        return "the fault went unnoticed" if name == "broken" else ""
    found = re.search(r"(?i)(?:failed assertion|unreached cover).*?([^\s:]+\.py):(\d+)", log)
    if not found:
        return f"{status}; see {folder / 'sby.log'}"
    where = f"{Path(found[1]).name}:{found[2]}: {linecache.getline(found[1], int(found[2])).strip()}"
    return f"induction does not close, perhaps for want of a lemma, at {where}" if name == "step" else where
