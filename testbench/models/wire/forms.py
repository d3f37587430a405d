"""Saves frames in each form that the reader takes. It shares no code with the reader or the writer."""

import gzip
import struct
import zlib


def pcap(records, link_type=1, *, order="<", magic=0xA1B2C3D4, snap=1 << 18):
    head = struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap, link_type)
    return head + b"".join(
        struct.pack(order + "4I", second, 5, len(record[:snap]), len(record)) + record[:snap]
        for second, record in enumerate(records)
    )


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)


def section(*link_types, order="<", options=b"", snap=0):
    head = block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)
    interfaces = (struct.pack(order + "HHI", link_type, 0, snap) + options for link_type in link_types)
    return head + b"".join(block(1, interface, order) for interface in interfaces)


def enhanced(record, interface=0, order="<", ticks=0):
    head = struct.pack(order + "5I", interface, ticks >> 32, ticks & 0xFFFFFFFF, len(record), len(record))
    return block(6, head + record, order)


def simple(record, snap=None):
    return block(3, struct.pack("<I", len(record)) + record[:snap])


def obsolete(record):
    return block(2, struct.pack("<HH4I", 0, 7, 0, 0, len(record), len(record)) + record)


def pcapng(records, link_type=1, order="<"):
    return section(link_type, order=order) + b"".join(enhanced(record, order=order) for record in records)


def erf(kind, data, *, extensions=0, snap=None):
    chain = b"".join(bytes([0x80 * (left > 1) | 17]) + bytes(7) for left in range(extensions, 0, -1))
    body = chain + (bytes(2) if kind == 2 else b"") + data[:snap]
    body += b"\xee" * (-len(body) % 8 if snap is None else 0)
    return struct.pack(">QBBHHH", 0, kind | 0x80 * bool(extensions), 4, 16 + len(body), 0, len(data)) + body


def with_fcs(frame):
    frame = frame.ljust(60, b"\0")
    return frame + zlib.crc32(frame).to_bytes(4, "little")


def tagged(frame, *ethertypes):
    return frame[:12] + b"".join(struct.pack(">HH", kind, 0x6005) for kind in ethertypes) + frame[12:]


def cooked(frame):
    return struct.pack(">HHH8s", 0, 1, 6, frame[6:12]) + frame[12:]


def cooked_v2(frame):
    return frame[12:14] + struct.pack(">HIHBB8s", 0, 3, 1, 0, 6, frame[6:12]) + frame[14:]


def bare_ip(frame):
    return frame[18:] if frame[12:14] == b"\x81\x00" else frame[14:]


def _interfaces(frames):
    wrappers = (bytes, cooked, cooked_v2)
    comment = block(0x40000BAD, b"a custom block")
    packets = (enhanced(wrappers[n % 3](frame), n % 3) + comment for n, frame in enumerate(frames))
    return section(1, 113, 276) + b"".join(packets)


ETHERNET = {
    "pcap": pcap,
    "pcap_big_endian": lambda frames: pcap(frames, order=">"),
    "pcap_nanoseconds": lambda frames: pcap(frames, magic=0xA1B23C4D),
    "pcap_gzip": lambda frames: gzip.compress(pcap(frames)),
    "pcapng": pcapng,
    "pcapng_big_endian_gzip": lambda frames: gzip.compress(pcapng(frames, order=">")),
    "pcapng_interfaces": _interfaces,
    "pcapng_sections": lambda frames: pcapng(frames[:1]) + pcapng(map(cooked, frames[1:]), 113, ">"),
    "pcapng_simple": lambda frames: section(1) + b"".join(map(simple, frames)),
    "pcapng_obsolete": lambda frames: section(1) + b"".join(map(obsolete, frames)),
    "fcs": lambda frames: pcap(map(with_fcs, frames)),
    "fcs_declared": lambda frames: pcap(map(with_fcs, frames), 0x2400_0001),
    "vlan": lambda frames: pcap(tagged(frame, 0x8100) for frame in frames),
    "vlan_stack": lambda frames: pcap(tagged(frame, 0x88A8, 0x8100) for frame in frames),
    "cooked": lambda frames: pcap(map(cooked, frames), 113),
    "cooked_v2": lambda frames: pcap(map(cooked_v2, frames), 276),
    "erf_in_pcap": lambda frames: pcap((erf(2, with_fcs(frame)) for frame in frames), 197),
    "erf": lambda frames: b"".join(erf(2, with_fcs(frame), extensions=1) for frame in frames),
}

IP = {
    "raw_ip": lambda frames: pcap(map(bare_ip, frames), 101),
    "erf_ip": lambda frames: b"".join(erf(22 + (ip[0] >> 4 == 6), ip) for ip in map(bare_ip, frames)),
}
"""These cannot hold RoCE v1."""

INFINIBAND = {
    "raw": lambda packets: pcap(packets, 247),
    "raw_pcapng_big_endian": lambda packets: pcapng(packets, 247, ">"),
    "erf_in_pcap": lambda packets: pcap((erf(21, packet) for packet in packets), 197),
    "erf_in_pcapng": lambda packets: pcapng((erf(21, packet, extensions=2) for packet in packets), 197),
    "erf_gzip": lambda packets: gzip.compress(b"".join(erf(21, packet) for packet in packets)),
}
