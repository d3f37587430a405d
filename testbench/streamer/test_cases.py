"""The streamer's cases on the native harness, from a random start and with stalls."""

import pytest

from verbena.models.spec import presets
from verbena.sim import Testbed
from verbena.sim.bench import streamer
from verbena.sim.bench.budgets import streamer_cases
from verbena.testbench.streamer.cases import all_cases
from verbena.testbench.streamer.rig import PRESETS, Rig
from verbena.testbench.suite import streamer_on_rtl

LONG = ("indices_wrap",)
CASES = [
    pytest.param(case, id=case.name, marks=[pytest.mark.thorough] * (case.name in LONG))
    for case in all_cases()
]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("case", CASES)
def test_case(case, preset):
    with streamer_on_rtl(case, preset) as rig:
        case.function(rig)


@pytest.mark.parametrize("budget", streamer_cases("roce100")[:2], ids=lambda case: case.name)
def test_it_fills_the_wire(budget):
    verdict = budget.verdict(*map(streamer.run, budget.plans))
    assert verdict.budget
    assert verdict.met, verdict.figure


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("preset", "round_trip_us", "buffer_kib"),
    [("roce10", 2, 32), ("roce10", 10, 64), ("roce100", 10, 256), ("roce10", 100, 256), ("roce100", 2, 128)],
)
def test_the_guides_buffers_fill_the_wire(preset, round_trip_us, buffer_kib):
    plan = streamer.StreamPlan(
        presets.preset(preset),
        buffer_kib=buffer_kib,
        delay_ns=500 * round_trip_us,
        size=buffer_kib << 10,
        frames=24,
        message_bytes=buffer_kib << 7,
    )
    assert streamer.run(plan).wire_fraction > 0.97


@pytest.mark.thorough
@pytest.mark.parametrize("width", [128, 256])
def test_the_smallest_build_at_other_widths(width):
    for case in all_cases():
        if case.cocotb:
            with Testbed("rtl", presets.preset("roce10", width=width), random_start=True) as testbed:
                case.function(Rig(testbed, case.pins | {"buffer_kib": 8, "messages": 16, "dcqcn": "none"}))


@pytest.mark.parametrize(
    ("testbed", "options", "cause"),
    [
        (("model", "roce10"), {}, "exists only as RTL"),
        (("model", "ib10"), {}, "is for Ethernet"),
        (("model", "roce10"), {"ip": "fd00::1"}, "must be an IPv4 address"),
        (("model", "roce10"), {"width": 128}, "has the testbed's width"),
        (("model", "roce10"), {"buffer_kib": 4}, "buffer_kib is 4"),
        (("model", "roce10"), {"udp_port": 4791}, "not RoCE's"),
        (("model", "roce10"), {"dcqcn": "fast"}, "choose from default"),
    ],
)
def test_what_cannot_be_built_is_refused(testbed, options, cause):
    with pytest.raises(ValueError, match=cause):
        Testbed(*testbed).add_streamer(**options)
