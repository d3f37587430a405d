"""Which requests an EEC takes, refuses or drops."""

from verbena.models.spec.codes import Access, QpState, QpType
from verbena.models.spec.opcodes import AethKind
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import (
    MTU,
    counting,
    events,
    payloads,
    row,
    state,
    stock,
    train,
    word,
)
from verbena.testbench.hca.ends import PSNS, QKEY
from verbena.testbench.hca.rd.case import rd_case
from verbena.testbench.hca.rd.ends import Site
from verbena.testbench.hca.rd.steps import FULL, can_receive, starts


@rd_case
def test_an_eec_admits_a_packet_as_an_rc_qp_would(rig, site):
    end, peer = site.raw(psn=0)
    rc, rc_peer = rig.raw()
    ud, _ = rig.raw(qp_type=QpType.UD)
    number, idle = peer.eec.eec_num, site.raw(state=QpState.INIT)[1].eec
    writing = peer.writing(0, b"never")
    rows = {
        "rx_unknown_qp": [writing.replace(ee_context=n) for n in (number ^ 1 << 23, idle.eec_num)],
        "rx_bad_header": [
            writing.replace(tver=1),
            *(writing.replace(ee_context=each.qp.qp_num) for each in (end, rc, ud)),
            *(
                rc_peer.packet(opcode, 0, dest_qp=qpn)
                for opcode in (0x04, 0x11, 0x24, 0x64, 0x56, 0x5F)
                for qpn in (number, end.qp.qp_num)
            ),
        ],
        "rx_pkey_error": [writing.replace(pkey=0x8001)],
        "rx_wrong_peer": [writing.replace(slid=peer.LID + 1)],
    }
    peer.use_gid(0)
    rows["rx_qp_wrong_version"] = [peer.writing(0, b"never")]
    peer.use_gid(None)
    for counter, packets in rows.items():
        with row(counter), counting(rig.a, **{counter: len(packets)}):
            for packet in packets:
                peer.wire.send(packet)
            peer.hears_nothing()
    can_receive(peer, 0)
    end.untouched()


@rd_case
def test_an_eec_in_rtr_is_established_by_its_first_request_and_a_qp_is_not(rig, site):
    _, peer = site.raw(site.end(state=QpState.RTR), psn=0, state=QpState.RTR)
    for psn in range(2):
        peer.write(psn)
        peer.hears_only(f"ACK {psn}")
    due = verbs.AsyncEvent(event_type=verbs.EventType.COMM_EST, eec_num=peer.eec.eec_num)
    assert list(iter(rig.a.get_async_event, None)) == [due]


@rd_case
def test_a_request_for_a_qp_that_may_not_have_it_draws_an_invalid_rd_request_nak(rig, site):
    end, peer = site.raw(psn=8)
    failed = site.end()
    failed.qp.modify(QpState.ERR)
    others = [site.end(state=QpState.INIT), failed, Site(rig, rig.a).end(), site.end(qkey=QKEY ^ 1)]
    others += [rig.raw(qkey=QKEY)[0], rig.raw(qp_type=QpType.UD)[0]]
    rows = [{"dest_qp": each.qp.qp_num, **peer.to(each).reth(5)} for each in others]
    rows += [{"dest_qp": end.qp.qp_num ^ 1 << 23}, {"dest_qp": PSNS - 1}, {"qkey": QKEY | 1 << 31}]
    rows += [{"dest_qp": peer.eec.eec_num, "qkey": 0}]
    for fields in rows:
        with row(fields), counting(rig.a, resp_invalid_request=1, out_of_sequence=1):
            peer.write(8, b"never", **fields)
            peer.write(9, b"never")
            (nak,) = peer.hears_only("NAK INVALID_RD_REQUEST 8")
            assert (nak.bth.dest_qp, nak.aeth.msn) == (peer.QPN, 0)
    can_receive(peer, 8)
    for each in (end, *others):
        each.untouched()


@rd_case
def test_a_qp_receives_in_rtr_sqd_and_sqe(rig, site):
    end, peer = site.raw(site.end(state=QpState.RTR), psn=0)
    stock(end, 3, 8)
    for psn, due in enumerate((QpState.RTR, QpState.SQD, QpState.SQE)):
        if due is not QpState.RTR:
            end.qp.modify(QpState.RTS)
        if due is QpState.SQD:
            end.qp.modify(due)
        elif due is QpState.SQE:
            end.write(8, eec=verbs.EEC(site.rdd))
            end.statuses()
        assert state(end) is due
        peer.message(psn, b"taken")
        peer.hears(f"ACK {psn}")
        end.succeed()


