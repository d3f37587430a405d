"""Packets with every field filled at random."""

import random

from verbena.models.spec import headers as h
from verbena.models.spec.headers import Framing
from verbena.models.spec.opcodes import OPCODES
from verbena.models.wire import Header, Link, Packet

_STRUCTURAL = {
    *("ethertype", "version", "ihl", "length", "mf", "fragment", "protocol", "checksum", "next_header"),
    *("dport", "lver", "lnh", "pkt_len", "opcode", "pad", "tver"),
}

FLOW_CONTROL = Packet.of(Header.of(h.FLOW_CONTROL, op=0, fctbs=0x10D, vl=5, fccl=0x21B))
RAW = Packet.of(Header.of(h.LRH, lnh=0, dlid=3), Header.of(h.RWH, ethertype=0x88B5), payload=b"raw data")
RAW_IPV6 = Packet.of(Header.of(h.LRH, lnh=1), Header.of(h.IPV6, version=6, next_header=59), payload=b"odd")


def link_of(framing):
    return Link.INFINIBAND if framing in (Framing.IB_LOCAL, Framing.IB_GLOBAL) else Link.ETHERNET


def craft(framing, opcode, size=5, *, vlan=False):
    rng = random.Random(f"{framing} {opcode} {size}")
    packet = Packet.build(framing, opcode, **({"vlan_vid": 0} if vlan else {}))
    values = {
        f"{name}_{field.name}": rng.getrandbits(field.width)
        for name, header in packet.headers.items()
        for field in header.record
        if field.name not in _STRUCTURAL
    }
    return packet.replace(payload=rng.randbytes(size * OPCODES[opcode].payload), **values)
