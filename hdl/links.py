"""Joins an HCA's stages to its link, of either kind."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect

from verbena.hdl.host import axi
from verbena.hdl.link.eth import ingress as ethernet
from verbena.hdl.link.eth.port import Port as EthernetPort
from verbena.hdl.link.ib import ingress as infiniband
from verbena.hdl.link.ib.envelope import leave_room_for_vcrc
from verbena.hdl.link.ib.port import Port as InfinibandPort
from verbena.hdl.stream.flow import copy, feed, outbox, post
from verbena.models.spec.codes import EventKind
from verbena.models.spec.congestion import ECT
from verbena.models.spec.port import PortState
from verbena.models.spec.presets import Parameters


def link_pins(params: Parameters) -> dict[str, wiring.Member]:
    user = 1 + params.infiniband
    return {
        **axi.pins("s_axis_rx", axi.stream_master(params.width, stallable=False, user=user).flip()),
        **axi.pins("m_axis_tx", axi.stream_master(params.width, stallable=True, user=user)),
        **({"link_up": In(1), "link_enable": Out(1)} if params.infiniband else {}),
    }


def link_stages(params: Parameters) -> dict[str, wiring.Component]:
    if params.infiniband:
        return {
            "port": InfinibandPort(infiniband.port_shape(params)),
            "ingress": infiniband.InfinibandIngress(params),
        }
    return {"port": EthernetPort(ethernet.port_shape(params)), "ingress": ethernet.EthernetIngress(params)}


def join_ethernet(m: Module, top: Any, the: Any, own: data.View) -> None:
    port, gate, notify = the.port, the.gate, the.notifier.settings
    axi.attach_stream(m, top, "s_axis_rx", the.ingress.i, inward=True)
    axi.attach_stream(m, top, "s_axis_rx", port.rx, inward=True)
    axi.attach_stream(m, top, "m_axis_tx", port.tx, inward=False)
    connect(m, port.intake, the.ingress.link)
    connect(m, the.builder.built, port.turns.charge)
    feed(m, the.egress.o, port.frames)
    cnp_class = {"traffic_class": Cat(Const(ECT, 2), notify.dscp), "pcp": notify.priority}
    m.d.comb += [
        own.mac.eq(port.intake.mac),
        port.tick.eq(the.timers.tick),
        port.turns.wanting.eq(gate.wanting),
        gate.paused.eq(the.registers.settings.lane_pause.lanes | port.turns.paused),
        gate.barred.eq(port.turns.barred),
        gate.claim_built.eq(the.builder.claim_built),
        *copy(gate.cnp_class, **cnp_class, lane=port.intake.classes.lanes[notify.priority]),
    ]

    # Small requests can leave faster than their answers are taken in. They wait, so that none is lost.
    backlog = Signal()
    m.d.sync += backlog.eq(the.ingress.crowded & the.completer.i.valid)
    with m.If(backlog):
        m.d.comb += the.requester.room.eq(0)


def join_infiniband(m: Module, top: Any, the: Any, own: data.View) -> None:
    port = the.port
    axi.attach_stream(m, top, "s_axis_rx", port.rx, inward=True)
    axi.attach_stream(m, top, "m_axis_tx", port.tx, inward=False)
    connect(m, port.heard, the.ingress.heard)
    connect(m, port.buffers, the.ingress.buffers)
    connect(m, the.gate.turns, port.turns)
    leave_room_for_vcrc(m, the.egress.o, port.packets)
    m.d.comb += [
        port.link_up.eq(top.link_up),
        top.link_enable.eq(port.link_enable),
        own.eq(the.registers.identity),
        the.ingress.own.eq(own),
        the.gate.paused.eq(the.registers.settings.lane_pause.lanes),
        *copy(port.raised, the.gate.withheld, port_rcv_errors=the.ingress.erred),
    ]

    event = the.events.sources[-1]
    m.d.comb += event.p.kind.eq(EventKind.PORT_DOWN)
    outbox(m, event)
    with m.If(port.status.changed & (port.status.state == PortState.DOWN)):
        post(m, event)
