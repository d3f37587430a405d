"""NVMe 1.3 over Fabrics on RDMA: the part that a disk needs. The names are the standard's and Linux's."""

from enum import IntEnum

from verbena.models.spec.record import Record, Row

PORT = 4420
VERSION = 0x01_03_00
PAGE_BYTES = 4096
CAPSULE_UNIT = 16
ADMIN_DEPTH = 32
ANY_CONTROLLER = 0xFFFF
ALL_NAMESPACES = 0xFFFF_FFFF
MAX_NQN_BYTES = 223
FABRICS = 0x7F
"""The opcode of every fabrics command, on any queue."""
USES_SGL = 1
"""A command's `psdt`."""
IN_CONNECT_DATA = 1 << 16
"""A refused Connect's result is the bad parameter's offset: in the command, or with this bit in the data."""


class Fabrics(IntEnum):
    """A fabrics command's `fctype`. Like an opcode, it is odd if its data goes to the controller."""

    PROPERTY_SET = 0
    CONNECT = 1
    PROPERTY_GET = 4


class Admin(IntEnum):
    IDENTIFY = 0x06
    SET_FEATURES = 0x09
    ASYNC_EVENT = 0x0C
    KEEP_ALIVE = 0x18


class Io(IntEnum):
    FLUSH = 0
    WRITE = 1
    READ = 2


class Property(IntEnum):
    """CAP has 64 bits, and the others 32."""

    CAP = 0x00
    VS = 0x08
    CC = 0x14
    CSTS = 0x1C


class Cns(IntEnum):
    """What Identify asks for."""

    NAMESPACE = 0
    CONTROLLER = 1
    ACTIVE_NAMESPACES = 2
    DESCRIPTORS = 3


class Sgl(IntEnum):
    """A descriptor's type and subtype."""

    IN_CAPSULE = 0x01
    KEYED = 0x40
    KEYED_INVALIDATE = 0x4F


class Status(IntEnum):
    """The status code, with its type above it."""

    SUCCESS = 0x00
    INVALID_OPCODE = 0x01
    INVALID_FIELD = 0x02
    INVALID_NS = 0x0B
    CMD_SEQ_ERROR = 0x0C
    SGL_INVALID_DATA = 0x0F
    SGL_INVALID_TYPE = 0x11
    SGL_INVALID_OFFSET = 0x16
    KA_TIMEOUT_INVALID = 0x1A
    LBA_RANGE = 0x80
    ASYNC_LIMIT = 0x105
    CONNECT_FORMAT = 0x180
    CONNECT_INVALID_PARAM = 0x182
    WRITE_FAULT = 0x280
    READ_ERROR = 0x281


class Rejection(IntEnum):
    """Why a queue's connection is rejected."""

    INVALID_LEN = 1
    INVALID_RECFMT = 2
    INVALID_QID = 3
    INVALID_HSQSIZE = 4
    INVALID_HRQSIZE = 5
    NO_RSC = 6


NUMBER_OF_QUEUES = 0x07
"""A feature."""
NORMAL_SHUTDOWN, SHUTDOWN_COMPLETE = 1, 2
UUID_DESCRIPTOR = 3
SGLS_SUPPORTED, SGLS_KEYED, SGLS_IN_CAPSULE = 1 << 0, 1 << 2, 1 << 20


def _sparse(name: str, size: int, **places: tuple[int, int]) -> Record:
    """Each field is given by its first byte and its length, as the standard gives those of its pages."""
    rows: list[Row] = []
    end = 0
    for field, (start, length) in places.items():
        rows += [(None, 8 * (start - end)), (field, 8 * length)]
        end = start + length
    return Record(name, *rows, (None, 8 * (size - end)))


def _command(name: str, *rows: Row, fabrics: bool = False) -> Record:
    """`rows` start at dword 10."""
    subject: list[Row] = [("fctype", 8), (None, 24)] if fabrics else [("nsid", 32)]
    start: list[Row] = [("opcode", 8), ("fuse", 2), (None, 4), ("psdt", 2), ("cid", 16), *subject]
    return Record(name, *start, (None, 128), ("sgl", 128), *rows, (None, 192 - sum(row[1] for row in rows)))


