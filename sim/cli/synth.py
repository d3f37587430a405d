"""`verbena synth`."""

import inspect
import pkgutil
from dataclasses import asdict
from enum import StrEnum
from itertools import groupby
from typing import Annotated

import typer

from verbena.hdl.synth.ecp5 import ECP5
from verbena.hdl.synth.report import Block, Report
from verbena.hdl.synth.xilinx import XC7, XCUP
from verbena.models.spec.presets import Parameters
from verbena.models.spec.streamer import StreamerParameters
from verbena.models.spec.switch import SwitchParameters
from verbena.sim.cli import common
from verbena.sim.errors import InputError
from verbena.sim.generate.hca import hca_design
from verbena.sim.generate.streamer import streamer_design
from verbena.sim.generate.switch import switch_design
from verbena.sim.synth.limits import Limits
from verbena.sim.toolchain import Design, nextpnr, progress, yosys
from verbena.sim.toolchain.routing import FASTEST, Routed, route
from verbena.sim.toolchain.synthesis import synthesise


class Target(StrEnum):
    XCUP = "xcup"
    XC7 = "xc7"
    ECP5 = "ecp5"


_FAMILIES = {Target.XCUP: XCUP, Target.XC7: XC7, Target.ECP5: ECP5}


def command(
    name: Annotated[
        str,
        typer.Argument(
            metavar="DESIGN",
            help="`hca`, `switch`, `streamer`, or MODULE:NAME of a component or a function that returns one. "
            "Its arguments are filled by name: `params` is all the HCA's build parameters, and `width` and "
            "the like are one each.",
        ),
    ],
    preset: common.DesignPresetOption = None,
    settings: common.SetOption = None,
    target: Annotated[Target, typer.Option(help="The FPGA family. Only ecp5 is routed.")] = Target.XCUP,
    depth: Annotated[int, typer.Option(min=0, help="How many levels of blocks the tables show.")] = 2,
    paths: Annotated[bool, typer.Option("--paths", help="Show the deepest path into every block.")] = False,
    stock: Annotated[bool, typer.Option("--stock", help="Use Yosys's default LUT mapping.")] = False,
    max_luts: Annotated[int | None, typer.Option(min=0, help="Fail with more LUTs than this.")] = None,
    max_ffs: Annotated[int | None, typer.Option(min=0, help="Fail with more flip-flops than this.")] = None,
    max_bram: Annotated[float | None, typer.Option(min=0, help="Fail with more block RAM than this.")] = None,
    max_levels: Annotated[int | None, typer.Option(min=0, help="Fail with a deeper path than this.")] = None,
    min_mhz: Annotated[float | None, typer.Option(min=0, help="Fail if it routes slower than this.")] = None,
    routing: Annotated[bool, typer.Option("--route/--no-route", help="On ecp5, place and route.")] = True,
    seed: Annotated[int, typer.Option(min=0, max=(1 << 31) - 1, help="For the placement.")] = 1,
    as_json: common.JsonOption = False,
) -> None:
    """Synthesise with Yosys, and report area by block, the memories and the longest path."""
    routing &= target is Target.ECP5
    if min_mhz is not None and not routing:
        raise InputError("--min-mhz needs a routed design; give --target ecp5, and not --no-route")
    params: Parameters | SwitchParameters | StreamerParameters
    if name == "switch":
        design = switch_design(params := common.switch_parameters(preset, settings))
    elif name == "streamer":
        design = streamer_design(params := common.streamer_parameters(preset, settings))
    else:
        params = common.parameters(preset, settings)
        design = hca_design(params) if name == "hca" else _component(name, params)
    family = _FAMILIES[target]
    report, folder = synthesise(design, family, stock=stock)
    progress(f"Yosys's script, log and netlist are in {folder}")
    total, routed, tools, misses = report.total, None, {"yosys": yosys().version}, []
    if routing:
        try:
            routed, folder = route(design.name, folder, mhz=params.clock_mhz, seed=seed)
        except nextpnr.FitError as error:
            misses.append(str(error))
        else:
            progress(f"nextpnr's log and report are in {folder}")
            tools["nextpnr"] = nextpnr.VERSION
    figures = {
        "luts": total.luts,
        "ram_luts": total.ram_luts,
        "ffs": total.ffs,
        "bram": total.bram,
        "lut_levels": total.path.levels,
        "fmax_mhz": routed and routed.fmax_mhz,
    }
    misses += Limits(max_luts, max_ffs, max_bram, max_levels, min_mhz).misses(figures)
    if as_json:
        common.print_json(
            {
                "design": name,
                "parameters": asdict(params),
                "target": target,
                "stock": stock,
                "tools": tools,
                "misses": misses,
                **figures,
                "routed": routed and asdict(routed),
                "longest_path": total.path.steps,
                "blocks": [asdict(block) for block in report.blocks],
                "memories": [asdict(memory) for memory in report.memories],
            }
        )
    else:
        _print(report, family.block_ram_name, depth, paths=paths)
        if routed:
            _print_routed(routed)
    for miss in misses:
        progress(f"over budget: {miss}")
    common.finish(good=not misses)


def _component(name: str, params: Parameters) -> Design:
    if ":" not in name:
        raise InputError(f"there is no design {name!r}; give `hca`, `switch`, `streamer` or MODULE:NAME")
    try:
        factory = pkgutil.resolve_name(name)
        wanted = inspect.signature(factory).parameters
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{name}: {error}") from error
    known = {"params": params, "beat_bytes": params.beat_bytes, **asdict(params)}
    for key, argument in wanted.items():
        optional = argument.default is not argument.empty or argument.kind.name.startswith("VAR_")
        if key not in known and not optional:
            raise InputError(f"{name} needs {key!r}, which is not a build parameter; wrap it in a function")
    return Design("block", factory, **{key: known[key] for key in wanted if key in known})


def _print_routed(routed: Routed) -> None:
    print(f"\n{routed.fmax_mhz} MHz on the {FASTEST}. The critical path has", end=" ")
    print(f"{routed.logic_ns} ns of logic and {routed.wire_ns} ns of wire:")
    for net in routed.path:
        print(f"  {net}")


def _print(report: Report, bram: str, depth: int, *, paths: bool) -> None:
    def row(label: str, block: Block) -> list[object]:
        return [label, block.luts, block.ram_luts, block.ffs, f"{block.bram:g}", block.path.levels]

    if report.memories:
        common.print_table(
            ["memory", ">rows", ">bits", "made of", ">LUTs", f">{bram}"],
            [[m.name, m.rows, m.width, m.kind, m.luts, f"{m.bram:g}"] for m in report.memories],
        )
        print()
    blocks = [block for block in report.blocks if block.name.count(".") < depth]
    rows = [row("  " * block.name.count(".") + block.name.rpartition(".")[2], block) for block in blocks]
    common.print_table(
        ["block", ">LUTs", ">as RAM", ">FFs", f">{bram}", ">levels"], [*rows, row("all", report.total)]
    )
    for block in [*(blocks if paths else ()), report.total]:
        title = f"deepest path into {block.name}" if block.name else "longest path"
        print(f"\n{title}, {block.path.levels} LUT levels:")
        for step, repeats in groupby(block.path.steps):
            count = len(list(repeats))
            print(f"  {step} x{count}" if count > 1 else f"  {step}")
