"""Runs Yosys on a design, once for each distinct input."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

from verbena.hdl.synth import xcup
from verbena.hdl.synth.report import Report, analyse
from verbena.sim.errors import ToolError
from verbena.sim.toolchain.cache import cached, digest, progress
from verbena.sim.toolchain.tools import yosys
from verbena.sim.toolchain.verilog import Design

_STAGE = "stage: "


def synthesise(design: Design, *, stock: bool = False) -> tuple[Report, Path]:
    """The report, and the folder that has Yosys's script, log and netlist."""
    tool, verilog = yosys(), design.verilog()
    script = "\n".join(
        line
        for stage, commands in xcup.stages(design.name, stock=stock).items()
        for line in (f"log -stderr {_STAGE}{stage}", *commands)
    )

    def make(folder: Path) -> None:
        (folder / "design.v").write_text(verilog)
        (folder / "synth.ys").write_text(script)
        started, last = time.monotonic(), ""
        command = [str(tool.path), "-q", "-l", "yosys.log", "synth.ys"]
        with subprocess.Popen(command, cwd=folder, env=tool.env, stderr=subprocess.PIPE, text=True) as run:
            for last in run.stderr or ():
                if last.startswith(_STAGE):
                    progress(f"{time.monotonic() - started:4.0f} s  {last.removeprefix(_STAGE).strip()}")
        if run.returncode:
            raise ToolError(f"Yosys ended with status {run.returncode}: {last} (see {folder}/yosys.log)")

    def module(name: str) -> Any:
        return json.loads((folder / name).read_bytes())["modules"].get(design.name, {"cells": {}})

    folder = cached("synthesis", f"{design.name}-{digest(tool.version, script, verilog)}", make)
    return analyse(module("netlist.json"), module("memories.json")["cells"]), folder
