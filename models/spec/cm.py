"""The connection manager's messages, each the 232 bytes after a MAD's header, and RDMA-CM's addressing."""

from enum import IntEnum

from verbena.models.spec.mad import table
from verbena.models.spec.opcodes import ACK_TIMEOUT_UNIT_NS
from verbena.models.spec.record import Record


class Message(IntEnum):
    """As the MAD's attribute."""

    REQ = 0x10
    MRA = 0x11
    REJ = 0x12
    REP = 0x13
    RTU = 0x14
    DREQ = 0x15
    DREP = 0x16


class Subject(IntEnum):
    """The message that a REJ or an MRA is about."""

    REQ = 0
    REP = 1
    OTHER = 2


class Service(IntEnum):
    RC = 0
    UC = 1
    RD = 2
    EXTENDED = 3


class Reason(IntEnum):
    """Why a REJ was sent. The names are Linux's."""

    NO_QP = 1
    NO_EEC = 2
    NO_RESOURCES = 3
    TIMEOUT = 4
    """Its `info` is the sender's GUID, since it may not know the receiver's ID."""
    UNSUPPORTED = 5
    INVALID_COMM_ID = 6
    INVALID_COMM_INSTANCE = 7
    INVALID_SERVICE_ID = 8
    INVALID_TRANSPORT_TYPE = 9
    STALE_CONN = 10
    RDC_NOT_EXIST = 11
    INVALID_GID = 12
    INVALID_LID = 13
    INVALID_SL = 14
    INVALID_TRAFFIC_CLASS = 15
    INVALID_HOP_LIMIT = 16
    INVALID_PACKET_RATE = 17
    INVALID_ALT_GID = 18
    INVALID_ALT_LID = 19
    INVALID_ALT_SL = 20
    INVALID_ALT_TRAFFIC_CLASS = 21
    INVALID_ALT_HOP_LIMIT = 22
    INVALID_ALT_PACKET_RATE = 23
    PORT_CM_REDIRECT = 24
    PORT_REDIRECT = 25
    INVALID_MTU = 26
    """Its `info` is an `MTU_INFO`."""
    INSUFFICIENT_RESP_RESOURCES = 27
    CONSUMER_DEFINED = 28
    INVALID_RNR_RETRY = 29
    DUPLICATE_LOCAL_COMM_ID = 30
    INVALID_CLASS_VERSION = 31
    INVALID_FLOW_LABEL = 32
    INVALID_ALT_FLOW_LABEL = 33


class PortSpace(IntEnum):
    """Those of RDMA-CM that have connections. Linux takes UC only in IB."""

    TCP = 0x0106
    IB = 0x013F


# fmt: off
_IDS = (("local_id", 32), ("remote_id", 32))
"""Like all else that is local or remote, as the sender sees it."""

REQ = table(
    "REQ", ("local_id", 32), (None, 32), ("service_id", 64), ("guid", 64), (None, 32), ("qkey", 32),
    ("qpn", 24), ("responder_resources", 8), ("local_eecn", 24), ("initiator_depth", 8),
    ("remote_eecn", 24), ("remote_response_timeout", 5), ("service", 2), ("flow_control", 1),
    ("psn", 24, "The first that the sender expects to receive."),
    ("local_response_timeout", 5), ("retry_count", 3), ("pkey", 16),
    ("mtu", 4), ("rdc_exists", 1), ("rnr_retry", 3, "For the receiver's QP."),
    ("max_retries", 4), ("srq", 1), ("extended_service", 3),
    ("local_lid", 16), ("remote_lid", 16), ("local_gid", 128), ("remote_gid", 128),
    ("flow_label", 20), (None, 6), ("rate", 6), ("traffic_class", 8), ("hop_limit", 8),
    ("sl", 4), ("subnet_local", 1), (None, 3), ("ack_timeout", 5), (None, 3),
    ("alternate_path", 44 * 8), ("private_data", 92 * 8),
)
MRA = table(
    "MRA", *_IDS, ("subject", 2), (None, 6), ("service_timeout", 5), (None, 3), ("private_data", 222 * 8),
)
REJ = table(
    "REJ", *_IDS, ("subject", 2), (None, 6), ("info_length", 7), (None, 1), ("reason", 16),
    ("info", 72 * 8), ("private_data", 148 * 8),
)
REP = table(
    "REP", *_IDS, ("qkey", 32), ("qpn", 24), (None, 8), ("local_eecn", 24), (None, 8), ("psn", 24), (None, 8),
    ("responder_resources", 8), ("initiator_depth", 8),
    ("ack_delay", 5), ("failover", 2), ("flow_control", 1), ("rnr_retry", 3), ("srq", 1), (None, 4),
    ("guid", 64), ("private_data", 196 * 8),
)
RTU = table("RTU", *_IDS, ("private_data", 224 * 8))
DREQ = table("DREQ", *_IDS, ("remote_qpn", 24), (None, 8), ("private_data", 220 * 8))
DREP = table("DREP", *_IDS, ("private_data", 224 * 8))

MTU_INFO = table("MTU_INFO", ("mtu", 4, "The largest that would do."), (None, 4))
IP_HEADER = table(
    "IP_HEADER", ("version", 8), ("ip_version", 4), (None, 4), ("port", 16),
    ("source", 128), ("destination", 128),
)
"""The start of a REQ's private data under RDMA-CM. An IPv4 address has zeros before it, and is no GID."""
# fmt: on

LAYOUTS: dict[int, Record] = {Message[each.name]: each for each in (REQ, MRA, REJ, REP, RTU, DREQ, DREP)}
FAILOVER_UNSUPPORTED = 1
"""A REP's `failover`, if the REQ had an alternate path."""


def service_id(space: PortSpace, port: int) -> int:
    return space << 16 | port


def timeout_ns(code: int) -> int:
    """Unlike a QP's timeout, the manager's is not turned off by 0."""
    return ACK_TIMEOUT_UNIT_NS << code
