"""The send queue of a QP that is not RC: faults, SQE and the way back, and SQD."""

from verbena.models.spec import rings
from verbena.models.spec.codes import WR_OPCODES, Cause, QpState, WcStatus, WrOpcode
from verbena.models.spec.headers import LRH, VCRC_BYTES
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.infiniband.support import raw_datagram
from verbena.testbench.hca.cases.raw import ethernet
from verbena.testbench.hca.cases.services import (
    GRH,
    OK,
    RAW,
    UC,
    UD,
    completes,
    datagram,
    feed,
    forge,
    is_in_sqe,
    is_unharmed,
    message,
    unanswered,
)
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    WIDE,
    counting,
    events,
    has_failed,
    hold,
    release,
    row,
    train,
)

UNRELIABLE = (UC, UD, RAW)
LENGTH = 64
"""Bytes that every service can send."""


def refused_buffer(end, wr_id=0):
    sge = verbs.SGE(end.mr.addr, LENGTH, end.mr.lkey ^ 1 << 31)
    return end.listed(WrOpcode.SEND, [sge], wr_id=wr_id)


def enter_sqe(end):
    end.qp.post_send(refused_buffer(end))
    completes(end, (0, WcStatus.LOC_PROT_ERR))
    is_in_sqe(end)


def raw_frame(rig):
    return raw_datagram(rig, rig.noise(LENGTH)) if rig.params.infiniband else ethernet(rig, LENGTH)


def raw_message(peer):
    frame = peer.wire.recv().data
    return frame[LRH.size : -VCRC_BYTES] if peer.end.node.params.infiniband else frame


def resumes(peer, psn):
    """The QP moves back to RTS, and its next send is the only one that leaves."""
    end = peer.end
    end.qp.modify(QpState.RTS, sq_psn=psn)
    end.send(LENGTH, 7, wr_id=99)
    if end.qp_type is RAW:
        assert raw_message(peer) == bytes(end.data[7 : 7 + LENGTH])
    else:
        (packet,) = peer.hears(f"{end.qp_type.name}_SEND_ONLY {psn}")
        assert packet.payload == bytes(end.data[7 : 7 + LENGTH])
    completes(end, (99, OK))
    assert not peer.wire.drain(peer.quiet_ns)
    assert end.qp.query().cause is Cause.NONE
    is_unharmed(end)


@case(cocotb=NARROW)
def sqe_flushes_the_sends_and_leaves_a_message_that_is_arriving(rig):
    end, peer = rig.raw(qp_type=UC, path_mtu=MTU)
    data = rig.noise(2 * MTU + 1)
    first, middle, last = message(peer, "SEND", 0, data)
    end.receive(at=1000, wr_id=10)
    feed(peer, [first])
    with counting(rig.a, req_cqe_error=1, req_cqe_flush_error=2, resp_cqe_flush_error=0, sent_pkts=1):
        unsignalled = [end.wr(WrOpcode.SEND, 4, wr_id=number, send_flags=0) for number in (1, 3)]
        end.qp.post_send([unsignalled[0], refused_buffer(end, 2), unsignalled[1]])
        peer.hears("UC_SEND_ONLY 0")
        completes(end, (2, WcStatus.LOC_PROT_ERR), (3, FLUSHED))
        is_in_sqe(end)
        feed(peer, [middle])
        end.send(4, wr_id=4, send_flags=0)
        completes(end, (4, FLUSHED))
    resumes(peer, 500)
    feed(peer, [last])
    completes(end, (10, OK))
    end.holds((1000, data))


@case
def every_service_takes_new_receives_and_fills_them_in_sqe(rig):
    for kind in UNRELIABLE:
        end, peer = rig.raw(qp_type=kind)
        if kind is RAW:
            rig.a.steer_raw(end.qp)
        frame = raw_frame(rig) if kind is RAW else datagram(peer, rig.noise(LENGTH))
        with row(kind.name):
            enter_sqe(end)
            end.receive(wr_id=1)
            unanswered(peer, [frame])
            assert completes(end, (1, OK))[0].byte_len == LENGTH + GRH * (kind is UD)
            is_in_sqe(end)
            resumes(peer, 77)


@case
def an_opcode_that_the_service_lacks_leads_to_sqe_and_back_each_time(rig):
    for kind in UNRELIABLE:
        end, peer = rig.raw(qp_type=kind)
        for opcode in sorted({*WrOpcode, 8, 0xFF} - set(WR_OPCODES[kind])):
            with row(f"{kind.name}, opcode {opcode}"):
                forge(end, opcode, 8, wr_id=1)
                completes(end, (1, WcStatus.LOC_QP_OP_ERR))
                is_in_sqe(end)
                resumes(peer, 1000 * opcode)


@case
def a_send_that_host_memory_fails_leads_to_sqe(rig):
    for kind in UNRELIABLE:
        end, peer = rig.raw(qp_type=kind)
        for name, part in (("WQE", end.qp.sq.dma), ("buffer", end.mr.dma)):
            with row(f"{kind.name}, {name}"):
                part.fail()
                end.send(LENGTH, wr_id=1)
                end.send(LENGTH, wr_id=2)
                completes(end, (1, WcStatus.GENERAL_ERR), (2, FLUSHED))
                is_in_sqe(end)
                rig.a.memory.heal()
                resumes(peer, len(name))


