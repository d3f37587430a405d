"""Retries, failed sends and the RESYNCs that follow them."""

from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.opcodes import Nak, Operation
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import FLUSHED, MTU, READ, counting, respond, row, state, train
from verbena.testbench.hca.ends import PSNS
from verbena.testbench.hca.rd.case import rd_case
from verbena.testbench.hca.rd.steps import NO_EEC, abandon, can_send, names, sibling

NAKS = {
    Nak.INVALID_REQUEST: WcStatus.REM_INV_REQ_ERR,
    Nak.REMOTE_ACCESS: WcStatus.REM_ACCESS_ERR,
    Nak.REMOTE_OPERATION: WcStatus.REM_OP_ERR,
    Nak.INVALID_RD_REQUEST: WcStatus.REM_INV_RD_REQ_ERR,
}


def has_failed(rig, eec):
    rig.tb.run_until(lambda: eec.query().qp_state is QpState.ERR)
    rig.tb.run(rig.quiet_ns)
    due = verbs.AsyncEvent(event_type=verbs.EventType.QP_FATAL, eec_num=eec.eec_num, cause=Cause.SEND_ERROR)
    assert list(iter(rig.a.get_async_event, None)) == [due]


@rd_case(alike=False)
def test_a_buffer_that_fails_at_any_packet_is_followed_by_a_resync_beyond_all_that_was_sent(rig, site):
    end, peer = site.raw(psn=100)
    psn = 100
    for packets in range(4):
        with row(packets):
            end.mr.dma.fail(packets * MTU + MTU // 2, 1)
            end.write(4 * MTU)
            assert end.statuses() == [WcStatus.GENERAL_ERR]
            rig.a.memory.heal()
            sent = peer.drain()
            if sent:
                *data, resync = sent
                assert [each.bth.psn - psn for each in data] == list(range(len(data)))
                assert len(data) <= packets
                assert resync.opcode.name == "RD_RESYNC"
                assert psn + len(data) <= resync.bth.psn <= psn + 4
                peer.ack(resync.bth.psn)
                psn = resync.bth.psn + 1
            end.resume()
            can_send(end, peer, psn)
            psn += 1


@rd_case
def test_each_nak_fails_the_send_alone_and_a_resync_follows_before_the_next_claim(rig, site):
    end, peer = site.raw(psn=PSNS - 3)
    other, psn = sibling(site, peer), PSNS - 3
    for nak, status in NAKS.items():
        with row(nak.name):
            end.write(3 * MTU, remote_qpn=0x777, remote_qkey=0x888)
            end.write(8)
            assert [peer.recv().bth.psn for _ in range(3)] == [(psn + n) % PSNS for n in range(3)]
            other.write(8)
            peer.nak(psn + 1, nak)
            assert end.statuses(2) == [status, FLUSHED]
            psn = (psn + 3) % PSNS
            (resync,) = peer.hears_only(f"RESYNC {psn}")
            assert names(resync) == (peer.EECN, 0x777, end.qp.qp_num, 0x888)
            assert (resync.bth.ack_req, resync.payload) == (1, b"")
            peer.ack(psn)
            peer.hears(f"WRITE_ONLY {psn + 1}")
            peer.to(other).ack(psn + 1)
            other.succeed()
            assert peer.eec.query().qp_state is QpState.RTS
            end.resume()
            psn += 2


@rd_case
def test_a_resync_follows_all_the_psns_of_a_read(rig, site):
    end, peer = site.raw(psn=20)
    end.read(5 * MTU)
    peer.hears("READ_REQUEST 20")
    peer.send(Operation.READ_RESPONSE_FIRST, 20, payload=bytes(MTU))
    peer.send(Operation.READ_RESPONSE_MIDDLE, 21, payload=b"too short")
    assert end.statuses() == [WcStatus.BAD_RESP_ERR]
    peer.hears("RESYNC 25")
    with counting(rig.a, unexpected_response=2):
        peer.send(Operation.READ_RESPONSE_MIDDLE, 22, payload=bytes(MTU))
        peer.send(Operation.READ_RESPONSE_LAST, 24, payload=bytes(MTU))
        peer.hears_nothing()
    peer.ack(25)
    end.resume()
    can_send(end, peer, 26)
    end.holds((0, bytes(MTU)))


@rd_case
def test_a_read_that_cannot_be_stored_draws_no_resync_if_it_was_all_answered(rig, site):
    end, peer = site.raw(psn=20)
    end.mr.dma.fail(0, 8)
    end.read(8)
    peer.hears("READ_REQUEST 20")
    respond(peer, 20, bytes(8))
    assert end.statuses() == [WcStatus.GENERAL_ERR]
    rig.a.memory.heal()
    end.resume()
    can_send(end, peer, 21)


@rd_case
def test_a_message_is_retried_as_on_rc(rig, site):
    end, peer = site.raw(psn=50, timeout=3)
    with counting(rig.a, packet_seq_err=1, local_ack_timeout_err=1, implied_nak_seq_err=1):
        end.write(3 * MTU)
        peer.hears(*train("WRITE", 50, 3))
        peer.nak(51, Nak.PSN_SEQUENCE)
        peer.hears(*train("WRITE", 50, 3)[1:] * 2)
        peer.ack(52)
        end.qp.post_send(end.wr(READ, 3 * MTU, remote_addr=0x1000))
        peer.hears("READ_REQUEST 53")
        data = rig.noise(3 * MTU)
        peer.send(Operation.READ_RESPONSE_FIRST, 53, payload=data[:MTU])
        peer.send(Operation.READ_RESPONSE_LAST, 55, payload=data[2 * MTU :])
        (again,) = peer.hears("READ_REQUEST 54")
        assert (again.reth.va, again.reth.dma_len) == (0x1000 + MTU, 2 * MTU)
        respond(peer, 54, data[MTU:])
        end.succeed(2)
    end.holds((0, data))


@rd_case
def test_a_message_keeps_its_eec_through_rnr_waits_until_they_run_out(rig, site):
    end, peer = site.raw(psn=0, rnr_retry=2)
    other = sibling(site, peer)
    end.send(8)
    peer.hears("SEND_ONLY 0")
    other.write(8)
    for _ in range(2):
        peer.rnr(0, 2)
        start = rig.tb.now_ns
        peer.hears("SEND_ONLY 0")
        assert rig.tb.now_ns - start >= 20_000
    peer.rnr(0, 2)
    assert end.statuses() == [WcStatus.RNR_RETRY_EXC_ERR]
    peer.hears("RESYNC 1")
    peer.ack(1)
    peer.hears("WRITE_ONLY 2")
    peer.to(other).ack(2)
    other.succeed()


@rd_case
def test_a_resync_is_retried_and_only_its_own_ack_ends_it(rig, site):
    end, peer = site.raw(psn=30, timeout=3)
    abandon(end, peer, 30)
    end.write(8)
    peer.ack(30)
    peer.nak(30, Nak.REMOTE_ACCESS)
    peer.ack(32)
    peer.to(sibling(site, peer)).ack(31)
    peer.hears("RESYNC 31")
    peer.nak(31, Nak.PSN_SEQUENCE)
    peer.hears("RESYNC 31")
    peer.ack(31)
    peer.ack(31)
    peer.hears("WRITE_ONLY 32")
    peer.ack(32)
    end.succeed()


@rd_case
def test_a_peer_that_has_gone_costs_two_rounds_of_retries_and_fails_the_eec(rig, site):
    end, peer = site.raw(psn=0, timeout=2, retry_cnt=2)
    other = sibling(site, peer)
    end.write(8)
    peer.hears("WRITE_ONLY 0")
    other.write(8)
    peer.hears(*["WRITE_ONLY 0"] * 2, *["RESYNC 1"] * 3)
    assert (end.statuses(), other.statuses()) == ([WcStatus.RETRY_EXC_ERR], [NO_EEC])
    has_failed(rig, peer.eec)
    peer.eec.modify(QpState.RESET)
    peer.connect(psn=900)
    for psn, each in enumerate((end, other), 900):
        each.resume()
        can_send(each, peer, psn)


@rd_case
def test_a_resync_that_is_refused_fails_the_eec_and_no_qp(rig, site):
    for nak in NAKS:
        with row(nak.name):
            end, peer = site.raw(psn=0)
            abandon(end, peer, 0)
            peer.nak(1, nak)
            has_failed(rig, peer.eec)
            assert (state(end), end.cq.pending) == (QpState.RTS, 0)
