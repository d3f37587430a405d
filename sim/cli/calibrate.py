"""`verbena calibrate`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from verbena.models.fabric import timing
from verbena.models.spec.presets import PRESETS
from verbena.sim.cli import common
from verbena.sim.errors import InputError
from verbena.sim.scenario.calibration import comparison, delays
from verbena.sim.scenario.places import unknown
from verbena.sim.scenario.units import time_text
from verbena.sim.toolchain import progress


def command(
    presets: Annotated[
        list[str] | None, typer.Option("--preset", metavar="NAME", help="By default all. May be repeated.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Give the fabric engine what is measured.")] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Run the same scenarios on both instead.")
    ] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Measure the RTL's delays, and tell whether the fabric engine's have drifted from them."""
    for name in presets or ():
        if name not in PRESETS:
            raise InputError(unknown("preset", name, PRESETS))
    if write and compare:
        raise InputError("--write and --compare do not go together")
    chosen = presets or list(PRESETS)
    common.finish(good=_compare(chosen, as_json) if compare else _measure(chosen, write, as_json))


def _measure(presets: list[str], write: bool, as_json: bool) -> bool:
    stored, measured = timing.stored(), {}
    for preset in presets:
        progress(f"measuring {preset}")
        measured[preset] = delays.measure(preset)
    drifted = {preset: delays.drifted(found, stored[preset]) for preset, found in measured.items()}
    cycles = {preset: asdict(found) for preset, found in measured.items()}
    if write:
        kept = {preset: asdict(found) for preset, found in stored.items()}
        timing.FILE.write_text(json.dumps(kept | cycles, indent=2) + "\n")
    if as_json:
        common.print_json({"cycles": cycles, "drifted": drifted})
    else:
        rows = [
            [
                name,
                *(
                    f"{cycles[p][name]:g}" + f" (was {getattr(stored[p], name):g})" * (name in drifted[p])
                    for p in cycles
                ),
            ]
            for name in cycles[presets[0]]
        ]
        common.print_table(["cycles", *(f">{preset}" for preset in cycles)], rows)
        print(_conclusion([preset for preset in presets if drifted[preset]], write))
    return write or not any(drifted.values())


def _conclusion(drifted: list[str], written: bool) -> str:
    if written:
        return f"The fabric engine now has these, in {timing.FILE}."
    if drifted:
        return f"The fabric engine's have drifted for {', '.join(drifted)}. --write gives it these."
    return "The fabric engine's agree with these."


def _compare(presets: list[str], as_json: bool) -> bool:
    verdicts = []
    for case in comparison.CASES:
        if case.preset in presets:
            progress(f"running {case.name}")
            verdicts.append(comparison.compare(case))
    if as_json:
        common.print_json({"scenarios": [asdict(each) | {"agrees": each.agrees} for each in verdicts]})
    else:
        columns = ["scenario", "preset", ">RTL", ">fabric", ">RTL's peak queue", ">fabric", "result"]
        common.print_table(columns, map(_row, verdicts))
    return all(each.agrees for each in verdicts)


def _row(verdict: comparison.Verdict) -> list[str]:
    (rtl_ns, fabric_ns), peaks = verdict.finish_ns, verdict.peak_bytes
    queues = [f"{peaks[0]:,} B", f"{peaks[1] / peaks[0] - 1:+z.1%}"] if peaks else ["", ""]
    result = "agrees" if verdict.agrees else "MISSED"
    return [
        verdict.name,
        verdict.preset,
        time_text(rtl_ns),
        f"{fabric_ns / rtl_ns - 1:+z.1%}",
        *queues,
        result,
    ]