@case
def a_bad_buffer_comes_before_a_bad_handle_and_a_bad_length_before_both(rig):
    end, peer = rig.raw(qp_type=UD, path_mtu=MTU)
    nowhere = rings.DESTINATION.encode(handle=rig.params.handles - 1)
    for length, status in ((MTU + 1, WcStatus.LOC_LEN_ERR), (MTU, WcStatus.LOC_PROT_ERR)):
        forge(end, length=length, lkey=end.mr.lkey ^ 1 << 31, remote_address=nowhere)
        completes(end, (0, status))
        resumes(peer, length)


@case
def a_uc_message_that_fails_part_way_is_not_continued(rig):
    end, peer = rig.raw(qp_type=UC, path_mtu=MTU, **WIDE)
    entries = [end.mr.sge(0, 2 * MTU + 1), *refused_buffer(end).sg_list]
    end.qp.post_send(end.listed(WrOpcode.SEND, entries))
    peer.hears_only("UC_SEND_FIRST 0", "UC_SEND_MIDDLE 1")
    completes(end, (0, WcStatus.LOC_PROT_ERR))
    resumes(peer, 2)


@case
def the_move_from_sqe_to_rts_waits_for_a_long_flush(rig):
    end, peer = rig.raw(qp_type=UD, depth=256)
    end.qp.post_send([refused_buffer(end), *(end.wr(WrOpcode.SEND, 4, wr_id=n) for n in range(1, 250))])
    assert end.statuses() == [WcStatus.LOC_PROT_ERR]
    end.qp.modify(QpState.RTS, sq_psn=9)
    end.send(4, wr_id=250)
    completes(end, *((number, FLUSHED) for number in range(1, 250)), (250, OK))
    peer.hears_only("UD_SEND_ONLY 9")


@case
def sends_before_a_fault_leave_a_held_lane_before_sqe_begins(rig):
    end, peer = rig.raw(qp_type=UC, lane=1, path_mtu=MTU)
    hold(rig.a, 1)
    end.qp.post_send([end.wr(WrOpcode.SEND, 3 * MTU, wr_id=1), refused_buffer(end, 2)])
    peer.hears_nothing()
    assert not end.cq.pending
    is_unharmed(end)
    release(rig.a)
    peer.hears_only(*train("UC_SEND", 0, 3))
    completes(end, (1, OK), (2, WcStatus.LOC_PROT_ERR))
    is_in_sqe(end)


@case
def sqe_may_also_end_in_err_or_reset(rig):
    end, peer = rig.raw(qp_type=UC)
    end.receive(wr_id=1)
    enter_sqe(end)
    end.qp.modify(QpState.ERR)
    completes(end, (1, FLUSHED))
    assert not events(rig.a)

    for psn in (10, 20):
        end.qp.modify(QpState.RESET)
        peer.connect(psn=psn)
        end.send(0)
        peer.hears(f"UC_SEND_ONLY {psn}")
        end.succeed()
        enter_sqe(end)

    end.qp.post_recv(verbs.RecvWR(refused_buffer(end).sg_list, wr_id=2))
    unanswered(peer, [datagram(peer, b"data")])
    completes(end, (2, WcStatus.LOC_PROT_ERR))
    has_failed(rig, end, Cause.REMOTE_OPERATION)


@case
def in_sqd_an_unreliable_qp_finishes_what_it_started_and_starts_no_more(rig):
    for kind, packets in ((UC, 60), (UD, 1)):
        end, peer = rig.raw(qp_type=kind, path_mtu=MTU)
        first, *rest = train(f"{kind.name}_SEND", 0, packets)
        with row(kind.name):
            end.send(packets * MTU, wr_id=1)
            peer.hears(first)
            end.qp.modify(QpState.SQD)
            end.send(4, wr_id=2)
            peer.hears_only(*rest)
            completes(end, (1, OK))
            assert events(rig.a) == [(verbs.EventType.SQ_DRAINED, end.qp.qp_num)]
            end.qp.modify(QpState.RTS)
            peer.hears(f"{kind.name}_SEND_ONLY {packets}")
            completes(end, (2, OK))


@case(presets=NARROW, model=False)
def a_send_queue_that_was_held_in_sqd_when_it_failed_goes_on_after_sqe(rig):
    """Only the RTL starts work requests on a paused lane."""
    end, peer = rig.raw(qp_type=UC)
    hold(rig.a, 0)
    end.qp.post_send([end.wr(WrOpcode.SEND, 4, wr_id=1), refused_buffer(end, 2)])
    peer.hears_nothing()
    end.qp.modify(QpState.SQD)
    end.send(4, wr_id=3)
    peer.hears_nothing()
    release(rig.a)
    peer.hears("UC_SEND_ONLY 0")
    completes(end, (1, OK), (2, WcStatus.LOC_PROT_ERR), (3, FLUSHED))
    is_in_sqe(end)
    resumes(peer, 500)
