"""Brings each link type of a capture to one of two forms: an Ethernet frame or an InfiniBand packet."""

from typing import NamedTuple

from verbena.models.spec.headers import EtherType
from verbena.models.wire.formats import ERF_HEADER_BYTES, Erf, LinkType
from verbena.models.wire.parse import LINK_PACKET_BYTES, Link

_NO_ADDRESSES = bytes(12)
_TAG = EtherType.VLAN.to_bytes(2)
_TAGS = (_TAG, b"\x88\xa8", b"\x91\x00")
_RAW_IP = (LinkType.RAW, LinkType.RAW_BSD, LinkType.RAW_OPENBSD, LinkType.IPV4, LinkType.IPV6)
_ERF_ETHERNET = (Erf.ETHERNET, Erf.COLOR_ETHERNET, Erf.DSM_COLOR_ETHERNET, Erf.COLOR_HASH_ETHERNET)
_ERF_MORE_HEADERS = 0x80


class Unwrapped(NamedTuple):
    link: Link | None
    data: bytes
    missing: int
    """Bytes that were on the wire and are not in the record."""


def unwrap(link_type: int, data: bytes, missing: int) -> Unwrapped:
    """A record's frame. Its link is None if it is of a kind that cannot hold RDMA or is not known."""
    if link_type == LinkType.ETHERNET:
        return _ethernet(data, missing)
    if link_type == LinkType.INFINIBAND:
        return Unwrapped(Link.INFINIBAND, data, missing)
    if link_type == LinkType.LINUX_COOKED:
        return _ethernet(_NO_ADDRESSES + data[14:], missing)
    if link_type == LinkType.LINUX_COOKED_V2:
        return _ethernet(_NO_ADDRESSES + data[:2] + data[20:], missing)
    if link_type in _RAW_IP:
        return _ip(data, missing)
    if link_type == LinkType.ERF:
        return _erf(data, missing)
    return Unwrapped(None, data, missing)


def _ethernet(frame: bytes, missing: int) -> Unwrapped:
    """Of a stack of VLAN tags, keep the innermost, which is what the end port sees."""
    at = len(_NO_ADDRESSES)
    if frame[at : at + 2] not in _TAGS:
        return Unwrapped(Link.ETHERNET, frame, missing)
    while frame[at + 4 : at + 6] in _TAGS:
        at += 4
    return Unwrapped(Link.ETHERNET, frame[: len(_NO_ADDRESSES)] + _TAG + frame[at + 2 :], missing)


def _ip(packet: bytes, missing: int) -> Unwrapped:
    ethertype = EtherType.IPV6 if packet and packet[0] >> 4 == 6 else EtherType.IPV4
    return Unwrapped(Link.ETHERNET, _NO_ADDRESSES + ethertype.to_bytes(2) + packet, missing)


def _erf(record: bytes, missing: int) -> Unwrapped:
    if len(record) < ERF_HEADER_BYTES:
        return Unwrapped(None, record, missing)
    kind, wire_length = record[8] & ~_ERF_MORE_HEADERS, int.from_bytes(record[14:16])
    start, flag = ERF_HEADER_BYTES, record[8]
    while flag & _ERF_MORE_HEADERS and start < len(record):
        start, flag = start + 8, record[start]
    if kind in _ERF_ETHERNET:
        start += 2  # these align the IP header
    elif kind == Erf.INFINIBAND_LINK:
        wire_length = min(wire_length, LINK_PACKET_BYTES)
    data = record[start : start + wire_length]
    missing = wire_length - len(data)
    if kind in _ERF_ETHERNET:
        return _ethernet(data, missing)
    if kind in (Erf.IPV4, Erf.IPV6):
        return _ip(data, missing)
    return Unwrapped(
        Link.INFINIBAND if kind in (Erf.INFINIBAND, Erf.INFINIBAND_LINK) else None, data, missing
    )
