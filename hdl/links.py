"""Joins an HCA's stages to its link, of either kind."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect

from verbena.hdl.host import axi
from verbena.hdl.link.ib.envelope import leave_room_for_vcrc
from verbena.hdl.stream.flow import copy, outbox, post
from verbena.models.spec.codes import EventKind
from verbena.models.spec.port import PortState
from verbena.models.spec.presets import Parameters


def link_pins(params: Parameters) -> dict[str, wiring.Member]:
    user = 1 + params.infiniband
    return {
        **axi.pins("s_axis_rx", axi.stream_master(params.width, stallable=False, user=user).flip()),
        **axi.pins("m_axis_tx", axi.stream_master(params.width, stallable=True, user=user)),
        **({"link_up": In(1), "link_enable": Out(1)} if params.infiniband else {}),
    }


def join_ethernet(m: Module, top: Any, the: Any) -> None:
    own = the.registers.identity
    axi.attach_stream(m, top, "s_axis_rx", the.ingress.i, inward=True)
    axi.attach_stream(m, top, "m_axis_tx", the.egress.o, inward=False)
    m.d.comb += [the.ingress.mac.eq(own.mac), the.ingress.lane_map.eq(own.lane_map)]

    # Small requests can leave faster than their answers are taken in. They wait, so that none is lost.
    backlog = Signal()
    m.d.sync += backlog.eq(the.ingress.crowded & the.completer.i.valid)
    with m.If(backlog):
        m.d.comb += the.requester.room.eq(0)


def join_infiniband(m: Module, top: Any, the: Any) -> None:
    port = the.port
    axi.attach_stream(m, top, "s_axis_rx", port.rx, inward=True)
    axi.attach_stream(m, top, "m_axis_tx", port.tx, inward=False)
    connect(m, port.heard, the.ingress.heard)
    connect(m, port.buffers, the.ingress.buffers)
    connect(m, the.gate.turns, port.turns)
    connect(m, the.registers.port, port.page)
    leave_room_for_vcrc(m, the.egress.o, port.packets)
    m.d.comb += [
        port.link_up.eq(top.link_up),
        top.link_enable.eq(port.link_enable),
        the.ingress.own.eq(the.registers.identity),
        *copy(port.raised, the.gate.withheld, port_rcv_errors=the.ingress.erred),
    ]

    event = the.events.sources[-1]
    m.d.comb += event.p.kind.eq(EventKind.PORT_DOWN)
    outbox(m, event)
    with m.If(port.status.changed & (port.status.state == PortState.DOWN)):
        post(m, event)
