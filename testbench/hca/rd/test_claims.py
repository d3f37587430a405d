"""What a work request needs to get its EEC, and in which order."""

from verbena.models.spec import rings
from verbena.models.spec.codes import QpState, WcStatus
from verbena.models.spec.opcodes import Operation
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import FLUSHED, MTU, WRITE, counting, push, row, state, train
from verbena.testbench.hca.ends import PSNS, QKEY
from verbena.testbench.hca.rd.case import rd_case
from verbena.testbench.hca.rd.ends import Site
from verbena.testbench.hca.rd.steps import NO_EEC, can_send, names, sibling


@rd_case
def test_a_request_names_the_peers_eec_both_qps_and_the_q_key(rig, site):
    end, peer = site.raw(site.end(qkey=77), psn=5)
    for psn, (given, sent) in enumerate([(QKEY, QKEY), (1 << 31 | 5, 77), (0, 0)], 5):
        end.send(3, remote_qpn=0xFEDCBA - psn, remote_qkey=given)
        (packet,) = peer.hears(f"SEND_ONLY {psn}")
        assert names(packet) == (peer.EECN, 0xFEDCBA - psn, end.qp.qp_num, sent)
        peer.ack(psn)
        end.succeed()


@rd_case
def test_a_qp_has_one_message_outstanding_even_on_two_eecs(rig, site):
    end, first = site.raw(psn=10)
    _, second = site.raw(end, psn=500)
    for peer in (first, second, first):
        end.write(8, eec=peer.eec)
    for peer, psn in ((first, 10), (second, 500), (first, 11)):
        peer.hears_only(f"WRITE_ONLY {psn}")
        peer.ack(psn)
    end.succeed(3)


@rd_case
def test_an_eec_has_one_message_outstanding_and_serves_the_oldest_claim(rig, site):
    end, peer = site.raw(psn=0)
    ends = [end, *(sibling(site, peer) for _ in range(3))]
    order = [2, 0, 3, 1]
    for number in order:
        ends[number].write(8)
        ends[number].write(8)
        rig.tb.run(rig.quiet_ns)
    for psn, number in enumerate(order * 2):
        (packet,) = peer.hears_only(f"WRITE_ONLY {psn}")
        assert packet.deth.src_qp == ends[number].qp.qp_num
        peer.to(ends[number]).ack(psn)
        ends[number].succeed()


@rd_case
def test_a_response_counts_only_for_the_qp_whose_message_has_the_eec(rig, site):
    end, peer = site.raw(psn=7)
    other, (_, elsewhere) = sibling(site, peer), site.raw(psn=7)
    end.write(8)
    peer.hears("WRITE_ONLY 7")
    with counting(rig.a, rx_unknown_qp=4, unexpected_response=0):
        peer.to(other).ack(7)
        peer.send(Operation.ACKNOWLEDGE, 7, dest_qp=end.qp.qp_num ^ 1 << 23)
        peer.send(Operation.ACKNOWLEDGE, 7, dest_qp=peer.eec.eec_num)
        elsewhere.to(end).ack(7)
        peer.hears_nothing()
    assert not end.cq.pending
    peer.ack(7)
    end.succeed()
    with counting(rig.a, rx_unknown_qp=1):
        peer.ack(7)
        peer.hears_nothing()


@rd_case
def test_credits_hold_no_send_back(rig, site):
    end, peer = site.raw(psn=0)
    for psn in (0, 3):
        end.send(3 * MTU)
        assert [packet.bth.ack_req for packet in peer.hears(*train("SEND", psn, 3))] == [0, 0, 1]
        peer.ack(psn + 2, 0)
        end.succeed()


@rd_case
def test_a_send_needs_an_eec_of_its_domain_that_is_sending(rig, site):
    end, peer = site.raw(psn=0)
    early = [site.raw(state=state)[1].eec for state in (QpState.INIT, QpState.RTR)]
    failed = site.raw()[1].eec
    failed.modify(QpState.ERR)
    foreign = Site(rig, rig.a)
    rc, _ = rig.raw()
    good = peer.eec.eec_num
    numbers = [eec.eec_num for eec in (*early, failed, verbs.EEC(site.rdd), verbs.EEC(foreign.rdd))]
    numbers += [end.qp.qp_num, sibling(site, peer).qp.qp_num, rc.qp.qp_num, 0, 1, PSNS - 1]
    numbers += [good ^ 1 << bit for bit in (23, 12)]
    rows = dict.fromkeys(numbers, NO_EEC) | {foreign.raw()[1].eec.eec_num: WcStatus.LOC_RDD_VIOL_ERR}
    for eecn, status in rows.items():
        with row(f"{eecn:#x}"):
            push(end, opcode=WRITE, eecn=eecn)
            end.write(8)
            assert end.statuses(2) == [status, FLUSHED]
            end.resume()
    can_send(end, peer, 0)
    assert state(rc) is QpState.RTS


@rd_case
def test_a_faulty_wqe_uses_no_psn_and_draws_no_resync(rig, site):
    end, peer = site.raw(psn=9)
    good = {"eecn": peer.eec.eec_num, "address": end.mr.addr, "lkey": end.mr.lkey, "length": 8}
    good["remote_qpn"] = peer.QPN
    rows = [
        ({"opcode": 7, "length": 0}, WcStatus.LOC_QP_OP_ERR),
        ({"opcode": 9}, WcStatus.LOC_QP_OP_ERR),
        ({"opcode": 0xFF, "eecn": 0}, WcStatus.LOC_QP_OP_ERR),
        ({"opcode": WRITE, "inline": 1}, WcStatus.LOC_QP_OP_ERR),
        ({"opcode": WRITE, "remote_qpn": 0}, WcStatus.LOC_QP_OP_ERR),
        ({"opcode": 6, "length": 4}, WcStatus.LOC_LEN_ERR),
        ({"opcode": WRITE, "length": (1 << 31) + 1}, WcStatus.LOC_LEN_ERR),
    ]
    for fields, status in rows:
        with row(fields):
            push(end, **good | fields)
            assert end.statuses() == [status]
            end.resume()
    end.qp.sq.dma.fail(0, rings.SLOT_BYTES * end.qp.sq.size)
    end.write(8)
    assert end.statuses() == [WcStatus.GENERAL_ERR]
    rig.a.memory.heal()
    end.resume()
    can_send(end, peer, 9)
