"""Frames for the link layer, right and wrong, and what a switch should make of them."""

from verbena.models.golden.link import packets
from verbena.models.golden.link.packets import claimed_size, lrh_of, sealed
from verbena.models.spec.headers import BTH, ICRC_BYTES, LRH, VCRC_BYTES, Framing
from verbena.models.spec.port import MIN_PACKET_WORDS
from verbena.models.wire import Packet

SMALLEST = 4 * MIN_PACKET_WORDS + VCRC_BYTES
LARGEST = 4222
SMP_BYTES = 290

_OVERHEAD = LRH.size + BTH.size + ICRC_BYTES + VCRC_BYTES
_SEND_ONLY = Packet.build(Framing.IB_LOCAL, 0x04)


def packet(random, size, serial, **lrh):
    """`size` bytes, of the form 4n + 2, told apart by `serial`. It is raw if it is too short for a BTH."""
    assert size % 4 == VCRC_BYTES
    if size < _OVERHEAD:
        body = serial.to_bytes(4) + random.randbytes(size - SMALLEST)
        return sealed(LRH.pack(pkt_len=size // 4, **lrh) + body)
    fields = {f"lrh_{name}": value for name, value in lrh.items()}
    return _SEND_ONLY.replace(payload=random.randbytes(size - _OVERHEAD), psn=serial, **fields).encode()


def changed(frame, **lrh):
    """With other fields in its LRH, and the right VCRC."""
    return sealed(LRH.pack(**LRH.unpack(frame) | lrh) + frame[LRH.size : -VCRC_BYTES])


def flipped(frame, at=-1):
    data = bytearray(frame)
    data[at] ^= 0x10
    return bytes(data)


def poisoned(stored):
    """What leaves of a corrupt packet that cuts through on the same VL, given the bytes stored."""
    return sealed(stored[: (len(stored) - 1) // 4 * 4], inverted=True)


def field(frame, name):
    return getattr(lrh_of(frame), name)


def blocks(frame):
    """By its PktLen."""
    return packets.blocks(claimed_size(lrh_of(frame)))
