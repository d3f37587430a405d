"""Bytes to packets, with the verdict that a port reaches on each frame."""

from dataclasses import dataclass
from enum import Enum

from verbena.models.spec import headers as h
from verbena.models.spec.headers import EtherType, Framing, LinkNextHeader
from verbena.models.spec.opcodes import OPCODES
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.record import Record
from verbena.models.wire import crc
from verbena.models.wire.packet import Header, Packet

LINK_PACKET_BYTES = h.FLOW_CONTROL.size + h.VCRC_BYTES
"""No data packet is this short, so length stands in for the framing symbols that mark a link packet."""


class Link(Enum):
    ETHERNET = "ethernet"
    INFINIBAND = "infiniband"


class Verdict(Enum):
    """The first check that a frame fails, in the order of checking."""

    NOT_RDMA = "not RDMA"
    MALFORMED = "malformed"
    IP_CHECKSUM = "bad IPv4 checksum"
    VCRC = "bad VCRC"
    ICRC = "bad ICRC"
    GOOD = "good"


@dataclass(frozen=True, slots=True)
class Inspection:
    verdict: Verdict
    packet: Packet | None = None
    """None if the frame is not RDMA or is malformed."""
    icrc_ok: bool | None = None
    """None if there is no packet or it has no ICRC."""
    vcrc_ok: bool | None = None
    """None except on InfiniBand. For a link packet, this is about its LPCRC."""
    reason: str = ""
    """What is malformed."""


class DecodeError(ValueError):
    """Bytes that are not an RDMA packet, or not a well-formed one."""


class _Cursor:
    """Takes headers off the front of a frame."""

    def __init__(self, frame: bytes) -> None:
        self.frame, self.position, self.end = frame, 0, len(frame)
        self.headers: list[Header] = []

    def take(self, record: Record) -> Header:
        start, self.position = self.position, self.position + record.size
        if self.position > self.end:
            raise DecodeError(f"the packet ends inside its {record.name}")
        self.headers.append(Header(record, int.from_bytes(self.frame[start : self.position])))
        return self.headers[-1]

    def limit(self, end: int, name: str) -> None:
        """Obey a length field. What follows it is Ethernet padding, an FCS or a capture's filler."""
        if end > self.end:
            raise DecodeError(f"the {name} reaches {end - self.end} bytes beyond the frame")
        self.end = end


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise DecodeError(otherwise)


def network_layer(frame: bytes) -> tuple[int, int]:
    """The EtherType behind at most one VLAN tag, and where its header starts."""
    start = h.ETH.size
    if int.from_bytes(frame[start - 2 : start]) == EtherType.VLAN:
        start += h.VLAN.size
    return int.from_bytes(frame[start - 2 : start]), start


def _peek(frame: bytes, record: Record, start: int) -> Header:
    """A header that may be cut short, with zeros for the rest."""
    return Header(record, int.from_bytes(frame[start : start + record.size].ljust(record.size, b"\0")))


def _roce_framing(frame: bytes, *, strict: bool) -> Framing | None:
    ethertype, start = network_layer(frame)
    if ethertype == EtherType.ROCE_V1:
        return Framing.ROCE_V1
    if ethertype == EtherType.IPV4 and (ip := _peek(frame, h.IPV4, start)).protocol == h.IP_PROTOCOL_UDP:
        seen = not ip.fragment and _peek(frame, h.UDP, start + 4 * ip.ihl).dport == h.ROCE_UDP_PORT
        return Framing.ROCE_V2_IPV4 if seen or (not strict and hides_udp_port(frame)) else None
    if ethertype == EtherType.IPV6 and _peek(frame, h.IPV6, start).next_header == h.IP_PROTOCOL_UDP:
        seen = _peek(frame, h.UDP, start + h.IPV6.size).dport == h.ROCE_UDP_PORT
        return Framing.ROCE_V2_IPV6 if seen else None
    return None


def claimed_framing(frame: bytes) -> Framing | None:
    """The framing by which a port judges an Ethernet frame, or None if the frame is not RDMA."""
    return _roce_framing(frame, strict=False)


def hides_udp_port(frame: bytes) -> bool:
    """Whether an Ethernet frame is IPv4 UDP with options or a fragment offset."""
    ethertype, start = network_layer(frame)
    ip = _peek(frame, h.IPV4, start)
    return (
        ethertype == EtherType.IPV4 and ip.protocol == h.IP_PROTOCOL_UDP and (ip.ihl, ip.fragment) != (5, 0)
    )


def is_roce(frame: bytes) -> bool:
    """Whether an Ethernet frame, or the start of one, is certainly RoCE.

    A port calls any IPv4 UDP packet with options or a fragment offset malformed, since it cannot see
    the UDP port. This looks behind the options, and gives later fragments the benefit of the doubt.
    """
    return _roce_framing(frame, strict=True) is not None


def _take_global(cursor: _Cursor, record: Record) -> Header:
    header = cursor.take(record)
    _require(header.version == 6, f"the {record.name} version is {header.version}")
    return header