@rd_case
def test_a_message_cannot_be_continued_for_another_qp(rig, site):
    end, peer = site.raw(psn=0)
    other = site.end()
    stock(other, 1, 8)
    starts(peer, 0)
    peer.to(other).send(Op.SEND_LAST, 1, payload=b"other", ack_req=1)
    peer.hears("NAK INVALID_RD_REQUEST 1")
    peer.to(other).message(1, b"other")
    peer.hears("NAK INVALID_RD_REQUEST 1")
    peer.send(Op.SEND_LAST, 1, payload=b"own", ack_req=1)
    peer.hears("ACK 1")
    end.succeed()
    end.holds((0, FULL + b"own"))
    other.untouched()


@rd_case
def test_an_invalid_request_draws_its_nak_and_harms_nothing(rig, site):
    end, peer = site.raw(psn=4)
    closed, at = peer.to(site.end(qp_access_flags=Access(0))), end.word()
    stock(end, 1, 2 * MTU)
    rows = [
        peer.packet(Op.SEND_MIDDLE, 4, payload=FULL),
        peer.packet(Op.SEND_FIRST, 4, payload=b"short"),
        peer.packet(Op.SEND_ONLY, 4, payload=FULL + b"long"),
        peer.writing(4, b"five!", dma_len=6),
        peer.atomic(Op.FETCH_ADD, 4, at + 1),
        closed.writing(4, b"never"),
        closed.packet(Op.READ_REQUEST, 4, **closed.reth(8)),
        closed.atomic(Op.FETCH_ADD, 4, closed.end.word()),
    ]
    for packet in rows:
        with row(packet), counting(rig.a, resp_invalid_request=1):
            peer.wire.send(packet)
            peer.write(5)
            peer.hears_only("NAK INVALID_REQUEST 4")
    can_receive(peer, 4)
    assert (end.cq.pending, events(rig.a)) == (0, [])
    end.untouched()
    closed.end.untouched()


@rd_case
def test_an_rnr_nak_has_the_timer_of_the_qp_and_a_gap_draws_one_nak(rig, site):
    end, peer = site.raw(site.end(min_rnr_timer=13), psn=0)
    peer.message(0, b"early")
    peer.write(1)
    assert peer.hears_only("RNR 0")[0].aeth.syndrome == AethKind.RNR << 5 | 13
    peer.send(Op.WRITE_FIRST, 0, payload=FULL, **peer.reth(MTU + 1))
    for _ in range(2):
        peer.send(Op.WRITE_LAST_IMM, 1, payload=b"!", ack_req=1)
        peer.hears("RNR 1")
    stock(end)
    peer.send(Op.WRITE_LAST_IMM, 1, payload=b"!", ack_req=1)
    peer.hears("ACK 1")
    assert end.succeed()[0].byte_len == MTU + 1
    peer.write(3, src_qp=5)
    peer.write(4, src_qp=5)
    assert peer.hears_only("NAK PSN_SEQUENCE 2")[0].bth.dest_qp == 5


@rd_case
def test_a_duplicate_of_the_last_message_is_answered_and_an_older_one_is_stale(rig, site):
    end, peer = site.raw(psn=PSNS - 1)
    at = end.word(8)
    with counting(rig.a, duplicate_request=1):
        peer.write(PSNS - 2)
        peer.hears_nothing()
    peer.write(PSNS - 1, b"once", src_qp=1)
    peer.hears(f"ACK {PSNS - 1}")
    peer.write(PSNS - 1, b"anew", src_qp=1)
    peer.hears(f"ACK {PSNS - 1}")
    old = end.value(at)
    for _ in range(2):
        peer.fetch_add(0, 5, at, src_qp=2)
        (result,) = peer.hears("ATOMIC_ACKNOWLEDGE 0")
        assert (result.atomic_ack_eth.original, result.bth.dest_qp) == (old, 2)
    peer.read(1, 2 * MTU, src_qp=3)
    peer.hears(*train("READ_RESPONSE", 1, 2))
    with counting(rig.a, duplicate_request=6):
        peer.write(PSNS - 1, b"anew", src_qp=1)
        peer.fetch_add(0, 5, at, src_qp=2)
        peer.to(site.end()).read(1, 8)
        peer.read(1, 8, qkey=QKEY + 1)
        peer.hears_nothing()
        peer.read(2, MTU, MTU, src_qp=3)
        peer.fetch_add(0, 5, at, src_qp=2)
        (again,) = peer.hears_only("READ_RESPONSE_ONLY 2")
    assert (again.bth.dest_qp, again.payload) == (3, bytes(end.data[MTU : 2 * MTU]))
    end.holds((0, b"once"), (at, word(old + 5)))


@rd_case(alike=False)
def test_a_read_is_answered_even_if_its_qp_is_reset(rig, site):
    end, peer = site.raw(site.end(300 * MTU), psn=0)
    peer.read(0, 300 * MTU)
    first = peer.hears("READ_RESPONSE_FIRST 0")
    end.qp.modify(QpState.RESET)
    assert payloads([*first, *peer.drain()]) == bytes(end.data)
