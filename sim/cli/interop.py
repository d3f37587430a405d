"""`verbena interop`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from verbena.sim.cli import common
from verbena.sim.interop import opensm

app = typer.Typer(help="Run against other people's software.", rich_markup_mode=None)


@app.command("opensm")
def opensm_command(
    folder: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="For the captures and the tools' output.")
    ],
    preset: Annotated[str, typer.Option("--preset", metavar="NAME", help="ib10 or ib100.")] = "ib10",
    engine: common.EngineOption = common.Engine.RTL,
    as_json: common.JsonOption = False,
) -> None:
    """Let OpenSM manage 2 switches and 4 HCAs, and check it and the diagnostics against the fabric."""
    checks = opensm.run(common.parameters(preset, None), engine, folder)
    passed = sum(check.passed for check in checks)
    counts = {"passed": passed, "failed": len(checks) - passed}
    if as_json:
        common.print_json({"preset": preset, "engine": engine, **counts, "checks": list(map(asdict, checks))})
    else:
        rows = [(check.name, "passed" if check.passed else "FAILED", check.detail) for check in checks]
        common.print_table(["check", "result", "what was seen"], rows)
        typer.echo(
            f"\n{passed} passed, {counts['failed']} failed. The captures and the output are in {folder}"
        )
    common.finish(good=not counts["failed"])
