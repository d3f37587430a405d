"""What the link layer sees of a frame: its LRH, its size and its last CRC."""

from verbena.models.spec.headers import FLOW_CONTROL, LRH, VCRC_BYTES
from verbena.models.spec.port import (
    BLOCK_BYTES,
    LINK_PACKET_BYTES,
    MAX_OVERHEAD_BYTES,
    MIN_PACKET_WORDS,
    FlowOp,
)
from verbena.models.spec.presets import MAX_MTU
from verbena.models.wire import Header, vcrc

MAX_PACKET_WORDS = (MAX_MTU + MAX_OVERHEAD_BYTES - VCRC_BYTES) // 4


def blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def is_link_packet(frame: bytes) -> bool:
    return len(frame) == LINK_PACKET_BYTES


def lrh_of(frame: bytes) -> Header:
    """With zeros for what a runt lacks."""
    return Header(LRH, int.from_bytes(frame[: LRH.size].ljust(LRH.size, b"\0")))


def claimed_size(lrh: Header) -> int:
    """The bytes from the LRH to the VCRC, by PktLen."""
    return 4 * lrh.pkt_len + VCRC_BYTES


def has_sound_lrh(frame: bytes) -> bool:
    lrh = lrh_of(frame)
    return len(frame) > LRH.size and not lrh.lver and MIN_PACKET_WORDS <= lrh.pkt_len <= MAX_PACKET_WORDS


def sealed(body: bytes, *, inverted: bool = False) -> bytes:
    """`body` and its VCRC, which for a link packet is called the LPCRC."""
    return body + (vcrc(body) ^ 0xFFFF * inverted).to_bytes(VCRC_BYTES, "little")


def is_sealed(frame: bytes) -> bool:
    return vcrc(frame[:-VCRC_BYTES]) == int.from_bytes(frame[-VCRC_BYTES:], "little")


def flow_control(vl: int, fctbs: int, fccl: int, op: int = FlowOp.NORMAL) -> bytes:
    return sealed(FLOW_CONTROL.pack(op=op, fctbs=fctbs, vl=vl, fccl=fccl))


def flow_control_of(frame: bytes) -> Header | None:
    """The fields of a link packet, unless its LPCRC or its operand is wrong."""
    header = Header(FLOW_CONTROL, int.from_bytes(frame[: FLOW_CONTROL.size]))
    return header if is_sealed(frame) and header.op in tuple(FlowOp) else None
