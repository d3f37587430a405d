"""The words of a sample, which is a tuple: its table's name, then one word for each axis."""

from enum import StrEnum

from verbena.models.spec.opcodes import NO_CREDIT_INFORMATION, AethKind, Nak, Service


class Size(StrEnum):
    """Of a payload. PADDED and WORDS are below the path MTU."""

    EMPTY = "empty"
    PADDED = "padded"
    WORDS = "whole words"
    MTU = "MTU"
    OVER = "over MTU"

    @classmethod
    def of(cls, length, mtu):
        if length >= mtu:
            return cls.MTU if length == mtu else cls.OVER
        return cls.PADDED if length % 4 else cls.WORDS if length else cls.EMPTY


class Fault(StrEnum):
    NONE = "none"
    GAP = "gap"
    REORDERED = "reordered"
    DUPLICATED = "duplicated"
    CORRUPTED = "corrupted"


SENT, RECEIVED = "sent", "received"
FIRST_TIME, AGAIN = "new", "again"
PASSED, DROPPED = "passed", "dropped"
SEND, RECEIVE = "send", "receive"
CNP, RAW, MULTICAST, PAUSE, FLOW_CONTROL = "CNP", "raw", "multicast", "pause", "flow control"

CREDITS, NO_CREDITS, RNR, RESERVED = "ACK with credits", "ACK without credits", "RNR NAK", "reserved"
NAKS = {code: f"NAK {code.name}" for code in Nak}
SERVICES = [*(service.name for service in Service), "vendor's", "vendor's"]
"""By the top three bits of an opcode."""


def acknowledgement(syndrome):
    kind, code = divmod(syndrome % 128, 32)
    if kind == AethKind.ACK:
        return NO_CREDITS if code == NO_CREDIT_INFORMATION else CREDITS
    return {AethKind.RNR: RNR, AethKind.NAK: NAKS.get(code, RESERVED)}.get(kind, RESERVED)
