"""The port's own addresses, and the ways to its peers."""

from dataclasses import dataclass

from verbena.models.wire import Framing, Header, Packet

_IPV4_MAPPED = 0xFFFF << 32


def as_gid(address: int, framing: int) -> int:
    """For IPv4 only the low 32 bits of an address count, and stand for ::ffff:a.b.c.d."""
    return _IPV4_MAPPED | address & 0xFFFF_FFFF if framing == Framing.ROCE_V2_IPV4 else address


def network_header(packet: Packet) -> Header | None:
    headers = packet.headers
    return headers.get("ipv4") or headers.get("ipv6") or headers.get("grh")


def gids(packet: Packet) -> tuple[int, int]:
    """Where a packet is from, and where it is to."""
    header = network_header(packet)
    assert header is not None
    if "ipv4" in packet:
        return _IPV4_MAPPED | header.src, _IPV4_MAPPED | header.dst
    return (header.sgid, header.dgid) if "grh" in packet else (header.src, header.dst)


@dataclass(frozen=True, eq=False)
class Gid:
    """The fields of a GID record."""

    index: int
    valid: int = 0
    framing: int = Framing.ROCE_V2_IPV4
    tagged: int = 0
    vid: int = 0
    gid: int = 0

    @property
    def address(self) -> int:
        return as_gid(self.gid, self.framing)

    def takes(self, destination: int, tag: Header | None) -> bool:
        on_its_vlan = not self.tagged or (tag is not None and tag.vid == self.vid)
        return bool(self.valid) and self.address == destination and on_its_vlan


@dataclass(frozen=True, eq=False)
class Path:
    """The fields that a QP record and a HANDLE record have in common."""

    traffic_class: int
    hop_limit: int
    udp_sport: int
    flow_label: int
    pcp: int
    sgid_index: int
    dest_mac: int
    dest_gid: int
    dlid: int
    sl: int
    is_global: int
    path_bits: int


@dataclass(frozen=True, eq=False)
class Handle(Path):
    """The fields of a HANDLE record."""

    handle: int
    pd: int
    valid: int


@dataclass(frozen=True)
class Attachment:
    """The fields of an ATTACHMENT record."""

    qpn: int
    index: int
    valid: int
    gid: int
