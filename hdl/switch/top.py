"""The switch's top: its ports."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.host import axi
from verbena.hdl.switch.eth.joins import join_ethernet
from verbena.hdl.switch.ib.joins import join_infiniband
from verbena.hdl.switch.layouts import PORT_BITS
from verbena.models.spec.switch import SwitchParameters


def _port_pins(params: SwitchParameters, number: int) -> dict[str, wiring.Member]:
    inward, outward = ({}, {}) if number else ({"dest": PORT_BITS}, {"id": PORT_BITS})
    width, user = params.width, 1 + params.infiniband
    link = {f"link_up{number}": In(1), f"link_enable{number}": Out(1)}
    return {
        **axi.pins(
            f"s_axis_rx{number}", axi.stream_master(width, stallable=False, user=user, **inward).flip()
        ),
        **axi.pins(f"m_axis_tx{number}", axi.stream_master(width, stallable=True, user=user, **outward)),
        **(link if number and params.infiniband else {}),
    }


class Switch(wiring.Component):
    """A switch for either link, on one clock with a synchronous reset. Port 0 leads to its processor."""

    def __init__(self, params: SwitchParameters) -> None:
        self._params = params
        members = axi.pins("s_axil", axi.lite_master().flip())
        for number in range(params.ports + 1):
            members |= _port_pins(params, number)
        super().__init__(members | ({"irq": Out(1)} if params.infiniband else {}))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        (join_infiniband if self._params.infiniband else join_ethernet)(m, self, self._params)
        return m
