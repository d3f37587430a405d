"""Packets of a given size, for tests that look no further than the link layer."""

from verbena.models.golden.link.packets import sealed
from verbena.models.spec.headers import LRH
from verbena.models.spec.port import BLOCK_BYTES


def packet(blocks=1, vl=0, **lrh):
    """The longest good packet that takes so many blocks."""
    words = blocks * BLOCK_BYTES // 4 - 1
    return sealed(LRH.pack(**{"vl": vl, "pkt_len": words} | lrh).ljust(4 * words, b"\x5a"))


def damaged(frame):
    return frame[:-3] + bytes([frame[-3] ^ 1]) + frame[-2:]
