"""What a hostile peer or process, or a failing bus, has been seen to bring about."""

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.headers import ETH, EtherType
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.spec.rings import MAX_READ_DEPTH
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.bus_errors import paged
from verbena.testbench.hca.cases.ethernet.support import classify
from verbena.testbench.hca.cases.events import notified
from verbena.testbench.hca.cases.raw import ethernet, steered, takes
from verbena.testbench.hca.cases.refusals import PSN
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    PAGE,
    counting,
    events,
    has_failed,
    hold,
    raw_bystander,
    release,
    respond,
    row,
    state,
    stock,
)

QUICK_BUS = {"latency_ns": 100, "stall": 0, "reorder": False}


def restarted(end, peer, **attrs):
    end.qp.modify(QpState.RESET)
    peer.wire.received.clear()
    peer.connect(PSN, path_mtu=MTU, **attrs)


@case(presets=NARROW)
def a_cq_whose_doorbell_returns_entries_that_it_never_had_is_full(rig):
    with raw_bystander(rig), counting(rig.a, cq_overflow=1, bad_doorbell=0):
        end, peer = rig.raw()
        rig.a.driver.write(registers.CQ_ARM_SOLICITED, cqn=end.cq.handle, index=1)
        assert not notified(rig)
        rig.a.driver.write(registers.CQ_ARM, cqn=end.cq.handle, index=2)
        assert notified(rig) == [end.cq]
        end.write(0)
        peer.hears("WRITE_ONLY 0")
        peer.ack(0)
        has_failed(rig, end, Cause.CQ_ERROR)
    assert not end.cq.pending


@case(presets=NARROW, bus=QUICK_BUS)
def requests_behind_a_write_that_fails_are_not_acknowledged(rig):
    """They may reach their own buffers."""
    end, peer = paged(rig)
    end.mr.dma.fail(0, 64)
    for gap in range(0, 200, 8):
        with row(f"{gap} cycles apart"):
            peer.write(PSN, b"lost")
            rig.tb.run(rig.cycles_ns(gap))
            peer.write(PSN + 1, b"late", at=PAGE)
            peer.hears_only(f"NAK REMOTE_OPERATION {PSN}")
            has_failed(rig, end, Cause.REMOTE_OPERATION)
        restarted(end, peer)


@case(presets=NARROW, bus=QUICK_BUS)
def a_read_behind_one_whose_data_cannot_be_stored_is_flushed(rig):
    end, peer = paged(rig)
    end.mr.dma.fail(0, 64)
    for gap in range(0, 200, 8):
        with row(f"{gap} cycles apart"):
            end.read(4)
            end.read(4, at=PAGE)
            peer.hears(f"READ_REQUEST {PSN}", f"READ_REQUEST {PSN + 1}")
            respond(peer, PSN, b"lost")
            rig.tb.run(rig.cycles_ns(gap))
            respond(peer, PSN + 1, b"late")
            assert end.statuses(2) == [WcStatus.GENERAL_ERR, FLUSHED]
        restarted(end, peer)


@case(presets=NARROW, bus=QUICK_BUS)
def a_qp_that_fails_for_two_reasons_at_once_raises_one_event(rig):
    end, peer = rig.raw(size=MTU, depth=64, psn=PSN)
    end.cq.ring.dma.fail()
    for gap in range(0, 120, 3):
        stock(end)
        peer.send(Op.SEND_ONLY, PSN)
        rig.tb.run(rig.cycles_ns(gap))
        peer.send(Op.SEND_LAST, PSN + 1, payload=b"out of order")
        peer.drain()
        with row(f"{gap} cycles apart"):
            (event,) = iter(rig.a.get_async_event, None)
            assert event.cause in (Cause.CQ_ERROR, Cause.INVALID_REQUEST)
            assert end.qp.query().cause is event.cause
        restarted(end, peer)


@case(presets=NARROW, bus={"latency_ns": 100, "write_latency_ns": 20_000}, tick=16)
def the_ack_timeout_may_fire_in_a_qp_that_is_bound_for_error(rig):
    """The refusal waits behind another QP's slow write."""
    other, its_peer = rig.raw()
    end, peer = rig.raw(timeout=3)
    end.write(0)
    peer.hears("WRITE_ONLY 0")
    its_peer.write(0, b"slow")
    peer.write(0, b"refused", rkey=0)
    assert end.statuses() == [FLUSHED]
    has_failed(rig, end, Cause.REMOTE_ACCESS)
    other.holds((0, b"slow"))


