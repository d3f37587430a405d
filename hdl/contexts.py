"""What the HCA remembers of each QP, table by table, and the token that sets the tables up.

Each table has one writing stage, named beside it. Field names are unique across the tables, so a stage lists
what it reads without saying where from.
"""

from enum import IntEnum
from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.link.addresses import gid_bits, path
from verbena.hdl.records import flow, struct
from verbena.hdl.stream.flow import channel, fire
from verbena.hdl.stream.table import reader, writer
from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.congestion import RATE_BITS, RATE_FRACTION_BITS
from verbena.models.spec.opcodes import PSN_BITS
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import CONTEXTS
from verbena.models.spec.rings import INDEX_BITS, MAX_READ_DEPTH, RING_ALIGNMENT

QPN_BITS = 24
RING_PAGE_BITS = 64 - exact_log2(RING_ALIGNMENT)
PACKET_BITS = 23
"""A packet's number within its message: 2**31 bytes at the smallest MTU."""
READ_BITS = 8
"""READs and atomics are numbered modulo this many bits, at both ends."""
GENERATION_BITS = 29
"""So many that a QP cannot be reset all the way round while a packet of its waits in a paused lane."""
LIFE_BITS = 16
"""An EEC tells its message's QP from the next so many that have had the same number."""
EPOCH_BITS = 6
COPY_BITS = 32
"""The copies made of SRQs' receives are numbered modulo this many bits."""
STAMP_BITS = 24
CYCLE_BITS = 28
BYTES_BITS = 24
CONTEXT_BITS = exact_log2(CONTEXTS)
TAKEN_BITS = 32

SHARED_RING = {"valid": 1, "ring": RING_PAGE_BITS, "size_log": 4, "context": CONTEXT_BITS}
"""The attributes of a CQ or an SRQ."""


class Transport(IntEnum):
    """A QP's type. Those that have a BTH have the number of their service."""

    RC = 0
    UC = 1
    RAW_PACKET = 2
    UD = 3


class Fault(IntEnum):
    """Why a packet's bytes did not move."""

    NONE = 0
    KEY = 1
    LENGTH = 2
    BUS = 3
    OPCODE = 4
    LOCAL = 5
    """It is a LOCAL_INV, which has no packet."""
    CONTEXT = 6
    """On RD, its end-to-end context does not exist or is not sending."""
    DOMAIN = 7
    """Or that is of another RD domain."""


class Reply(IntEnum):
    """What a response that is owed answers."""

    READ = 0
    ATOMIC = 1
    REPLAY = 2
    """A duplicate atomic, whose result has yet to be found."""
    NOTHING = 3
    """One whose result was not found."""


OWED_READ = {
    "kind": Reply,
    "va": 64,
    "rkey": 32,
    "length": 32,
    "psn": PSN_BITS,
    "msn": PSN_BITS,
    "syndrome": 8,
}


class Message(IntEnum):
    """What the responder is in the middle of."""

    NONE = 0
    SEND = 1
    WRITE = 2


def mark_bits(params: Parameters) -> int:
    """So many that the completer cannot raise a mark all the way round between two sweeps of the timers."""
    return max(exact_log2(params.qps), 8)


def if_rd(params: Parameters, **fields: Any) -> dict[str, Any]:
    """Fields, or ports, that only a build with Reliable Datagram has."""
    return fields if params.rd else {}


def rd_names(params: Parameters, *names: str) -> tuple[str, ...]:
    return names if params.rd else ()


