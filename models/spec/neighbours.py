"""What a host on an IPv4 link is expected to answer: ARP (RFC 826) and ping (RFC 792)."""

from verbena.models.spec.headers import EtherType
from verbena.models.spec.record import Record

BROADCAST = (1 << 48) - 1
ETHERTYPE_ARP = 0x0806
ARP_FOR_IPV4 = {"hardware": 1, "protocol": EtherType.IPV4, "mac_bytes": 6, "ip_bytes": 4}
ARP_REQUEST, ARP_REPLY = 1, 2
IP_PROTOCOL_ICMP = 1
ECHO_REPLY, ECHO_REQUEST = 0, 8

# fmt: off
ARP = Record(
    "ARP", ("hardware", 16), ("protocol", 16), ("mac_bytes", 8), ("ip_bytes", 8), ("operation", 16),
    ("sender_mac", 48), ("sender", 32), ("target_mac", 48), ("target", 32), order="big",
)
# fmt: on
ECHO = Record("ECHO", ("type", 8), ("code", 8), ("checksum", 16), ("id", 16), ("sequence", 16), order="big")
