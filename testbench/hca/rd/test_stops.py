"""The driver drains or stops a QP or an EEC that is sending."""

from verbena.models.spec.codes import QpState
from verbena.models.spec.opcodes import Nak
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    hold,
    release,
    row,
    train,
)
from verbena.testbench.hca.ends import QKEY, gist
from verbena.testbench.hca.rd.case import rd_case
from verbena.testbench.hca.rd.steps import (
    NO_EEC,
    abandon,
    can_send,
    names,
    sibling,
)


@rd_case
def test_in_sqd_a_qp_finishes_the_work_that_has_claimed_its_eec(rig, site):
    drains(rig, site, "qp")


@rd_case
def test_in_sqd_an_eec_finishes_only_the_message_under_way(rig, site):
    drains(rig, site, "eec")


def drains(rig, site, kind):
    end, peer = site.raw(psn=0)
    other, part = sibling(site, peer), end.qp if kind == "qp" else peer.eec
    finishing = [other, end] if kind == "qp" else [other]
    other.write(8)
    peer.hears("WRITE_ONLY 0")
    end.write(8)
    end.write(8)
    peer.hears_nothing()
    part.modify(QpState.SQD)
    peer.to(other).nak(0, Nak.PSN_SEQUENCE)
    for psn, sender in enumerate(finishing):
        peer.hears_only(f"WRITE_ONLY {psn}")
        assert part.query().sq_draining
        assert rig.a.get_async_event() is None
        peer.to(sender).ack(psn)
        sender.succeed()
    peer.hears_nothing()
    number = {f"{kind}_num": getattr(part, f"{kind}_num")}
    assert rig.a.get_async_event() == verbs.AsyncEvent(event_type=verbs.EventType.SQ_DRAINED, **number)
    part.modify(QpState.RTS)
    peer.hears(f"WRITE_ONLY {len(finishing)}")
    peer.ack(len(finishing))
    end.succeed()


@rd_case
def test_an_eec_in_sqd_has_drained_only_after_its_resync(rig, site):
    end, peer = site.raw(psn=0)
    end.write(8)
    peer.hears("WRITE_ONLY 0")
    peer.eec.modify(QpState.SQD)
    peer.nak(0, Nak.REMOTE_ACCESS)
    peer.hears_only("RESYNC 1")
    assert peer.eec.query().sq_draining
    peer.ack(1)
    peer.hears_nothing()
    assert not peer.eec.query().sq_draining


@rd_case
def test_a_qp_that_the_driver_stops_is_followed_by_a_resync_only_if_it_had_the_eec(rig, site):
    for target in (QpState.ERR, QpState.RESET):
        with row(target.name):
            end, peer = site.raw(psn=0)
            waiting, last = sibling(site, peer), sibling(site, peer)
            end.send(2 * MTU)
            peer.hears(*train("SEND", 0, 2))
            peer.rnr(0, 0)
            for each in (waiting, last):
                each.write(8)
                peer.hears_nothing()
            waiting.qp.modify(target)
            peer.hears_nothing()
            end.qp.modify(target)
            (resync,) = peer.hears_only("RESYNC 2")
            assert names(resync) == (peer.EECN, peer.QPN, end.qp.qp_num, QKEY)
            if target is QpState.ERR:
                assert end.statuses() == waiting.statuses() == [FLUSHED]
            end.qp.close()
            peer.ack(2)
            peer.hears("WRITE_ONLY 3")
            peer.to(last).ack(3)
            last.succeed()


@rd_case
def test_an_eec_that_the_driver_stops_fails_its_message_and_its_claims_even_with_no_timeout(rig, site):
    for target in (QpState.ERR, QpState.RESET):
        with row(target.name):
            end, peer = site.raw(psn=0)
            waiting = sibling(site, peer)
            end.write(8)
            peer.hears("WRITE_ONLY 0")
            waiting.write(8)
            peer.hears_nothing()
            peer.eec.modify(target)
            assert end.statuses() == waiting.statuses() == [NO_EEC]
            peer.hears_nothing()
            peer.eec.modify(QpState.RESET)
            peer.connect(psn=70)
            end.resume()
            can_send(end, peer, 70)


@rd_case
def test_an_eec_that_is_reset_forgets_its_resync(rig, site):
    end, peer = site.raw(psn=0)
    abandon(end, peer, 0)
    peer.eec.modify(QpState.RESET)
    peer.connect(psn=70)
    can_send(end, peer, 70)


@rd_case
def test_a_packet_that_waits_in_its_lane_never_leaves_once_its_eec_is_reset(rig, site):
    end, peer = site.raw(psn=0)
    hold(rig.a, 0)
    end.write(8)
    peer.hears_nothing()
    peer.eec.modify(QpState.RESET)
    release(rig.a)
    assert end.statuses() == [NO_EEC]
    peer.hears_nothing()


@rd_case(alike=False)
def test_half_a_message_draws_a_resync_even_if_all_that_was_sent_is_acknowledged(rig, site):
    end, peer = site.raw(site.end(200 * MTU), psn=0)
    end.write(200 * MTU)
    sent = peer.hears("WRITE_FIRST 0")
    hold(rig.a, 0)
    last = [*sent, *peer.drain()][-1].bth.psn
    peer.ack(last)
    peer.hears_nothing()
    end.qp.modify(QpState.ERR)
    release(rig.a)
    (resync,) = peer.drain()
    assert (resync.opcode.name, last < resync.bth.psn <= 200) == ("RD_RESYNC", True)


@rd_case(alike=False, bus={"latency_ns": 16, "stall": 0})
def test_a_resync_is_beyond_all_that_was_sent_whenever_the_qp_stops(rig, site):
    end, peer = site.raw(site.end(20 * MTU), psn=0)
    psn = 0
    for cycles in range(0, 300, 12):
        with row(cycles):
            end.write(20 * MTU)
            rig.tb.run(rig.cycles_ns(cycles))
            end.qp.modify(QpState.RESET)
            if sent := peer.drain():
                *data, resync = sent
                assert list(map(gist, data)) == train("WRITE", psn, 20)[: len(data)]
                assert (resync.opcode.name, resync.bth.psn >= psn + len(data)) == ("RD_RESYNC", True)
                peer.ack(resync.bth.psn)
                psn = resync.bth.psn + 1
            end.bring_up(QpState.RTS)
