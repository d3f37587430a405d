"""The headers in front of a RoCE packet's BTH."""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth.hdl import Cat, Mux, Value

from verbena.hdl.link.addresses import IPV4_BITS
from verbena.hdl.link.framing import ETHERTYPES, network_offset, network_size
from verbena.hdl.records import assemble
from verbena.models.spec import headers as h
from verbena.models.spec.headers import EtherType, Framing

SUM_BITS = 19

_FIXED = {"version": 4, "ihl": h.IPV4.size // 4, "df": 1, "protocol": h.IP_PROTOCOL_UDP}


def ip_sum(packet: Any, source: Value) -> Value:
    """The sum of the IPv4 header's words, its checksum aside."""
    fixed = h.IPV4.encode(**_FIXED, length=h.IPV4.size + h.UDP.size)
    constant = sum(fixed >> shift & 0xFFFF for shift in range(0, h.IPV4.bits, 16)) % 0xFFFF
    ours, theirs = (address[:16] + address[16:IPV4_BITS] for address in (source, packet.dest_gid))
    return (ours + theirs) + (Cat(packet.traffic_class, packet.hop_limit) + constant + packet.packet_bytes)


def fold(total: Value) -> Value:
    """Two rounds of end-around carry bring any sum here into 16 bits."""
    once = total[:16] + total[16:]
    return once[:16] + once[16:]


def _by_framing(framing: Value, framings: Sequence[Framing], choice: Callable[[Framing], Any]) -> Value:
    value = Value.cast(choice(framings[0]))
    for other in framings[1:]:
        value = Mux(framing == other, choice(other), value)
    return value


def measure(
    framings: Sequence[Framing], packet: Any, plain: Value, transport_bytes: Value, body: Value, entry: Any
) -> dict[str, Any]:
    """How the builder is to lay out a packet from a GID entry. Its `body` is the payload, pad and ICRC."""

    def size(framing: Framing) -> Value:
        return Mux(
            entry.tagged, *(network_offset(framing, tag) + network_size(framing) for tag in (True, False))
        )

    lead = _by_framing(entry.framing, framings, size) + transport_bytes
    return {
        "framing": entry.framing,
        "vlan": entry.tagged,
        "lead": Mux(plain, 0, lead),
        "frame_bytes": Mux(plain, packet.size, body + lead),
    }


def envelop(framings: Sequence[Framing], packet: Any, mac: Value, entry: Any, transport: Value) -> Value:
    """All of a packet's headers, the first byte lowest. `packet_bytes` counts from its BTH to its ICRC."""
    size = packet.packet_bytes
    udp = assemble(h.UDP, sport=packet.udp_sport, dport=h.ROCE_UDP_PORT, length=size + h.UDP.size)
    marks = {"dscp": packet.traffic_class[2:], "ecn": packet.traffic_class[:2]}
    ends = {"src": entry.gid, "dst": packet.dest_gid}

    def global_header(next_header: int, length: Value) -> Value:
        """A GRH is laid out like an IPv6 header."""
        route = {"flow_label": packet.flow_label, "hop_limit": packet.hop_limit}
        return assemble(h.IPV6, version=6, next_header=next_header, length=length, **marks, **route, **ends)

    own = {"length": size + (h.IPV4.size + h.UDP.size), "ttl": packet.hop_limit, "checksum": ~packet.ip_sum}
    networks = {
        Framing.ROCE_V2_IPV4: Cat(assemble(h.IPV4, **_FIXED, **marks, **ends, **own), udp),
        Framing.ROCE_V2_IPV6: Cat(global_header(h.IP_PROTOCOL_UDP, size + h.UDP.size), udp),
        Framing.ROCE_V1: global_header(h.GRH_NEXT_HEADER_BTH, size),
    }
    rest = _by_framing(packet.framing, framings, lambda framing: Cat(networks[framing], transport))
    ethertype = _by_framing(packet.framing, framings, ETHERTYPES.__getitem__)
    tag = assemble(h.VLAN, pcp=packet.pcp, vid=entry.vid, ethertype=ethertype)
    link = assemble(
        h.ETH, dst=packet.dest_mac, src=mac, ethertype=Mux(packet.vlan, EtherType.VLAN, ethertype)
    )
    return Mux(packet.plain, 0, Cat(link, Mux(packet.vlan, Cat(tag, rest), rest)))