@case(presets=NARROW, bus=QUICK_BUS)
def a_bad_packet_for_a_qp_that_is_just_failing_counts_once(rig):
    end, peer = rig.raw(psn=PSN)
    for gap in range(0, 120, 3):
        before = rig.a.counters("rx_bad_header", "rx_unknown_qp")
        peer.send(Op.SEND_LAST, PSN)
        rig.tb.run(rig.cycles_ns(gap))
        peer.send(Op.SEND_ONLY, PSN, tver=1)
        peer.hears_only(f"NAK INVALID_REQUEST {PSN}")
        assert sum(rig.a.counters(*before).values()) == sum(before.values()) + 1
        restarted(end, peer)


@case(presets=NARROW)
def a_first_request_that_takes_a_receive_from_an_srq_establishes_its_qp_once(rig):
    end, peer = rig.raw(srq=verbs.SRQ(verbs.PD(rig.a)), state=QpState.RTR)
    stock(end, 2)
    peer.send(Op.SEND_ONLY, 0)
    peer.send(Op.SEND_ONLY, 1)
    end.succeed(2)
    assert events(rig.a) == [(verbs.EventType.COMM_EST, end.qp.qp_num)]


@case(presets=NARROW, model=False, watched=False)
def an_ack_counts_for_a_request_that_is_still_in_the_transmit_buffer(rig):
    end, peer = rig.raw()
    hold(rig.a, 0)
    end.write(100)
    peer.hears_nothing()
    peer.ack(0)
    end.succeed()
    release(rig.a)
    end.write(0)
    assert peer.hears_only("WRITE_ONLY 0", "WRITE_ONLY 1")[0].payload == bytes(end.data[:100])


@case(presets=NARROW, model=False, watched=False)
def more_duplicate_reads_than_the_reply_ring_holds_get_only_bytes_that_were_asked_for(rig):
    """Some go unanswered, or are answered twice."""
    count = 6 * MAX_READ_DEPTH
    with raw_bystander(rig):
        end, peer = rig.raw(psn=count)
        hold(rig.a, 0)
        for psn in range(count):
            peer.read(psn, 8, at=8 * psn)
        peer.hears_nothing()
        release(rig.a)
        answers = peer.drain()
        assert answers
        for answer in answers:
            assert answer.payload == bytes(end.data[8 * answer.bth.psn :][:8])
        peer.write(count, b"after")
        peer.hears_only(f"ACK {count}")
        assert state(end) is QpState.RTS


@case(bus=QUICK_BUS, model=False, watched=False)
def an_invalidation_that_races_a_renewal_spares_the_new_key(rig):
    """The scoreboard cannot tell whether the old key was still there."""
    end, peer = rig.raw(size=MTU, psn=PSN)
    mr, outcomes = verbs.MR(end.pd, MTU, invalidatable=True), set()
    for gap in range(120 if rig.params.narrow else 80):
        stock(end)
        peer.send(Op.SEND_ONLY_INVALIDATE, PSN, rkey=mr.rkey)
        rig.tb.run(rig.cycles_ns(gap))
        mr.renew()
        outcomes.update(end.statuses())
        rig.tb.run(rig.cycles_ns(100))
        restarted(end, peer)
        with row(f"{gap} cycles later"):
            peer.write(PSN, b"new", va=mr.addr, rkey=mr.rkey)
            peer.hears(f"ACK {PSN}")
        restarted(end, peer)
    assert WcStatus.SUCCESS in outcomes


@case(presets=NARROW, infiniband=False)
def a_raw_frame_that_ends_before_its_priority_arrives_whole_in_some_lane(rig):
    """The RTL takes the DSCP from bytes that are not the frame's, and the model from zeros."""
    classify(rig.a, lanes=dict.fromkeys(range(1, 8), 1), lossless=())
    _, peer = steered(rig)
    header = ethernet(rig, ETH.size - 2) + EtherType.IPV4.to_bytes(2)
    for runt in (header, header + b"\x45") * 3:
        takes(peer, [runt])
