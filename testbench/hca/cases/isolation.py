"""Whatever one QP's owner and peer do, it neither reaches nor holds up another's."""

from verbena.models.spec.codes import QpState, WcStatus
from verbena.models.spec.opcodes import Operation as Op
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import ADD, FLUSHED, READ, SEND, hold, push, release

unwatched = {"presets": NARROW, "model": False, "watched": False}
"""Only the RTL gives a faulty WQE a PSN, which a peer can answer while the fault waits in a held lane."""


@case(**unwatched)
def an_answer_to_an_atomic_of_the_wrong_length_brings_no_other_bytes(rig):
    end, peer = rig.raw(lane=1)
    hold(rig.a, 1)
    push(end, opcode=ADD, address=end.mr.addr, length=4096, lkey=end.mr.lkey)
    peer.hears_nothing()
    peer.atomic_ack(0, 5)
    assert end.statuses() == [WcStatus.BAD_RESP_ERR]
    end.untouched()


@case(**unwatched)
def an_answer_to_a_listed_read_in_a_narrow_ring_reads_nothing_beyond_the_ring(rig):
    end, peer = rig.raw(lane=1, depth=64)
    end.qp.post_send([end.wr(SEND, 0)] * 40)
    peer.drain()
    peer.ack(39)
    end.succeed(40)
    hold(rig.a, 1)
    push(end, opcode=READ, listed=1, length=8)
    peer.hears_nothing()
    peer.send(Op.READ_RESPONSE_ONLY, 40, payload=bytes(8))
    assert end.statuses() == [WcStatus.BAD_RESP_ERR]


@case(presets=NARROW)
def a_held_packet_never_leaves_however_often_its_qp_is_reset(rig):
    for resets in (64, 256):
        end, peer = rig.raw(lane=1)
        hold(rig.a, 1)
        end.write(16)
        peer.hears_nothing()
        for _ in range(resets):
            end.qp.modify(QpState.RESET)
            end.qp.modify(QpState.INIT)
        peer.connect()
        release(rig.a)
        peer.hears_nothing()


@case(presets=NARROW, model=False)
def a_long_flush_does_not_hold_up_that_of_the_next_qp(rig):
    sends = 2048
    long, _ = rig.raw(depth=sends, qp_num=0x108)
    short, _ = rig.raw(qp_num=0x109)
    short.receive()
    long.qp.modify(QpState.ERR)
    long.qp.post_send([long.wr(SEND, 0)] * sends)
    short.qp.modify(QpState.ERR)
    assert short.statuses() == [FLUSHED]
    assert long.cq.pending < sends // 4
    assert set(long.statuses(sends)) == {FLUSHED}
