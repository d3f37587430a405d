"""Frames of any length and kind, right and wrong."""

from ipaddress import ip_address

from verbena.models.spec.headers import IP_PROTOCOL_UDP, IPV4, IPV6, EtherType
from verbena.models.spec.presets import MAX_FRAME_BYTES, MIN_FRAME_BYTES
from verbena.models.wire import ip_checksum
from verbena.models.wire.parse import network_layer

V4, V6, ROCE_V1, PLAIN = EtherType.IPV4, EtherType.IPV6, EtherType.ROCE_V1, 0x88B5
BROADCAST = (1 << 48) - 1
SMALLEST, LARGEST = 14, MAX_FRAME_BYTES

PRIORITY_OF_LANE = (5, 3, 6)
"""What every port of a rig starts with. The other priorities are in lane 0 too."""


def frame(random, size, dst, src, *, kind=V4, pcp=None, **ip):
    """`size` bytes, however little of the headers that leaves. It has a VLAN tag if it has a `pcp`."""
    tag = (
        b"" if pcp is None else EtherType.VLAN.to_bytes(2) + (pcp << 13 | random.getrandbits(13)).to_bytes(2)
    )
    head = dst.to_bytes(6) + src.to_bytes(6) + tag + kind.to_bytes(2)
    if kind in (V4, V6, ROCE_V1):
        head += _ip_and_ports(random, kind, max(size - len(head), IPV6.size * (kind != V4)), **ip)
    return (head + random.randbytes(max(size - len(head), 0)))[:size]


def _ip_and_ports(
    random, kind, size, *, src_ip=1, dst_ip=2, ttl=64, protocol=IP_PROTOCOL_UDP, ports=(49152, 9), **fields
):
    fields |= {"src": int(ip_address(src_ip)), "dst": int(ip_address(dst_ip))}
    if kind == V4:
        own = {"version": 4, "ihl": 5, "length": size, "id": random.getrandbits(16)}
        fields = own | fields | {"ttl": ttl, "protocol": protocol}
        header = IPV4.pack(**{"checksum": ip_checksum(IPV4.pack(**fields))} | fields)
    else:
        own = {"version": 6, "flow_label": random.getrandbits(20), "length": size - IPV6.size}
        header = IPV6.pack(**own | fields, hop_limit=ttl, next_header=protocol)
    return header + b"".join(port.to_bytes(2) for port in ports)


def padded(frames):
    """As a MAC sends them."""
    return [each.ljust(MIN_FRAME_BYTES, b"\0") for each in frames]


def ip_field(frame, name):
    kind, start = network_layer(frame)
    return (IPV4 if kind == V4 else IPV6).unpack(frame[start:])[name]


def lane_of(frame):
    """Of an IP packet, in a rig whose maps are as they started."""
    return PRIORITY_OF_LANE.index(ip_field(frame, "dscp") >> 3)
