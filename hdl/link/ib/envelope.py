"""What surrounds an InfiniBand packet's transport headers and payload."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream

from verbena.hdl.link.addresses import PATH_BITS, path_mask
from verbena.hdl.records import assemble, layout_of
from verbena.hdl.stream.flow import copy, fire
from verbena.models.spec import headers as h
from verbena.models.spec.headers import Framing, LinkNextHeader
from verbena.models.spec.port import MANAGEMENT_VL, PERMISSIVE_LID
from verbena.models.spec.rings import DESTINATION


def route_bytes(is_global: Value) -> Value:
    """The bytes in front of a BTH."""
    return Mux(is_global, h.LRH.size + h.GRH.size, h.LRH.size)


def measure(packet: Any, plain: Value, transport_bytes: Value) -> dict[str, Any]:
    """How the builder is to lay a packet out."""
    return {
        "framing": Mux(packet.is_global, Framing.IB_GLOBAL, Framing.IB_LOCAL),
        "lead": Mux(plain, h.LRH.size, route_bytes(packet.is_global) + transport_bytes),
        "frame_bytes": Cat(Const(0, 2), packet.words),
    }


def envelop(packet: Any, own: Any, entry: Any, transport: Value) -> Value:
    """All of a packet's headers, the first byte lowest. `packet_bytes` counts from its BTH to its ICRC."""
    mask = path_mask(own)
    slid = Cat(own.base[:PATH_BITS] & ~mask | packet.path_bits & mask, own.base[PATH_BITS:])
    directed = (packet.vl == MANAGEMENT_VL) & (packet.dlid == PERMISSIVE_LID)
    raw_header = Mux(
        layout_of(DESTINATION)(packet.remote_address).ipv6, LinkNextHeader.IPV6, LinkNextHeader.RAW
    )
    lrh = assemble(
        h.LRH,
        vl=packet.vl,
        sl=packet.sl,
        lnh=Mux(packet.plain, raw_header, Mux(packet.is_global, LinkNextHeader.GRH, LinkNextHeader.BTH)),
        dlid=packet.dlid,
        pkt_len=packet.words,
        slid=Mux(directed, PERMISSIVE_LID, slid),
    )
    grh = assemble(
        h.GRH,
        version=6,
        tclass=packet.traffic_class,
        flow_label=packet.flow_label,
        length=packet.packet_bytes,
        next_header=h.GRH_NEXT_HEADER_BTH,
        hop_limit=packet.hop_limit,
        sgid=entry.gid,
        dgid=packet.dest_gid,
    )
    return Cat(lrh, Mux(packet.plain, 0, Mux(packet.is_global, Cat(grh, transport), transport)))


def leave_room_for_vcrc(m: Module, i: stream.Interface, o: stream.Interface) -> None:
    """Makes each frame two bytes longer, which takes one more beat if its last was full."""
    trailing, full = Signal(name="vcrc_alone"), i.p.keep[-1]
    room = Const((1 << h.VCRC_BYTES) - 1)
    m.d.comb += [o.valid.eq(i.valid | trailing), i.ready.eq(o.ready & ~trailing)]
    m.d.comb += copy(o.p, i.p, keep=Cat(room, Mux(trailing, 0, i.p.keep)), last=trailing | ~full)
    with m.If(fire(o)):
        m.d.sync += trailing.eq(~trailing & i.p.last & full)
