"""A testbed engine whose one RTL node is cocotb's design. The testbed runs in a `bridge` thread."""

import random

from cocotb.simtime import get_sim_time
from cocotb.task import resume
from cocotb.triggers import with_timeout
from cocotbext.axi import (
    AxiLiteBus,
    AxiLiteMaster,
    AxiResp,
)

from verbena.models.spec.trace import TRACE_EVENTS
from verbena.sim.engines import Device, Engine
from verbena.testbench.hca.bus_models import AxiMemory
from verbena.testbench.hca.link import CocotbLink
from verbena.testbench.runner import start

_VALID_BITS = sum(
    1 << sum(each.bits for each in TRACE_EVENTS[:number]) for number in range(len(TRACE_EVENTS))
)
_REGISTER_PATIENCE = 100_000


class CocotbDevice(CocotbLink, Device):
    """Made and started in cocotb's own thread."""

    def __init__(self, dut, params, memory, observer, bus, seed):
        super().__init__(dut, params, observer)
        self._memory, self._stall, self._random = memory, bus.stall, random.Random(seed)
        self._irq, self._completions = False, 0
        self._registers = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk)
        write_ns = bus.latency_ns if bus.write_latency_ns is None else bus.write_latency_ns
        latencies = [round(ns / self._period_ns) for ns in (bus.latency_ns, write_ns)]
        host = AxiMemory(dut, memory, latencies, self._cycle, self._report)
        writes, reads = self._registers.write_if, self._registers.read_if
        self._freezing = host.freezing
        self._channels = [
            *host.channels,
            self._tx,
            writes.aw_channel,
            writes.w_channel,
            writes.b_channel,
            reads.r_channel,
        ]

    # The testbed's thread

    def read32(self, address):
        return self._call(self._read, address)

    def write32(self, address, value):
        self._call(self._write, address, value)

    @property
    def irq(self):
        return self._irq

    # cocotb's thread

    async def _read(self, address):
        answer = await self._patiently(self._registers.read(address, 4))
        value = int.from_bytes(answer.data, "little")
        self._report("register_read", address, value)
        return value

    async def _write(self, address, value):
        self._report("register_write", address, value)
        await self._patiently(self._registers.write(address, value.to_bytes(4, "little")))

    async def _patiently(self, access):
        answer = await with_timeout(access, round(_REGISTER_PATIENCE * self._period_ns), "ns")
        assert answer.resp == AxiResp.OKAY, f"a register access is answered with {answer.resp}"
        return answer

    def _watch(self):
        if (word := int(self._dut.trace_events.value)) & _VALID_BITS:
            self._report("trace", word)
        for channel in self._channels if self._stall else self._freezing:
            frozen = self._memory.frozen and channel in self._freezing
            channel.pause = self._random.random() < self._stall or frozen
        irq, writes = bool(self._dut.irq.value), self._memory.watched_writes
        if irq > self._irq or writes != self._completions:
            self._woken.set()
        self._irq, self._completions = irq, writes


class CocotbEngine(Engine):
    name = "rtl"

    def __init__(self, dut, bus, seed):
        self._dut, self._bus, self._seed = dut, bus, seed
        self._device = None

    @property
    def now_ns(self):
        return get_sim_time("ns")

    def add(self, params, memory, observer):
        assert self._device is None, "cocotb simulates one RTL node"
        self._device = resume(self._start)(params, memory, observer)
        return self._device

    def run(self, until_ns):
        assert self._device, "time cannot pass before there is an RTL node"
        self._device.run(until_ns)

    async def _start(self, params, memory, observer):
        if params.infiniband:
            self._dut.link_up.value = 0
        await start(self._dut)
        return CocotbDevice(self._dut, params, memory, observer, self._bus, self._seed)
