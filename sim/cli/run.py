"""`verbena run`."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from verbena.sim.cli import common
from verbena.sim.errors import InputError
from verbena.sim.scenario.loading import built_in, load
from verbena.sim.scenario.output import Folder, capture_names
from verbena.sim.scenario.results import Outcome, Results
from verbena.sim.scenario.running.fit import Fit, fit
from verbena.sim.scenario.units import time_text

if TYPE_CHECKING:
    from verbena.sim.scenario.description import Link, Scenario

_ROWS = 16


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="SCENARIO", help="A TOML file, or a built-in name. Without one, lists those."),
    ] = None,
    engine: common.EngineOption = common.Engine.RTL,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write results.json, flows.csv and captures.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Override a build parameter or a key, as in lanes=8 or traffic.count=4. May be repeated.",
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the scenario's.")] = None,
    topology: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An ibnetdiscover or ibsim file, in place of its own.")
    ] = None,
    pcap: Annotated[bool, typer.Option(help="Whether --out gets a capture of each link.")] = True,
    waves: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an FST file.")] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Bring a subnet up, run its traffic and faults, and verify the data."""
    if name is None:
        _list(as_json)
        return
    scenario = load(name, settings=settings or (), seed=seed, topology_file=topology)
    build = fit(scenario)
    if waves and engine is not common.Engine.RTL:
        raise InputError("--waves needs --engine rtl")
    if waves and waves.suffix != ".fst":
        raise InputError(f"--waves {waves}: its name must end in .fst")
    for note in (*scenario.topology.notes, *build.notes):
        typer.echo(f"verbena: note: {note}", err=True)

    names = capture_names(scenario.topology.links) if pcap else {}
    with ExitStack() as stack:
        folder = stack.enter_context(Folder(out, names.values())) if out else None
        captures = {link: folder.draft / file for link, file in names.items()} if folder else {}
        results = _run(scenario, build, engine.value, captures, waves)
        if folder:
            folder.publish(results)
    if as_json:
        common.print_json(asdict(results))
    else:
        _print(results)
    if results.reason:
        typer.echo(f"verbena: {results.reason}", err=True)
    common.finish(good=results.outcome is Outcome.COMPLETED)


def _list(as_json: bool) -> None:
    rows = []
    for name, path in built_in().items():
        scenario = load(name)
        rows.append(
            {"name": name, "preset": scenario.preset, "description": scenario.description, "file": str(path)}
        )
    if as_json:
        common.print_json({"scenarios": rows})
    else:
        common.print_table(["scenario", "preset", "shows"], [list(row.values())[:-1] for row in rows])
        typer.echo(f"Their files are in {path.parent}")


def _run(
    scenario: "Scenario", build: Fit, engine: str, captures: dict["Link", Path], waves: Path | None
) -> Results:
    from rich.console import Console
    from rich.progress import Progress

    from verbena.sim.scenario.running.run import run

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("bringing the subnet up", total=sum(flow.count for flow in scenario.flows))

        def progress(messages: int, now_ns: float) -> None:
            bar.update(task, completed=messages, description=f"at {time_text(now_ns)}")

        return run(scenario, build, engine, captures=captures, waves=waves, progress=progress)


def _print(results: Results) -> None:
    def figure(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    typer.echo(
        f"{results.scenario} on {results.preset}, engine {results.engine}: "
        f"hosts {results.hosts}, switches {results.switches}, links {results.links}"
    )
    flows = sorted(results.per_flow, key=lambda flow: flow.status == "completed")
    _table(
        [
            "flow",
            "from",
            "to",
            "operation",
            ">VL",
            ">messages",
            ">finished",
            ">Gb/s",
            ">steady Gb/s",
            "status",
        ],
        [
            [
                *(flow.name, flow.source, flow.destination, flow.operation, flow.vl),
                f"{flow.messages}/{flow.count}",
                "-" if flow.finish_ns is None else time_text(flow.finish_ns),
                *(figure(flow.goodput_gbps, ".2f"), figure(flow.steady_gbps, ".2f"), flow.status),
            ]
            for flow in flows
        ],
    )
    ways = [(link, way) for link in results.per_link for way in link.directions if way.packets]
    ways.sort(key=lambda entry: -(entry[1].utilisation or 0))
    _table(
        ["from port", "to port", "rate", ">packets", ">busy"],
        [
            [
                way.sender,
                way.receiver,
                link.rate or f"{link.gbps:g} Gb/s",
                way.packets,
                figure(way.utilisation, ".1%"),
            ]
            for link, way in ways
        ],
    )
    typer.echo(
        f"\n{results.flows_completed} of {results.flows} flows completed, with {results.data_packets:,} data "
        f"packets, {results.drops:,} drops and {results.retransmits:,} retransmits."
    )
    if window := results.window:
        part = "the steady window" if window.steady else "all the traffic, which has no steady window"
        span = time_text(window.end_ns - window.start_ns)
        typer.echo(f"Links are measured over {part}: {span} from {time_text(window.start_ns)} on.")
    if results.engine == common.Engine.MODEL:
        typer.echo("In the model only wires and timers take time.")


def _table(columns: list[str], rows: list[list[object]]) -> None:
    if rows:
        typer.echo()
        common.print_table(columns, rows[:_ROWS])
    if len(rows) > _ROWS:
        typer.echo(f"and {len(rows) - _ROWS:,} more")
