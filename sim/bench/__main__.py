"""Prints the figures of the 100G HCAs and switches. The exit status is 1 if one misses its budget."""

import sys
from collections.abc import Iterator
from typing import Any

from verbena.models.spec.presets import PRESETS
from verbena.sim.bench import switch
from verbena.sim.bench.plan import Operation, Plan, default_iters
from verbena.sim.bench.run import run
from verbena.sim.cli.common import print_table
from verbena.sim.toolchain import progress

WIRE_FRACTION = 0.97
SMALL_WRITE_CYCLES = 8

Headline = tuple[str, str, str, bool, float]
"""A case, its figure and budget, whether it meets that, and simulated cycles a second."""

_LARGE = [
    (
        f"64 KiB {operation.name}, {'both ways' if both else 'one way'}",
        operation,
        65536,
        {"bidirectional": both},
    )
    for operation in (Operation.WRITE, Operation.READ, Operation.SEND)
    for both in (False, True)
]
_CASES: list[tuple[str, Operation, int, dict[str, Any]]] = [
    *_LARGE,
    ("64 B WRITE, 1 QP", Operation.WRITE, 64, {}),
    ("64 B WRITE, 1,024 QPs", Operation.WRITE, 64, {"qps": 1024}),
    ("fetch-and-add, 1 QP", Operation.ATOMIC, 8, {}),
    ("fetch-and-add, 16 QPs", Operation.ATOMIC, 8, {"qps": 16}),
    ("fetch-and-add, 16 QPs on one word", Operation.ATOMIC, 8, {"qps": 16, "same_address": True}),
    ("64 B WRITE, latency", Operation.WRITE, 64, {"latency": True}),
]


def _hca_headlines(name: str) -> Iterator[Headline]:
    for case, operation, size, options in _CASES:
        progress(f"{name}, {case}")
        iters = default_iters(size, options.get("qps", 1), "latency" in options)
        result = run(Plan(operation=operation, size=size, iters=iters, params=PRESETS[name], **options))
        if not (result.cycles and result.wire_fraction and result.cycles_per_message):
            figure, budget, met = str(result.error).splitlines()[0], "", False
        elif "latency" in options:
            figure, budget, met = f"{result.nic_cycles:.1f} cycles inside the HCAs", "", True
        elif operation == Operation.ATOMIC:
            figure, budget, met = f"{result.cycles_per_message:.2f} cycles each", "", True
        elif size == 64:
            figure, budget = f"{result.cycles_per_message:.2f} cycles each", f"at most {SMALL_WRITE_CYCLES}"
            met = result.cycles_per_message <= SMALL_WRITE_CYCLES
        else:
            figure = f"{result.goodput_gbps:.2f} Gb/s, {result.wire_fraction:.2%} of the wire limit"
            budget, met = f"at least {WIRE_FRACTION:.0%}", result.wire_fraction >= WIRE_FRACTION
        yield f"{name}, {case}", figure, budget, met, result.cycles / result.wall_s if result.cycles else 0


def _switch_headlines(name: str) -> Iterator[Headline]:
    progress(f"{name} switch")
    return switch.headlines(name)


def main() -> int:
    headlines = [
        line
        for measure in (_hca_headlines, _switch_headlines)
        for name in ("roce100", "ib100")
        for line in measure(name)
    ]
    rows = [
        (case, figure, budget, "" if met else "MISSED", f"{speed:,.0f}" if speed else "")
        for case, figure, budget, met, speed in headlines
    ]
    print_table(("case", "figure", "budget", "", ">simulated cycles/s"), rows)
    return int(not all(met for *_, met, _ in headlines))


if __name__ == "__main__":
    sys.exit(main())
