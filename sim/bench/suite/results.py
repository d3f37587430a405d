"""Does the runs on all cores, and gathers what results.json holds."""

import os
import time
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from typing import Any

from verbena.models.spec.presets import PRESETS
from verbena.sim.bench import streamer, switch
from verbena.sim.bench.budgets import (
    BUDGETED_PRESETS,
    Case,
    atomic_cases,
    hca_cases,
    streamer_cases,
    switch_cases,
)
from verbena.sim.bench.plan import Plan
from verbena.sim.bench.run import Result, run
from verbena.sim.bench.streamer import StreamPlan
from verbena.sim.bench.suite.speed import speeds
from verbena.sim.bench.suite.sweeps import lone_messages, sweeps
from verbena.sim.bench.switch import SwitchPlan
from verbena.sim.engines.native.designs import load_hca, load_streamer, load_switch
from verbena.sim.engines.native.library import load_harness
from verbena.sim.streamer.device import beside
from verbena.sim.toolchain import progress, verilator

VERSION = 1
HEADLINE_PARTS = ("budgets", "atomics", "switch", "streamer")
PARTS = (*HEADLINE_PARTS, "sizes", "qps", "host", "reads", "latency", "speed")
_PROGRESS_SECONDS = 10

Json = dict[str, Any]
AnyPlan = Plan | SwitchPlan | StreamPlan


def measure(parts: Collection[str], presets: Sequence[str]) -> Json:
    cases = [(preset, case) for preset in presets for case in _cases(preset, parts)]
    rows = [(preset, row) for preset in presets for row in sweeps(PRESETS[preset]) if row.part in parts]
    lone = [(preset, plan) for preset in presets for plan in lone_messages(PRESETS[preset])]
    lone = lone if "latency" in parts else []
    plans: list[AnyPlan] = [plan for _, case in cases for plan in case.plans]
    plans += [plan for _, row in rows for plan in row.plans] + [plan for _, plan in lone]
    results = _run_all(plans)

    swept: dict[str, Json] = {}
    for preset, row in rows:
        sweep = swept.setdefault(row.title, {"part": row.part, "title": row.title, "x": row.x, "y": row.y})
        sweep.setdefault("runs", []).extend(_record(preset, plan, results[plan]) for plan in row.plans)
    if "speed" in parts:
        progress("timing the harness")
    return {
        "version": VERSION,
        "verilator": verilator().version,
        "presets": {preset: asdict(PRESETS[preset]) for preset in presets},
        "budgets": [
            {"preset": preset, "case": case.name, **case.verdict(*(results[p] for p in case.plans))._asdict()}
            for preset, case in cases
        ],
        "sweeps": list(swept.values()),
        "latency": [_record(preset, plan, results[plan]) for preset, plan in lone],
        "speed": [
            {"preset": preset, **speed._asdict(), "cycles_a_second": round(speed.cycles / speed.cpu_s)}
            for preset in (presets if "speed" in parts else ())
            for speed in speeds(PRESETS[preset])
        ],
    }


def faults(results: Json) -> list[str]:
    """A line for each budget that was missed, and for each other run that was not verified."""
    missed = [
        "{preset}, {case}: {figure}".format(**line) + (line["budget"] and f"; the budget is {line['budget']}")
        for line in results["budgets"]
        if not line["met"]
    ]
    runs = [*results["latency"], *(each for sweep in results["sweeps"] for each in sweep["runs"])]
    return missed + [f"{each['command']}: {each['error'].splitlines()[0]}" for each in runs if each["error"]]


def _cases(preset: str, parts: Collection[str]) -> list[Case]:
    if preset not in BUDGETED_PRESETS:
        return []
    makers = {
        "budgets": hca_cases,
        "atomics": atomic_cases,
        "switch": switch_cases,
        "streamer": streamer_cases,
    }
    return [case for part, make in makers.items() if part in parts for case in make(preset)]


def _run_all(given: Iterable[AnyPlan]) -> dict[AnyPlan, Any]:
    plans = list(dict.fromkeys(given))
    for plan in plans:  # A build has all the cores, and so comes first.
        load_harness(plan.params.beat_bytes, plan.params.infiniband)
        if isinstance(plan, SwitchPlan):
            load_switch(plan.params, False, None)
        else:
            load_hca(plan.params, False, None)
        if isinstance(plan, StreamPlan):
            load_streamer(beside(plan.params, {}), False)
    pool = ProcessPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        futures = {plan: pool.submit(_run, plan) for plan in plans}
        started = told = time.monotonic()
        for done, _ in enumerate(as_completed(futures.values()), 1):
            if (now := time.monotonic()) - told >= _PROGRESS_SECONDS:
                told = now
                progress(f"{done} of {len(plans)} runs in {now - started:.0f} s")
        return {plan: future.result() for plan, future in futures.items()}
    finally:
        pool.shutdown(cancel_futures=True)


def _run(plan: AnyPlan) -> Result | switch.SwitchResult | streamer.StreamResult:
    if isinstance(plan, StreamPlan):
        return streamer.run(plan)
    return run(plan) if isinstance(plan, Plan) else switch.run(plan)


def _record(preset: str, plan: Plan, result: Result) -> Json:
    """What `verbena bench --json` gives, and the command that repeats the run."""
    options = {"preset": preset, "size": plan.size, "iters": plan.iters, "qps": plan.qps}
    host = {"dma-latency": plan.bus.latency_ns, "dma-outstanding": plan.bus.outstanding}
    flags = [f"--{name} {value}" for name, value in (options | host).items() if value is not None]
    to_millions = 1000 / 8 / plan.size
    return {
        "command": " ".join(["verbena bench", plan.operation, *flags, *["--latency"] * plan.latency]),
        "operation": plan.operation.value,
        **options,
        "dma_latency_ns": plan.bus.latency_ns,
        "dma_outstanding": plan.bus.outstanding,
        "million_a_second": result.goodput_gbps and round(result.goodput_gbps * to_millions, 5),
        "wire_limit_million_a_second": round(result.wire_limit_gbps * to_millions, 5),
        **asdict(result),
        "counters": {
            node: {name: n for name, n in counters.items() if n} for node, counters in result.counters.items()
        },
    }
