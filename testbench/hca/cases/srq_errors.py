"""Shared receive queues when things fail or go away."""

from itertools import product

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause, QpState, WcStatus, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.services import (
    OK,
    RC,
    UC,
    UD,
    completes,
    datagram,
    feed,
    message,
    unanswered,
)
from verbena.testbench.hca.cases.srq import ROOM, sharers, supply, takes_receive
from verbena.testbench.hca.cases.support import FLUSHED, MTU, counting, events, row

LAST_WQE = verbs.EventType.QP_LAST_WQE_REACHED


def is_flushing(end):
    return end.node.driver.command(registers.Command.QUERY_QP, registers.QP, qpn=end.qp.qp_num)["draining"]


def lets_go(rig, end, cause=None):
    """The QP is in ERR and has raised LAST_WQE once, after QP_FAILED if there is a `cause`."""
    rig.tb.run_until(lambda: not is_flushing(end))
    rig.tb.run(rig.quiet_ns)
    *failure, last = iter(rig.a.get_async_event, None)
    assert (last.event_type, last.qp_num) == (LAST_WQE, end.qp.qp_num)
    assert [(event.qp_num, event.cause) for event in failure] == ([(end.qp.qp_num, cause)] if cause else [])
    assert end.qp.query().qp_state is QpState.ERR


@case
def a_shared_receive_is_checked_in_the_srqs_pd_and_a_write_in_the_qps(rig):
    home, _ = sharers(rig, RC)
    end, peer = rig.raw(srq=home.srq, pd=verbs.PD(rig.a))
    supply(home, range(2))
    takes_receive(home, peer, 0, 0)
    feed(peer, message(peer, "WRITE", 1, b"own", imm=1))
    completes(end, (1, OK))
    end.receive(wr_id=2)
    feed(peer, [datagram(peer, b"refused", 2)])
    peer.hears("NAK REMOTE_OPERATION 2")
    completes(end, (2, WcStatus.LOC_PROT_ERR))
    lets_go(rig, end, Cause.REMOTE_OPERATION)
    end.holds((0, b"own"))

    end, peer = rig.raw(srq=home.srq, pd=verbs.PD(rig.a))
    peer.write(0, b"refused", va=home.mr.addr, rkey=home.mr.rkey)
    peer.hears("NAK REMOTE_ACCESS 0")
    lets_go(rig, end, Cause.REMOTE_ACCESS)
    home.untouched()


@case
def in_err_a_qp_flushes_only_the_receive_that_it_holds(rig):
    for kind, holding in ((RC, True), (UC, True), (RC, False), (UD, False)):
        home, peer, other = sharers(rig, kind, RC)
        supply(home, range(3))
        with row((kind.name, holding)), counting(rig.a, resp_cqe_flush_error=holding):
            if holding:
                unanswered(peer, message(peer, "SEND", 0, home.data[: MTU + 1])[:1])
            home.qp.modify(QpState.ERR)
            rig.tb.run_until(lambda: rig.a.irq)
            assert home.cq.pending == holding, "LAST_WQE comes before the last completion"
            completes(home, *[(0, FLUSHED)] * holding)
            lets_go(rig, home)
            supply(home, [3])
            home.send(0, wr_id=9)
            completes(home, (9, FLUSHED))
            takes_receive(home, other, 0, int(holding))
            assert not events(rig.a)


@case
def a_bad_shared_receive_fails_the_qp_that_took_it_and_no_other(rig):
    def short(home):
        home.receive(3, wr_id=9)

    def refused(home):
        home.srq.post_recv(verbs.RecvWR([verbs.SGE(home.mr.addr, 9, home.mr.lkey ^ 1 << 31)], wr_id=9))

    def unreadable(home):
        home.srq.dma.fail(0, 64)
        home.receive(wr_id=9)

    for post, status, nak, cause in (
        (short, WcStatus.LOC_LEN_ERR, "INVALID_REQUEST", Cause.INVALID_REQUEST),
        (refused, WcStatus.LOC_PROT_ERR, "REMOTE_OPERATION", Cause.REMOTE_OPERATION),
        (unreadable, WcStatus.GENERAL_ERR, "REMOTE_OPERATION", Cause.REMOTE_OPERATION),
    ):
        home, peer, other = sharers(rig, RC, RC)
        with row(post.__name__):
            post(home)
            supply(home, range(2))
            feed(peer, [datagram(peer, b"data")])
            peer.hears(f"NAK {nak} 0")
            completes(home, (9, status))
            lets_go(rig, home, cause)
            takes_receive(home, other, 0, 0)


@case
def an_overrun_on_uc_or_ud_uses_up_one_shared_receive_and_fails_no_qp(rig):
    home, *peers = sharers(rig, UC, UD)
    for peer in peers:
        home.receive(3, wr_id=9)
        feed(peer, message(peer, "SEND", 0, bytes(4 if peer.end.qp_type is UD else 3 * MTU)))
        completes(peer.end, (9, WcStatus.LOC_LEN_ERR))
    supply(home, [0])
    takes_receive(home, peers[0], 0, 0)
    assert not events(rig.a)


@case(cocotb=NARROW)
def a_refused_packet_inside_a_message_flushes_the_receive_that_it_held(rig):
    home, peer, other = sharers(rig, RC, RC)
    supply(home, range(2))
    feed(peer, [message(peer, "SEND", 0, home.data[: MTU + 1])[0], peer.writing(1)])
    peer.hears("NAK INVALID_REQUEST 1")
    completes(home, (0, FLUSHED))
    lets_go(rig, home, Cause.INVALID_REQUEST)
    takes_receive(home, other, 0, 1)


