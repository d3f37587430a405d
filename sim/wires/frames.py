"""Frames as users give them, and as they like to see them."""

from typing import SupportsBytes

from verbena.models.spec.port import LINK_PACKET_BYTES
from verbena.models.wire import Link, Packet, inspect, is_mac_control
from verbena.sim.engines import Frame, Passage
from verbena.sim.errors import InputError

MAX_RAW_BYTES = 65535


def frame_bytes(frame: Packet | SupportsBytes | bytes, least: int = 1, most: int = MAX_RAW_BYTES) -> bytes:
    if not isinstance(frame, Packet | SupportsBytes | bytearray | memoryview):
        raise InputError(f"a frame must be a Packet, bytes or a scapy packet, not {type(frame).__name__}")
    data = frame.encode() if isinstance(frame, Packet) else bytes(frame)
    if not least <= len(data) <= most:
        raise InputError(f"the frame has {len(data)} bytes; it must have from {least} to {most}")
    return data


def packet_in(frame: Frame, link: Link) -> Packet | None:
    return inspect(frame.data, link).packet


def is_link_packet(frame: Frame | Passage, link: Link) -> bool:
    """On Ethernet those are the MAC control frames, such as pauses."""
    if link is Link.INFINIBAND:
        return len(frame.data) == LINK_PACKET_BYTES
    return is_mac_control(frame.data)
