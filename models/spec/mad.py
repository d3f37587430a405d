"""Management datagrams: their headers, and the attributes of the performance and administration classes."""

from enum import IntEnum

from verbena.models.spec.rates import LinkRate
from verbena.models.spec.record import Record, Row

MAD_BYTES = 256
BASE_VERSION = 1
MAX_HOPS = 63
RESPONSE = 0x80
"""The bit of a method that marks an answer."""


def table(name: str, *rows: Row) -> Record:
    return Record(name, *rows, order="big")


class MgmtClass(IntEnum):
    SUBNET = 0x01
    ADMINISTRATION = 0x03
    PERFORMANCE = 0x04
    CONNECTION = 0x07
    DIRECTED = 0x81


class Method(IntEnum):
    GET = 0x01
    SET = 0x02
    SEND = 0x03
    TRAP = 0x05
    TRAP_REPRESS = 0x07
    GET_TABLE = 0x12
    DELETE = 0x15
    GET_RESPONSE = 0x81
    """It answers SET too."""
    GET_TABLE_RESPONSE = 0x92
    DELETE_RESPONSE = 0x95


class Status(IntEnum):
    OK = 0
    BUSY = 0x01
    BAD_VERSION = 0x04
    BAD_METHOD = 0x08
    BAD_ATTRIBUTE = 0x0C
    """Or an attribute that does not have the method."""
    BAD_VALUE = 0x1C
    """In the attribute or its modifier."""
    # The rest are the administration class's own.
    NO_RESOURCES = 0x100
    INVALID_REQUEST = 0x200
    NO_RECORDS = 0x300
    TOO_MANY_RECORDS = 0x400
    INVALID_GID = 0x500
    TOO_FEW_COMPONENTS = 0x600
    DENIED = 0x700


class Attribute(IntEnum):
    """Those of SMPs are in `mad_subnet`, and the connection manager's in `cm`. Each class numbers its own."""

    CLASS_PORT_INFO = 0x01
    PORT_COUNTERS = 0x12
    PORT_COUNTERS_EXTENDED = 0x1D
    PATH_RECORD = 0x35
    MC_MEMBER_RECORD = 0x38


class Selector(IntEnum):
    """How a record's MTU, rate or lifetime compares with the one given."""

    GREATER = 0
    LESS = 1
    EXACTLY = 2
    BEST = 3


CLASS_VERSIONS: dict[int, int] = {MgmtClass.ADMINISTRATION: 2, MgmtClass.CONNECTION: 2}
"""The others have 1."""

# fmt: off
_KIND = (("base_version", 8), ("mgmt_class", 8), ("class_version", 8), ("method", 8))
_SUBJECT = (("tid", 64), ("attribute", 16), (None, 16), ("modifier", 32))
_COMMON: tuple[Row, ...] = (*_KIND, ("status", 16), (None, 16), *_SUBJECT)

MAD = table("MAD", *_COMMON, ("data", 232 * 8))
LAYOUTS: dict[int, Record] = {
    MgmtClass.SUBNET: table("SMP", *_COMMON, ("m_key", 64), (None, 32 * 8), ("data", 512), (None, 128 * 8)),
    MgmtClass.DIRECTED: table(
        "DIRECTED_SMP", *_KIND, ("returning", 1), ("status", 15), ("hop_pointer", 8), ("hop_count", 8),
        *_SUBJECT, ("m_key", 64), ("dr_slid", 16), ("dr_dlid", 16), (None, 28 * 8),
        ("data", 512), ("initial_path", 512), ("return_path", 512),
    ),
    MgmtClass.ADMINISTRATION: table(
        "SA_MAD", *_COMMON, ("rmpp", 96), ("sm_key", 64), ("attribute_offset", 16), (None, 16),
        ("components", 64), ("data", 200 * 8),
    ),
    MgmtClass.PERFORMANCE: table("PERFORMANCE_MAD", *_COMMON, (None, 40 * 8), ("data", 192 * 8)),
}
"""All 256 bytes, by class. Any other class has `MAD`."""

