"""A testbed engine whose one streamer is cocotb's design."""

import random

from cocotb.simtime import get_sim_time
from cocotb.task import resume
from cocotbext.axi import AxiStreamBus, AxiStreamFrame, AxiStreamSource

from verbena.sim.engines import Engine, StreamerDevice
from verbena.testbench.hca.link import CocotbLink
from verbena.testbench.runner import start

STALL = 0.1


class CocotbStreamer(CocotbLink, StreamerDevice):
    """Its source and its MAC both stall at random."""

    def __init__(self, dut, params, seed):
        super().__init__(dut, params)
        self._source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk)
        self._random, self._backlog = random.Random(seed), 0

    def offer(self, data, null_end):
        beat = self._params.beat_bytes
        empty = beat if not data or (null_end and not len(data) % beat) else 0
        self._backlog += 1
        self._call(self._offer, AxiStreamFrame(data + bytes(empty), tkeep=[1] * len(data) + [0] * empty))

    @property
    def backlog(self):
        return self._backlog

    def pin(self, name):
        return self._call(self._pin, name)

    def set_pin(self, name, value):
        self._call(self._set_pin, name, value)

    async def _offer(self, frame):
        self._source.send_nowait(frame)

    async def _pin(self, name):
        return int(self._dut[name].value)

    async def _set_pin(self, name, value):
        self._dut[name].value = value

    def _watch(self):
        dut = self._dut
        self._backlog -= bool(dut.s_axis_tvalid.value and dut.s_axis_tready.value and dut.s_axis_tlast.value)
        for channel in (self._source, self._tx):
            channel.pause = self._random.random() < STALL


class CocotbEngine(Engine):
    name = "rtl"

    def __init__(self, dut, seed):
        self._dut, self._seed = dut, seed

    @property
    def now_ns(self):
        return get_sim_time("ns")

    def add(self, params, memory, observer):
        raise AssertionError("the streamer's peers are golden models")

    def add_streamer(self, params):
        self._device = resume(self._start)(params)
        return self._device

    def run(self, until_ns):
        self._device.run(until_ns)

    async def _start(self, params):
        await start(self._dut)
        return CocotbStreamer(self._dut, params, self._seed)
