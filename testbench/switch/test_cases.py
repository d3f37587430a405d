"""Every case, on the model and on the RTL under the native harness.

SEED and WAVES=1 in the environment choose the seed and write build/cases/switch-NAME.fst.
"""

import pytest

from verbena.testbench.rerun import SEED, repeatable
from verbena.testbench.suite import switch_on_rtl
from verbena.testbench.switch.case import all_cases, rigged

RUNS = [
    pytest.param(case, preset, id=f"{case.name}-{preset}", marks=[pytest.mark.thorough] * (preset == "ib100"))
    for case in all_cases()
    for preset in case.presets
]


@pytest.mark.parametrize(("case", "preset"), RUNS)
def test_model(case, preset):
    with rigged("model", preset, seed=SEED) as rig:
        case.function(rig)


@pytest.mark.parametrize(("case", "preset"), RUNS)
def test_rtl(case, preset, request):
    with (
        repeatable(request, f"switch-{case.name}-{preset}") as options,
        switch_on_rtl(case, preset, **options) as rig,
    ):
        case.function(rig)
