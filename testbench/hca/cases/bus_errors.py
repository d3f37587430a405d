"""Host memory answers each kind of access with an error."""

from verbena.models.spec import rings
from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.refusals import PSN, refuses, victim
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    PAGE,
    READ,
    WIDE,
    WRITE,
    count,
    has_failed,
    raw_bystander,
    refusal,
    respond,
    row,
)
from verbena.testbench.hca.cases.wqes import fails_in_its_turn

GENERAL = WcStatus.GENERAL_ERR


def paged(rig, **attrs):
    """A QP whose region starts on a page boundary, so that offsets are aligned on the bus too."""
    end, peer = rig.raw(size=2 * PAGE, psn=PSN, path_mtu=MTU, **attrs)
    end.mr = verbs.MR(end.pd, end.data, addr=PAGE)
    return end, peer


def failing(rig):
    """Yields QPs for whose region memory fails, beside a bystander."""
    with raw_bystander(rig):
        for part in ("dma", "page_list"):
            end, peer = paged(rig)
            getattr(end.mr, part).fail()
            errors = count(rig.a, "dma_error")
            yield part, end, peer
            assert count(rig.a, "dma_error") > errors


@case(cocotb=NARROW)
def an_unreadable_wqe_is_a_general_error(rig):
    with raw_bystander(rig):
        end, peer = victim(rig)
        end.qp.sq.dma.fail(rings.SLOT_BYTES, rings.SLOT_BYTES)
        fails_in_its_turn(rig, peer, lambda: end.write(4, wr_id=2), GENERAL)
    assert count(rig.a, "dma_error")


@case
def either_half_of_a_wide_wqe_that_is_unreadable_is_a_general_error(rig):
    """Even if the WQE has no use for its extension."""
    with raw_bystander(rig):
        for slot in (2, 3):
            end, peer = victim(rig, **WIDE)
            end.qp.sq.dma.fail(slot * rings.SLOT_BYTES, rings.SLOT_BYTES)
            with row(f"slot {slot}"):
                fails_in_its_turn(rig, peer, lambda end=end: end.write(4, wr_id=2), GENERAL)


@case
def an_unreadable_payload_or_page_list_is_a_general_error(rig):
    for part, end, peer in failing(rig):
        end.write(0)
        end.send(100)
        end.write(0)
        with row(part):
            peer.hears_only(f"WRITE_ONLY {PSN}")
            peer.ack(PSN)
            assert end.statuses(3) == [WcStatus.SUCCESS, GENERAL, FLUSHED]
            has_failed(rig, end, Cause.SEND_ERROR)


@case(cocotb=NARROW)
def a_payload_that_fails_part_way_sends_no_bad_packet(rig):
    end, peer = paged(rig)
    end.mr.dma.fail(MTU + 64, 64)
    end.write(0)
    end.write(4 * MTU)
    peer.hears_only(f"WRITE_ONLY {PSN}", f"WRITE_FIRST {PSN + 1}")
    peer.ack(PSN)
    assert end.statuses(2) == [WcStatus.SUCCESS, GENERAL]


@case
def a_packet_whose_last_buffer_is_unreadable_is_not_sent(rig):
    with raw_bystander(rig):
        end, peer = paged(rig, **WIDE)
        end.mr.dma.fail(PAGE)
        end.qp.post_send(end.listed(WRITE, [end.mr.sge(0, MTU + 9), end.mr.sge(500, 9), end.mr.sge(PAGE, 9)]))
        peer.hears_only(f"WRITE_FIRST {PSN}")
        assert end.statuses() == [GENERAL]


@case
def a_reads_list_that_cannot_be_read_again_is_a_general_error(rig):
    with raw_bystander(rig):
        end, peer = victim(rig, **WIDE)
        end.qp.post_send(end.listed(READ, [end.mr.sge(0, 2), end.mr.sge(9, 2)]))
        peer.hears(f"READ_REQUEST {PSN}")
        end.qp.sq.dma.fail()
        respond(peer, PSN, b"data")
        assert end.statuses() == [GENERAL]
        end.untouched()


@case
def an_atomic_result_that_cannot_be_stored_is_a_general_error(rig):
    for part, end, peer in failing(rig):
        end.fetch_add(1)
        end.write(0)
        with row(part):
            peer.hears(f"FETCH_ADD {PSN}", f"WRITE_ONLY {PSN + 1}")
            peer.atomic_ack(PSN, 7)
            peer.ack(PSN + 1)
            assert end.statuses(2) == [GENERAL, FLUSHED]
            has_failed(rig, end, Cause.SEND_ERROR)
            end.untouched()