@case
def receives_taken_by_packets_behind_a_failure_are_flushed_and_the_rest_stay(rig):
    """How many were taken depends on timing."""
    home, peer, other = sharers(rig, RC, UC)
    home.receive(3, wr_id=99)
    supply(home, range(12))
    feed(peer, [datagram(peer, b"data", psn) for psn in range(12)])
    peer.hears_only("NAK INVALID_REQUEST 0")
    lets_go(rig, home, Cause.INVALID_REQUEST)
    taken = home.cq.pending - 1
    completes(home, (99, WcStatus.LOC_LEN_ERR), *((number, FLUSHED) for number in range(taken)))
    for number in range(taken, 12):
        takes_receive(home, other, 0, number)


@case(presets=["responder"])
def last_wqe_follows_the_last_receive_at_whatever_moment_the_qp_is_failed(rig):
    """The flush must not overtake a packet that the responder took up just before.

    The timers start it, and they come round soonest in the build with the fewest QPs.
    """
    home, peer = sharers(rig, UC, max_wr=64)
    frames = [datagram(peer).encode()] * 40
    for _ in range(24):
        home.srq.post_recv([verbs.RecvWR()] * home.srq.rq.room)
        feed(peer, frames)
        rig.tb.run(rig.cycles_ns(rig.random.randrange(200)))
        home.qp.modify(QpState.ERR)
        rig.tb.run_until(lambda: rig.a.irq)
        home.cq.poll()
        assert events(rig.a) == [(LAST_WQE, home.qp.qp_num)]
        peer.hears_nothing()
        assert not home.cq.pending
        home.qp.modify(QpState.RESET)
        peer.connect()


@case
def no_shared_receive_is_lost_when_qps_are_destroyed_under_traffic(rig):
    srq, cq = verbs.SRQ(verbs.PD(rig.b), 64), verbs.CQ(rig.b, 64)
    assert rig.wire

    def start(kind, messages, length):
        a, b = rig.end(rig.a, depth=64, qp_type=kind), rig.end(rig.b, cq=cq, qp_type=kind, srq=srq)
        rig.join(a, b, path_mtu=MTU)
        a.qp.post_send([a.wr(WrOpcode.SEND, length)] * messages)
        return a, b

    home = rig.end(rig.b, 64 * ROOM, srq=srq)
    supply(home, range(64))
    for kind in (RC, UC, RC, UC):
        before, (a, b) = cq.pending, start(kind, 12, ROOM)
        rig.tb.run_until(lambda before=before: cq.pending > before)
        b.qp.close()
        a.qp.close()
    rig.tb.run(rig.quiet_ns)
    done = cq.poll()
    assert {wc.status for wc in done} <= {OK, FLUSHED}
    a, b = start(RC, 64 - len(done), 1)
    done += b.succeed(64 - len(done))
    assert sorted(wc.wr_id for wc in done) == list(range(64))


@case
def a_destroyed_srq_has_no_receives_and_a_new_one_starts_empty_and_disarmed(rig):
    def set_srq(valid):
        ring = {"size_log": srq.rq.log, "ring": srq.dma.bus_address()}
        rig.a.driver.command(registers.Command.SET_SRQ, registers.SRQ, srqn=srq.handle, valid=valid, **ring)

    home, holder, peer = sharers(rig, RC, RC)
    srq, data = home.srq, rig.noise(MTU + 1)
    first, last = message(holder, "SEND", 0, data)
    supply(home, range(4))
    unanswered(holder, [first])
    srq.modify(srq_limit=16)
    set_srq(0)
    with counting(rig.a, bad_doorbell=1):
        srq.rq.ring()
        feed(peer, [datagram(peer, b"none"), last])
        peer.hears_only("RNR 0")
    completes(home, (0, OK))
    home.holds((0, data))

    set_srq(1)
    feed(peer, [datagram(peer, b"none")])
    peer.hears_only("RNR 0")
    rig.a.driver.write(registers.SRQ_DOORBELL, srqn=srq.handle, index=1)
    feed(peer, [datagram(peer, b"slot 0", ack_req=1)])
    peer.hears_only("ACK 0")
    home.holds((0, b"slot 0"))
    assert not events(rig.a)


@case
def only_its_own_context_rings_an_srq_and_by_no_more_than_its_size(rig):
    context = rig.a.open_context()
    srq = verbs.SRQ(verbs.PD(context), 16)
    end, peer = rig.raw(context=context, srq=srq)
    own = context.index
    bells = [(page, srq.handle, 1) for page in (0, own + 1, own ^ 64)]
    bells += [(own, srq.handle ^ 1, 1), (own, srq.handle + rig.params.srqs, 1)]
    bells += [(own, srq.handle, 17), (own, srq.handle, 0xFFFF)]
    with counting(rig.a, bad_doorbell=len(bells) + 1):
        for page, srqn, index in bells:
            rig.a.driver.write(registers.SRQ_DOORBELL, context=page, srqn=srqn, index=index)
        rig.a.driver.ring(registers.RECV_DOORBELL, end.qp.qp_num, 1, context=own)
        feed(peer, [datagram(peer)])
        peer.hears_only("RNR 0")
        supply(end, range(16))
        takes_receive(end, peer, 0, 0)


@case(presets=NARROW)
def no_context_can_ring_an_srq_that_was_never_made_whatever_its_entry_held_at_power_up(rig):
    bells = list(product(range(registers.CONTEXTS), range(min(rig.params.srqs, 16))))
    with counting(rig.a, bad_doorbell=len(bells)):
        for page, srqn in bells:
            rig.a.driver.write(registers.SRQ_DOORBELL, context=page, srqn=srqn, index=1)
        rig.tb.run(rig.quiet_ns + rig.cycles_ns(16 * len(bells)))
