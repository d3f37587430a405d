"""What the 100G designs must reach. `make bench` and the tests both hold them to this table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from verbena.models.spec.opcodes import ATOMIC_BYTES
from verbena.models.spec.presets import MAX_MTU, PRESETS
from verbena.models.spec.switch import switch_preset
from verbena.sim.bench import switch
from verbena.sim.bench.plan import Operation, Plan, default_iters
from verbena.sim.bench.run import Result
from verbena.sim.bench.streamer import StreamPlan, StreamResult
from verbena.sim.bench.switch import SwitchPlan, SwitchResult

BUDGETED_PRESETS = ("roce100", "ib100")

WIRE_FRACTION = 0.97
WRITE_CYCLES = {1: 4, 1024: 6}
"""For a small WRITE, by the number of QPs."""
TIMES_A_WRITE = 2
"""A small SEND or READ may take this many times as long as the WRITE is measured to."""
NIC_CYCLES = 100
SMALL, LARGE = 64, 65536

SWITCH_CYCLES = 32
SWITCH_LINE_RATE = 0.999
"""Of the wire's time, for a permutation's packets and flow control together."""
_SWITCH_FRACTIONS: list[tuple[Literal["uniform", "permutation"], int, float]] = [
    ("permutation", 256, 0.99),
    ("permutation", 4096, 0.99),
    ("uniform", 256, 0.95),
    ("uniform", 4096, 0.85),
]


class Verdict(NamedTuple):
    figure: str
    budget: str
    met: bool
    limit: str | None = None


@dataclass(frozen=True)
class Case:
    """`judge` takes the results of `plans`, in order."""

    name: str
    plans: tuple[Plan, ...] | tuple[SwitchPlan] | tuple[StreamPlan]
    judge: Callable[..., Verdict]

    def verdict(self, *results: Result | SwitchResult | StreamResult) -> Verdict:
        if errors := [result.error for result in results if result.error]:
            return Verdict(errors[0].splitlines()[0], "", met=False)
        return self.judge(*results)


def hca_cases(preset: str) -> list[Case]:
    """Each plan is what `verbena bench` runs by default."""

    def plan(operation: Operation, size: int, qps: int = 1, latency: bool = False) -> Plan:
        iters = default_iters(size, qps, latency)
        return Plan(
            operation=operation, size=size, iters=iters, params=PRESETS[preset], qps=qps, latency=latency
        )

    cases = [
        Case(
            f"64 KiB {operation.name}, {ways}", (replace(plan(operation, LARGE), bidirectional=both),), _large
        )
        for operation in (Operation.WRITE, Operation.READ, Operation.SEND)
        for ways, both in (("one way", False), ("both ways", True))
    ]
    for qps, most in WRITE_CYCLES.items():
        write, where = plan(Operation.WRITE, SMALL, qps), f"{qps:,} QP{'s' * (qps > 1)}"
        cases.append(Case(f"64 B WRITE, {where}", (write,), partial(_small, most=most)))
        cases += [
            Case(f"64 B {operation.name}, {where}", (plan(operation, SMALL, qps), write), _beside_a_write)
            for operation in (Operation.SEND, Operation.READ)
        ]
    return [*cases, Case("64 B WRITE, latency", (plan(Operation.WRITE, SMALL, latency=True),), _latency)]


def atomic_cases(preset: str) -> list[Case]:
    """They are shown beside the others, and have no budget."""
    cases = []
    for where, qps, shared in (("1 QP", 1, False), ("16 QPs", 16, False), ("16 QPs on one word", 16, True)):
        plan = Plan(
            operation=Operation.ATOMIC,
            size=ATOMIC_BYTES,
            iters=default_iters(ATOMIC_BYTES, qps, latency=False),
            params=PRESETS[preset],
            qps=qps,
            same_address=shared,
        )
        cases.append(Case(f"Fetch-and-add, {where}", (plan,), _unbudgeted))
    return cases


def switch_cases(preset: str) -> list[Case]:
    params, cases = switch_preset(preset), []
    for pattern, size, least in _SWITCH_FRACTIONS:
        plan = SwitchPlan(params=params, pattern=pattern, size=size)
        cases.append(Case(f"Switch, {pattern}, {size:,} B", (plan,), partial(_flooded, plan, least)))
    plan = SwitchPlan(params=params, latency=True, size=MAX_MTU)
    return [*cases, Case("Switch, latency", (plan,), partial(_crossed, plan))]


def streamer_cases(preset: str) -> list[Case]:
    """The first two have the budget. The others show what limits it."""
    if (params := PRESETS[preset]).infiniband:
        return []
    plans = {
        "4 KiB frames as WRITEs": StreamPlan(params),
        "4 KiB frames as SENDs": StreamPlan(params, sends=True),
        "1 MiB frames": StreamPlan(params, size=1 << 20, frames=8, message_bytes=32768),
        "64 B frames": StreamPlan(params, size=SMALL, frames=8000),
        **{f"4 KiB frames over {km:g} km": StreamPlan(params, delay_ns=5000 * km) for km in (1.5, 3)},
    }
    return [
        Case(f"Streamer, {name}", (plan,), partial(_streamed, least=WIRE_FRACTION * (number < 2)))
        for number, (name, plan) in enumerate(plans.items())
    ]


def _streamed(result: StreamResult, least: float) -> Verdict:
    figure = f"{result.goodput_gbps:.2f} Gb/s, {result.wire_fraction:.2%} of the wire limit"
    return Verdict(figure, f"at least {least:.0%}" if least else "", result.wire_fraction >= least)


def _large(result: Result) -> Verdict:
    assert result.wire_fraction is not None
    figure = f"{result.goodput_gbps:.2f} Gb/s, {result.wire_fraction:.2%} of the wire limit"
    return Verdict(
        figure, f"at least {WIRE_FRACTION:.0%}", result.wire_fraction >= WIRE_FRACTION, result.limit
    )


def _small(result: Result, most: float) -> Verdict:
    assert result.cycles_per_message is not None
    cycles = result.cycles_per_message
    return Verdict(f"{cycles:.3f} cycles each", f"at most {most:.3f}", cycles <= most, result.limit)


def _beside_a_write(result: Result, write: Result) -> Verdict:
    assert write.cycles_per_message is not None
    verdict = _small(result, TIMES_A_WRITE * write.cycles_per_message)
    return verdict._replace(budget=f"{verdict.budget}, twice the WRITE")


def _unbudgeted(result: Result) -> Verdict:
    return Verdict(f"{result.cycles_per_message:.3f} cycles each", "", True, result.limit)


def _latency(result: Result) -> Verdict:
    assert result.nic_cycles is not None
    cycles = result.nic_cycles
    return Verdict(f"{cycles:.1f} cycles inside the HCAs", f"at most {NIC_CYCLES}", cycles <= NIC_CYCLES)


def _flooded(plan: SwitchPlan, least: float, result: SwitchResult) -> Verdict:
    data, flow_control = result.wire_fraction or 0, result.flow_control_fraction or 0
    budget, met = f"at least {least:.0%}", data >= least
    if plan.pattern == "permutation":
        budget += f", and {SWITCH_LINE_RATE:.1%} together"
        met &= data + flow_control >= SWITCH_LINE_RATE
    return Verdict(switch.figure(plan, result) or "no steady state", budget, met)


def _crossed(plan: SwitchPlan, result: SwitchResult) -> Verdict:
    assert result.latency_cycles is not None
    met = result.latency_cycles <= SWITCH_CYCLES
    return Verdict(str(switch.figure(plan, result)), f"at most {SWITCH_CYCLES}", met)
