"""The frames of ARP (RFC 826) and of IPv6 neighbour discovery (RFC 4861), which say the same things."""

from dataclasses import dataclass

from verbena.models.spec.headers import ETH, IPV6, VLAN, EtherType
from verbena.models.spec.neighbours import ARP, ARP_FOR_IPV4, ARP_REPLY, ARP_REQUEST, BROADCAST, ETHERTYPE_ARP
from verbena.models.spec.record import Record
from verbena.models.wire import ip_checksum
from verbena.sim.verbs.addresses import IPV4_MAPPED, group_mac, is_ipv4

# fmt: off
_ND = Record(
    "ND", ("type", 8), ("code", 8), ("checksum", 16),
    ("router", 1), ("solicited", 1), ("override", 1), (None, 29), ("target", 128), order="big",
)
_LINK_OPTION = Record("LINK_OPTION", ("type", 8), ("units", 8), ("mac", 48), order="big")
_PSEUDO_HEADER = Record(
    "PSEUDO_HEADER", ("src", 128), ("dst", 128), ("length", 32), (None, 24), ("next_header", 8), order="big",
)
# fmt: on

_ICMP_ON_LINK = {"version": 6, "next_header": 58, "hop_limit": 255}
"""The hop limit proves that no router has passed the message on."""
_SOLICITATION, _ADVERTISEMENT = 135, 136
_LINK_OPTIONS = {_SOLICITATION: 1, _ADVERTISEMENT: 2}
_ALL_NODES = 0xFF02 << 112 | 1
_SOLICITED_NODES = 0xFF02 << 112 | 0x1FF << 24


@dataclass(frozen=True, kw_only=True)
class Message:
    """The host with the GID `sender` is at `mac`. Unless `wanted` is None, it asks who has that GID."""

    vlan: int | None
    sender: int
    mac: int
    wanted: int | None = None
    overrides: bool = True
    """It replaces what was known of the sender."""

    @property
    def anonymous(self) -> bool:
        """The sender has no address yet, and asks whether one is taken."""
        return self.sender in (0, IPV4_MAPPED)


def question(mac: int, gid: int, vlan: int | None, wanted: int) -> bytes:
    if is_ipv4(wanted):
        return _arp(ARP_REQUEST, mac, gid, vlan, None, wanted)
    return _nd(_SOLICITATION, mac, gid, vlan, None, _solicited_node(wanted), target=wanted)


def answer(mac: int, gid: int, vlan: int | None, asker: Message) -> bytes:
    if is_ipv4(gid):
        return _arp(ARP_REPLY, mac, gid, vlan, asker.mac, asker.sender)
    if asker.anonymous:
        return _nd(_ADVERTISEMENT, mac, gid, vlan, None, _ALL_NODES, target=gid, override=1)
    return _nd(_ADVERTISEMENT, mac, gid, vlan, asker.mac, asker.sender, target=gid, override=1, solicited=1)


def parse(frame: bytes) -> Message | None:
    """None unless the frame is a sound message of either protocol."""
    try:
        ethernet, rest = ETH.unpack(frame), frame[ETH.size :]
        ethertype, vlan = ethernet["ethertype"], None
        if ethertype == EtherType.VLAN:
            tag, rest = VLAN.unpack(rest), rest[VLAN.size :]
            ethertype, vlan = tag["ethertype"], tag["vid"]
        if ethertype == ETHERTYPE_ARP:
            message = _parse_arp(rest, vlan)
        else:
            message = _parse_nd(rest, vlan, ethernet["src"]) if ethertype == EtherType.IPV6 else None
    except ValueError:  # A header is cut short.
        return None
    # No host has a group's address, or none, as its own.
    if message is None or group_mac(message.sender) or not message.mac or message.mac >> 40 & 1:
        return None
    return message


