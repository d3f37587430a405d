"""BTH opcodes, the headers that follow each, and the codes inside an AETH."""

from dataclasses import dataclass
from enum import Enum, IntEnum

from verbena.models.spec import headers as h
from verbena.models.spec.record import Record

ROCE_CNP = 0x81


class Service(IntEnum):
    """The top three bits of an opcode."""

    RC = 0
    UC = 1
    RD = 2
    UD = 3
    CNP = 4
    XRC = 5


class Operation(IntEnum):
    """The low five bits of an opcode. For RC they are the whole opcode."""

    SEND_FIRST = 0x00
    SEND_MIDDLE = 0x01
    SEND_LAST = 0x02
    SEND_LAST_IMM = 0x03
    SEND_ONLY = 0x04
    SEND_ONLY_IMM = 0x05
    WRITE_FIRST = 0x06
    WRITE_MIDDLE = 0x07
    WRITE_LAST = 0x08
    WRITE_LAST_IMM = 0x09
    WRITE_ONLY = 0x0A
    WRITE_ONLY_IMM = 0x0B
    READ_REQUEST = 0x0C
    READ_RESPONSE_FIRST = 0x0D
    READ_RESPONSE_MIDDLE = 0x0E
    READ_RESPONSE_LAST = 0x0F
    READ_RESPONSE_ONLY = 0x10
    ACKNOWLEDGE = 0x11
    ATOMIC_ACKNOWLEDGE = 0x12
    COMPARE_SWAP = 0x13
    FETCH_ADD = 0x14
    RESYNC = 0x15
    SEND_LAST_INVALIDATE = 0x16
    SEND_ONLY_INVALIDATE = 0x17
    FLUSH = 0x1C
    ATOMIC_WRITE = 0x1D


class Family(Enum):
    """The kind of message that a packet is part of."""

    SEND = "send"
    WRITE = "write"
    READ = "read"
    ATOMIC = "atomic"
    READ_RESPONSE = "read response"
    ACK = "ack"
    ATOMIC_ACK = "atomic ack"
    CNP = "cnp"
    OTHER = "other"


@dataclass(frozen=True)
class Opcode:
    code: int
    name: str
    service: Service
    family: Family
    first: bool
    last: bool
    headers: tuple[Record, ...]
    """What follows the BTH, in order."""
    payload: bool

    @property
    def response(self) -> bool:
        return self.family in _RESPONSES


_RESPONSES = (Family.READ_RESPONSE, Family.ACK, Family.ATOMIC_ACK)
_O, _F = Operation, Family

# operation: family, first, last, headers, payload
_SHAPES: dict[Operation, tuple[Family, bool, bool, tuple[Record, ...], bool]] = {
    _O.SEND_FIRST: (_F.SEND, True, False, (), True),
    _O.SEND_MIDDLE: (_F.SEND, False, False, (), True),
    _O.SEND_LAST: (_F.SEND, False, True, (), True),
    _O.SEND_LAST_IMM: (_F.SEND, False, True, (h.IMMDT,), True),
    _O.SEND_ONLY: (_F.SEND, True, True, (), True),
    _O.SEND_ONLY_IMM: (_F.SEND, True, True, (h.IMMDT,), True),
    _O.WRITE_FIRST: (_F.WRITE, True, False, (h.RETH,), True),
    _O.WRITE_MIDDLE: (_F.WRITE, False, False, (), True),
    _O.WRITE_LAST: (_F.WRITE, False, True, (), True),
    _O.WRITE_LAST_IMM: (_F.WRITE, False, True, (h.IMMDT,), True),
    _O.WRITE_ONLY: (_F.WRITE, True, True, (h.RETH,), True),
    _O.WRITE_ONLY_IMM: (_F.WRITE, True, True, (h.RETH, h.IMMDT), True),
    _O.READ_REQUEST: (_F.READ, True, True, (h.RETH,), False),
    _O.READ_RESPONSE_FIRST: (_F.READ_RESPONSE, True, False, (h.AETH,), True),
    _O.READ_RESPONSE_MIDDLE: (_F.READ_RESPONSE, False, False, (), True),
    _O.READ_RESPONSE_LAST: (_F.READ_RESPONSE, False, True, (h.AETH,), True),
    _O.READ_RESPONSE_ONLY: (_F.READ_RESPONSE, True, True, (h.AETH,), True),
    _O.ACKNOWLEDGE: (_F.ACK, True, True, (h.AETH,), False),
    _O.ATOMIC_ACKNOWLEDGE: (_F.ATOMIC_ACK, True, True, (h.AETH, h.ATOMIC_ACK_ETH), False),
    _O.COMPARE_SWAP: (_F.ATOMIC, True, True, (h.ATOMIC_ETH,), False),
    _O.FETCH_ADD: (_F.ATOMIC, True, True, (h.ATOMIC_ETH,), False),
    _O.RESYNC: (_F.OTHER, True, True, (), False),
    _O.SEND_LAST_INVALIDATE: (_F.SEND, False, True, (h.IETH,), True),
    _O.SEND_ONLY_INVALIDATE: (_F.SEND, True, True, (h.IETH,), True),
    _O.FLUSH: (_F.OTHER, True, True, (h.FETH, h.RETH), False),
    _O.ATOMIC_WRITE: (_F.OTHER, True, True, (h.RETH,), True),
}

