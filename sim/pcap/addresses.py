"""Where a packet comes from and goes, in the same terms for every framing."""

from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from verbena.models.spec.headers import Framing
from verbena.models.spec.port import FIRST_MULTICAST_LID, PERMISSIVE_LID
from verbena.models.wire import Packet

Gid = IPv4Address | IPv6Address
"""One that holds an IPv4 address is that address, so a host is the same in RoCE v1 and v2."""

FULL_MEMBER = 0x8000
"""Of a P_Key."""

_VLANS = range(1, 4095)
"""A tag with 0 only carries a priority, and 4095 is reserved."""


class Lid(int):
    @property
    def is_unicast(self) -> bool:
        return 0 < self < FIRST_MULTICAST_LID

    @property
    def is_multicast(self) -> bool:
        return FIRST_MULTICAST_LID <= self < PERMISSIVE_LID


Address = Gid | Lid
"""What tells hosts apart: on InfiniBand the LID, whether or not there is a GRH."""


class End(NamedTuple):
    address: Address
    qp: int


class Way(NamedTuple):
    framing: Framing
    source: Address
    destination: Address
    sgid: Gid | None = None
    dgid: Gid | None = None
    vlan: int | None = None
    sl: int = 0

    @classmethod
    def of(cls, packet: Packet) -> "Way":
        """Of a packet with a BTH."""
        if "lrh" in packet:
            lids, sl = (Lid(packet.lrh.slid), Lid(packet.lrh.dlid)), packet.lrh.sl
            if "grh" in packet:
                return cls(Framing.IB_GLOBAL, *lids, _gid(packet.grh.sgid), _gid(packet.grh.dgid), sl=sl)
            return cls(Framing.IB_LOCAL, *lids, sl=sl)
        gids: tuple[Gid, Gid]
        if "ipv4" in packet:
            framing, gids = Framing.ROCE_V2_IPV4, (IPv4Address(packet.ipv4.src), IPv4Address(packet.ipv4.dst))
        elif "ipv6" in packet:
            framing, gids = Framing.ROCE_V2_IPV6, (_gid(packet.ipv6.src), _gid(packet.ipv6.dst))
        else:
            framing, gids = Framing.ROCE_V1, (_gid(packet.grh.sgid), _gid(packet.grh.dgid))
        vlan = packet.vlan.vid if "vlan" in packet and packet.vlan.vid in _VLANS else None
        return cls(framing, *gids, *gids, vlan)

    def back(self, vlan: int | None) -> "Way":
        return Way(self.framing, self.destination, self.source, self.dgid, self.sgid, vlan, self.sl)


def network_header(packet: Packet) -> bytes:
    """What a UD receive's GRH area gets, which without a GRH is nothing."""
    return next((bytes(packet.headers[name]) for name in ("ipv4", "ipv6", "grh") if name in packet), b"")


def _gid(number: int) -> Gid:
    address = IPv6Address(number)
    return address.ipv4_mapped or address
