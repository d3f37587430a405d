"""Lanes are independent, and the QPs of one lane take turns."""

from verbena.models.spec.codes import QpState, WrOpcode
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import MTU, bystander, hold, payloads, raw_bystander, release, train
from verbena.testbench.hca.rig import gist

TURN = 1 << 16


def fill_lane(rig, lane):
    """A pair with more to send from `a`, as requests and as READ responses, than the lane can buffer."""
    size = rig.params.tx_buffer_kib * 1024 + 5000
    a, b = rig.pair(size=2 * size, depth=256, lane=lane, timeout=0)
    a.write(size)
    a.qp.post_send([a.wr(WrOpcode.RDMA_WRITE, 1, at, at) for at in range(200)])
    b.read(size, size, size)
    rig.tb.run(rig.quiet_ns)
    return a, b


@case
def a_held_lane_stalls_no_other_lane_and_no_command_and_resumes_whole(rig):
    for held in (0, rig.params.lanes - 1):
        hold(rig.a, held)
        a, b = fill_lane(rig, held)
        for other in set(range(rig.params.lanes)) - {held}:
            with bystander(rig, lane=other):
                pass
        assert not a.cq.pending + b.cq.pending
        b.untouched()
        release(rig.a)
        a.succeed(201)
        b.succeed()
        b.holds((0, a.data))


@case(cocotb=NARROW)
def a_held_lane_still_receives(rig):
    end, peer = rig.raw(lane=1)
    hold(rig.a, 1)
    end.write(4)
    peer.write(0, b"in")
    with raw_bystander(rig):
        peer.hears_nothing()
    end.holds((0, b"in"))
    release(rig.a)
    assert sorted(gist(peer.recv()) for _ in range(2)) == ["ACK 0", "WRITE_ONLY 0"]


@case(tick=8)
def a_lane_held_for_many_ack_timeouts_costs_no_retry(rig):
    end, peer = rig.raw(lane=1, timeout=6, retry_cnt=0)
    hold(rig.a, 1)
    end.write(4)
    rig.tb.run(rig.cycles_ns(10 * 8 * 4 << 6))
    release(rig.a)
    peer.hears("WRITE_ONLY 0")
    peer.ack(0)
    end.succeed()


@case
def a_qp_reset_while_its_lane_is_held_leaves_nothing_in_it(rig):
    size = 2048 * rig.params.tx_buffer_kib
    end, peer = rig.raw(size=size, lane=1)
    hold(rig.a, 1)
    end.write(size)
    peer.read(0, size)
    peer.hears_nothing()
    for psn in range(100, 1700, 100):  # as often as a 4-bit generation number could tell apart
        end.qp.modify(QpState.RESET)
        peer.connect(psn=psn, lane=1, path_mtu=MTU)
    end.write(MTU + 1)
    release(rig.a)
    assert payloads(peer.hears_only(*train("WRITE", psn, 2))) == bytes(end.data[: MTU + 1])
    peer.ack(psn + 1)
    end.succeed()


@case
def a_qp_may_come_back_on_another_lane_while_its_old_one_is_held(rig):
    size = 2048 * rig.params.tx_buffer_kib
    end, peer = rig.raw(size=size, depth=512, lane=1)
    hold(rig.a, 1)
    end.qp.post_send([end.wr(WrOpcode.RDMA_WRITE, size)] * 512)
    peer.read(0, size)
    peer.hears_nothing()
    end.qp.modify(QpState.RESET)
    peer.connect(psn=100, lane=0)
    end.write(1)
    peer.hears("WRITE_ONLY 100")
    peer.read(100, 1)
    peer.hears("READ_RESPONSE_ONLY 100")
    release(rig.a)
    peer.hears_nothing()


@case(presets=NARROW)
def a_qp_fails_and_flushes_while_its_lane_is_held(rig):
    hold(rig.a, 1)
    a, b = fill_lane(rig, 1)
    a.qp.modify(QpState.ERR)
    assert len(set(a.statuses(201))) == 1
    release(rig.a)
    with bystander(rig, lane=1):
        pass
    b.untouched()


def overtakes(rig, start_long, start_short, short):
    """A short message waits for at most a turn of a long one, and what the lane has already buffered."""
    size = 1 << 20
    long, its_peer = rig.raw(size=size)
    end, peer = rig.raw(psn=9000)
    start_long(long, its_peer, size)
    peer.recv()
    peer.wire.received.clear()
    start_short(end, peer)
    passed = 0
    while gist(packet := peer.recv()) != short:
        passed += len(packet.payload)
    assert passed <= TURN + 1024 * rig.params.tx_buffer_kib + (1 << 14)
    long.qp.modify(QpState.RESET)
    peer.drain()


def long_write(end, peer, size):
    end.write(size)


def long_responses(end, peer, size):
    peer.read(0, size)


def many_writes(end, peer, size):
    end.qp.post_send([end.wr(WrOpcode.RDMA_WRITE, size // 32)] * 32)


@case
def a_short_request_is_not_stuck_behind_another_qps_long_message(rig):
    for start in (long_write, many_writes, long_responses):
        overtakes(rig, start, lambda end, _: end.write(1), "WRITE_ONLY 9000")


@case
def a_short_answer_is_not_stuck_behind_another_qps_long_message(rig):
    overtakes(rig, long_responses, lambda _, peer: peer.read(9000, 1), "READ_RESPONSE_ONLY 9000")
    overtakes(rig, long_write, lambda _, peer: peer.read(9000, 1), "READ_RESPONSE_ONLY 9000")
    overtakes(rig, long_responses, lambda _, peer: peer.write(9000), "ACK 9000")
