"""The port's own addresses, and the ways to its peers."""

from dataclasses import dataclass
from functools import lru_cache

from verbena.models.wire import Framing, Header, Packet

_IPV4_MAPPED = 0xFFFF << 32


def as_gid(address: int, framing: int) -> int:
    """For IPv4 only the low 32 bits of an address count, and stand for ::ffff:a.b.c.d."""
    return _IPV4_MAPPED | address & 0xFFFF_FFFF if framing == Framing.ROCE_V2_IPV4 else address


def network_header(packet: Packet) -> Header:
    headers = packet.headers
    return headers.get("ipv4") or headers.get("ipv6") or headers["grh"]


def gids(packet: Packet) -> tuple[int, int]:
    """Where a packet is from, and where it is to."""
    header = network_header(packet)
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


@lru_cache(maxsize=4096)
def route(mac: int, source: Gid, path: Path) -> tuple[Header, ...]:
    """The headers in front of the BTH."""
    fields = {"eth_dst": path.dest_mac, "eth_src": mac}
    if source.tagged:
        fields |= {"vlan_vid": source.vid, "vlan_pcp": path.pcp}
    udp = {"dscp": path.traffic_class >> 2, "ecn": path.traffic_class & 3, "udp_sport": path.udp_sport}
    wide = {"flow_label": path.flow_label, "hop_limit": path.hop_limit}
    match framing := Framing(source.framing):
        case Framing.ROCE_V1:
            fields |= wide | {"tclass": path.traffic_class, "sgid": source.gid, "dgid": path.dest_gid}
        case Framing.ROCE_V2_IPV6:
            fields |= wide | udp | {"ipv6_src": source.gid, "ipv6_dst": path.dest_gid}
        case _:
            fields |= udp | {"ttl": path.hop_limit}
            fields |= {"ipv4_src": source.gid & 0xFFFF_FFFF, "ipv4_dst": path.dest_gid & 0xFFFF_FFFF}
    *headers, _ = Packet.build(framing, 0, **fields).headers.values()
    return tuple(headers)
