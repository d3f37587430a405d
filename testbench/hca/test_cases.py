"""Every directed case, with all nodes the model, and with all nodes the RTL under the native harness.

SEED and WAVES=1 in the environment choose the seed and write build/cases/NAME.fst.
"""

import pytest

from verbena.testbench.hca.case import BUILDS, all_cases
from verbena.testbench.hca.rig import rigged
from verbena.testbench.rerun import SEED, repeatable
from verbena.testbench.suite import hca_on_rtl


def runs(cases):
    return [
        pytest.param(
            case,
            preset,
            id=f"{case.name}-{preset}",
            marks=() if case.is_quick(preset) else pytest.mark.thorough,
        )
        for case in cases
        for preset in (*case.presets, *case.twins)
    ]


@pytest.mark.parametrize(("case", "preset"), runs(case for case in all_cases() if case.model))
def test_model(case, preset):
    with rigged("model", BUILDS[preset], rtl="", tick=case.tick, seed=SEED) as rig:
        case.function(rig)


@pytest.mark.parametrize(("case", "preset"), runs(all_cases()))
def test_rtl(case, preset, request):
    with repeatable(request, f"{case.name}-{preset}") as options, hca_on_rtl(case, preset, **options) as rig:
        case.function(rig)