def _parse_arp(data: bytes, vlan: int | None) -> Message | None:
    arp = ARP.unpack(data)
    if not ARP_FOR_IPV4.items() <= arp.items() or arp["operation"] not in (ARP_REQUEST, ARP_REPLY):
        return None
    wanted = IPV4_MAPPED | arp["target"] if arp["operation"] == ARP_REQUEST else None
    return Message(vlan=vlan, sender=IPV4_MAPPED | arp["sender"], mac=arp["sender_mac"], wanted=wanted)


def _parse_nd(data: bytes, vlan: int | None, source_mac: int) -> Message | None:
    """Makes the checks of RFC 4861, section 7.1."""
    ip = IPV6.unpack(data)
    body = data[IPV6.size : IPV6.size + ip["length"]]
    if not _ICMP_ON_LINK.items() <= ip.items() or len(body) != ip["length"]:
        return None
    nd, options = _ND.unpack(body), _options(body[_ND.size :])
    if (
        nd["type"] not in _LINK_OPTIONS
        or nd["code"]
        or options is None
        or _checksum(ip["src"], ip["dst"], body)
    ):
        return None
    target, mac = nd["target"], options.get(_LINK_OPTIONS[nd["type"]])
    # A mapped address would pass for an IPv4 neighbour's.
    if group_mac(target) or is_ipv4(target) or is_ipv4(ip["src"]):
        return None
    if nd["type"] == _ADVERTISEMENT:
        if mac is None or (nd["solicited"] and group_mac(ip["dst"])):
            return None
        return Message(vlan=vlan, sender=target, mac=mac, overrides=bool(nd["override"]))
    if not ip["src"] and (mac is not None or ip["dst"] != _solicited_node(target)):
        return None
    return Message(
        vlan=vlan, sender=ip["src"], mac=mac or source_mac, wanted=target, overrides=mac is not None
    )


def _options(data: bytes) -> dict[int, int] | None:
    """The options that are of a MAC address's size, by type. None if a length is wrong."""
    found = {}
    while data:
        option = _LINK_OPTION.unpack(data)
        if not 0 < (size := option["units"] * _LINK_OPTION.size) <= len(data):
            return None
        if size == _LINK_OPTION.size:
            found[option["type"]] = option["mac"]
        data = data[size:]
    return found


def _arp(operation: int, mac: int, gid: int, vlan: int | None, to_mac: int | None, to_gid: int) -> bytes:
    addresses = {"sender": gid - IPV4_MAPPED, "target": to_gid - IPV4_MAPPED, "target_mac": to_mac or 0}
    arp = ARP.pack(**ARP_FOR_IPV4, operation=operation, sender_mac=mac, **addresses)
    return _ethernet(to_mac or BROADCAST, mac, vlan, ETHERTYPE_ARP) + arp


def _nd(
    kind: int, mac: int, gid: int, vlan: int | None, to_mac: int | None, to_gid: int, **fields: int
) -> bytes:
    option = _LINK_OPTION.pack(type=_LINK_OPTIONS[kind], units=1, mac=mac)
    checksum = _checksum(gid, to_gid, _ND.pack(type=kind, **fields) + option)
    body = _ND.pack(type=kind, checksum=checksum, **fields) + option
    ip = IPV6.pack(**_ICMP_ON_LINK, length=len(body), src=gid, dst=to_gid)
    return _ethernet(to_mac or group_mac(to_gid) or BROADCAST, mac, vlan, EtherType.IPV6) + ip + body


def _ethernet(destination: int, source: int, vlan: int | None, ethertype: int) -> bytes:
    if vlan is None:
        return ETH.pack(dst=destination, src=source, ethertype=ethertype)
    return _ethernet(destination, source, None, EtherType.VLAN) + VLAN.pack(vid=vlan, ethertype=ethertype)


def _checksum(source: int, destination: int, body: bytes) -> int:
    protocol = _ICMP_ON_LINK["next_header"]
    return ip_checksum(
        _PSEUDO_HEADER.pack(src=source, dst=destination, length=len(body), next_header=protocol) + body
    )


def _solicited_node(gid: int) -> int:
    return _SOLICITED_NODES | gid & 0xFFFFFF
