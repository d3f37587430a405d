"""Packets and work that are still on their way when an EEC changes hands."""

import pytest

from verbena.models.spec.codes import QpState, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    READ,
    WIDE,
    WRITE,
    hold,
    push,
    release,
    respond,
    row,
    train,
)
from verbena.testbench.hca.ends import gist
from verbena.testbench.hca.rd.case import rd_case
from verbena.testbench.hca.rd.steps import abandon, can_send, sibling

pytestmark = pytest.mark.thorough
FAST = {"latency_ns": 4, "stall": 0, "reorder": False}


def strand_a_retry(rig, peer, psn):
    """What was sent from this PSN on is sent again, and waits in its lane. Only the RTL counts it."""
    hold(rig.a, 0)
    peer.nak(psn, Nak.PSN_SEQUENCE)
    peer.hears_nothing()


@rd_case(alike=False)
def test_a_retry_of_a_completed_message_never_enters_the_eecs_next_connection(rig, site):
    end, peer = site.raw(psn=0)
    end.send(8)
    peer.hears("SEND_ONLY 0")
    strand_a_retry(rig, peer, 0)
    peer.ack(0)
    end.succeed()
    peer.eec.modify(QpState.RESET)
    peer.connect(psn=0)
    release(rig.a)
    peer.hears_nothing()
    can_send(end, peer, 0)


@rd_case(alike=False)
def test_a_retry_of_a_completed_resync_never_takes_the_psn_of_the_next_message(rig, site):
    """Both are the first entries of their rings."""
    end, peer = site.raw(psn=0)
    other = sibling(site, peer)
    abandon(end, peer, 0)
    strand_a_retry(rig, peer, 1)
    other.write(8)
    peer.ack(1)
    peer.hears_nothing()
    release(rig.a)
    peer.hears_only("WRITE_ONLY 2")
    peer.to(other).ack(2)
    other.succeed()


@rd_case(alike=False, bus=FAST)
def test_a_retry_of_a_completed_message_never_takes_the_path_of_the_next(rig, site):
    end, first = site.raw(site.end(8 * MTU), psn=0)
    _, second = site.raw(end, psn=5000, dest_qp_num=first.EECN + 1)
    for cycles in range(100):
        with row(cycles):
            end.write(8 * MTU, eec=first.eec)
            end.write(8, eec=second.eec)
            first.hears(*train("WRITE", 8 * cycles, 8))
            strand_a_retry(rig, first, 8 * cycles)
            first.ack(8 * cycles + 7)
            rig.tb.run(rig.cycles_ns(cycles))
            release(rig.a)
            by_second = [gist(each) for each in first.drain() if each.rdeth.ee_context != first.EECN]
            assert by_second == [f"WRITE_ONLY {5000 + cycles}"]
            second.ack(5000 + cycles)
            end.succeed(2)


@rd_case(alike=False, bus=FAST)
def test_a_resync_is_beyond_all_that_was_sent_when_the_qp_stops_in_a_burst(rig, site):
    """A list slows the requester, so at 512 bits a burst's first packet leaves before its last is issued."""
    end, peer = site.raw(site.end(16 * MTU, options=WIDE), psn=0)
    sges = [*(end.mr.sge(at, 1) for at in range(3)), end.mr.sge(3)]
    psn, cut_short = 0, 0
    for cycles in range(0, 300, 5):
        with row(cycles):
            end.qp.post_send(end.listed(WRITE, sges))
            rig.tb.run(rig.cycles_ns(cycles))
            end.qp.modify(QpState.ERR)
            if sent := peer.drain():
                *data, resync = sent
                assert list(map(gist, data)) == train("WRITE", psn, 16)[: len(data)]
                assert (resync.opcode.name, resync.bth.psn >= psn + len(data)) == ("RD_RESYNC", True)
                peer.ack(resync.bth.psn)
                psn, cut_short = resync.bth.psn + 1, cut_short + (0 < len(data) < 16)
            end.qp.modify(QpState.RESET)
            end.bring_up(QpState.RTS)
    assert cut_short or rig.a.engine == "model"


@rd_case
def test_a_faulty_wqe_behind_an_abandoned_message_does_not_move_its_resync(rig, site):
    end, peer = site.raw(psn=0)
    end.write(8)
    push(end, opcode=0xFF)
    peer.hears_only("WRITE_ONLY 0")
    peer.nak(0, Nak.REMOTE_ACCESS)
    assert end.statuses(2) == [WcStatus.REM_ACCESS_ERR, FLUSHED]
    peer.hears_only("RESYNC 1")
    peer.ack(1)
    end.resume()
    end.write(8)
    push(end, opcode=0xFF)
    peer.hears_only("WRITE_ONLY 2")
    peer.ack(2)
    assert end.statuses(2) == [WcStatus.SUCCESS, WcStatus.LOC_QP_OP_ERR]
    end.resume()
    can_send(end, peer, 3)


@rd_case
def test_work_behind_a_read_that_cannot_be_stored_is_never_sent(rig, site):
    end, peer = site.raw(psn=20)
    end.mr.dma.fail(0, 8)
    end.read(8)
    end.write(0)
    peer.hears("READ_REQUEST 20")
    respond(peer, 20, bytes(8))
    assert end.statuses(2) == [WcStatus.GENERAL_ERR, FLUSHED]
    rig.a.memory.heal()
    end.resume()
    can_send(end, peer, 21)


@rd_case(alike=False)
def test_a_read_stores_nothing_after_a_buffer_that_is_refused(rig, site):
    end, peer = site.raw(site.end(20 * MTU, options=WIDE), psn=0)
    refused = verbs.SGE(end.mr.addr + MTU, MTU, end.mr.lkey ^ 1 << 31)
    end.qp.post_send(end.listed(READ, [end.mr.sge(0, MTU), refused, end.mr.sge(2 * MTU)]))
    peer.hears("READ_REQUEST 0")
    respond(peer, 0, bytes(20 * MTU))
    assert end.statuses() == [WcStatus.LOC_PROT_ERR]
    peer.drain()
    end.holds((0, bytes(MTU)))
    peer.ack(20)
    end.resume()
    end.read(8, 5 * MTU)
    respond(peer, peer.recv().bth.psn, b"the next")
    end.succeed()
    end.holds((5 * MTU, b"the next"))
