"""The plain values that verbs take and return."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum, IntFlag
from operator import index

from verbena.models.spec.codes import Access, Cause, QpState, WcOpcode, WcStatus, WrOpcode
from verbena.sim.errors import InputError


class VerbsError(InputError):
    """A verb was misused. Nothing has changed."""


def checked(name: str, value: int, low: int, high: int) -> int:
    """`value` as a plain integer, which must be from `low` to `high`."""
    try:
        number = index(value)
    except TypeError:
        raise VerbsError(f"{name} is {value!r}; it must be a whole number") from None
    if not low <= number <= high:
        raise VerbsError(f"{name} is {number}; it must be from {low} to {high}")
    return number


class SendFlags(IntFlag):
    SIGNALED = 2
    SOLICITED = 4


class EventType(IntEnum):
    CQ_ERR = 0
    QP_FATAL = 1
    QP_REQ_ERR = 2
    QP_ACCESS_ERR = 3


@dataclass(slots=True)
class SGE:
    addr: int
    length: int
    lkey: int


@dataclass(slots=True)
class SendWR:
    """An empty `sg_list` makes a message of no bytes. `imm_data` is a number, not bytes in network order."""

    opcode: WrOpcode = WrOpcode.SEND
    sg_list: Sequence[SGE] = ()
    _: KW_ONLY
    remote_addr: int = 0
    rkey: int = 0
    imm_data: int = 0
    send_flags: SendFlags | int = SendFlags.SIGNALED
    wr_id: int = 0


@dataclass(slots=True)
class RecvWR:
    sg_list: Sequence[SGE] = ()
    _: KW_ONLY
    wr_id: int = 0


@dataclass(slots=True, kw_only=True)
class WC:
    """A work completion. Unless `status` is SUCCESS, only `wr_id` and `qp_num` mean anything."""

    wr_id: int
    status: WcStatus
    opcode: WcOpcode
    byte_len: int
    imm_data: int | None
    qp_num: int


@dataclass(frozen=True, kw_only=True)
class AHAttr:
    """The way to a peer. `dgid` is its IP address, and `dmac` is the next hop's MAC address."""

    dgid: str
    dmac: str
    traffic_class: int = 0
    hop_limit: int = 64
    udp_sport: int | None = None
    """By default, one made from the two QP numbers."""


@dataclass(frozen=True, kw_only=True)
class QPAttr:
    """What `QP.modify` sets and `QP.query` returns, with the values that a QP has in RESET."""

    qp_state: QpState = QpState.RESET
    cause: Cause = Cause.NONE
    """Why it is in ERR. This one cannot be set."""
    qp_access_flags: Access = Access.REMOTE_WRITE | Access.REMOTE_READ
    pkey: int = 0xFFFF
    ah_attr: AHAttr | None = None
    dest_qp_num: int | None = None
    path_mtu: int = 4096
    """In bytes."""
    lane: int | None = None
    """By default, the priority in the top three bits of the traffic class, or 0 if no such lane is built."""
    rq_psn: int = 0
    max_dest_rd_atomic: int = 16
    min_rnr_timer: int = 1
    sq_psn: int = 0
    max_rd_atomic: int = 16
    timeout: int = 5
    retry_cnt: int = 7
    rnr_retry: int = 7


@dataclass(frozen=True, kw_only=True)
class AsyncEvent:
    event_type: EventType
    qp_num: int
    cause: Cause
