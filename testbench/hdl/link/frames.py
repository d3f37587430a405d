"""Frames for the link's benches: good ones of every shape, and the ways to spoil them."""

import random

from verbena.hdl.link.framing import INFINIBAND
from verbena.models.spec import headers as h
from verbena.models.spec.headers import EtherType, Framing, LinkNextHeader
from verbena.models.spec.opcodes import Operation
from verbena.models.spec.presets import MAX_FRAME_BYTES, MAX_MTU
from verbena.models.wire import Header, Packet

_STRUCTURAL = {
    *("ethertype", "version", "ihl", "length", "mf", "fragment", "protocol", "checksum", "next_header"),
    *("dport", "lnh", "pkt_len", "opcode", "pad"),
}


def shapes(framings):
    """Each framing with and without a VLAN tag, where it can have one."""
    return [(f, vlan) for f in framings for vlan in (False, True) if not (vlan and f in INFINIBAND)]


def packet(framing, vlan=False, size=0, opcode=Operation.SEND_ONLY, **fields):
    """A good packet in which every field that can be anything is random."""
    plain = Packet.build(framing, opcode, **({"vlan_vid": 0} if vlan else {}))
    noise = {
        f"{name}_{field.name}": random.getrandbits(field.width)
        for name, header in plain.headers.items()
        for field in header.record
        if field.name not in _STRUCTURAL
    }
    return plain.replace(payload=random.randbytes(size), **noise | fields)


def every_length(framings, beat_bytes):
    """Every payload length up to four beats and a few long ones, in each shape, shuffled."""
    sizes = [*range(4 * beat_bytes + 1), random.randrange(1024, MAX_MTU), MAX_MTU]
    packets = [packet(*shape, size) for shape in shapes(framings) for size in sizes]
    return random.sample(packets, len(packets))


def flipped(frame, bit):
    return (int.from_bytes(frame, "little") ^ 1 << bit).to_bytes(len(frame), "little")


def _wrong_lengths(good):
    fields = good.fields()
    lengths = [name for name in fields if name.endswith(("_length", "_pkt_len"))]
    for step in (-4, -1, 1, 2, 4, 8192, 32768):
        # Each length alone, then all of them in agreement.
        for names in [*([name] for name in lengths), lengths]:
            changes = {
                name: (fields[name] + step // 4) % 2048 if name == "lrh_pkt_len" else fields[name] + step
                for name in names
            }
            yield good.replace(**changes).encode() + random.randbytes(random.choice((0, 8)))
    for name in lengths:
        yield from (good.replace(**{name: value}).encode() for value in (0, 4, 8))


def spoiled(framing, vlan, **fields):
    """Runts, giants, and frames whose lengths disagree or leave no room. Some are still good."""
    good = packet(framing, vlan, 5, Operation.WRITE_ONLY, **fields)
    frame = good.encode()
    for size in range(1, len(frame)):
        # The whole frame goes first, so that a parser which trusts leftover bytes finds just the right ones.
        yield from (frame, frame[:size])
    yield from _wrong_lengths(good)
    bare = packet(framing, vlan, **fields)
    yield from (bare.replace(bth_pad=pad).encode() for pad in (1, 2, 3))
    for size in (12, 16):
        headers = {**bare.headers, "bth": bare.bth.replace(opcode=Operation.WRITE_ONLY)}
        yield Packet(headers, bytes(size)).encode()
    yield from (frame.ljust(size, b"\1") for size in (MAX_FRAME_BYTES, MAX_FRAME_BYTES + 1))


def giants(framing, **fields):
    """A frame with a good packet where a wrapping byte count would start again, and an honest giant."""
    frame = packet(framing, **fields).encode()
    longest = 4 * h.LRH["pkt_len"].mask - 64
    return [frame.ljust(8192, b"\0") + frame, packet(framing, size=longest, **fields).encode()]


def chatter():
    """Ethernet frames that are not RoCE, or only nearly."""
    v4, v6 = packet(Framing.ROCE_V2_IPV4), packet(Framing.ROCE_V2_IPV6)
    tagged = packet(Framing.ROCE_V2_IPV4, True)
    others = [
        *(v4.replace(eth_ethertype=0x0806), tagged.replace(vlan_ethertype=EtherType.VLAN)),
        *(v4.replace(protocol=6), v4.replace(protocol=6, ihl=6), v4.replace(dport=53)),
        *(v4.replace(ihl=6, dport=53), v4.replace(fragment=3, dport=53), v4.replace(mf=1, dport=53)),
        *(v4.replace(mf=1), v4.replace(ihl=4), v6.replace(next_header=6), v6.replace(dport=4790)),
    ]
    return [other.encode() for other in others]


def without_bth():
    """InfiniBand's link packets and raw datagrams."""
    yield Packet.of(Header.of(h.FLOW_CONTROL, fctbs=0x10D, vl=5, fccl=0x21B)).encode()
    for lnh, header in (LinkNextHeader.RAW, h.RWH), (LinkNextHeader.IPV6, h.IPV6):
        for size in range(0, 68, 4):
            raw = Packet.of(Header.of(h.LRH, lnh=lnh), Header(header), payload=random.randbytes(size))
            yield raw.encode()
        yield raw.replace(pkt_len=(h.LRH.size + header.size) // 4 - 1).encode()
