"""The smoke cases at 1,024 bits, on a link that needs them."""

import pytest

from verbena.models.spec.presets import preset
from verbena.sim.host.bus import HostBus
from verbena.testbench.hca.case import all_cases
from verbena.testbench.hca.cases import smoke
from verbena.testbench.hca.rig import rigged
from verbena.testbench.rerun import SEED
from verbena.testbench.suite import HCA_BUS

CASES = [case for case in all_cases() if case.function.__module__ == smoke.__name__]


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["roce100", "ib100"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_smoke(case, name):
    params = preset(name, width=1024, link_gbps=200)
    with rigged("rtl", params, rtl="ab", seed=SEED, bus=HostBus(**HCA_BUS), random_start=True) as rig:
        case.function(rig)
