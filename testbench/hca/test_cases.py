"""Every directed case, with all nodes the model, and with all nodes the RTL under the native harness.

SEED and WAVES=1 in the environment choose the seed and write build/cases/NAME.fst.
"""

import os
from pathlib import Path

import pytest

from verbena.testbench.hca.case import BUILDS, all_cases
from verbena.testbench.hca.rig import rigged
from verbena.testbench.suite import hca_on_rtl

SEED = int(os.environ.get("SEED") or 1)
WAVES = os.environ.get("WAVES", "") not in ("", "0")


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
    options = {"seed": SEED}
    if WAVES:
        options["waves"] = Path("build/cases") / f"{case.name}-{preset}.fst"
        options["waves"].parent.mkdir(parents=True, exist_ok=True)
    try:
        with hca_on_rtl(case, preset, **options) as rig:
            case.function(rig)
    except Exception as error:
        settings = f"SEED={SEED} WAVES=1{'' if case.is_quick(preset) else ' THOROUGH=1'}"
        error.add_note(f"  seed   {SEED}\n  rerun  {settings} .venv/bin/pytest '{request.node.nodeid}'")
        raise
