"""Runs Yosys on a design, once for each distinct input."""

import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verbena.hdl.synth.family import Family
from verbena.hdl.synth.report import Report, analyse
from verbena.sim.errors import ToolError
from verbena.sim.toolchain.cache import cached, digest, progress
from verbena.sim.toolchain.tools import yosys
from verbena.sim.toolchain.verilog import Design

_STAGE = "stage: "

Stages = Mapping[str, Sequence[str]]
"""Yosys's commands, by what they are doing."""


class Stopwatch:
    def __init__(self) -> None:
        self._started = time.monotonic()

    def tell(self, what: str) -> None:
        progress(f"{time.monotonic() - self._started:4.0f} s  {what}")


def _script(stages: Stages) -> str:
    return "\n".join(
        line for stage, commands in stages.items() for line in (f"log -stderr {_STAGE}{stage}", *commands)
    )


def run_yosys(stages: Stages, folder: Path) -> None:
    tool, watch, last = yosys(), Stopwatch(), ""
    (folder / "synth.ys").write_text(_script(stages))
    command = [str(tool.path), "-q", "-l", "yosys.log", "synth.ys"]
    with subprocess.Popen(command, cwd=folder, env=tool.env, stderr=subprocess.PIPE, text=True) as run:
        for last in run.stderr or ():
            if last.startswith(_STAGE):
                watch.tell(last.removeprefix(_STAGE).strip())
    if run.returncode:
        raise ToolError(f"Yosys ended with status {run.returncode}: {last.strip()} (see {folder}/yosys.log)")


def synthesise(design: Design, family: Family, *, stock: bool = False) -> tuple[Report, Path]:
    """The report, and the folder that has Yosys's script, log and netlist."""
    verilog, stages = design.verilog(), family.stages(design.name, stock=stock)

    def make(folder: Path) -> None:
        (folder / "design.v").write_text(verilog)
        run_yosys(stages, folder)

    def module(name: str) -> Any:
        return json.loads((folder / name).read_bytes())["modules"].get(design.name, {"cells": {}})

    folder = cached("synthesis", f"{design.name}-{digest(yosys().version, _script(stages), verilog)}", make)
    return analyse(module("netlist.json"), module("memories.json")["cells"], family), folder
