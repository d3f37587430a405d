"""The Ethernet, IPv4 and UDP headers in front of a RoCE v2 packet."""

from typing import Any

from amaranth.hdl import Cat, Value

from verbena.hdl.records import assemble
from verbena.models.spec.headers import ETH, IP_PROTOCOL_UDP, IPV4, ROCE_UDP_PORT, UDP, EtherType

ENVELOPE_BYTES = ETH.size + IPV4.size + UDP.size
SUM_BITS = 19

_FIXED = {"version": 4, "ihl": IPV4.size // 4, "df": 1, "protocol": IP_PROTOCOL_UDP}


def path_sum(path: Any, source_ip: Value) -> Value:
    """The sum of the IP header's words but for its checksum and the packet's own bytes."""
    fixed = IPV4.encode(**_FIXED, length=IPV4.size + UDP.size)
    constant = sum(fixed >> shift & 0xFFFF for shift in range(0, IPV4.bits, 16)) % 0xFFFF
    halves = (address.word_select(n, 16) for address in (source_ip, path.dest_ipv4) for n in range(2))
    return sum(halves, Cat(path.traffic_class, path.hop_limit) + constant)


def fold(total: Value) -> Value:
    """One round of end-around carry. Two bring any sum here into 16 bits."""
    return total[:16] + total[16:]


def envelope(path: Any, source_mac: Value, source_ip: Value, packet_bytes: Value, ip_sum: Value) -> Value:
    """The headers' bytes, the first lowest, for a packet of `packet_bytes` from its BTH to its ICRC."""
    ip = {
        "dscp": path.traffic_class[2:],
        "ecn": path.traffic_class[:2],
        "length": packet_bytes + (IPV4.size + UDP.size),
        "ttl": path.hop_limit,
        "checksum": ~ip_sum[:16],
        "src": source_ip,
        "dst": path.dest_ipv4,
    }
    return Cat(
        assemble(ETH, dst=path.dest_mac, src=source_mac, ethertype=EtherType.IPV4),
        assemble(IPV4, **_FIXED, **ip),
        assemble(UDP, sport=path.udp_sport, dport=ROCE_UDP_PORT, length=packet_bytes + UDP.size),
    )