# fmt: off
CM_REQUEST = Record(
    "CM_REQUEST", ("recfmt", 16), ("qid", 16), ("hrqsize", 16), ("hsqsize", 16, "Less 1."), ("cntlid", 16),
    (None, 176),
)
CM_REPLY = Record("CM_REPLY", ("recfmt", 16), ("crqsize", 16), (None, 224))
CM_REJECT = Record("CM_REJECT", ("recfmt", 16), ("status", 16))

KEYED_SGL = Record("KEYED_SGL", ("address", 64), ("length", 24), ("key", 32), ("type", 8))
IN_CAPSULE_SGL = Record("IN_CAPSULE_SGL", ("offset", 64), ("length", 32), (None, 24), ("type", 8))

COMMAND = _command("COMMAND")
FABRICS_COMMAND = _command("FABRICS_COMMAND", fabrics=True)
CONNECT = _command(
    "CONNECT", ("recfmt", 16), ("qid", 16), ("sqsize", 16, "Less 1."), ("cattr", 8), (None, 8),
    ("kato", 32, "The keep-alive timeout, in ms."), fabrics=True,
)
PROPERTY = _command(
    "PROPERTY", ("wide", 3, "1 for 64 bits."), (None, 29), ("offset", 32), ("value", 64), fabrics=True
)
IDENTIFY = _command("IDENTIFY", ("cns", 8))
SET_FEATURES = _command("SET_FEATURES", ("fid", 8), (None, 23), ("save", 1), ("value", 32))
READ_WRITE = _command("READ_WRITE", ("slba", 64), ("nlb", 16, "Less 1."), (None, 14), ("fua", 1))
COMPLETION = Record(
    "COMPLETION", ("result", 64), ("sqhd", 16), ("sqid", 16), ("cid", 16),
    (None, 1), ("status", 11), (None, 3), ("dnr", 1, "Do not retry."),
)

CAP = Record(
    "CAP", ("mqes", 16, "The deepest queue, less 1."), ("cqr", 1), (None, 7), ("timeout", 8, "In 500 ms."),
    (None, 5), ("nvm", 1, "It has the NVM command set."), (None, 10), ("mpsmin", 4), ("mpsmax", 4), (None, 8),
)
CC = Record(
    "CC", ("en", 1), (None, 3), ("css", 3), ("mps", 4), ("ams", 3), ("shn", 2), ("iosqes", 4), ("iocqes", 4),
    (None, 8),
)
CSTS = Record("CSTS", ("rdy", 1), ("cfs", 1, "A fatal error."), ("shst", 2), (None, 28))
QUEUE_COUNTS = Record("QUEUE_COUNTS", ("submission", 16, "Less 1."), ("completion", 16, "Less 1."))

CONNECT_DATA = _sparse(
    "CONNECT_DATA", 1024, hostid=(0, 16), cntlid=(16, 2), subnqn=(256, 256), hostnqn=(512, 256)
)
ID_CONTROLLER = _sparse(
    "ID_CONTROLLER", PAGE_BYTES, sn=(4, 20), mn=(24, 40), fr=(64, 8), cmic=(76, 1), mdts=(77, 1),
    cntlid=(78, 2), ver=(80, 4), ctratt=(96, 4), frmw=(260, 1), kas=(320, 2), sqes=(512, 1), cqes=(513, 1),
    maxcmd=(514, 2), nn=(516, 4), vwc=(525, 1), sgls=(536, 4), subnqn=(768, 256),
    ioccsz=(1792, 4), iorcsz=(1796, 4), icdoff=(1800, 2), msdbd=(1803, 1),
)
ID_NAMESPACE = _sparse(
    "ID_NAMESPACE", PAGE_BYTES, nsze=(0, 8), ncap=(8, 8), nuse=(16, 8), flbas=(26, 1), nmic=(30, 1),
    lbads=(130, 1),
)
"""With the first LBA format only."""
ID_NAMESPACES = _sparse("ID_NAMESPACES", PAGE_BYTES, first=(0, 4))
ID_DESCRIPTORS = _sparse("ID_DESCRIPTORS", PAGE_BYTES, nidt=(0, 1), nidl=(1, 1), uuid=(4, 16))
# fmt: on

SQES, CQES = 6, 4
"""The sizes of a command and of a completion, as powers of two."""
