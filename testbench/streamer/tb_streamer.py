"""The streamer's short cases under cocotb, with the golden model as its server."""

import cocotb
from cocotb.task import bridge

from verbena.models.spec.streamer import STREAMER_PRESETS
from verbena.sim.generate.streamer import streamer_design
from verbena.sim.monitor import Monitor
from verbena.testbench.runner import Bench, params
from verbena.testbench.streamer.cases import all_cases
from verbena.testbench.streamer.engine import CocotbEngine
from verbena.testbench.streamer.rig import rigged

BENCHES = [Bench(streamer_design, "roce10", of="streamer")]


def as_test(case):
    def run(dut):
        preset = next(name for name, build in STREAMER_PRESETS.items() if build == params())
        with rigged(CocotbEngine(dut, cocotb.RANDOM_SEED), preset, case, seed=cocotb.RANDOM_SEED) as rig:
            case.function(rig)

    async def test(dut):
        with Monitor() as monitor:
            monitor.attach(dut, dut.clk, tx="m_axis_tx", rx="s_axis_rx", reset=dut.rst, error_bit=0)
            await bridge(run)(dut)

    test.__doc__ = case.function.__doc__
    return cocotb.test(name=case.name)(test)


globals().update({f"test_{case.name}": as_test(case) for case in all_cases() if case.cocotb})
