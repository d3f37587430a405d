"""The small descriptors that flow between stages, apart from the payloads."""

from enum import IntEnum
from typing import Any

from amaranth.lib import data

from verbena.hdl.contexts import (
    EPOCH_BITS,
    GENERATION_BITS,
    OWED_READ,
    QPN_BITS,
    READ_BITS,
    RING_PAGE_BITS,
    TAKEN_BITS,
    Fault,
    Reply,
    if_rd,
    mark_bits,
)
from verbena.hdl.link.addresses import origin
from verbena.hdl.stream.realigner import LENGTH_BITS
from verbena.models.spec.codes import Cause, EventKind, WcOpcode, WcStatus
from verbena.models.spec.headers import Framing
from verbena.models.spec.opcodes import PSN_BITS, Operation
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.models.spec.rings import INDEX_BITS, MAX_SGE

Fields = dict[str, Any]

_MANAGEMENT_BEATS = 1024


INVALIDATE = 1 << 4
"""The right to invalidate a region, beside those of `Access`."""

ACCESS: Fields = {
    "pd": 16,
    "key": 32,
    "address": 64,
    "span": 32,  # the bytes to check, from `address` on
    "length": LENGTH_BITS,  # the bytes to move, no more than `span`
    "needs": 5,  # the rights that the region must have
    "fault": Fault,  # if one is known already, nothing moves
    "barrier": 1,  # translations cached before it are forgotten
    "continues": 1,  # the access before it is of the same packet
    "more": 1,  # and so is the next
}
"""A packet's use of a memory region."""

TRANSFER: Fields = {**ACCESS, "offset": 32, "listed": 1}
"""A packet's use of its message's memory: `offset` bytes on from `address`, or into a list of buffers."""

PIECE: Fields = {"address": 64, "length": LENGTH_BITS, "first": 1, "last": 1, "fault": Fault}
"""A part of an access that is one AXI burst. An access that moves nothing has one piece of length 0."""


def qp(params: Parameters) -> Fields:
    return {"slot": range(params.qps)}


WQE: Fields = {
    "opcode": 4,
    "signaled": 1,
    "solicited": 1,
    "fence": 1,
    "inline": 1,
    "listed": 1,
    "imm": 32,
    "remote_address": 64,
    "rkey": 32,
    "address": 64,
    "length": 32,
    "lkey": 32,
    "fault": Fault,
}


ADDRESSEE: Fields = {"eecn": QPN_BITS, "remote_qpn": QPN_BITS, "remote_qkey": 32}
"""What a WQE of an RD QP has besides."""


def work(params: Parameters) -> Fields:
    """A fetched send WQE."""
    known = {"generation": GENERATION_BITS, "index": INDEX_BITS, "wide": 1}
    return {**qp(params), **known, **WQE, **if_rd(params, **ADDRESSEE)}


def claim(params: Parameters) -> Fields:
    """An RD QP's oldest WQE asks for its EEC."""
    return {**qp(params), "generation": GENERATION_BITS, "index": INDEX_BITS, **ADDRESSEE}


def seek(params: Parameters) -> Fields:
    """Tells the scheduler where to fetch from, or to stop."""
    return {**qp(params), "index": INDEX_BITS, "asleep": 1}


def record(params: Parameters) -> Fields:
    """What the completer must know of a WQE that was sent."""
    kept = ("opcode", "signaled", "listed", "address", "length", "lkey")
    return {**qp(params), "index": INDEX_BITS, **{name: WQE[name] for name in kept}}


def headers(params: Parameters) -> Fields:
    """A packet to send, without what its QP's attributes supply."""
    return {
        **qp(params),
        "lane": range(params.all_lanes),
        "generation": GENERATION_BITS,
        "epoch": EPOCH_BITS,
        "reply": 1,
        "index": INDEX_BITS,
        "opcode": Operation,
        "se": 1,
        "ack_req": 1,
        "psn": PSN_BITS,
        "remote_address": 64,  # or a datagram's destination, or an atomic's result
        "rkey": 32,
        "dma_len": 32,
        "word": 32,  # the ImmDt, the IETH or the AETH
        "size": LENGTH_BITS,  # of the payload, which for an atomic is its operands
        "probe": 1,
    }


def order(params: Parameters) -> Fields:
    """A packet and where its payload is. `offset` is added to the remote address too."""
    return {**headers(params), **TRANSFER, "inline": 1}


def tx_beats(params: Parameters) -> int:
    return params.tx_buffer_kib * 1024 // params.beat_bytes


def tx_rings(params: Parameters) -> list[int]:
    """The beats in each lane's transmit buffer. VL15's packets are few and short."""
    return [tx_beats(params)] * params.lanes + [min(tx_beats(params), _MANAGEMENT_BEATS)] * params.infiniband