def tables(params: Parameters) -> dict[str, dict[str, Any]]:
    paced, paced_bytes = int(params.controls_congestion), BYTES_BITS * params.controls_congestion
    return {
        # Commands: the attributes that the driver gave.
        "config": {
            "qpn_high": QPN_BITS - exact_log2(params.qps),
            "transport": Transport,
            "context": CONTEXT_BITS,
            "pd": 16,
            "recv_pd": 16,
            "access": 4,
            "lane": range(params.all_lanes),
            "sq_ring": RING_PAGE_BITS,
            "sq_log": 4,
            "wide": 1,
            "rq_ring": RING_PAGE_BITS,
            "rq_log": 4,
            "shared": 1,
            "srqn": range(params.srqs),
            "reply_ring": RING_PAGE_BITS,
            "send_cq": range(params.cqs),
            "recv_cq": range(params.cqs),
            "mtu_shift": 3,  # the MTU is 256 << mtu_shift
            "min_rnr_timer": 5,
            "max_dest_rd_atomic": 7,
            "max_rd_atomic": 7,
            "timeout": 5,
            "retry_cnt": 3,
            "rnr_retry": 3,
            "dest_qpn": QPN_BITS,
            "pkey": 16,
            "qkey": 32,
            **path(params),
            **if_rd(params, rd=1, is_eec=1, rdd=16),  # An RD QP and an EEC both have the transport RC.
        },
        # QpStates. The generation rises at a reset and in SQE, so that older work can be told apart.
        "state": {
            "state": QpState,
            "cause": Cause,
            "draining": 1,
            "generation": GENERATION_BITS,
            **if_rd(params, life=LIFE_BITS),  # rises as the QP leaves RESET
        },
        # Doorbells: how far the driver has filled the rings.
        "tails": {"sq_tail": INDEX_BITS, "rq_tail": INDEX_BITS},
        # Scheduler: how far the send ring has been fetched.
        "schedule": {
            "fetch_index": INDEX_BITS,
            "fetch_tail": INDEX_BITS,
            "asleep": 1,
            "scheduled": params.all_lanes,
        },
        # Requester: the next packet to issue, and the furthest ever issued.
        "send": {
            "send_index": INDEX_BITS,
            "send_packet": PACKET_BITS,
            "send_psn": PSN_BITS,
            "frontier_index": INDEX_BITS,
            "frontier_psn": PSN_BITS,
            "reads_issued": READ_BITS,
            "sends_issued": INDEX_BITS,  # messages that take a receive
            "probing": 1,  # it waits for an answer, so the completer kicks it at each
            "after_local": 1,  # the last WQE was a LOCAL_INV
            "held": 1,  # it is parked until the QP is in RTS
            "epoch": EPOCH_BITS,  # rises at each rewind, which discards the packets issued before
            "retry_seen": 4,
            "parked": 1,  # the scheduler has been told to fetch no more
            "send_bytes": paced_bytes,  # issued, as the pacer counts them
            "send_throttled": paced,  # it waits for the pacer
            **if_rd(params, fetch_lane=range(params.all_lanes)),  # its lane at the last rewind
        },
        # Gate: what has left for the wire. After a faulty packet, its side is halted.
        "sent": {
            "sent_epoch": EPOCH_BITS,  # of the last request, and so of the next three fields
            "requests_halted": 1,
            "asked": 1,  # a request has asked for an answer
            "asked_psn": PSN_BITS,  # the PSN of the last answer due
            "replies_halted": 1,
        },
        # Completer: the oldest unfinished WQE. Both counts of PSNs start at its first.
        "progress": {
            "head_index": INDEX_BITS,
            "head_psn": PSN_BITS,
            "settled": PACKET_BITS,  # known to be done
            "claimed": PSN_BITS,  # acknowledged, and not all matched with WQEs yet
            "reads_done": READ_BITS,
            "sends_done": INDEX_BITS,
            "limited": 1,  # the peer gives credits
            "credits": INDEX_BITS,  # beyond `sends_done`
            "granted": 1,  # they came with the last claim, so the WQEs that it completes use none
            "retry": 4,  # rises to ask the requester for a rewind
            "retried": 1,
            "retries": 3,
            "rnr_retries": 3,
            "rnr_wait": 1,
            "rnr_code": 5,
            "mark": mark_bits(params),  # rises to restart the timer
            "faulted": 1,
            "fault_index": INDEX_BITS,
            "fault_status": WcStatus,
            "refetching": 1,
            "finished": 1,  # an error completion is on its way
        },
        # Responder: the next request expected.
        "receive": {
            "expected_psn": PSN_BITS,
            "msn": PSN_BITS,
            "rq_index": INDEX_BITS,
            "message": Message,
            "received": 32,
            "write_va": 64,  # or the address in the SRQ of a SEND's receive
            "write_rkey": 32,  # or the number of that receive's copy
            "write_left": 32,
            "nak_given": 1,
            "returned": 1,  # the last request accepted was a READ or an atomic
            "read_tail": READ_BITS,
            "new_reads": 7,  # since the last duplicate READ, saturating
            "reads_end_psn": PSN_BITS,
            "borrowed": 1,  # it has taken a receive from its SRQ
            "slot_known": 1,  # no WRITE has overwritten what it knew of that
            "established": 1,
            # An EEC's last message: its first PSN and its QP here. And the QP to answer.
            **if_rd(params, opened_psn=PSN_BITS, served_qpn=QPN_BITS, served_life=LIFE_BITS),
            **if_rd(params, peer_qpn=QPN_BITS),
        },
        # Replier: the READs and the ACK that are owed.
        "reply": {
            "reply_head": READ_BITS,
            "reply_tail": READ_BITS,
            "reply_packet": PACKET_BITS,  # the next of the READ at the head
            "reply_fetching": 1,
            "reply_tries": 3,  # fetches since its last packet
            "reply_ticket": exact_log2(params.in_flight) + 3,  # the number of the last write to its ring
            "results": range(MAX_READ_DEPTH),  # where the next atomic's is saved
            "results_full": 1,
            "ack_pending": 1,
            "ack_syndrome": 8,
            "ack_psn": PSN_BITS,
            "ack_msn": PSN_BITS,
            "replying": params.all_lanes,
            "reply_bytes": paced_bytes,
            "reply_throttled": paced,
            **if_rd(params, reply_pd=16),  # of the QP that an EEC's READ is for
        },
        # Retirer: the next WQEs to complete.
        "retired": {
            "sq_next": INDEX_BITS,
            "rq_next": INDEX_BITS,
            "reads_landed": READ_BITS,
            "holding": 1,  # a receive of its SRQ
            "held_index": TAKEN_BITS,
            "spoiled": Fault,  # what befell the unreliable message under way
            "sends_failed": 1,
            "failed": 1,
            **if_rd(params, spoiled_receive=1, held_qpn=QPN_BITS, held_life=LIFE_BITS),
        },
        # Notifier: the CNP that is owed, and when the last was sent.
        "notice": {
            "cnp_owed": 1,
            "cnp_leaving": 1,
            "cnp_sent": 1,
            "cnp_stamp": CYCLE_BITS,
            "notice_listed": 1,
        },
        # Pacer: the bytes that the QP may have issued by now, and how things stood at the last visit.
        "pace": {
            "paced": 1,
            "rate": RATE_BITS,
            "allowance": BYTES_BITS,
            "allowance_fraction": RATE_FRACTION_BITS,
            "spent_then": BYTES_BITS,
            "pace_stamp": CYCLE_BITS,
            "pace_listed": 1,
        },
        # Broker: the message that has the use of an EEC, in the entries of both its QP and the EEC.
        "lease": {
            "leased": 1,
            "holder": range(params.qps),
            "lease_index": INDEX_BITS,
            "psn_offset": PSN_BITS,  # from the holder's own PSNs to those on the wire
            "client_qpn": QPN_BITS,
            "remote_qpn": QPN_BITS,
            "remote_qkey": 32,
            "lease_psn": PSN_BITS,  # on the wire, the first of this lease or else of the next
        },
        # Timers.
        "timer": {"running": 1, "coarse": 1, "timer_mark": mark_bits(params), "started": STAMP_BITS},
    }


