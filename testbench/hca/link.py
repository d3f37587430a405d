"""The MAC or PHY of a design that has one port, under cocotb."""

import logging
import math

import cocotb
from cocotb.queue import Queue
from cocotb.simtime import get_sim_time
from cocotb.task import resume
from cocotb.triggers import ClockCycles, Event, RisingEdge
from cocotbext.axi import (
    AxiStreamBus,
    AxiStreamFrame,
    AxiStreamSink,
    AxiStreamSource,
)

from verbena.models.spec.port import LINK_PACKET_BYTES
from verbena.sim.engines import Frame, Observer, Phy, wire_ns

_ORDER = (
    "register_write",
    "register_read",
    "link",
    "frame_in",
    "dma_write",
    "dma_read",
    "trace",
    "frame_out",
)
_BAD, _LINK_PACKET = 1, 2
"""The bits of `tuser`."""


class CocotbLink(Phy):
    """Made and started in cocotb's own thread."""

    def __init__(self, dut, params, observer=None):
        self._dut, self._params, self._observer = dut, params, observer or Observer()
        self._period_ns = 1000 / params.clock_mhz
        self._log, self._arrivals, self._free_ns = [], Queue(), 0
        self._until_ns, self._woken = math.inf, Event()
        self._gbps, self._enabled = params.link_gbps, True

        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
        self._rx = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis_rx"), dut.clk)
        self._tx = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis_tx"), dut.clk)
        for process in (self._each_cycle, self._feed, self._collect):
            cocotb.start_soon(process())

    # The testbed's thread

    def run(self, until_ns):
        self._call(self._run, until_ns)

    def receive(self, data, bad):
        self._call(self._queue, self._feed_frame, data, bad)

    def set_link(self, up):
        self._call(self._queue_link, up)

    def set_rate(self, gbps):
        self._gbps = gbps

    @property
    def link_enabled(self):
        return self._enabled

    def _call(self, action, *arguments):
        result = resume(action)(*arguments)
        log, self._log = self._log, []
        for cycle, name, details in sorted(log, key=lambda entry: (entry[0], _ORDER.index(entry[1]))):
            getattr(self._observer, name)(cycle, *details)
        return result

    # cocotb's thread

    def _cycle(self):
        return int(get_sim_time("ns") / self._period_ns)

    def _report(self, name, *details):
        self._log.append((self._cycle(), name, details))

    async def _queue(self, action, *arguments):
        self._arrivals.put_nowait((action, arguments))

    async def _queue_link(self, up):
        while not (up or self._arrivals.empty()):
            self._arrivals.get_nowait()
        await self._queue(self._drive_link, up)

    async def _run(self, until_ns):
        self._until_ns = until_ns
        self._woken.clear()
        await self._woken.wait()

    def _watch(self):
        """What else is to be done at each clock edge."""

    async def _each_cycle(self):
        dut, edge, in_frame = self._dut, RisingEdge(self._dut.clk), False
        while True:
            await edge
            self._watch()
            valid = bool(dut.m_axis_tx_tvalid.value)
            assert valid or not in_frame, f"cycle {self._cycle()}: a transmitted frame has a gap"
            in_frame = valid and not (dut.m_axis_tx_tready.value and dut.m_axis_tx_tlast.value)
            if self._params.infiniband and bool(dut.link_enable.value) != self._enabled:
                self._enabled = not self._enabled
                self.on_enable(self._enabled)
                self._woken.set()
            if get_sim_time("ns") >= self._until_ns:
                self._woken.set()

    async def _feed(self):
        while True:
            action, arguments = await self._arrivals.get()
            await action(*arguments)

    async def _feed_frame(self, data, bad):
        """Frames start no closer together than the wire allows."""
        if (early := round((self._free_ns - get_sim_time("ns")) / self._period_ns)) > 0:
            await ClockCycles(self._dut.clk, early)
        self._free_ns = max(self._free_ns, get_sim_time("ns") - self._period_ns) + self._wire_ns(data)
        self._rx.send_nowait(
            AxiStreamFrame(data, tuser=self._marks(data, bad), tx_complete=self._arrived(data, bad))
        )

    async def _drive_link(self, up):
        """The bus model cannot cut a frame short, so here the link falls only between frames."""
        await self._rx.wait()
        self._dut.link_up.value = up
        self._report("link", up)

    def _wire_ns(self, data):
        return wire_ns(len(data), self._params, self._gbps)

    def _kind(self, data):
        return _LINK_PACKET * (self._params.infiniband and len(data) == LINK_PACKET_BYTES)

    def _marks(self, data, bad):
        """`tuser` for each byte: only the last beat says that a frame is bad."""
        last_beat = (len(data) - 1) // self._params.beat_bytes * self._params.beat_bytes
        return [self._kind(data)] * last_beat + [self._kind(data) | _BAD * bad] * (len(data) - last_beat)

    def _arrived(self, data, bad):
        return lambda frame: self._report("frame_in", data, bad)

    async def _collect(self):
        while True:
            frame = await self._tx.recv(compact=False)
            size = sum(frame.tkeep)
            assert all(frame.tkeep[:size]), f"cycle {self._cycle()}: a transmitted frame has a hole in tkeep"
            data, bad = bytes(frame.tdata[:size]), bool(frame.tuser[-1] & _BAD)
            kinds = {marks & _LINK_PACKET for marks in frame.tuser}
            assert kinds == {self._kind(data)}, f"cycle {self._cycle()}: tuser[1] is wrong on {size} bytes"
            self._report("frame_out", data, bad)
            self.on_frame(Frame(data, get_sim_time("ns") - self._wire_ns(data), bad), False)
            self._woken.set()
