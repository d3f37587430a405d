"""The small descriptors that flow between stages, apart from the payloads."""

from enum import IntEnum
from typing import Any

from verbena.hdl.contexts import EPOCH_BITS, GENERATION_BITS, MARK_BITS, OWED_READ, READ_BITS
from verbena.hdl.stream.realigner import LENGTH_BITS
from verbena.models.spec.codes import Cause, WcOpcode, WcStatus
from verbena.models.spec.opcodes import PSN_BITS, Operation
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import INDEX_BITS

Fields = dict[str, Any]


class Fault(IntEnum):
    """Why a packet's bytes did not move."""

    NONE = 0
    KEY = 1
    LENGTH = 2
    BUS = 3
    OPCODE = 4


ACCESS: Fields = {
    "pd": 16,
    "key": 32,
    "address": 64,
    "span": 32,  # the bytes to check, from `address` on
    "length": LENGTH_BITS,  # the bytes to move, no more than `span`
    "needs": 4,  # the `Access` bits that the region must have
    "fault": Fault,  # if one is known already, nothing moves
    "barrier": 1,  # translations cached before it are forgotten
}
"""A packet's use of a memory region."""

PIECE: Fields = {"address": 64, "length": LENGTH_BITS, "first": 1, "last": 1, "fault": Fault}
"""A part of an access that is one AXI burst. An access that moves nothing has one piece of length 0."""


def qp(params: Parameters) -> Fields:
    return {"slot": range(params.qps)}


WQE: Fields = {
    "opcode": 3,
    "signaled": 1,
    "solicited": 1,
    "imm": 32,
    "remote_address": 64,
    "rkey": 32,
    "address": 64,
    "length": 32,
    "lkey": 32,
    "fault": Fault,
}


def work(params: Parameters) -> Fields:
    """A fetched send WQE."""
    return {**qp(params), "generation": GENERATION_BITS, "index": INDEX_BITS, **WQE}


def seek(params: Parameters) -> Fields:
    """Tells the scheduler where to fetch from, or to stop."""
    return {**qp(params), "index": INDEX_BITS, "asleep": 1}


def record(params: Parameters) -> Fields:
    """What the completer must know of a WQE that was sent."""
    kept = ("opcode", "signaled", "address", "length", "lkey")
    return {**qp(params), "index": INDEX_BITS, **{name: WQE[name] for name in kept}}


def headers(params: Parameters) -> Fields:
    """A packet to send, without what its QP's attributes supply."""
    return {
        **qp(params),
        "lane": range(params.lanes),
        "generation": GENERATION_BITS,
        "epoch": EPOCH_BITS,
        "reply": 1,
        "index": INDEX_BITS,
        "opcode": Operation,
        "se": 1,
        "ack_req": 1,
        "psn": PSN_BITS,
        "remote_address": 64,
        "rkey": 32,
        "span": 32,
        "word": 32,  # the ImmDt or the AETH
        "length": LENGTH_BITS,
    }


def order(params: Parameters) -> Fields:
    """A packet and where its payload is. Both addresses are the message's, and `offset` is added to them."""
    return {**headers(params), **ACCESS, "offset": 32}


def tx_beats(params: Parameters) -> int:
    return params.tx_buffer_kib * 1024 // params.beat_bytes


def loaded(params: Parameters) -> Fields:
    """A packet whose payload is at byte `start` of its lane's buffer, where it holds `beats` beats."""
    return {
        **headers(params),
        "start": range(params.tx_buffer_kib * 1024),
        "beats": range(tx_beats(params)),
        "fault": Fault,
    }


def send_fault(params: Parameters) -> Fields:
    return {**qp(params), "index": INDEX_BITS, "status": WcStatus}


def timeout(params: Parameters) -> Fields:
    return {**qp(params), "mark": MARK_BITS}


def failure(params: Parameters) -> Fields:
    return {**qp(params), "cause": Cause}


def request(params: Parameters) -> Fields:
    """A packet for the responder."""
    reth = {"va": 64, "rkey": 32, "dma_len": 32}
    common = {"opcode": Operation, "psn": PSN_BITS, "length": LENGTH_BITS}
    return {**qp(params), **common, "ack_req": 1, **reth, "imm": 32}


def response(params: Parameters) -> Fields:
    """A packet for the completer."""
    return {**qp(params), "opcode": Operation, "psn": PSN_BITS, "length": LENGTH_BITS, "syndrome": 8}


class Task(IntEnum):
    """What a job in the receive pipeline is for."""

    DISCARD = 0
    """Only to let go of a payload."""
    REQUEST = 1
    """A packet that the responder executes or answers."""
    RESPONSE = 2
    """READ data, or the end of a send WQE, or both."""
    FLUSH = 3
    SYNC = 4
    CLEAR = 5


PLACEMENT: Fields = {
    "consumes": 1,  # it stands for the next payload in the staging buffer
    "receive": 1,  # into a receive: `address` is its WQE's, and `span` the offset in its buffer
    "fatal": 1,  # no later job of its QP may touch memory
    "revive": 1,  # a new QP in this slot may
}
"""With an `ACCESS`, the half of a job that moves bytes."""


def conclusion(params: Parameters) -> Fields:
    """The half of a job that waits for the bytes to land."""
    return {
        **qp(params),
        "task": Task,
        "receive": 1,
        "retires": 1,  # it ends a WQE
        "signaled": 1,
        "status": WcStatus,
        "wc_opcode": WcOpcode,
        "with_imm": 1,
        "word": 32,  # the immediate data, or a READ's R_Key
        "byte_len": 32,
        "answers": 1,  # an ACK or NAK is owed
        "syndrome": 8,
        "psn": PSN_BITS,
        "msn": PSN_BITS,  # before this packet
        "ends": 1,  # it ends a message, so the MSN rises unless it fails
        "duplicate": 1,
        "read": 1,  # READ responses are owed
        "restart": 1,
        "read_index": READ_BITS,
        "va": 64,
    }


def job(params: Parameters) -> Fields:
    return {**ACCESS, **PLACEMENT, **conclusion(params)}


def answer(params: Parameters) -> Fields:
    """An ACK or NAK, or with `read` a READ, for the replier."""
    flags = {"duplicate": 1, "read": 1, "restart": 1}
    return {**qp(params), **flags, "syndrome": 8, "read_index": READ_BITS, **OWED_READ}


def completion(params: Parameters) -> Fields:
    """A CQE. `slot` is its CQ."""
    return {
        "slot": range(params.cqs),
        "qpn": 24,
        "status": WcStatus,
        "index": INDEX_BITS,
        "opcode": WcOpcode,
        "receive": 1,
        "with_imm": 1,
        "byte_len": 32,
        "imm": 32,
    }