def handle_table(params: Parameters) -> dict[str, Any]:
    return {"valid": 1, "pd": 16, **path(params)}


def attachment_table(params: Parameters) -> dict[str, Any]:
    return {"qpn": QPN_BITS, "gid": gid_bits(params)}


def reads(params: Parameters, *names: str, owns: str | None = None) -> wiring.Member:
    """A port that reads the named fields, and the whole of the table that its stage `owns`."""
    every = tables(params)
    shapes = {name: shape for table in every.values() for name, shape in table.items()}
    own = every[owns] if owns else {}
    return Out(reader(params.qps, struct(own, {name: shapes[name] for name in names})))


def writes(params: Parameters, table: str) -> wiring.Member:
    return Out(writer(params.qps, struct(tables(params)[table])))


def owner(params: Parameters, table: str, *names: str) -> dict[str, wiring.Member]:
    """The ports of a stage that writes `table` and also reads the named fields."""
    return {"context": reads(params, *names, owns=table), "update": writes(params, table)}


class Setup(IntEnum):
    """What a command asks of the stages that its token visits."""

    SYNC = 0
    CLEAR_QP = 1
    START_RECEIVING = 2
    START_SENDING = 3
    RESUME_SENDING = 4
    DRAIN = 5
    CLEAR_CQ = 6
    CLEAR_SRQ = 7
    ARM_SRQ = 8


def token(params: Parameters) -> wiring.Member:
    """A stage takes the token only when it has acted on it and has handed on all that came before."""
    names = {"slot": range(params.qps), "cqn": range(params.cqs), "srqn": range(params.srqs)}
    return In(flow(names, action=Setup, psn=PSN_BITS, index=INDEX_BITS))


def token_event(m: Module, setup: stream.Interface, *, key: str = "slot") -> stream.Interface:
    """The token as one event for a `Visit`, whose stage then reads `setup` itself and answers on it."""
    event = channel("token", struct(slot=len(setup.p[key])))
    queued = Signal(name="token_queued")
    m.d.comb += [event.valid.eq(setup.valid & ~queued), event.p.slot.eq(setup.p[key])]
    m.d.sync += queued.eq((queued | fire(event)) & ~setup.ready)
    return event
