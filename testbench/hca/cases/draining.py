"""The state SQD."""

from dataclasses import replace

from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.sim.verbs.addresses import mac_number
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.credits import limited
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    READ,
    SLOW_WRITES,
    WRITE,
    counting,
    events,
    has_failed,
    hold,
    payloads,
    release,
    respond,
    stock,
    train,
)

RTS, SQD = QpState.RTS, QpState.SQD


def is_draining(end, peer):
    peer.hears_nothing()
    attr = end.qp.query()
    assert (attr.qp_state, attr.sq_draining, events(end.node)) == (SQD, True, [])


def drains(rig, end, completions=0):
    """The event comes, and not before so many completions are in memory."""
    rig.tb.run_until(lambda: end.node.irq)
    assert end.cq.pending == completions
    assert events(end.node) == [(verbs.EventType.SQ_DRAINED, end.qp.qp_num)]
    attr = end.qp.query()
    assert (attr.qp_state, attr.sq_draining) == (SQD, False)
    end.succeed(completions)


@case
def an_idle_qp_drains_at_once_and_once_only_and_goes_on_responding(rig):
    end, peer = rig.raw()
    for psn in range(2):
        end.qp.modify(SQD)
        drains(rig, end)
        end.write(4)
        end.qp.modify(SQD)
        stock(end)
        peer.send(Op.SEND_ONLY, psn, ack_req=1)
        peer.hears_only(f"ACK {psn}")
        end.succeed()
        assert not events(rig.a)
        end.qp.modify(RTS)
        peer.hears(f"WRITE_ONLY {psn}")
        peer.ack(psn)
        end.succeed()


@case(cocotb=NARROW, bus=SLOW_WRITES)
def a_message_that_has_started_is_finished_in_sqd_and_the_next_waits_for_rts(rig):
    """A probe holds the first one in mid-message."""
    end, peer = limited(rig, 0)
    end.send(3 * MTU)
    end.write(4)
    peer.hears("SEND_FIRST 1")
    end.qp.modify(SQD)
    peer.ack(1)
    assert payloads(peer.hears("SEND_MIDDLE 2", "SEND_LAST 3")) == bytes(end.data[MTU : 3 * MTU])
    is_draining(end, peer)
    peer.ack(3)
    drains(rig, end, 1)
    end.qp.modify(RTS)
    peer.hears("WRITE_ONLY 4")


@case
def a_long_message_streams_on_through_a_move_to_sqd(rig):
    packets = 2 * rig.params.beat_bytes + 16
    end, peer = rig.raw(size=4096 * packets)
    end.qp.post_send([end.wr(WRITE, len(end.data))] * 2)
    first = peer.hears("WRITE_FIRST 0")
    end.qp.modify(SQD)
    assert payloads(first + peer.hears(*train("WRITE", 0, packets)[1:])) == bytes(end.data)
    is_draining(end, peer)
    peer.ack(packets - 1)
    drains(rig, end, 1)


@case(presets=NARROW)
def retries_of_every_kind_go_on_in_sqd_and_start_nothing_new(rig):
    end, peer = rig.raw(timeout=4, max_rd_atomic=1)
    end.send(4, send_flags=0)
    end.read(4, send_flags=0)
    end.read(4)
    started = ["SEND_ONLY 0", "READ_REQUEST 1"]
    peer.hears_only(*started)
    end.qp.modify(SQD)
    with counting(
        rig.a, packet_seq_err=1, rnr_nak_retry_err=1, local_ack_timeout_err=1, retransmitted_pkts=6
    ):
        peer.nak(0, Nak.PSN_SEQUENCE)
        peer.hears(*started)
        peer.rnr(0, 1)
        peer.hears(*started * 2)
        is_draining(end, peer)
        respond(peer, 1, b"data")
        drains(rig, end)
    peer.hears_nothing()
    end.holds((0, b"data"))


