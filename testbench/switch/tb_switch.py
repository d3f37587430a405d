"""The short cases under cocotb, with the RTL under the scoreboard."""

import cocotb
from cocotb.task import bridge

from verbena.models.spec.switch import SWITCH_PRESETS
from verbena.sim.generate.switch import switch_design
from verbena.testbench.runner import Bench, params
from verbena.testbench.switch.case import PRESETS, all_cases, rigged
from verbena.testbench.switch.engine import CocotbEngine

CASES = [case for case in all_cases() if case.cocotb]
BENCHES = [
    Bench(switch_design, narrow, of="switch", only=[case.name for case in CASES if narrow in case.presets])
    for narrow, _ in PRESETS.values()
]


def as_test(case):
    def run(dut):
        preset = next(name for name, build in SWITCH_PRESETS.items() if build == params())
        with rigged(CocotbEngine(dut), preset, seed=cocotb.RANDOM_SEED) as rig:
            case.function(rig)

    async def test(dut):
        await bridge(run)(dut)

    test.__doc__ = case.function.__doc__
    return cocotb.test(name=case.name)(test)


globals().update({f"test_{case.name}": as_test(case) for case in CASES})