# service: its operations, and the headers that it puts first in a request and in a response
_SERVICES: dict[Service, tuple[list[Operation], tuple[Record, ...], tuple[Record, ...]]] = {
    Service.RC: ([op for op in _O if op != _O.RESYNC], (), ()),
    Service.UC: ([op for op in _O if op <= _O.WRITE_ONLY_IMM], (), ()),
    Service.RD: ([op for op in _O if op <= _O.RESYNC], (h.RDETH, h.DETH), (h.RDETH,)),
    Service.UD: ([_O.SEND_ONLY, _O.SEND_ONLY_IMM], (h.DETH,), ()),
    Service.XRC: ([op for op in _O if op < _O.FLUSH and op != _O.RESYNC], (h.XRCETH,), ()),
}


def _opcode(service: Service, operation: Operation) -> Opcode:
    family, first, last, own, payload = _SHAPES[operation]
    _, request, response = _SERVICES[service]
    headers = (response if family in _RESPONSES else request) + own
    name = f"{service.name}_{operation.name}"
    return Opcode(service << 5 | operation, name, service, family, first, last, headers, payload)


OPCODES: dict[int, Opcode] = {
    opcode.code: opcode
    for opcode in (
        *(_opcode(service, op) for service, (operations, _, _) in _SERVICES.items() for op in operations),
        Opcode(0x80, "CNP_IB", Service.CNP, Family.CNP, True, True, (), True),
        Opcode(ROCE_CNP, "CNP_ROCE", Service.CNP, Family.CNP, True, True, (h.CNP_PAD,), False),
    )
}


class AethKind(IntEnum):
    """Bits 6 and 5 of a syndrome. The five bits below are a credit code, an RNR timer code or a `Nak`."""

    ACK = 0
    RNR = 1
    NAK = 3


class Nak(IntEnum):
    PSN_SEQUENCE = 0
    INVALID_REQUEST = 1
    REMOTE_ACCESS = 2
    REMOTE_OPERATION = 3
    INVALID_RD_REQUEST = 4


# fmt: off
CREDITS = (
    0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072,
    4096, 6144, 8192, 12288, 16384, 24576, 32768,
)
"""By credit code."""
# fmt: on
NO_CREDIT_INFORMATION = 31
MULTICAST_QPN = 0xFFFFFF
ATOMIC_BYTES = 8
PSN_BITS = 24
MAX_MESSAGE_BYTES = 1 << 31
RNR_RETRY_FOREVER = 7

MTU_BYTES = {1: 256, 2: 512, 3: 1024, 4: 2048, 5: 4096}
"""By MTU code."""

ACK_TIMEOUT_UNIT_NS = 4096
"""The ACK timeout is this times 2 to the power of its code. Code 0 turns it off."""

# fmt: off
RNR_WAIT_US = (
    655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920,
    2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720,
    40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
)
"""By RNR timer code."""
# fmt: on
