"""The manual's second algorithm, in the real pacer."""

import pytest
from amaranth.hdl import Module
from amaranth.sim import Simulator

from verbena.hdl import congestion
from verbena.hdl.congestion.pacer import Pacer
from verbena.hdl.contexts import tables
from verbena.hdl.records import struct
from verbena.hdl.stream.table import Tables, writer
from verbena.models.spec.codes import QpState
from verbena.models.spec.congestion import PACER, line_rate
from verbena.models.spec.presets import preset
from verbena.testbench.sim.test_manual import ROOT, examples


@pytest.mark.skipif(not (ROOT / "docs").exists(), reason="the docs are not installed")
def test_another_algorithm_sets_the_pacers_rates(request):
    request.addfinalizer(lambda: congestion.ALGORITHMS.pop("aimd", None))
    exec(examples("docs/congestion.md")[0], {})
    params = preset("roce10", qps=4, congestion="aimd")
    every = tables(params)
    state, *idle = (writer(params.qps, struct(every[name])).create() for name in ("state", "send", "reply"))
    m = Module()
    m.submodules.pacer = pacer = Pacer(params)
    m.submodules.tables = Tables({"pace": pacer.update, "state": state}, {"pacer": pacer.context}, idle)
    rates = []

    async def bench(sim):
        sim.set(state.en, 1)
        sim.set(state.data.state, QpState.RTS)
        sim.set(pacer.page.write, {"valid": 1, "word": PACER.offset // 4, "value": 1})
        await sim.tick().repeat(10)
        sim.set(pacer.cnps.valid, 1)
        await sim.tick().repeat(2)
        sim.set(pacer.cnps.valid, 0)
        for _ in range(4200):
            *_, event = await sim.tick().sample(pacer.trace.rate)
            if event.valid:
                rates.append(event.rate)

    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    line = line_rate(params.link_gbps, params.clock_mhz).reset()
    assert rates == [line // 2 | 1, line // 4 | 1, (line // 4 | 1) + line // 32]
