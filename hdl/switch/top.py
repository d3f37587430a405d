"""The switch: joins the parts, and nothing else.

PHY > port > router > input > crossbar > output > dispatcher > port > PHY
"""

from typing import Any

from amaranth.hdl import Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect

from verbena.hdl.host import axi
from verbena.hdl.link.ib.port import Port
from verbena.hdl.link.ib.receiver import Receiver
from verbena.hdl.stream.beats import delayed
from verbena.hdl.stream.flow import copy
from verbena.hdl.switch.core import core
from verbena.hdl.switch.ib.dispatcher import Dispatcher, ticket
from verbena.hdl.switch.ib.registers import Registers
from verbena.hdl.switch.ib.router import PORT_BITS, Router, note
from verbena.hdl.switch.ib.shapes import core_shape, port_shape
from verbena.models.spec.port import PortState
from verbena.models.spec.switch import SwitchParameters


def _port_pins(width: int, number: int) -> dict[str, wiring.Member]:
    inward, outward = ({}, {}) if number else ({"dest": PORT_BITS}, {"id": PORT_BITS})
    return {
        **axi.pins(f"s_axis_rx{number}", axi.stream_master(width, stallable=False, user=2, **inward).flip()),
        **axi.pins(f"m_axis_tx{number}", axi.stream_master(width, stallable=True, user=2, **outward)),
        **({f"link_up{number}": In(1), f"link_enable{number}": Out(1)} if number else {}),
    }


class Switch(wiring.Component):
    """An InfiniBand switch, on one clock with a synchronous reset. Port 0 leads to its processor."""

    def __init__(self, params: SwitchParameters) -> None:
        self._params = params
        members = axi.pins("s_axil", axi.lite_master().flip())
        for number in range(params.ports + 1):
            members |= _port_pins(params.width, number)
        super().__init__(members | {"irq": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params = self._params
        m.submodules.registers = registers = Registers(params)
        axi.attach(m, self, "s_axil", registers.bus)
        m.d.comb += self.irq.eq(registers.irq)
        inputs, outputs = core(m, core_shape(params), note=note(params), ticket=ticket(params))

        for number in range(params.ports + 1):
            m.submodules[f"port{number}"] = port = Port(
                port_shape(params, number), 0 if number else PORT_BITS
            )
            m.submodules[f"router{number}"] = router = Router(params, number)
            m.submodules[f"dispatcher{number}"] = dispatcher = Dispatcher(params, number)
            connect(m, port.buffers, router.link)
            connect(m, router.core, inputs[number].sorter)
            connect(m, dispatcher.core, outputs[number].dispatcher)
            connect(m, dispatcher.turns, port.turns)
            connect(m, dispatcher.packets, port.packets)
            m.d.comb += copy(
                port.raised,
                port_rcv_switch_relay_errors=router.unroutable + router.unmapped,
                port_xmit_discards=dispatcher.discarded,
            )
            self._configure(m, registers, number, port, router, dispatcher)
            self._attach(m, registers, number, port, router)
        return m

    def _configure(
        self, m: Module, registers: Registers, number: int, port: Port, router: Router, dispatcher: Dispatcher
    ) -> None:
        settings = registers.forwarding[number]
        connect(m, registers.pages[number], port.page)
        connect(m, registers.routes, router.routes)
        connect(m, registers.groups, router.groups)
        connect(m, registers.vls[number], router.vls)
        m.d.comb += [
            router.top.eq(registers.top),
            dispatcher.settings.eq(settings),
            dispatcher.periods.eq(registers.periods),
        ]
        if number:
            m.d.sync += router.fast.eq(Cat(settings.gbps >= each.gbps for each in registers.forwarding))
            bounced = port.status.changed & port.status.state.matches(PortState.DOWN, PortState.INIT)
            m.d.comb += registers.changes[number].eq(bounced)

    def _attach(self, m: Module, registers: Registers, number: int, port: Port, router: Router) -> None:
        axi.attach_stream(m, self, f"s_axis_rx{number}", port.rx, inward=True)
        axi.attach_stream(m, self, f"m_axis_tx{number}", port.tx, inward=False)
        if number:
            m.d.comb += [
                port.link_up.eq(getattr(self, f"link_up{number}") & ~registers.busy),
                getattr(self, f"link_enable{number}").eq(port.link_enable),
            ]
        else:
            m.d.comb += [
                port.link_up.eq(~registers.busy),
                router.dest.eq(delayed(m, self.s_axis_rx0_tdest, Receiver.LATENCY, name="dest")),
                self.m_axis_tx0_tid.eq(port.tx.p.tag),
            ]
