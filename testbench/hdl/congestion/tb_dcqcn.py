# amaranth: UnusedElaboratable=no
"""DCQCN's rate machine against the model in floating point, visit by visit."""

import math
import random

import cocotb
from cocotb.triggers import ClockCycles, RisingEdge

from verbena.hdl.congestion.algorithm import ELAPSED_BITS
from verbena.hdl.congestion.dcqcn import Dcqcn as RateMachine
from verbena.hdl.host.lite import PAGE_WRITE
from verbena.models import golden
from verbena.models.spec import congestion as c
from verbena.sim.dcb import Dcqcn
from verbena.sim.toolchain import Design
from verbena.testbench.hdl.congestion.phases import phase, phases_of
from verbena.testbench.runner import Bench, params, start

TOLERANCE = 0.002
MOST_CYCLES = 3 + 4 * 7
"""Of a visit in which everything is due."""


def design(parameters):
    return Design("dcqcn", RateMachine)


BENCHES = [Bench(design, name="dcqcn")]


def pack(layout, **fields):
    """Amaranth's own constants take several times as long as the simulation."""
    return sum(fields[name] << field.offset for name, field in layout)


def unpack(layout, bits):
    return {name: bits >> field.offset & (1 << field.width) - 1 for name, field in layout}


class Qp:
    """Stands for the pacer, with one QP that sends as fast as it may. `phases` are those that it has met."""

    def __init__(self, dut, settings):
        self._dut, self._edge, block = dut, RisingEdge(dut.clk), RateMachine()
        self._asked, self._answered = block.i.p.shape(), block.o.p.shape()
        self._settings, self._line = settings, c.rate_code(params().link_gbps, params().clock_mhz)
        fields = settings._registers(params().clock_mhz)
        self._words = {each: each.record.encode(**fields[each]) for each in c.DCQCN_REGISTERS}
        words = {each.name: word for each, word in self._words.items()}
        self.model = golden.Dcqcn.of(words | {"LINE_RATE": self._line})
        self.cycle, self.rate, self.phases = 0, 0, set()
        self._state = random.getrandbits(RateMachine.STATE.size)

    async def configure(self):
        dut = self._dut
        cocotb.log.info(self._settings)
        dut.line_rate.value = self._line
        for register, value in self._words.items():
            dut.page__word.value = word = register.offset // 4
            dut.page__write.value = pack(PAGE_WRITE, valid=1, word=word, value=value)
            await self._edge
            dut.page__write.value = 0
            await ClockCycles(dut.clk, 2)
            assert dut.page__data.value == value, f"{register.name} does not read back"

    async def run(self, ns):
        """Visits come unevenly, and less than a period of either timer apart."""
        shortest = min(self._settings.alpha_timer_ns, self._settings.rate_timer_ns)
        longest = min(self._cycles(shortest), 1 << ELAPSED_BITS) - 1
        end = self.cycle + self._cycles(ns)
        while self.rate and self.cycle < end:
            await self.visit(random.randint(longest // 2, longest))

    async def notify(self):
        await self.visit(random.randrange(40) if self.rate else 0, notified=True)

    async def visit(self, elapsed, notified=False):
        model, sent = self.model, elapsed * self.rate >> c.RATE_FRACTION_BITS
        self.cycle += elapsed
        asked = {"fresh": not self.rate, "notified": notified, "elapsed": elapsed, "sent": sent}
        answer = await self._ask(rate=self.rate or self._line, **asked)
        self.rate, self._state = 0 if answer["done"] else answer["rate"], answer["state"]

        model.counted += sent
        if notified:
            if model.rate and model.alpha_due <= self.cycle:  # The CNP belongs to the next period.
                model.end_alpha_period(self.cycle)
            model.take_cnp(self.cycle)
        model.visit(self.cycle)
        self.phases.add(phase(model))
        self._compare(unpack(RateMachine.STATE, self._state))

    def _compare(self, state):
        model, where = self.model, f"at cycle {self.cycle}"
        if not (self.rate and model.rate):  # So near the line's rate, rounding may end one of them first.
            least = self._line * (255 / 256 - TOLERANCE)
            assert (self.rate or self._line) >= least <= (model.rate or self._line), (
                f"only one is done {where}"
            )
            self.rate = model.rate = 0
            return
        for name, found, due, slack in (
            ("the rate", self.rate, model.rate, 2),
            ("the target", state["target"], model.target, 2),
            ("alpha", state["alpha"] / (1 << 20), model.alpha, 0.0005),
            ("T", state["timer_count"], model.timer_periods, 0),
            ("BC", state["byte_count"], model.byte_periods, 0),
        ):
            assert abs(found - due) <= TOLERANCE * due + slack, f"{name} is {found}, not {due}, {where}"

    async def _ask(self, **fields):
        dut = self._dut
        dut.i__valid.value, dut.i__payload.value = 1, pack(self._asked, state=self._state, **fields)
        await self._edge
        assert dut.i__ready.value
        dut.i__valid.value, dut.i__payload.value = 0, random.getrandbits(self._asked.size)
        for _ in range(MOST_CYCLES):
            await self._edge
            if dut.o__valid.value:
                return unpack(self._answered, int(dut.o__payload.value))
        raise AssertionError(f"a visit takes more than {MOST_CYCLES} cycles")

    def _cycles(self, ns):
        return math.floor(ns * params().clock_mhz / 1000)


async def started(dut):
    dut.i__valid.value = dut.page__write.value = 0
    await start(dut)


@cocotb.test()
@cocotb.parametrize(name=["paper", "mellanox", "default"])
async def named_settings_through_every_phase(dut, name):
    await started(dut)
    settings = Dcqcn.named(name, params().link_gbps)
    qp = Qp(dut, settings)
    await qp.configure()
    for _ in range(2):  # An increase between the volleys lets the second lower the target.
        for _ in range(2):
            await qp.notify()
            await qp.run(0.6 * settings.cnp_interval_ns)
        await qp.run(settings.rate_timer_ns)
    await qp.notify()
    while qp.rate and qp.model.hyper_steps < 5:
        await qp.run(settings.rate_timer_ns)
    assert qp.phases >= phases_of(settings)


@cocotb.test()
async def random_settings_until_the_qp_has_recovered(dut):
    await started(dut)
    gbps = params().link_gbps
    for _ in range(12):
        settings = Dcqcn(
            g=random.choice([1 / 256, 1 / 16, random.uniform(0.01, 1), 1]),
            initial_alpha=random.choice([0, 1, random.random()]),
            alpha_timer_ns=random.randint(1000, 4000),
            periodic_alpha=random.random() < 0.5,
            cut_interval_ns=random.choice([0, 3000]),
            cut_shift=random.choice([1, 1, 2, 7]),
            clamp_target=random.random() < 0.5,
            rate_timer_ns=random.randint(1000, 4000),
            byte_counter=random.choice([3000, 50_000, 10**9]),
            fast_recovery_steps=random.randrange(4),
            additive_gbps=random.uniform(0.03, 0.1) * gbps,
            hyper_gbps=random.uniform(0.01, 0.5) * gbps,
            min_gbps=random.uniform(0.02, 0.3) * gbps,
        )
        qp = Qp(dut, settings)
        await qp.configure()
        for _ in range(2):
            for _ in range(10):
                await qp.notify()
                await qp.run(random.choice([0, 1000, 6000]))
            await qp.run(100 * settings.rate_timer_ns)
            assert not qp.rate, "it never recovers"


@cocotb.test()
async def the_counts_stop_at_255(dut):
    await started(dut)
    qp = Qp(dut, Dcqcn(byte_counter=1000, additive_gbps=0, hyper_gbps=0))
    await qp.configure()
    await qp.notify()
    await qp.notify()
    await qp.run(260 * 55_000)
    assert (qp.model.timer_periods, qp.model.byte_periods) == (255, 255)
