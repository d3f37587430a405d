"""The register map. The RTL's decoder, the driver, the C header and the reference page all come from it.

Registers are 32 bits wide. A write of fewer bytes is ignored and answered with SLVERR. Other addresses read
as 0 and ignore writes.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.record import Record, Row

ADDRESS_BITS = 20
MAGIC = 0x56524241
MAP_VERSION = 1
TICK_NS = 1024
MAILBOX_WORDS = 24
EVENT_QUEUE_DEPTH = 32


@dataclass(frozen=True)
class Register:
    """`count` consecutive words with the same fields. Writable ones reset to 0 unless they say so."""

    offset: int
    access: Literal["ro", "rw", "wo"]
    record: Record
    count: int = 1

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def doc(self) -> str:
        return self.record.doc


def _register(
    name: str, offset: int, access: Literal["ro", "rw", "wo"], doc: str, *rows: Row, count: int = 1
) -> Register:
    spare = 32 - sum(row[1] for row in rows)
    return Register(offset, access, Record(name, *rows, (None, spare), doc=doc), count)


class Command(IntEnum):
    """Each takes its arguments from the mailbox, and ends once no work can still use the old values."""

    MODIFY_QP = 1
    """Takes a QP record. Moves the QP to `state` and, for INIT, RTR and RTS, loads its attributes."""
    QUERY_QP = 2
    """Takes the `qpn` of a QP record. Reports the QP's state in STATUS."""
    SET_REGION = 3
    """Takes a REGION record. Registers or, with `valid` 0, deregisters."""
    SET_CQ = 4
    """Takes a CQ record. Creates an empty CQ or, with `valid` 0, destroys one."""


class Outcome(IntEnum):
    OK = 0
    BAD_COMMAND = 1
    BAD_TRANSITION = 2
    WRONG_QP = 3
    """Another QP, with the same low bits in its number, is in use."""
    BAD_ARGUMENT = 4
    """A CQ number, ring size, lane, MTU code or READ depth is out of range."""


# fmt: off
ID = _register("ID", 0x000, "ro", "Identifies the device.", ("magic", 32, f"Always {MAGIC:#x}."))
BUILD = _register(
    "BUILD", 0x004, "ro", "How this HCA was built.",
    ("version", 8, f"Of this register map: {MAP_VERSION}."),
    ("qps_log", 5, "log2 of the number of QPs."),
    ("cqs_log", 5, "log2 of the number of CQs."),
    ("regions_log", 5, "log2 of the number of memory regions."),
    ("lanes", 5, "The number of lanes."),
    ("width_log", 4, "log2 of the datapath's width in bits."),
)
STATUS = _register(
    "STATUS", 0x008, "ro", "The state of the last command.",
    ("busy", 1, "A command or the clearing after reset is running. COMMAND and MAILBOX ignore writes."),
    (None, 3),
    ("outcome", 4, "An `Outcome`."),
    ("state", 3, "After a QP command, its `QpState`."),
    (None, 1),
    ("cause", 4, "After a QP command, its `Cause`."),
)
COMMAND = _register("COMMAND", 0x00C, "wo", "Starts a command.", ("command", 8, "A `Command`."))
EVENT = _register(
    "EVENT", 0x010, "ro",
    "The oldest event, which reading removes. A QP that fails by itself raises one. "
    "`irq` is high while one waits.",
    ("qpn", 24, "The QP."),
    ("cause", 4, "A `Cause`."),
    (None, 3),
    ("valid", 1, "0 if there was no event."),
)
TICK = _register(
    "TICK", 0x014, "rw", "The timers' prescaler. Tests shorten it.",
    ("cycles", 16, f"Clock cycles in a tick, at least 1. Resets to the number in {TICK_NS} ns."),
)
MAC_LOW = _register("MAC_LOW", 0x020, "rw", "The port's MAC address.", ("address", 32, "Bytes 2 to 5."))
MAC_HIGH = _register("MAC_HIGH", 0x024, "rw", "The port's MAC address.", ("address", 16, "Bytes 0 and 1."))
IPV4_ADDRESS = _register(
    "IPV4_ADDRESS", 0x028, "rw", "The port's IPv4 address.", ("address", 32, "192.0.2.1 is 0xc0000201."),
)
LANE_MAP = _register(
    "LANE_MAP", 0x030, "rw", "Gives an arriving packet's lane by its priority, the top three DSCP bits.",
    ("lanes", 32, "Four bits for each priority, 0 lowest. A lane that is not built means lane 0."),
)
LANE_PAUSE = _register(
    "LANE_PAUSE", 0x034, "rw", "Holds lanes at the output of their transmit buffers.",
    ("lanes", 16, "One bit for each lane."),
)
MAILBOX = _register(
    "MAILBOX", 0x100, "wo", "A command's record, lowest word first. It keeps its contents between commands.",
    ("word", 32), count=MAILBOX_WORDS,
)
COUNTER = _register(
    "COUNTER", 0x400, "ro", "The counters. They start at 0 and wrap.", ("value", 32), count=len(COUNTERS),
)

