"""`verbena exec`."""

import json
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from verbena.models.spec import presets
from verbena.sim.cli import common
from verbena.sim.errors import InputError
from verbena.sim.exec import launcher, library
from verbena.sim.exec.rendezvous import Message, Wishes
from verbena.sim.toolchain import progress

CONTEXT = {"allow_interspersed_args": False}
"""Whatever follows the program's name is the program's."""


def command(
    arguments: Annotated[list[str], typer.Argument(metavar="-- PROGRAM [ARGS]...", show_default=False)],
    fabric: Annotated[
        str, typer.Option(metavar="NAME", help="Commands that give the same name can reach each other.")
    ] = "default",
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"One of {', '.join(presets.PRESETS)}; by default the first."),
    ] = None,
    settings: common.SetOption = None,
    engine: Annotated[common.Engine | None, typer.Option(help="By default rtl.")] = None,
    hosts: Annotated[
        int | None, typer.Option(min=2, max=16, help="By default 2, back to back. More share a switch.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Chooses QP numbers and keys.")] = None,
    waves: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an FST file of the fabric.")
    ] = None,
    pcap: Annotated[Path | None, typer.Option(metavar="FILE", help="Capture this host's wire.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Give the report as one JSON object.")] = False,
) -> None:
    """Run an unmodified libibverbs program on a simulated HCA.

    Each command is a host. The first starts the fabric, and later ones join it as it is. The simulated time
    is reported on standard error.
    """
    _check_program(arguments[0])
    common.parameters(preset, settings)
    wishes = Wishes(
        preset=preset,
        set=",".join(map("=".join, sorted(common._overrides(settings).items()))) or None,
        engine=engine,
        hosts=hosts,
        seed=seed,
        waves=_output(waves, ".fst"),
        pcap=_output(pcap, ".pcap", ".pcapng"),
    )
    preload = library.build()
    lease = launcher.Lease(fabric, wishes)
    try:
        status = lease.run(arguments, preload)
    finally:
        report = lease.end()
    with suppress(OSError):  # The program's status counts even if nobody reads standard error.
        if report and as_json:
            typer.echo(json.dumps({"version": common.JSON_VERSION, **report}), err=True)
        elif report:
            _tell(report, failed=status not in (0, -signal.SIGINT))
    if status < 0:
        launcher.die_of(-status)
    raise typer.Exit(status)


def _check_program(name: str) -> None:
    if shutil.which(name):
        return
    if not Path(name).is_file():
        raise InputError(f"{name}: there is no such program")
    if "/" not in name:
        raise InputError(f"{name} is not on the PATH; for the file here, give ./{name}")
    raise InputError(f"{name} is not executable")


def _output(path: Path | None, *suffixes: str) -> str | None:
    """The simulator has another working folder and other streams, and must not wait for a pipe's reader."""
    if path is None:
        return None
    # With its FILE left out, an option takes the next word, which is `--` or the program.
    if path == Path("--"):
        raise InputError("an option before -- lacks its FILE")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file")
    if path.exists() and path.suffix not in suffixes:
        raise InputError(f"{path} exists, and only a {' or '.join(suffixes)} file is replaced")
    if not path.absolute().parent.is_dir():
        raise InputError(f"{path}: there is no such folder")
    return str(path.resolve())


def _tell(report: Message, failed: bool) -> None:
    if failed and report["refusal"]:
        progress(f"the last verb to be refused was {report['refusal']}")
    where = f"{report['engine']}, {report['preset']}, host {report['host']} of {report['hosts']}"
    if not report["traffic_ns"]:
        progress(f"nothing moved in {report['simulated_ns'] / 1000:,.1f} us of simulated time ({where})")
        return
    scope = " in the whole fabric" if report["hosts"] > 2 else ""
    progress(
        f"{report['bytes']:,} bytes moved{scope} in {report['traffic_ns'] / 1000:,.1f} us of simulated time, "
        f"{report['goodput_gbps']:.3g} Gb/s ({where}); the program's own timers measured the simulator"
    )
    if report["hurried_ns"]:
        progress(f"for {report['hurried_ns'] / 1000:,.1f} us of that time, the HCAs' timers were hurried")
