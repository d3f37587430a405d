"""The short directed cases under cocotb: one RTL HCA under the scoreboard, with the model as its peer."""

import cocotb
from cocotb.task import bridge

from verbena.sim.host.bus import HostBus
from verbena.sim.toolchain import Design
from verbena.testbench.hca.case import BOTH, IB_NARROW, all_cases
from verbena.testbench.hca.engine import CocotbEngine
from verbena.testbench.hca.rig import rigged
from verbena.testbench.runner import Bench, params

BUS = {"latency_ns": 100, "stall": 0.1}


def design(parameters):
    from verbena.hdl.hca import Hca  # Not at the top, since each test's process imports this file.

    return Design("verbena_hca", Hca, parameters, trace=True)


def as_test(case, name, side):
    def run(dut):
        bus, seed = HostBus(**BUS | case.bus), cocotb.RANDOM_SEED
        engine = CocotbEngine(dut, bus, seed)
        with rigged(engine, params(), rtl=side, tick=case.tick, seed=seed, bus=bus) as rig:
            case.function(rig)

    async def test(dut):
        await bridge(run)(dut)

    test.__doc__ = case.function.__doc__
    return cocotb.test(name=name)(test)


RUNS = {
    case.name if len(case.sides) == 1 else f"{case.name}_{side}": (case, side)
    for case in all_cases()
    if case.cocotb
    for side in case.sides
}
globals().update({f"test_{name}": as_test(case, name, side) for name, (case, side) in RUNS.items()})

BENCHES = [
    Bench(design, preset, only=[name for name, (case, _) in RUNS.items() if preset in case.cocotb])
    for preset in (*BOTH, *IB_NARROW)
]
