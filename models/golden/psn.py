"""Packet sequence numbers. The model counts them without bound, and wraps them only on the wire."""

from verbena.models.spec.opcodes import PSN_BITS

MODULUS = 1 << PSN_BITS
WINDOW = MODULUS // 2


def unwrap(psn: int, near: int) -> int:
    """The count that a PSN on the wire stands for: up to 2**23 behind `near`, or less than that ahead."""
    return near + (psn - near + WINDOW) % MODULUS - WINDOW


def packets(length: int, mtu: int) -> int:
    """How many PSNs a message takes. An empty one still takes one."""
    return max(1, -(-length // mtu))