@case(presets=NARROW)
def a_move_to_sqd_during_an_rnr_wait_still_resends_all_that_had_started(rig):
    end, peer = rig.raw()
    for _ in range(3):
        end.send(4)
    peer.hears("SEND_ONLY 0", "SEND_ONLY 1", "SEND_ONLY 2")
    peer.rnr(1, 5)
    peer.hears_nothing()
    end.qp.modify(SQD)
    end.send(4)
    peer.hears_only("SEND_ONLY 1", "SEND_ONLY 2")
    peer.ack(2)
    drains(rig, end, 3)


def draining(rig):
    """A QP in SQD with one WRITE outstanding and one that has not started."""
    end, peer = rig.raw()
    end.write(4)
    peer.hears("WRITE_ONLY 0")
    end.qp.modify(SQD)
    end.write(4)
    is_draining(end, peer)
    return end, peer


@case
def a_qp_that_leaves_sqd_before_it_has_drained_raises_no_event(rig):
    end, peer = draining(rig)
    end.qp.modify(RTS)
    peer.hears("WRITE_ONLY 1")
    peer.ack(1)
    end.succeed(2)

    end, peer = draining(rig)
    end.qp.modify(QpState.ERR)
    assert end.statuses(2) == [FLUSHED, FLUSHED]

    end, peer = draining(rig)
    peer.nak(0, Nak.REMOTE_ACCESS)
    assert end.statuses(2) == [WcStatus.REM_ACCESS_ERR, FLUSHED]
    has_failed(rig, end, Cause.SEND_ERROR)
    peer.hears_nothing()
    assert not events(rig.a)


@case
def a_second_drain_waits_for_what_started_between_the_two(rig):
    end, peer = draining(rig)
    end.qp.modify(RTS)
    peer.hears("WRITE_ONLY 1")
    end.qp.modify(SQD)
    end.qp.modify(SQD)
    peer.ack(0)
    is_draining(end, peer)
    peer.ack(1)
    drains(rig, end, 2)


@case(infiniband=False)
def a_drained_qp_may_take_another_path_and_lane(rig):
    end, peer = draining(rig)
    peer.ack(0)
    drains(rig, end, 1)
    old_way = peer.writing(0, b"old")
    peer.use_gid(rig.a.add_gid("fd00::1", vlan=9))
    path = replace(peer.path, dmac="02:00:00:00:77:77", hop_limit=3)
    end.qp.modify(SQD, ah_attr=path, dest_qp_num=0x777, lane=1)
    hold(rig.a, 1)
    end.qp.modify(RTS)
    peer.hears_nothing()
    hold(rig.a, 0)
    (request,) = peer.hears("WRITE_ONLY 1")
    with counting(rig.a, rx_qp_wrong_version=1):
        peer.wire.send(old_way)
        peer.write(0, b"new")
        (ack,) = peer.hears_only("ACK 0")
    release(rig.a)
    for packet in (request, ack):
        way = (packet.eth.dst, packet.vlan.vid, packet.ipv6.hop_limit, packet.bth.dest_qp)
        assert way == (mac_number(path.dmac), 9, 3, 0x777)
    peer.ack(1)
    end.succeed()
    end.holds((0, b"new"))


@case
def a_qp_is_drained_at_any_moment_of_a_lossy_transfer(rig):
    """Once it has drained, the peer has exactly the messages that have completed."""
    size, batch = 700, 8
    a, b = rig.pair(size=10 * batch * size, path_mtu=MTU, timeout=3, max_rd_atomic=2)
    rig.wire.loss = 0.02
    for start in range(0, len(a.data), batch * size):
        places = range(start, start + batch * size, size)
        opcodes = [rig.random.choice([WRITE, READ]) for _ in places]
        a.qp.post_send([a.wr(opcode, size, at, at) for opcode, at in zip(opcodes, places, strict=True)])
        rig.tb.run(rig.random.randrange(4000))
        a.qp.modify(SQD)
        rig.tb.run_until(lambda: rig.a.irq)
        done = a.cq.pending
        rig.tb.run(rig.quiet_ns)
        same = [bytes(a.data[at : at + size]) == bytes(b.data[at : at + size]) for at in places]
        assert same == [True] * done + [False] * (batch - done)
        drains(rig, a, done)
        a.qp.modify(RTS)
        a.succeed(batch - done)
    assert bytes(a.data) == bytes(b.data)
