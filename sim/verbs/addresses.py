"""MAC addresses, IP addresses and GIDs, between text and the numbers in the HCA's records."""

from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address
from typing import Self

from verbena.models.spec.headers import Framing
from verbena.models.spec.presets import Parameters
from verbena.sim.verbs.objects import require, require_ethernet
from verbena.sim.verbs.types import VerbsError, checked

IPV4_MAPPED = 0xFFFF << 32
"""The GID of 0.0.0.0."""
GUID_BITS = 64
LINK_LOCAL_PREFIX = 0xFE80 << 48
_LAST_VLAN = 4094


def mac_number(text: str) -> int:
    try:
        octets = bytes.fromhex(text.replace(":", " "))
    except (ValueError, AttributeError, TypeError):
        octets = b""
    if len(octets) != 6:
        raise VerbsError(f"{text!r} is not a MAC address such as '02:00:00:00:00:01'")
    return int.from_bytes(octets, "big")


def mac_text(number: int) -> str:
    return number.to_bytes(6, "big").hex(":")


def eui64(mac: int) -> int:
    """The GUID of an Ethernet port, made from its MAC address as an IPv6 interface ID is."""
    return (mac >> 24 << 40 | 0xFFFE << 24 | mac & 0xFFFFFF) ^ 2 << 56


def gid_number(text: str) -> int:
    """An IPv6 address is its own GID. That of an IPv4 address is ::ffff:a.b.c.d."""
    try:
        address = ip_address(str(text))
    except ValueError:
        raise VerbsError(f"{text!r} is not an IPv4 or IPv6 address") from None
    return int(address) | (IPV4_MAPPED if address.version == 4 else 0)


def port_gid(params: Parameters, text: str) -> int:
    """`gid_number`, for an address that the HCA's link layer can have."""
    if is_ipv4(gid := gid_number(text)):
        require_ethernet(params, f"the IPv4 address {text}")
    return gid


def gid_text(gid: int) -> str:
    address = IPv6Address(gid)
    return str(address.ipv4_mapped or address)


def ip_number(text: str) -> int:
    """An address as its IP header holds it."""
    gid = gid_number(text)
    return gid - IPV4_MAPPED if is_ipv4(gid) else gid


def is_ipv4(gid: int) -> bool:
    return gid >> 32 == IPV4_MAPPED >> 32


def group_mac(gid: int) -> int | None:
    """The MAC address of a multicast group (RFC 1112 and RFC 2464), or None if the GID is not one."""
    if is_ipv4(gid):
        return 0x01005E << 24 | gid & 0x7FFFFF if gid >> 28 & 0xF == 0xE else None
    return 0x3333 << 32 | gid & 0xFFFFFFFF if gid >> 120 == 0xFF else None


@dataclass(frozen=True)
class GidEntry:
    """One of a port's addresses, with its RoCE version and its VLAN. InfiniBand has neither."""

    gid: int
    version: int | None = None
    vlan: int | None = None

    @classmethod
    def checked(
        cls, params: Parameters, address: str, version: int | None = None, vlan: int | None = None
    ) -> Self:
        if version is not None or vlan is not None:
            require_ethernet(params, "a RoCE version" if vlan is None else "a VLAN")
        if not params.infiniband:
            version = 2 if version is None else checked("version", version, 1, 2)
        vlan = None if vlan is None else checked("vlan", vlan, 0, _LAST_VLAN)
        entry = cls(port_gid(params, address), version, vlan)
        if group_mac(entry.gid):
            raise VerbsError(f"{address} is a multicast group, which cannot be a port's own address")
        if entry.framing is Framing.ROCE_V1:
            require(params, "roce_v1", "a GID for RoCE v1")
        elif entry.framing is Framing.ROCE_V2_IPV6:
            require(params, "ipv6", f"the address {address}")
        return entry

    @property
    def address(self) -> str:
        return gid_text(self.gid)

    @property
    def framing(self) -> Framing:
        if self.version is None:
            return Framing.IB_GLOBAL
        if self.version == 1:
            return Framing.ROCE_V1
        return Framing.ROCE_V2_IPV4 if is_ipv4(self.gid) else Framing.ROCE_V2_IPV6

    def __repr__(self) -> str:
        if self.version is None:
            return self.address
        return f"{self.address} (RoCE v{self.version}{'' if self.vlan is None else f', VLAN {self.vlan}'})"