DOORBELL_PAGE = 0x10000
"""Doorbells have a 4 KiB page to themselves, so that it can be mapped into a process."""

_QP_DOORBELL: tuple[Row, ...] = (
    ("qpn_low", 16, "The low 16 bits of the QP number. The top 8 choose the word."),
    ("index", 16, "The ring index after the last WQE posted."),
)
SEND_DOORBELL = _register(
    "SEND_DOORBELL", DOORBELL_PAGE, "wo", "Announces send WQEs, in RTS or ERR.", *_QP_DOORBELL, count=256,
)
RECV_DOORBELL = _register(
    "RECV_DOORBELL", DOORBELL_PAGE + 0x400, "wo", "Announces receive WQEs, in any state but RESET.",
    *_QP_DOORBELL, count=256,
)
CQ_DOORBELL = _register(
    "CQ_DOORBELL", DOORBELL_PAGE + 0x800, "wo", "Returns CQ entries to the HCA.",
    ("cqn", 16, "The CQ."),
    ("index", 16, "The ring index after the last CQE consumed."),
)
# fmt: on

REGISTERS = (
    *(ID, BUILD, STATUS, COMMAND, EVENT, TICK, MAC_LOW, MAC_HIGH, IPV4_ADDRESS, LANE_MAP, LANE_PAUSE),
    *(MAILBOX, COUNTER, SEND_DOORBELL, RECV_DOORBELL, CQ_DOORBELL),
)

QP = Record(
    "QP",
    ("qpn", 24, "Any number. Its low bits choose the table entry."),
    ("state", 3, "The `QpState` to move to."),
    (None, 5),
    ("pd", 16, "The protection domain."),
    ("access", 4, "The `Access` that the peer has."),
    ("lane", 4, "The lane that it transmits on."),
    ("sq_log", 4, "log2 of the send ring's entries, at least 4."),
    ("rq_log", 4, "log2 of the receive ring's entries, at least 4."),
    ("send_cq", 16, "The CQ for sends."),
    ("recv_cq", 16, "The CQ for receives."),
    ("sq_ring", 64, "The send ring's bus address."),
    ("rq_ring", 64, "The receive ring's bus address."),
    ("reply_ring", 64, "The reply ring's bus address."),
    ("dest_qpn", 24, "The peer's QP number."),
    ("mtu", 3, "The path MTU's code, 1 to 5. Checked from RTR on."),
    ("min_rnr_timer", 5, "The code sent in RNR NAKs."),
    ("rq_psn", 24, "The first PSN expected. Taken on the move from INIT to RTR."),
    ("max_dest_rd_atomic", 8, "READs that the peer may have outstanding, at most 64."),
    ("sq_psn", 24, "The first PSN sent. Taken on the move from RTR to RTS."),
    ("max_rd_atomic", 8, "READs that this QP may have outstanding, at most 64."),
    ("timeout", 5, "The ACK timeout's code."),
    ("retry_cnt", 3, "Retries without progress before it gives up."),
    ("rnr_retry", 3, "RNR retries without progress before it gives up; 7 means never."),
    (None, 5),
    ("pkey", 16, "The partition key."),
    ("traffic_class", 8, "The IP header's DSCP and ECN."),
    ("hop_limit", 8, "The IP header's TTL."),
    ("udp_sport", 16, "The UDP source port."),
    ("dest_mac", 48, "The next hop's MAC address."),
    (None, 16),
    ("dest_gid", 128, "The peer's GID, ::ffff:a.b.c.d, as a number. The HCA uses the low 32 bits."),
    doc="The mailbox for MODIFY_QP and QUERY_QP.",
)

REGION = Record(
    "REGION",
    ("key", 32, "Any number, used as both L_Key and R_Key. Its low bits choose the table entry."),
    ("pd", 16, "The protection domain."),
    ("access", 4, "An `Access`. Local reads are always allowed."),
    ("huge", 1, "1 for 2 MiB pages, 0 for 4 KiB pages."),
    ("valid", 1, "0 deregisters."),
    (None, 10),
    ("start", 64, "The first byte's virtual address."),
    ("length", 48, "Its bytes. `start + length` may not exceed 2**64."),
    (None, 16),
    ("page_list", 64, "The bus address of the page list, whose first page holds `start`."),
    doc="The mailbox for SET_REGION.",
)

CQ = Record(
    "CQ",
    ("cqn", 16, "The CQ's number, below the number of CQs."),
    ("size_log", 4, "log2 of the ring's entries, at least 4."),
    ("valid", 1, "0 destroys."),
    (None, 11),
    ("ring", 64, "The ring's bus address."),
    doc="The mailbox for SET_CQ.",
)