def _take_roce(cursor: _Cursor, framing: Framing) -> None:
    if framing is Framing.ROCE_V2_IPV4:
        ip = cursor.take(h.IPV4)
        _require(ip.version == 4, f"the IPV4 version is {ip.version}")
        _require(ip.ihl == 5, f"the IPv4 header has {ip.ihl} words instead of 5")
        _require(not ip.mf and not ip.fragment, "it is an IP fragment")
        length = ip.length - h.IPV4.size
    else:
        length = _take_global(cursor, h.GRH if framing is Framing.ROCE_V1 else h.IPV6).length
    _require(length % 4 == 0, "its length is not a whole number of words")
    cursor.limit(cursor.position + length, "GRH length" if framing is Framing.ROCE_V1 else "IP length")
    if framing is not Framing.ROCE_V1:
        udp = cursor.take(h.UDP)
        _require(udp.length == length, f"the UDP length is {udp.length} and the IP length leaves {length}")


def _take_transport(cursor: _Cursor, framing: Framing, start: int) -> tuple[Packet, bool]:
    """The packet, and whether its ICRC, which covers the frame from `start`, is right."""
    bth = cursor.take(h.BTH)
    if opcode := OPCODES.get(bth.opcode):
        for record in opcode.headers:
            cursor.take(record)
    frame, icrc_at = cursor.frame, cursor.end - h.ICRC_BYTES
    pad_at = icrc_at - bth.pad
    _require(pad_at >= cursor.position, "its length leaves no room for the pad and the ICRC")
    payload, padding = frame[cursor.position : pad_at], frame[pad_at:icrc_at]
    good = crc.icrc(framing, frame[start:icrc_at]) == int.from_bytes(frame[icrc_at : cursor.end], "little")
    return Packet.of(*cursor.headers, payload=payload, padding=padding), good


def _inspect_ethernet(frame: bytes) -> Inspection:
    framing = claimed_framing(frame)
    if framing is None:
        return Inspection(Verdict.NOT_RDMA)
    cursor = _open(frame)
    if cursor.take(h.ETH).ethertype == EtherType.VLAN:
        cursor.take(h.VLAN)
    start = cursor.position
    _take_roce(cursor, framing)
    packet, icrc_ok = _take_transport(cursor, framing, start)
    if framing is Framing.ROCE_V2_IPV4 and crc.ip_checksum(frame[start : start + h.IPV4.size]):
        return Inspection(Verdict.IP_CHECKSUM, packet, icrc_ok)
    return Inspection(Verdict.GOOD if icrc_ok else Verdict.ICRC, packet, icrc_ok)


def _take_infiniband(cursor: _Cursor) -> tuple[Packet, bool | None]:
    if len(cursor.frame) == LINK_PACKET_BYTES:
        cursor.end = h.FLOW_CONTROL.size
        return Packet.of(cursor.take(h.FLOW_CONTROL)), None
    lrh = cursor.take(h.LRH)
    cursor.end -= h.VCRC_BYTES
    cursor.limit(4 * lrh.pkt_len, "LRH length")
    if lrh.lnh == LinkNextHeader.BTH:
        return _take_transport(cursor, Framing.IB_LOCAL, 0)
    if lrh.lnh == LinkNextHeader.GRH:
        length, left = _take_global(cursor, h.GRH).length, cursor.end - cursor.position
        _require(length == left, f"the GRH length is {length} and the LRH length leaves {left}")
        return _take_transport(cursor, Framing.IB_GLOBAL, 0)
    header = cursor.take(h.RWH if lrh.lnh == LinkNextHeader.RAW else h.IPV6)
    body = cursor.frame[cursor.position : cursor.end]
    size = header.length if lrh.lnh == LinkNextHeader.IPV6 else len(body)
    if not 0 <= len(body) - size < 4:  # the link does not judge a raw datagram's contents
        return Packet.of(*cursor.headers, payload=body).replace(ipv6_length=size), None
    return Packet.of(*cursor.headers, payload=body[:size], padding=body[size:]), None


def _inspect_infiniband(frame: bytes) -> Inspection:
    cursor = _open(frame)
    packet, icrc_ok = _take_infiniband(cursor)
    sent = int.from_bytes(frame[cursor.end : cursor.end + h.VCRC_BYTES], "little")
    vcrc_ok = crc.vcrc(frame[: cursor.end]) == sent
    verdict = Verdict.VCRC if not vcrc_ok else Verdict.ICRC if icrc_ok is False else Verdict.GOOD
    return Inspection(verdict, packet, icrc_ok, vcrc_ok)


def _open(frame: bytes) -> _Cursor:
    _require(len(frame) <= MAX_FRAME_BYTES, f"it has {len(frame)} bytes; the limit is {MAX_FRAME_BYTES}")
    return _Cursor(frame)


def inspect(frame: bytes, link: Link = Link.ETHERNET) -> Inspection:
    """Judge any bytes as a port would, and decode them if they are well formed."""
    try:
        return (_inspect_ethernet if link is Link.ETHERNET else _inspect_infiniband)(bytes(frame))
    except DecodeError as error:
        return Inspection(Verdict.MALFORMED, reason=str(error))


def decode(frame: bytes, link: Link = Link.ETHERNET) -> Packet:
    """The packet in `frame`, whether or not its checksums are right. Encoding it makes them right."""
    found = inspect(frame, link)
    if found.packet is None:
        raise DecodeError(f"the frame is {found.verdict.value}" + (found.reason and f": {found.reason}"))
    return found.packet
