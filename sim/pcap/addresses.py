"""Where a RoCE packet comes from and goes, in the same terms for every framing."""

from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from verbena.models.spec.headers import Framing
from verbena.models.wire import Header, Packet

Address = IPv4Address | IPv6Address
"""A GID. One that holds an IPv4 address is that address, so a host is the same in RoCE v1 and v2."""

_VLANS = range(1, 4095)
"""A tag with 0 only carries a priority, and 4095 is reserved."""


class End(NamedTuple):
    address: Address
    qp: int


class Way(NamedTuple):
    framing: Framing
    source: Address
    destination: Address
    vlan: int | None

    @classmethod
    def of(cls, packet: Packet) -> "Way":
        header = network_header(packet)
        vlan = packet.vlan.vid if "vlan" in packet and packet.vlan.vid in _VLANS else None
        if "ipv4" in packet:
            return cls(Framing.ROCE_V2_IPV4, IPv4Address(header.src), IPv4Address(header.dst), vlan)
        if "ipv6" in packet:
            return cls(Framing.ROCE_V2_IPV6, _address(header.src), _address(header.dst), vlan)
        return cls(Framing.ROCE_V1, _address(header.sgid), _address(header.dgid), vlan)


def network_header(packet: Packet) -> Header:
    return next(packet.headers[name] for name in ("ipv4", "ipv6", "grh") if name in packet)


def _address(gid: int) -> Address:
    address = IPv6Address(gid)
    return address.ipv4_mapped or address
