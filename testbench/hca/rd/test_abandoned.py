"""Arriving messages that a fault spoils or a RESYNC ends."""

from verbena.models.spec.codes import WcStatus
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import MTU, counting, outcomes, payloads, row, stock, train
from verbena.testbench.hca.ends import PSNS, gist
from verbena.testbench.hca.rd.case import rd_case
from verbena.testbench.hca.rd.steps import ABORTED, FULL, can_receive, starts


@rd_case
def test_a_resync_is_accepted_at_or_ahead_of_the_expected_psn_whatever_qp_it_names(rig, site):
    _, peer = site.raw(psn=PSNS - 2)
    psn = PSNS - 2
    rows = [(0, {}), (1, {"dest_qp": 0x4242}), (1000, {"qkey": 0}), (PSNS // 2, {"ack_req": 0})]
    for number, (ahead, fields) in enumerate(rows):
        with row(ahead), counting(rig.a, out_of_sequence=0, duplicate_request=3, rx_send_requests=0):
            psn = (psn + ahead) % PSNS
            for _ in range(2):
                peer.resync(psn, src_qp=99, **fields)
                (ack,) = peer.hears(f"ACK {psn}")
                assert (ack.bth.dest_qp, ack.aeth.msn) == (99, 2 * number + 1)
            peer.write(psn - 1)
            can_receive(peer, psn + 1)
            peer.resync(psn)
            peer.hears_nothing()
            psn += 2
    with counting(rig.a, duplicate_request=1):
        peer.resync(psn + PSNS // 2 + 1)
        peer.hears_nothing()
    can_receive(peer, psn)


@rd_case
def test_a_resync_ends_any_message_and_aborts_only_a_receive_that_it_took(rig, site):
    end, peer = site.raw(psn=0)
    other = site.end()
    starts(peer, 0, wr_id=1)
    end.receive(wr_id=2)
    peer.write(2)
    peer.hears("NAK PSN_SEQUENCE 1")
    for _ in range(2):
        peer.to(other).resync(5)
        peer.hears("ACK 5")
    assert outcomes(end, 1) == [(1, ABORTED)]
    peer.write(7)
    peer.hears("NAK PSN_SEQUENCE 6")
    peer.send(Op.WRITE_FIRST, 6, payload=FULL, **peer.reth(2 * MTU))
    peer.resync(8)
    peer.hears("ACK 8")
    peer.send(Op.WRITE_LAST, 9, payload=FULL)
    peer.hears("NAK INVALID_REQUEST 9")
    peer.message(9, FULL)
    peer.hears_only("ACK 9")
    assert outcomes(end, 1) == [(2, WcStatus.SUCCESS)]
    assert not (end.cq.pending)
    assert not (other.cq.pending)
    end.holds((0, FULL))


@rd_case(alike=False)
def test_a_resync_or_another_read_cancels_the_responses_still_owed(rig, site):
    _, peer = site.raw(site.end(2000 * MTU), psn=0)
    for psn, opcode, due in ((0, Op.RESYNC, "ACK"), (2001, Op.READ_REQUEST, "READ_RESPONSE_ONLY")):
        peer.read(psn, 2000 * MTU)
        peer.hears(f"READ_RESPONSE_FIRST {psn}")
        peer.send(opcode, psn + 2000)
        *responses, last = peer.drain()
        assert len(responses) < 200
        assert gist(last) == f"{due} {psn + 2000}"


@rd_case
def test_memory_is_checked_against_the_pd_of_the_qp_that_is_named(rig, site):
    end, peer = site.raw(psn=0)
    other = peer.to(site.end())
    for psn, opcode in enumerate((Op.WRITE_ONLY, Op.READ_REQUEST)):
        other.send(opcode, psn, payload=bytes(8 - 8 * psn), ack_req=1, **peer.reth(8))
        peer.hears(f"NAK REMOTE_ACCESS {psn}")
    other.read(2, 8)
    assert payloads(peer.hears("READ_RESPONSE_ONLY 2")) == bytes(other.end.data[:8])
    end.untouched()


@rd_case
def test_a_send_that_fails_on_its_receive_is_spoiled_until_its_last_packet_or_a_resync(rig, site):
    end, peer = site.raw(psn=0)
    bad_key = verbs.SGE(end.mr.addr + MTU, 3 * MTU, end.mr.lkey ^ 1 << 31)
    rows = [
        ([end.mr.sge(0, MTU + 1)], "INVALID_REQUEST", "resp_invalid_request", WcStatus.LOC_LEN_ERR),
        ([end.mr.sge(0, MTU), bad_key], "REMOTE_OPERATION", "resp_remote_op_errors", WcStatus.LOC_PROT_ERR),
    ]
    psn = 0
    for sges, nak, counter, status in rows:
        for ending in (Op.SEND_LAST, Op.RESYNC):
            with row(f"{nak} {ending.name}"), counting(rig.a, **{counter: 1}):
                end.srq.post_recv(verbs.RecvWR(sges, wr_id=psn))
                end.qp.query()
                peer.send(Op.SEND_FIRST, psn, payload=FULL)
                peer.send(Op.SEND_MIDDLE, psn + 1, payload=FULL)
                peer.hears(f"NAK {nak} {psn + 1}")
                peer.send(Op.SEND_MIDDLE, psn + 2, payload=FULL)
                peer.hears_nothing()
                peer.send(Op.SEND_FIRST, psn, payload=FULL)
                peer.hears(f"NAK {nak} {psn + 2}")
                assert not end.cq.pending
                if ending is Op.SEND_LAST:
                    peer.send(ending, psn + 3, payload=b"x", ack_req=1)
                    peer.hears(f"NAK {nak} {psn + 3}")
                    assert outcomes(end, 1) == [(psn, status)]
                peer.resync(psn + 4)
                peer.hears(f"ACK {psn + 4}")
                if ending is Op.RESYNC:
                    assert outcomes(end, 1) == [(psn, status)]
                can_receive(peer, psn + 5)
                psn += 6
    assert not end.cq.pending
    end.holds((0, FULL))


@rd_case
def test_a_request_that_fails_on_memory_draws_its_nak_again_until_the_next_message(rig, site):
    end, peer = site.raw(psn=0)
    at, psn = end.word(), 0
    requests = [
        lambda psn, **key: peer.write(psn, bytes(8), at, **key),
        lambda psn, **key: peer.send(Op.WRITE_ONLY_IMM, psn, payload=bytes(8), **peer.reth(8, at) | key),
        lambda psn, **key: peer.fetch_add(psn, 1, at, **key),
        lambda psn, **key: peer.read(psn, 8, at, **key),
    ]
    faults = [
        ({"rkey": end.mr.rkey ^ 1 << 31}, "REMOTE_ACCESS", "resp_remote_access_errors", requests),
        ({}, "REMOTE_OPERATION", "resp_remote_op_errors", requests[:3]),
    ]
    stock(end, 2)
    end.mr.dma.fail(at, 8)
    for key, nak, counter, kinds in faults:
        for request in kinds:
            with row(f"{nak} {psn}"), counting(rig.a, **{counter: 1}):
                for _ in range(2):
                    request(psn, **key)
                    peer.hears(f"NAK {nak} {psn}")
                can_receive(peer, psn + 1)
                psn += 2
    assert end.statuses(2) == [WcStatus.LOC_ACCESS_ERR, WcStatus.GENERAL_ERR]
    end.untouched()


@rd_case
def test_refused_reads_use_up_no_depth(rig, site):
    _, peer = site.raw(psn=0)
    for psn in range(0, 40, 2):
        peer.read(psn, 2 * MTU, rkey=0)
        peer.hears(f"NAK REMOTE_ACCESS {psn}")
    peer.read(40, 8)
    peer.hears("READ_RESPONSE_ONLY 40")


@rd_case
def test_a_response_that_cannot_be_read_is_replaced_and_those_after_it_still_go(rig, site):
    end, peer = site.raw(psn=0)
    end.mr.dma.fail(MTU + MTU // 2, 1)
    with counting(rig.a, resp_remote_op_errors=0):
        peer.read(0, 4 * MTU)
        first, _, *rest = train("READ_RESPONSE", 0, 4)
        peer.hears_only(first, "NAK REMOTE_OPERATION 1", *rest)
    can_receive(peer, 4)
