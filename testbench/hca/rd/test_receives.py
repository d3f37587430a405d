"""The receives that an EEC takes for a QP, and what becomes of them."""

from verbena.models.spec.codes import Cause, QpState, WcOpcode, WcStatus
from verbena.models.spec.opcodes import NO_CREDIT_INFORMATION, Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    SLOW_WRITES,
    count,
    counting,
    events,
    outcomes,
    row,
    state,
    stock,
)
from verbena.testbench.hca.ends import QKEY
from verbena.testbench.hca.rd.case import rd_case
from verbena.testbench.hca.rd.steps import ABORTED, FULL, can_receive, starts


@rd_case
def test_a_receive_tells_of_its_sender_and_has_no_grh_area(rig, site):
    end, peer = site.raw(psn=3)
    stock(end, 2, 100)
    peer.message(3, b"hello", src_qp=0x123456, sl=6)
    (ack,) = peer.hears("ACK 3")
    assert (ack.rdeth.ee_context, ack.bth.dest_qp) == (peer.EECN, 0x123456)
    assert (ack.aeth.syndrome, ack.aeth.msn) == (NO_CREDIT_INFORMATION, 1)
    peer.send(Op.WRITE_ONLY_IMM, 4, payload=b"there", imm=9, ack_req=1, **peer.reth(5, 200))
    assert peer.hears("ACK 4")[0].bth.dest_qp == peer.QPN
    found = [
        (wc.opcode, wc.byte_len, wc.imm_data, wc.qp_num, wc.src_qp, wc.eec_num, wc.slid, wc.sl)
        for wc in end.succeed(2)
    ]
    assert found == [
        (WcOpcode.RECV, 5, None, end.qp.qp_num, 0x123456, peer.eec.eec_num, peer.LID, 6),
        (WcOpcode.RECV_RDMA_WITH_IMM, 5, 9, end.qp.qp_num, peer.QPN, peer.eec.eec_num, peer.LID, 0),
    ]
    end.holds((0, b"hello"), (200, b"there"))


@rd_case
def test_sends_of_several_eecs_overlap_in_one_qp_and_complete_in_any_order(rig, site):
    end = site.end()
    peers = [site.raw(end, psn=100 * n)[1] for n in range(3)]
    data = [rig.noise(2 * MTU + 1 + n) for n in range(3)]
    for n in range(3):
        end.receive(3 * MTU, 1000 * n, wr_id=n)
    end.qp.query()
    for step, (opcode, order) in enumerate(
        [(Op.SEND_FIRST, (0, 1, 2)), (Op.SEND_MIDDLE, (1, 2, 0)), (Op.SEND_LAST, (2, 0, 1))]
    ):
        for n in order:
            peers[n].send(opcode, 100 * n + step, payload=data[n][step * MTU :][:MTU], src_qp=10 + n)
    found = [(wc.wr_id, wc.byte_len, wc.src_qp, wc.eec_num) for wc in end.succeed(3)]
    assert found == [(n, len(data[n]), 10 + n, peers[n].eec.eec_num) for n in (2, 0, 1)]
    end.holds(*((1000 * n, data[n]) for n in range(3)))


@rd_case
def test_an_eec_that_the_driver_stops_flushes_the_receive_that_it_holds(rig, site):
    for target in (QpState.ERR, QpState.RESET):
        with row(target.name):
            end, peer = site.raw(psn=0)
            starts(peer, 0, wr_id=1)
            end.receive(wr_id=2)
            peer.eec.modify(target)
            assert outcomes(end, 1) == [(1, FLUSHED)]
            peer.eec.modify(QpState.RESET)
            peer.connect(psn=50)
            peer.message(50)
            peer.hears("ACK 50")
            assert outcomes(end, 1) == [(2, WcStatus.SUCCESS)]


@rd_case(alike=False, bus=SLOW_WRITES)
def test_a_receive_that_is_taken_as_the_eec_fails_is_flushed_to_its_own_qp(rig, site):
    for cycles in range(0, 120, 20):
        with row(cycles):
            end, peer = site.raw(psn=0)
            other = site.end()
            stock(other, 1, 2 * MTU)
            stock(end)
            peer.message(0)
            peer.hears("ACK 0")
            end.succeed()
            end.write(8)
            peer.hears("WRITE_ONLY 0")
            peer.nak(0, Nak.REMOTE_ACCESS)
            peer.hears("RESYNC 1")
            end.statuses()
            peer.write(1, b"slow", ack_req=0)
            peer.nak(1, Nak.REMOTE_ACCESS)
            rig.tb.run(rig.cycles_ns(cycles))
            with counting(rig.a, resp_cqe_error=0):
                dropped = count(rig.a, "rx_unknown_qp")
                peer.to(other).send(Op.SEND_FIRST, 2, payload=FULL)
                peer.hears_nothing()
            taken = count(rig.a, "rx_unknown_qp") == dropped
            assert ([wc.status for wc in other.cq.poll()], end.cq.pending) == ([FLUSHED] * taken, 0)
            for each in (end.qp, other.qp, end.srq, other.srq):
                each.close()


@rd_case
def test_a_qp_in_err_gets_its_receive_back_at_the_resync_and_one_that_was_reset_loses_it(rig, site):
    end, peer = site.raw(psn=0)
    starts(peer, 0, wr_id=1)
    end.qp.modify(QpState.ERR)
    peer.send(Op.SEND_LAST, 1, payload=b"never")
    peer.hears_only("NAK INVALID_RD_REQUEST 1")
    assert (events(rig.a), end.cq.pending) == ([(verbs.EventType.QP_LAST_WQE_REACHED, end.qp.qp_num)], 0)
    peer.resync(2)
    peer.hears("ACK 2")
    assert outcomes(end, 1) == [(1, ABORTED)]

    end.qp.modify(QpState.RESET)
    end.bring_up(QpState.RTS, qkey=QKEY)
    starts(peer, 3, wr_id=2)
    end.qp.modify(QpState.RESET)
    end.bring_up(QpState.RTS, qkey=QKEY)
    peer.send(Op.SEND_LAST, 4, payload=b"never")
    peer.hears("NAK INVALID_RD_REQUEST 4")
    peer.resync(5)
    peer.hears_only("ACK 5")
    assert not end.cq.pending
    end.holds((0, FULL))


@rd_case
def test_a_full_cq_fails_the_qp_and_not_the_eec(rig, site):
    end, peer = site.raw(site.end(cq=site.cq(16)), psn=0)
    stock(end, 17)
    for psn in range(17):
        peer.message(psn)
        peer.hears(f"ACK {psn}")
    peer.hears_nothing()
    assert (state(end), end.qp.query().cause) == (QpState.ERR, Cause.CQ_ERROR)
    can_receive(peer.to(site.end()), 17)
