"""Send WQEs that are at fault."""

from functools import partial

from verbena.models.spec import rings
from verbena.models.spec.codes import Access, Cause, WcStatus, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.refusals import PSN, victim, wrong_buffers
from verbena.testbench.hca.cases.support import (
    ADD,
    FLUSHED,
    MTU,
    READ,
    SEND,
    SWAP,
    WIDE,
    counting,
    has_failed,
    post,
    push,
    raw_bystander,
    row,
)

TOO_LONG = (1 << 31) + 1
INVALIDATE = WrOpcode.LOCAL_INV


def fails_in_its_turn(rig, peer, post_faulty, status, *, slowly=False):
    """A faulty WQE between two good ones sends nothing, and completes only after the first."""
    end = peer.end
    with counting(rig.a, req_cqe_error=1, req_cqe_flush_error=1, sent_pkts=1):
        end.write(4, wr_id=1)
        post_faulty()
        end.write(4, wr_id=3)
        peer.hears(f"WRITE_ONLY {PSN}")
        if slowly:
            peer.hears_nothing()
        assert not end.cq.pending
        peer.ack(PSN)
        assert [(wc.wr_id, wc.status) for wc in end.cq.wait(3)] == [(1, 0), (2, status), (3, FLUSHED)]
        has_failed(rig, end, Cause.SEND_ERROR)
    end.untouched()


@case(cocotb=NARROW)
def garbage_in_a_wqe_fails_only_its_qp(rig):
    with raw_bystander(rig):
        for garbage in (b"\xff" * rings.SLOT_BYTES, b"\x77" + bytes(rig.noise(rings.SLOT_BYTES - 1))):
            end, peer = victim(rig)
            fails_in_its_turn(
                rig, peer, partial(end.qp.sq.push, garbage, wr_id=2), WcStatus.LOC_QP_OP_ERR, slowly=True
            )


def all_fail(rig, status, wqes, **attrs):
    """Each WQE has only the fields given, so its address and key name no buffer and its list is empty."""
    extension = bytes(rings.SLOT_BYTES if attrs.keys() & WIDE.keys() else 0)
    with raw_bystander(rig):
        for fields in wqes:
            end, peer = victim(rig, **attrs)
            with row(fields):
                fails_in_its_turn(rig, peer, partial(push, end, extension, 2, **fields), status)


@case
def an_operation_that_the_qp_cannot_do_comes_before_any_other_fault(rig):
    wqes = [{"opcode": 8}, {"opcode": 10}, {"opcode": 0x10}, {"opcode": 0x80, "length": TOO_LONG}]
    wqes += [{"inline": 1}, {"listed": 1}, {"inline": 1, "length": 65}]
    wqes += [{"opcode": READ}, {"opcode": READ, "length": TOO_LONG}]
    wqes += [{"opcode": ADD, "length": 8}, {"opcode": SWAP}]
    all_fail(rig, WcStatus.LOC_QP_OP_ERR, wqes, max_rd_atomic=0)


@case
def an_extension_must_suit_its_opcode(rig):
    wqes = [{"inline": 1, "listed": 1}, {"opcode": READ, "inline": 1}]
    for flag in ("inline", "listed"):
        wqes += [{"opcode": ADD, "length": 8, flag: 1}, {"opcode": SWAP, flag: 1}]
        wqes += [{"opcode": INVALIDATE, flag: 1}]
    all_fail(rig, WcStatus.LOC_QP_OP_ERR, wqes, **WIDE)


@case
def a_wqe_of_the_wrong_length_comes_before_a_bad_buffer(rig):
    wqes = [
        {"length": TOO_LONG},
        {"opcode": SEND, "length": 0xFFFFFFFF},
        {"opcode": READ, "length": TOO_LONG},
    ]
    wqes += [{"inline": 1, "length": length} for length in (65, 128, 1 << 16, 1 << 31)]
    wqes += [{"opcode": ADD, "length": length} for length in (0, 7, 9, (1 << 16) + 8)]
    wqes += [{"opcode": SWAP, "length": 16}, {"opcode": INVALIDATE, "length": 1}]
    wqes += [{"listed": 1, "length": 1}, {"opcode": READ, "listed": 1, "length": TOO_LONG}]
    all_fail(rig, WcStatus.LOC_LEN_ERR, wqes, **WIDE)


@case
def a_wqe_of_a_legal_length_has_its_key_checked(rig):
    wqes = [{"length": 1 << 31}, {"opcode": SWAP, "length": 8}, {"opcode": INVALIDATE}]
    all_fail(rig, WcStatus.LOC_PROT_ERR, wqes, max_rd_atomic=1, path_mtu=4096)


def with_wrong_buffers(rig, opcode, right, length=3 * MTU):
    with raw_bystander(rig):
        for name, peer, address, key in wrong_buffers(rig, length, right):
            sge = verbs.SGE(address, length, key)
            with row(name):
                fails_in_its_turn(
                    rig, peer, partial(post, peer.end, opcode, sge, wr_id=2), WcStatus.LOC_PROT_ERR
                )


@case(presets=NARROW)
def a_send_from_a_bad_buffer_sends_nothing(rig):
    with_wrong_buffers(rig, SEND, Access(0))


@case(presets=NARROW)
def a_read_into_a_bad_buffer_sends_nothing(rig):
    with_wrong_buffers(rig, READ, Access.LOCAL_WRITE)


@case(presets=NARROW)
def an_atomic_with_a_bad_buffer_for_its_result_sends_nothing(rig):
    with_wrong_buffers(rig, ADD, Access.LOCAL_WRITE, 8)
