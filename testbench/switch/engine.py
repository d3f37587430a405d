"""A testbed engine whose one switch is cocotb's design. The testbed runs in a `bridge` thread."""

import logging
import math

import cocotb
from cocotb.task import resume
from cocotb.triggers import Event, RisingEdge, with_timeout
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp

from verbena.sim.engines import Engine, Frame, Phy, SwitchDevice
from verbena.sim.errors import InputError
from verbena.testbench.runner import start
from verbena.testbench.switch.pins import Receiver, Transmitter

_REGISTER_PATIENCE = 1000


class CocotbPhy(Phy):
    def __init__(self, dut, params, number):
        self.rx, self.tx = Receiver(dut, params, number), Transmitter(dut, params, number)
        self.up, self.was_up, self.enabled = False, False, True
        if params.infiniband:
            self.up_pin, self.enable_pin = (getattr(dut, f"link_{pin}{number}") for pin in ("up", "enable"))

    def receive(self, data, bad):
        self.rx.queue(data, bad)

    @property
    def link_enabled(self):
        return self.enabled

    def set_link(self, up):
        self.up = up
        if not up:
            self.rx.cut()

    def set_rate(self, gbps):
        self.rx.line.gbps = self.tx.line.gbps = gbps


class CocotbSwitch(SwitchDevice):
    """Made in cocotb's thread. The two never run at once, so they share its state freely."""

    def __init__(self, dut, params, observer):
        self._dut, self._observer, self._infiniband = dut, observer, params.infiniband
        self.cycle, self.period_ns = 0, 1000 / params.clock_mhz
        self.phys = {number: CocotbPhy(dut, params, number) for number in range(1, params.ports + 1)}
        self._rx, self._tx = Receiver(dut, params, 0), Transmitter(dut, params, 0)
        self._until_ns, self._woken, self._irq = math.inf, Event(), False
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
        self._registers = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk)
        cocotb.start_soon(self._each_cycle())

    # The testbed's thread

    def read32(self, address):
        value = int.from_bytes(resume(self._access)(self._registers.read(address, 4)).data, "little")
        self._observer.register_read(self.cycle, address, value)
        return value

    def write32(self, address, value):
        self._observer.register_write(self.cycle, address, value)
        resume(self._access)(self._registers.write(address, value.to_bytes(4, "little")))

    def run(self, until_ns):
        resume(self._run)(until_ns)

    def send(self, data, dest, bad):
        self._rx.queue(data, bad, dest)

    def pause(self, paused):
        self._tx.paused = paused

    @property
    def irq(self):
        return self._irq

    # cocotb's thread

    async def _access(self, access):
        answer = await with_timeout(access, round(_REGISTER_PATIENCE * self.period_ns), "ns")
        assert answer.resp == AxiResp.OKAY, f"a register access is answered with {answer.resp}"
        return answer

    async def _run(self, until_ns):
        self._until_ns = until_ns
        self._woken.clear()
        await self._woken.wait()

    async def _each_cycle(self):
        edge = RisingEdge(self._dut.clk)
        receivers = [self._rx, *(phy.rx for phy in self.phys.values())]
        transmitters = [self._tx, *(phy.tx for phy in self.phys.values())]
        while True:
            self._drive_links()
            for receiver in receivers:
                if passage := receiver.drive(self.cycle):
                    self._observer.frame_in(passage)
            for transmitter in transmitters:
                transmitter.drive(self.cycle)
            await edge
            for transmitter in transmitters:
                if passage := transmitter.sample(self.cycle):
                    self._hand_over(passage)
            if self._infiniband:
                self._sample_levels()
            self.cycle += 1
            if self.cycle * self.period_ns >= self._until_ns:
                self._woken.set()

    def _drive_links(self):
        for number, phy in self.phys.items():
            if phy.up != phy.was_up:
                phy.up_pin.value = phy.was_up = phy.up
                self._observer.link(self.cycle, number, phy.up)

    def _hand_over(self, passage):
        self._observer.frame_out(passage)
        if passage.port:
            frame = Frame(passage.data, passage.first_cycle * self.period_ns, passage.bad)
            self.phys[passage.port].on_frame(frame, False)
        elif not passage.bad:
            self.on_packet(passage.data, passage.tag)
        self._woken.set()

    def _sample_levels(self):
        self._irq = bool(self._dut.irq.value)
        for phy in self.phys.values():
            if bool(phy.enable_pin.value) != phy.enabled:
                phy.enabled = not phy.enabled
                phy.on_enable(phy.enabled)
                self._woken.set()


class CocotbEngine(Engine):
    name = "rtl"

    def __init__(self, dut):
        self._dut, self._switch = dut, None

    @property
    def now_ns(self):
        return self._switch.cycle * self._switch.period_ns if self._switch else 0

    def add(self, params, memory, observer):
        raise InputError("this engine runs only a switch; give add_node model=True")

    def add_switch(self, params, observer):
        assert self._switch is None, "cocotb simulates one switch"
        self._switch = resume(self._start)(params, observer)
        return self._switch

    def run(self, until_ns):
        self._switch.run(until_ns)

    async def _start(self, params, observer):
        await start(self._dut)
        return CocotbSwitch(self._dut, params, observer)