CLASS_PORT_INFO = table(
    "CLASS_PORT_INFO", ("base_version", 8), ("class_version", 8), ("capabilities", 16),
    ("capabilities2", 27), ("response_time", 5), (None, 64 * 8),
)

ALL_PORTS = 0xFF
"""As `port_select`, the sum of a switch's ports."""
HAS_ALL_PORTS, HAS_EXTENDED_COUNTERS, HAS_XMIT_WAIT = 1 << 8, 1 << 10, 1 << 12
"""The performance class's capabilities. The second is for the first four extended counters only."""

PORT_COUNTERS = table(
    "PORT_COUNTERS", (None, 8), ("port_select", 8), ("counter_select", 16),
    ("symbol_error", 16), ("link_error_recovery", 8), ("link_downed", 8), ("port_rcv_errors", 16),
    ("port_rcv_remote_physical_errors", 16), ("port_rcv_switch_relay_errors", 16),
    ("port_xmit_discards", 16), ("port_xmit_constraint_errors", 8), ("port_rcv_constraint_errors", 8),
    ("counter_select2", 8), ("local_link_integrity_errors", 4), ("excessive_buffer_overrun_errors", 4),
    (None, 16), ("VL15_dropped", 16), ("port_xmit_data", 32), ("port_rcv_data", 32),
    ("port_xmit_packets", 32), ("port_rcv_packets", 32), ("port_xmit_wait", 32),
)
"""A Set clears the nth counter if bit n of `counter_select` is 1. `counter_select2` goes on from bit 16."""
PORT_COUNTERS_EXTENDED = table(
    "PORT_COUNTERS_EXTENDED", (None, 8), ("port_select", 8), ("counter_select", 16), (None, 32),
    ("port_xmit_data", 64), ("port_rcv_data", 64), ("port_xmit_packets", 64), ("port_rcv_packets", 64),
)

_MTU = (("mtu_selector", 2), ("mtu", 6))
_RATE_AND_LIFE = (("rate_selector", 2), ("rate", 6), ("life_selector", 2), ("life", 6))
# Every field of these two, even a reserved one, has a bit of the component mask.
PATH_RECORD = table(
    "PATH_RECORD", ("service_id_high", 32), ("service_id_low", 32), ("dgid", 128), ("sgid", 128),
    ("dlid", 16), ("slid", 16), ("raw", 1), ("reserved", 3), ("flow_label", 20), ("hop_limit", 8),
    ("tclass", 8), ("reversible", 1), ("paths", 7), ("pkey", 16), ("qos_class", 12), ("sl", 4),
    *_MTU, *_RATE_AND_LIFE, ("preference", 8), (None, 48),
)
MC_MEMBER_RECORD = table(
    "MC_MEMBER_RECORD", ("mgid", 128), ("port_gid", 128), ("qkey", 32), ("mlid", 16), *_MTU, ("tclass", 8),
    ("pkey", 16), *_RATE_AND_LIFE, ("sl", 4), ("flow_label", 20), ("hop_limit", 8), ("scope", 4),
    ("join_state", 4), ("proxy_join", 1), (None, 55),
)
FULL_MEMBER, NON_MEMBER, SEND_ONLY_MEMBER = 1, 2, 4

RATE_CODES = {
    2.5: 2, 5: 5, 10: 3, 14: 11, 20: 6, 25: 15, 28: 19, 30: 4, 40: 7, 50: 20, 56: 12, 60: 8, 80: 9, 100: 16,
    112: 13, 120: 10, 168: 14, 200: 17, 300: 18, 400: 21, 600: 22, 800: 23, 1200: 24,
}
"""A record's `rate`, by the nominal Gb/s."""
_NOMINAL_GBPS = {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR": 14}
# fmt: on


def components(record: Record, *names: str) -> int:
    """The component mask that says a query gives these fields."""
    return sum(1 << list(record.fields).index(name) for name in names)


def rate_code(rate: LinkRate) -> int:
    """A record's `rate` for a link: the fastest that has a code and that the link can carry."""
    nominal = _NOMINAL_GBPS[rate.speed] * rate.width if rate.speed in _NOMINAL_GBPS else rate.gbps
    return RATE_CODES[max(gbps for gbps in RATE_CODES if gbps <= nominal)]
