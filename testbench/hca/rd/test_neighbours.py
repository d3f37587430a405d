"""What one EEC, QP or lane must not do to another that is in use beside it, or that has its entry next."""

import pytest

from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    hold,
    outcomes,
    payloads,
    release,
    row,
    stock,
    train,
)
from verbena.testbench.hca.rd.case import rd_case
from verbena.testbench.hca.rd.ends import RdPeer
from verbena.testbench.hca.rd.steps import FULL, abandon, can_receive, can_send, starts

pytestmark = pytest.mark.thorough


@rd_case(alike=False, bus={"latency_ns": 4, "stall": 0, "reorder": False})
def test_a_repeated_ack_never_completes_the_message_of_another_eec(rig, site):
    """The two have the same PSNs, and the repeats come as the first lease ends."""
    (first, peer), (second, other) = site.raw(psn=0), site.raw(psn=0)
    for psn in range(24):
        with row(psn):
            for end in (first, second):
                end.write(8)
                peer.hears(f"WRITE_ONLY {psn}")
            rig.tb.run(rig.cycles_ns(psn))
            for _ in range(10):
                peer.ack(psn)
            first.succeed()
            peer.hears_nothing()
            assert not second.cq.pending
            other.ack(psn)
            second.succeed()


@rd_case(alike=False, bus={"latency_ns": 1000, "stall": 0, "reorder": False})
@pytest.mark.parametrize("lane", [0, 1])
def test_no_wqe_is_lost_when_a_qp_leaves_a_busy_lane_and_comes_back(rig, site, lane):
    """At 512 bits the RC QP's message keeps a fetched WQE in the lane until the RD QP is back."""
    end, home = site.raw(psn=0, ah_attr=verbs.AHAttr(dlid=RdPeer.LID, sl=lane))
    _, away = site.raw(end, psn=100, ah_attr=verbs.AHAttr(dlid=RdPeer.LID, sl=1 - lane))
    packets = 2 * rig.params.lane_depth
    rc, _ = rig.raw(size=packets * MTU, psn=5000, path_mtu=MTU, sl=lane)
    can_send(end.aim(home.eec, None, home.QPN), home, 0)
    hold(rig.a, lane)
    end.write(8, eec=away.eec)
    rc.write(packets * MTU)
    end.write(8)
    away.hears("WRITE_ONLY 100")
    end.write(8, eec=away.eec)
    away.hears_nothing()
    release(rig.a)
    home.hears_only(*train("WRITE", 5000, packets))
    away.ack(100)
    home.hears("WRITE_ONLY 1")
    end.write(8, eec=away.eec)
    home.hears_nothing()
    home.ack(1)
    for psn in (101, 102):
        away.hears(f"WRITE_ONLY {psn}")
        away.ack(psn)
    end.succeed(4)


@rd_case(alike=False)
def test_a_read_keeps_its_own_pd_when_a_message_for_another_qp_follows(rig, site):
    """A peer goes on while a READ is being answered if that was a retry, and the first answer has come."""
    packets = 2 * rig.params.lane_depth
    end, peer = site.raw(site.end(packets * MTU), psn=0)
    other = peer.to(site.end())
    hold(rig.a, 0)
    peer.read(0, packets * MTU)
    other.write(packets, b"next")
    peer.hears_nothing()
    release(rig.a)
    *responses, _ = peer.hears_only(*train("READ_RESPONSE", 0, packets), f"ACK {packets}")
    assert payloads(responses) == bytes(end.data)


@rd_case
def test_an_rc_qp_gets_nothing_of_the_rd_qp_whose_number_it_has(rig, site):
    end, peer = site.raw(psn=0)
    starts(peer, 0)
    end.read(8, 2 * MTU)
    peer.hears("READ_REQUEST 0")
    end.qp.close()
    peer.hears("RESYNC 1")
    rc, rc_peer = rig.raw(cq=end.cq, qp_num=end.qp.qp_num, psn=0, path_mtu=MTU)
    stock(rc, 1, 8)
    rc.read(8, 8)
    rc_peer.hears("READ_REQUEST 0")
    peer.send(Op.READ_RESPONSE_ONLY, 0, payload=b"too late")
    peer.ack(1)
    peer.send(Op.SEND_LAST, 1, payload=b"never")
    peer.hears("NAK INVALID_RD_REQUEST 1")
    peer.resync(2)
    peer.hears_only("ACK 2")
    assert not rc.cq.pending
    rc_peer.send(Op.SEND_ONLY, 0, payload=b"its very")
    rc_peer.send(Op.READ_RESPONSE_ONLY, 0, payload=b"own data")
    rc.succeed(2)
    rc.holds((0, b"its veryown data"))
    end.holds((0, FULL))
    can_receive(peer.to(site.end()), 3)


@rd_case(alike=False)
def test_an_rd_qp_gets_nothing_of_the_eec_whose_number_it_has(rig, site):
    """The EEC goes with a receive, a spoiled message, a NAK that waits in its lane and a RESYNC under way."""
    end, peer = site.raw(psn=0)
    abandon(end, peer, 0)
    end.receive(1, wr_id=1)
    hold(rig.a, 0)
    peer.send(Op.SEND_FIRST, 0, payload=FULL)
    peer.hears_nothing()
    peer.eec.close()
    assert outcomes(end, 1) == [(1, FLUSHED)]
    heir, other = site.raw(site.end(options={"qp_num": peer.eec.eec_num}), psn=7)
    release(rig.a)
    peer.ack(1)
    heir.read(8)
    other.hears_only("READ_REQUEST 7")
    other.send(Op.READ_RESPONSE_ONLY, 7, payload=b"own data")
    heir.succeed()
    heir.holds((0, b"own data"))
    can_send(heir, other, 8)
    can_receive(other, 7)
    end.untouched()
