"""Where the headers of each framing lie, and how hardware reads one."""

from collections.abc import Collection

from amaranth.hdl import Cat, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from verbena.hdl.stream.beats import beat_layout
from verbena.models.spec import headers as h
from verbena.models.spec.headers import Framing
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.record import Record

ETHERNET = (Framing.ROCE_V2_IPV4, Framing.ROCE_V2_IPV6, Framing.ROCE_V1)
INFINIBAND = (Framing.IB_LOCAL, Framing.IB_GLOBAL)

ETHERTYPES = {
    Framing.ROCE_V2_IPV4: h.EtherType.IPV4,
    Framing.ROCE_V2_IPV6: h.EtherType.IPV6,
    Framing.ROCE_V1: h.EtherType.ROCE_V1,
}

OFFSET_BITS = MAX_FRAME_BYTES.bit_length()
"""Enough for the offset of any byte in a frame."""

NETWORK_HEADERS: dict[Framing, tuple[Record, ...]] = {
    Framing.IB_LOCAL: (),
    Framing.IB_GLOBAL: (h.GRH,),
    Framing.ROCE_V1: (h.GRH,),
    Framing.ROCE_V2_IPV4: (h.IPV4, h.UDP),
    Framing.ROCE_V2_IPV6: (h.IPV6, h.UDP),
}
"""What lies between the link's header and the BTH."""


def marked_layout(width: int) -> data.StructLayout:
    """A beat with its `index` in the frame, and the offset of the ICRC's last byte as `icrc_end`."""
    index = OFFSET_BITS - exact_log2(width // 8)
    return beat_layout(width, index=index, framing=Framing, vlan=1, icrc_end=OFFSET_BITS)


def chosen(framings: Collection[Framing]) -> tuple[Framing, ...]:
    """A constructor's `framings`, checked."""
    if not framings:
        raise ValueError("framings is empty; at least one is needed")
    return tuple(dict.fromkeys(map(Framing, framings)))


def network_offset(framing: Framing, vlan: bool) -> int:
    """The size of the link's header."""
    return h.LRH.size if framing in INFINIBAND else h.ETH.size + vlan * h.VLAN.size


def network_size(framing: Framing) -> int:
    return sum(header.size for header in NETWORK_HEADERS[framing])


def read(header: Record, frame: Value, offset: int = 0) -> data.View:
    """The fields of `header`, which starts at byte `offset` of `frame`."""
    fields = {field.name: data.Field(field.width, field.offset) for field in header}
    big_endian = Cat(frame.word_select(offset + byte, 8) for byte in reversed(range(header.size)))
    return data.View(data.FlexibleLayout(header.bits, fields), big_endian)