def reserved(params: Parameters) -> Fields:
    """A packet whose payload has a place in its lane's buffer, where it holds `beats` beats.

    From `beat` on it is the first `cuts` of `parts`, and then the rest. Each starts in a beat of its own,
    `skew` bytes in.
    """
    skew = range(params.beat_bytes)
    return {
        **headers(params),
        "beat": range(tx_beats(params)),
        "parts": data.ArrayLayout(data.StructLayout({"skew": skew, "length": LENGTH_BITS}), MAX_SGE - 1),
        "cuts": range(MAX_SGE),
        "skew": skew,
        "beats": range(MAX_MTU // params.beat_bytes + 2 * MAX_SGE + 1),
    }


def report(params: Parameters) -> Fields:
    """From the gate: a WQE is faulty or local, or with no `fault` an unreliable packet has left."""
    return {**qp(params), "index": INDEX_BITS, "psn": PSN_BITS, "fault": Fault}


def timeout(params: Parameters) -> Fields:
    return {**qp(params), "mark": mark_bits(params)}


def failure(params: Parameters) -> Fields:
    return {**qp(params), "cause": Cause}


def notice(params: Parameters) -> Fields:
    return {**qp(params), "kind": EventKind}


SENDS: Fields = {"next": INDEX_BITS, "left": 1}
"""The next send WQE of a QP to complete, and whether it has been posted."""

EVENT: Fields = {"kind": EventKind, "number": 24, "cause": Cause}

_PACKET: Fields = {
    "opcode": Operation,
    "psn": PSN_BITS,
    "length": LENGTH_BITS,
    "operand": 1,  # it has an atomic's operands or result, which stand for a payload
}


def request(params: Parameters) -> Fields:
    """A packet for the responder. Its network header, if it is `headed`, is a payload in front of its own."""
    reth = {"va": 64, "rkey": 32, "dma_len": 32}
    datagram = {"datagram": 1, "headed": 1, "framing": Framing, "src_qp": 24, **origin(params)}
    served = if_rd(params, client=QPN_BITS, qkey=32)  # On RD `slot` is the EEC's, and `client` is the QP.
    return {**qp(params), **_PACKET, "ack_req": 1, "se": 1, **reth, "imm": 32, **datagram, **served}


def response(params: Parameters) -> Fields:
    """A packet for the completer."""
    return {**qp(params), **_PACKET, "syndrome": 8}


class Task(IntEnum):
    """What a job in the receive pipeline is for."""

    DISCARD = 0
    """Only to let go of a payload."""
    REQUEST = 1
    """A packet that the responder executes or answers."""
    RESPONSE = 2
    """READ data or an atomic's result, or the end of a send WQE, or both."""
    FLUSH = 3
    """With `receive`, of both rings."""
    SYNC = 4
    CLEAR = 5
    RESUME = 6
    DRAINED = 7
    """A QP in SQD has completed all that it started."""


def chore(params: Parameters) -> Fields:
    return {**qp(params), "task": Task, "whole": 1}


class Guard(IntEnum):
    """What a job's fault stops."""

    QP = 0
    MESSAGE = 1
    """If it is the peer's doing. Any other still stops the QP."""
    NOTHING = 2
    EEC = 3
    """The message, whoever is at fault, since other QPs use the EEC too."""


LISTING: Fields = {
    "home": RING_PAGE_BITS,  # where its QP keeps the copy of an SRQ's receive
    "keeps": 1,  # the list is to be copied there
    "kept": 1,  # it has been, in the copy whose number is `key`
    "gone": 1,  # and `address` is no longer known
}
"""Where a `listed` transfer finds its list: at `address`, or at `home`."""

PLACEMENT: Fields = {
    "consumes": 1,  # it stands for the next payload in the staging buffer
    "operand": 1,  # and for the next operands
    "atomic": 1,  # with which it changes memory
    "receive": 1,  # its buffer is a receive's
    "opens": 1,  # it starts a message
    "guard": Guard,
    "fatal": 1,  # no later job of its QP may touch memory
    "revive": 1,  # a new QP in this slot may
}
"""With a `TRANSFER` and a `LISTING`, the half of a job that moves bytes."""

RECEIPT = data.StructLayout({"taken": TAKEN_BITS, "src_qp": 24, "framing": Framing})


def conclusion(params: Parameters) -> Fields:
    """The half of a job that waits for the bytes to land."""
    return {
        **qp(params),
        "task": Task,
        "receive": 1,
        "opens": 1,
        "atomic": 1,
        "revokes": 1,
        "keeps": 1,
        "takes": 1,  # a receive of an SRQ
        "retires": 1,  # it ends a WQE
        "signaled": 1,
        "solicited": 1,
        "status": WcStatus,
        "wc_opcode": WcOpcode,
        "with_imm": 1,
        "word": 32,  # the immediate data, or an R_Key
        "byte_len": 32,
        "answers": 1,  # an ACK or NAK is owed
        "syndrome": 8,
        "psn": PSN_BITS,
        "msn": PSN_BITS,  # before this packet
        "ends": 1,  # it ends a message, so the MSN rises unless it fails
        "duplicate": 1,
        "read": 1,  # READ responses or an atomic acknowledgement are owed
        "kind": Reply,
        "restart": 1,
        "read_index": READ_BITS,
        "va": 64,  # a READ's address, an atomic's result, or a `RECEIPT`
        **origin(params),
        **if_rd(params, client=QPN_BITS, resync=1, pd=16),
    }


def job(params: Parameters) -> Fields:
    return {**TRANSFER, **LISTING, **PLACEMENT, **conclusion(params)}


def answer(params: Parameters) -> Fields:
    """An ACK or NAK, or with `read` a READ or an atomic, for the replier."""
    flags = {"duplicate": 1, "read": 1, "restart": 1}
    return {**qp(params), **flags, "read_index": READ_BITS, **OWED_READ, **if_rd(params, pd=16)}


def completion(params: Parameters) -> Fields:
    """A CQE for the CQ in `slot`. Or word that its QP has `drained`: with `receive` in ERR, else in SQD."""
    return {
        "drained": 1,
        "slot": range(params.cqs),
        "qpn": 24,
        "status": WcStatus,
        "index": TAKEN_BITS,
        "opcode": WcOpcode,
        **dict.fromkeys(("receive", "solicited", "with_imm", "with_inv", "with_grh"), 1),
        "framing": Framing,
        "byte_len": 32,
        "imm": 32,
        "src_qp": 24,
        **origin(params),
        **if_rd(params, eecn=QPN_BITS),
    }
