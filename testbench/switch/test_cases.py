"""Every case, on the model and on the RTL under the native harness.

SEED and WAVES=1 in the environment choose the seed and write build/cases/switch-NAME.fst.
"""

import os
from pathlib import Path

import pytest

from verbena.testbench.suite import switch_on_rtl
from verbena.testbench.switch.case import all_cases, rigged

SEED = int(os.environ.get("SEED") or 1)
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
    options = {"seed": SEED}
    if os.environ.get("WAVES", "") not in ("", "0"):
        options["waves"] = Path("build/cases") / f"switch-{case.name}-{preset}.fst"
        options["waves"].parent.mkdir(parents=True, exist_ok=True)
    try:
        with switch_on_rtl(case, preset, **options) as rig:
            case.function(rig)
    except Exception as error:
        settings = f"SEED={SEED} WAVES=1 THOROUGH=1"
        error.add_note(f"  seed   {SEED}\n  rerun  {settings} .venv/bin/pytest '{request.node.nodeid}'")
        raise
