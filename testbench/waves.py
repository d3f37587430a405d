"""`make waves`: traces one test, and opens it with the signals that follow a message through the HCA."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pywellen
from vcd.gtkw import GTKWSave

from verbena.sim.cli.common import Status
from verbena.sim.errors import InputError
from verbena.sim.generate.hca import TOP
from verbena.testbench.runner import command
from verbena.testbench.runner.cases import discover, select

DEFAULT_TEST = "hca.hca.one_write@"
_PORTS = "$rootio."
"""Where Verilator puts a copy of the top's ports."""


def _stream(port: str, fields: str = "") -> list[str]:
    return [f"{port}__valid", *(f"{port}__payload__{field}" for field in fields.split())]


def _pins(prefix: str, names: str) -> list[str]:
    return [f"{prefix}{name}" for name in names.split()]


LAYOUT = {
    "clock": ["clk"],
    "doorbell": _pins("s_axil_", "wvalid awaddr wdata"),
    "scheduler": _stream("scheduler.doorbell", "slot") + _stream("scheduler.fetch", "slot index"),
    "host_reads": _pins("m_axi_", "arvalid arid araddr arlen rvalid rid rlast"),
    "requester": _stream("requester.wqes", "slot index entry__opcode entry__length")
    + _stream("requester.o", "opcode psn"),
    "loader": _stream("loader.o", "psn size"),
    "gate": _stream("gate.o", "lane opcode psn"),
    "link_out": _pins("m_axis_tx_", "tvalid tready tlast tdata"),
    "link_in": _pins("s_axis_rx_", "tvalid tlast tuser tdata"),
    "responder": _stream("responder.i", "slot opcode psn length"),
    "replier": _stream("replier.o", "opcode psn"),
    "completer": _stream("completer.i", "slot opcode psn syndrome"),
    "retirer": _stream("retirer.i", "task status"),
    "completion": _stream("completion_queues.i", "qpn index status byte_len"),
    "host_writes": [*_pins("m_axi_", "awvalid awid awaddr awlen wvalid wlast bvalid"), "irq"],
}
"""Signals of the HCA, under a heading for each stage. Surfer takes no space in a heading."""


def layout_of(trace: Path) -> dict[str, dict[str, int]]:
    """Full names and widths, by heading: `LAYOUT` for the HCA, and its ports for any other design."""
    widths = {var.full_name: var.bitwidth for var in pywellen.Waveform(str(trace)).all_vars()}
    if f"{TOP}.clk" not in widths:
        return {"ports": {name: width for name, width in widths.items() if name.startswith(_PORTS)}}
    full = {heading: [f"{TOP}.{name}" for name in names] for heading, names in LAYOUT.items()}
    return {
        heading: {name: widths[name] for name in names if name in widths} for heading, names in full.items()
    }


def viewer_commands(trace: Path) -> list[list[str]]:
    """Writes a layout for each viewer beside `trace`, and returns the commands that open them."""
    layout = layout_of(trace)
    surfer, gtkwave = trace.with_suffix(".sucl"), trace.with_suffix(".gtkw")
    with surfer.open("w") as file:
        for heading, signals in layout.items():
            file.write(f"divider_add {heading}\n")
            file.writelines(f"variable_add {name}\n" for name in signals)
        file.write("zoom_fit\n")
    with gtkwave.open("w") as file:
        save = GTKWSave(file)
        save.dumpfile(str(trace))
        for heading, signals in layout.items():
            save.blank(heading)
            for name, width in signals.items():
                save.trace(f"{name}[{width - 1}:0]" if width > 1 else name)
    return [
        ["surfer", str(trace), "--command-file", str(surfer)],
        ["gtkwave", "--rcvar", "do_initial_zoom_fit yes", str(trace), str(gtkwave)],
    ]


def _run(options: argparse.Namespace) -> Status:
    wanted = options.test or DEFAULT_TEST
    cases = select(discover(options.package, options.preset), wanted)
    if len({(case.module, case.test.name) for case in cases}) > 1:
        raise InputError(f"{wanted!r} matches {len(cases)} tests, and waves are for one; try {cases[0].id}")
    options.waves = True
    [result] = command.simulate(cases[:1], options)
    if result.waves is None:
        return Status.FAULTY
    commands = viewer_commands(result.waves)
    installed = [line for line in commands if shutil.which(line[0])]
    if installed and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        subprocess.run(installed[0], check=False)
    else:
        print("To see them, run one of:", *map(shlex.join, commands), sep="\n  ")
    return command.status([result])


def main(argv: Sequence[str] | None = None) -> Status:
    return command.guarded(_run, command.parser(Path("build/waves")).parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