@case
def an_atomic_that_cannot_be_carried_out_is_a_remote_operation_error(rig):
    """Nothing is sent behind it, since that could still be placed."""
    with raw_bystander(rig):
        for part, how in (("dma", {"writes": False}), ("dma", {"reads": False}), ("page_list", {})):
            end, peer = paged(rig)
            getattr(end.mr, part).fail(**how)
            with row(f"{part}, {how}"), refusal(rig, peer, Nak.REMOTE_OPERATION):
                peer.fetch_add(PSN, 1, at=8)
                assert peer.hears_only(f"NAK REMOTE_OPERATION {PSN}")[0].aeth.msn == 0
            end.untouched()


@case
def read_data_that_cannot_be_stored_is_a_general_error(rig):
    for part, end, peer in failing(rig):
        end.read(MTU + 1)
        end.write(0)
        with row(part):
            peer.hears(f"READ_REQUEST {PSN}", f"WRITE_ONLY {PSN + 2}")
            respond(peer, PSN, bytes(MTU + 1))
            peer.ack(PSN + 2)
            assert end.statuses(2) == [GENERAL, FLUSHED]
            has_failed(rig, end, Cause.SEND_ERROR)
            end.untouched()


@case
def a_payload_that_cannot_be_stored_is_a_remote_operation_error(rig):
    for opcode, status in ((Op.WRITE_ONLY, FLUSHED), (Op.WRITE_ONLY_IMM, GENERAL), (Op.SEND_ONLY, GENERAL)):
        for part, end, peer in failing(rig):
            end.receive()
            packet = peer.packet(
                opcode, PSN, payload=bytes(8), **peer.reth(8) if opcode > Op.SEND_ONLY else {}
            )
            with row(f"{opcode.name}, {part}"):
                refuses(rig, peer, Nak.REMOTE_OPERATION, packet, status)


@case(cocotb=NARROW)
def an_unreadable_receive_wqe_is_a_remote_operation_error(rig):
    with raw_bystander(rig):
        end, peer = victim(rig)
        end.qp.rq.dma.fail()
        end.receive()
        refuses(rig, peer, Nak.REMOTE_OPERATION, peer.packet(Op.SEND_ONLY, PSN, payload=bytes(8)), GENERAL)


@case
def a_read_whose_data_cannot_be_fetched_is_a_remote_operation_error(rig):
    for part, _, peer in failing(rig):
        with row(part), refusal(rig, peer, Nak.REMOTE_OPERATION):
            peer.read(PSN, 8)
            peer.hears_only(f"NAK REMOTE_OPERATION {PSN}")


@case(cocotb=NARROW)
def a_nak_replaces_the_read_response_that_fails_and_ends_the_answers(rig):
    end, peer = paged(rig)
    end.mr.dma.fail(3 * MTU - 64, 64)
    with refusal(rig, peer, Nak.REMOTE_OPERATION):
        peer.read(PSN, 5 * MTU)
        peer.read(PSN + 5, 1)
        peer.write(PSN + 6)
        good = f"READ_RESPONSE_FIRST {PSN}", f"READ_RESPONSE_MIDDLE {PSN + 1}"
        peer.hears_only(*good, f"NAK REMOTE_OPERATION {PSN + 2}")


@case
def a_page_list_that_failed_is_read_afresh(rig):
    end, peer = paged(rig)
    end.mr.page_list.fail()
    peer.write(PSN, b"lost")
    peer.hears(f"NAK REMOTE_OPERATION {PSN}")
    rig.a.memory.heal()
    end.qp.modify(QpState.RESET)
    peer.connect()
    peer.write(0, b"kept")
    peer.hears("ACK 0")
    end.holds((0, b"kept"))


@case(cocotb=NARROW)
def a_cqe_that_cannot_be_written_fails_its_qp(rig):
    with raw_bystander(rig):
        end, peer = victim(rig)
        end.cq.ring.dma.fail()
        end.write(4)
        peer.hears(f"WRITE_ONLY {PSN}")
        peer.ack(PSN)
        has_failed(rig, end, Cause.CQ_ERROR)
    assert rig.a.counters("dma_error", "cq_overflow") == {"dma_error": 1, "cq_overflow": 0}
    assert not end.cq.pending
