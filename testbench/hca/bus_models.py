"""Host memory on the HCA's AXI master port, built from cocotbext-axi's channels."""

from itertools import groupby

import cocotb
from cocotb.queue import Queue
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiBurstType, AxiBus, AxiResp
from cocotbext.axi import axi_channels as axi

from verbena.models.golden import BusError
from verbena.sim.host.memory import BUS_PAGE


class AxiMemory:
    """Answers in order, with any number of bursts outstanding, and checks that each burst is a legal one.

    A read samples memory when its address is taken, and a write lands when its response is given. `report`
    takes the name and arguments of an observer's method.
    """

    def __init__(self, dut, memory, latencies, cycle, report):
        self._clock, self._memory, self._cycle, self._report = dut.clk, memory, cycle, report
        self._read_latency, self._write_latency = latencies
        self._beat = len(dut.m_axi_wstrb)
        bus = AxiBus.from_prefix(dut, "m_axi")
        self._ar, self._r = axi.AxiARSink(bus.read.ar, dut.clk), axi.AxiRSource(bus.read.r, dut.clk)
        self._aw, self._w = axi.AxiAWSink(bus.write.aw, dut.clk), axi.AxiWSink(bus.write.w, dut.clk)
        self._b = axi.AxiBSource(bus.write.b, dut.clk)
        self.channels = [self._ar, self._r, self._aw, self._w, self._b]
        self.freezing = [self._aw, self._w]
        """Those to stop while the memory is frozen."""
        self._reads, self._writes = Queue(), Queue()
        for process in (self._take_reads, self._answer_reads, self._take_writes, self._answer_writes):
            cocotb.start_soon(process())

    def _beats(self, address, length, size, burst):
        """The address of each beat of a burst."""
        address, end = int(address), int(address) + (int(length) + 1) * self._beat
        assert (1 << int(size), int(burst)) == (self._beat, AxiBurstType.INCR), "not a full-width INCR burst"
        assert address % self._beat == 0, f"the burst at {address:#x} is not aligned"
        assert address // BUS_PAGE == (end - 1) // BUS_PAGE, f"the burst at {address:#x} crosses 4 KiB"
        return range(address, end, self._beat)

    async def _due(self, queue):
        cycle, *item = await queue.get()
        if cycle > self._cycle():
            await ClockCycles(self._clock, cycle - self._cycle())
        return item

    async def _take_reads(self):
        while True:
            ar = await self._ar.recv()
            beats = [
                self._read(address) for address in self._beats(ar.araddr, ar.arlen, ar.arsize, ar.arburst)
            ]
            self._reads.put_nowait((self._cycle() + self._read_latency, int(ar.arid), beats))

    def _read(self, address):
        try:
            data, ok = self._memory.read(address, self._beat), True
        except BusError:
            data, ok = bytes(self._beat), False
        self._report("dma_read", address, data, ok)
        return int.from_bytes(data, "little"), AxiResp.OKAY if ok else AxiResp.SLVERR

    async def _answer_reads(self):
        while True:
            rid, beats = await self._due(self._reads)
            for number, (data, resp) in enumerate(beats, 1):
                self._r.send_nowait(
                    axi.AxiRTransaction(rid=rid, rdata=data, rresp=resp, rlast=number == len(beats))
                )

    async def _take_writes(self):
        while True:
            aw = await self._aw.recv()
            beats = self._beats(aw.awaddr, aw.awlen, aw.awsize, aw.awburst)
            data, strobes = b"", ""
            for address in beats:
                w = await self._w.recv()
                assert int(w.wlast) == (address == beats[-1]), f"WLAST is misplaced at {address:#x}"
                data += int(w.wdata).to_bytes(self._beat, "little")
                strobes += f"{int(w.wstrb):0{self._beat}b}"[::-1]
            self._writes.put_nowait(
                (self._cycle() + self._write_latency, int(aw.awid), beats[0], data, strobes)
            )

    async def _answer_writes(self):
        while True:
            bid, address, data, strobes = await self._due(self._writes)
            while self._memory.frozen:
                await ClockCycles(self._clock, 1)
            offset, ok = 0, True
            for strobe, run in groupby(strobes):
                size = len(list(run))
                if strobe == "1":
                    ok &= self._write(address + offset, data[offset : offset + size])
                offset += size
            self._b.send_nowait(axi.AxiBTransaction(bid=bid, bresp=AxiResp.OKAY if ok else AxiResp.SLVERR))

    def _write(self, address, data):
        try:
            self._memory.write(address, data)
            ok = True
        except BusError:
            ok = False
        self._report("dma_write", address, data, ok)
        return ok
