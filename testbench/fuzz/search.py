"""Runs one target's search in a process of its own, and reads its log."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from verbena.sim.errors import ToolError
from verbena.sim.toolchain.cache import cached, progress
from verbena.sim.toolchain.tools import Tool
from verbena.testbench.fuzz import seeds

ATHERIS = "3.0.0"
MOST_SECONDS, MOST_MIB = 10, 1024
"""An input that takes longer, or a process that grows larger, is a finding."""


@dataclass(frozen=True)
class Outcome:
    executions: int
    edges: int
    finding: Path | None


def environment():
    """One in which Atheris can be imported. Unless it is installed, it is fetched into the user's cache."""
    # A fixed hash seed keeps the order of sets, and so the search, the same from run to run.
    env = os.environ | {"PYTHONHASHSEED": "0"}
    if find_spec("atheris") is None:
        folder = cached("tools", f"atheris-{ATHERIS}-{sys.implementation.cache_tag}", _fetch)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(folder), env.get("PYTHONPATH"))))
    return env


def _fetch(folder):
    progress(f"fetching atheris {ATHERIS} with pip into {folder}")
    options = ("--quiet", "--only-binary", ":all:", "--target", folder)
    done = Tool(Path(sys.executable), "").run("-m", "pip", "install", *options, f"atheris=={ATHERIS}")
    if done.returncode:
        cause = next((line for line in done.stdout.splitlines() if "error" in line.lower()), "pip failed")
        raise ToolError(f"could not fetch atheris ({cause}); go online, or install it in this environment")


def search(name, target, out, seconds, seed, env):
    folder = out.resolve() / name
    for part in ("seeds", "files"):
        shutil.rmtree(folder / part, ignore_errors=True)
    for part in ("seeds", "files", "corpus", "findings"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for number, data in enumerate([*target.seeds(), *seeds.samples(target.samples)]):
        (folder / "seeds" / str(number)).write_bytes(data)
    options = {
        "max_total_time": seconds,
        "seed": seed,
        "max_len": seeds.MAX_BYTES,
        "len_control": 0,
        "timeout": MOST_SECONDS,
        "rss_limit_mb": MOST_MIB,
        "artifact_prefix": f"{folder / 'findings'}{os.sep}",
        "print_final_stats": 1,
    }
    command = [sys.executable, "-m", f"{__package__}.worker", name, folder / "files"]
    command += [*(f"-{key}={value}" for key, value in options.items()), folder / "corpus", folder / "seeds"]
    with (folder / "log").open("w") as log:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=False)
    return outcome(folder / "log", done.returncode)


def outcome(log, status):
    text = log.read_text(errors="replace")
    executions = re.findall(r"^stat::number_of_executed_units: (\d+)", text, re.MULTILINE)
    edges = re.findall(r"^#\d+\s.* cov: (\d+)", text, re.MULTILINE)
    saved = re.findall(r"Test unit written to (.+)", text)
    if not (saved if status else executions and edges):
        raise ToolError(f"the fuzzer ended with status {status} and no result; see {log}")
    counts = (int(found[-1]) if found else 0 for found in (executions, edges))
    return Outcome(*counts, Path(saved[-1]) if status else None)
