"""The checksums of InfiniBand and RoCE. Every CRC is sent low byte first."""

import zlib

import anycrc

from verbena.models.spec import headers as h
from verbena.models.spec.headers import Framing
from verbena.models.spec.record import Record

_CRC16 = anycrc.CRC(width=16, poly=0x100B, init=0xFFFF, refin=True, refout=True, xorout=0xFFFF)


def _ones(record: Record, *names: str) -> bytes:
    return record.pack(**{name: record[name].mask for name in names})


# What a switch or a router may change counts as all ones. In the BTH that is the whole of byte 4.
_LRH = b"\xff" * h.LRH.size
_BTH = bytes(4) + b"\xff"
_GRH = _ones(h.GRH, "tclass", "flow_label", "hop_limit")
_UDP = _ones(h.UDP, "checksum")
_VARIANT = {
    Framing.IB_LOCAL: _ones(h.LRH, "vl") + _BTH,
    Framing.IB_GLOBAL: _LRH + _GRH + _BTH,
    Framing.ROCE_V1: _GRH + _BTH,
    Framing.ROCE_V2_IPV4: _ones(h.IPV4, "dscp", "ecn", "ttl", "checksum") + _UDP + _BTH,
    Framing.ROCE_V2_IPV6: _ones(h.IPV6, "dscp", "ecn", "flow_label", "hop_limit") + _UDP + _BTH,
}


def icrc(framing: Framing, data: bytes) -> int:
    """The invariant CRC of `data`, from the LRH, or on Ethernet the GRH or IP header, through the pad."""
    mask = _VARIANT[framing]
    size = min(len(mask), len(data))
    head = (int.from_bytes(data[:size]) | int.from_bytes(mask[:size])).to_bytes(size)
    if framing not in (Framing.IB_LOCAL, Framing.IB_GLOBAL):
        head = _LRH + head
    return zlib.crc32(memoryview(data)[size:], zlib.crc32(head))


def vcrc(data: bytes) -> int:
    """The variant CRC of `data`, which runs from the LRH through the ICRC."""
    return int(_CRC16.calc(data))


def lpcrc(data: bytes) -> int:
    """The CRC of a link packet's four bytes."""
    return vcrc(data)


def ip_checksum(data: bytes) -> int:
    """The Internet checksum of `data`. It is 0 over data that holds its own correct checksum."""
    # 2^16 is 1 modulo 0xFFFF, so the remainder is the ones' complement sum of the 16-bit words.
    number = int.from_bytes(data + bytes(len(data) % 2))
    return -number % 0xFFFF if number else 0xFFFF
