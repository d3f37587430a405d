"""Doorbells, rings and CQs."""

from verbena.models.spec import registers, rings
from verbena.models.spec.codes import Cause, QpState, WcStatus, WrOpcode
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.spec.registers import RECV_DOORBELL, SEND_DOORBELL, Command
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import FLUSHED, counting, has_failed, raw_bystander, state

INDICES = 1 << rings.INDEX_BITS


def complete(end, peer, psns):
    """Has a WRITE acknowledged at each of these PSNs."""
    end.qp.post_send([end.wr(WrOpcode.RDMA_WRITE, 0, wr_id=psn) for psn in psns])
    peer.hears(*(f"WRITE_ONLY {psn}" for psn in psns))
    peer.ack(psns[-1])


@case(cocotb=NARROW)
def a_bad_doorbell_is_counted_and_ignored(rig):
    driver = rig.a.driver
    end, peer = rig.raw(depth=16)
    dead, ready = rig.raw()[0].qp, rig.raw(state=QpState.RTR)[0].qp
    dead.close()
    bells = [(SEND_DOORBELL, ready.qp_num, 1)]
    for bell in (SEND_DOORBELL, RECV_DOORBELL):
        bells += [(bell, dead.qp_num, 1), (bell, end.qp.qp_num ^ 1 << 23, 1)]
        bells += [(bell, end.qp.qp_num, index) for index in (17, -1)]
    with counting(rig.a, bad_doorbell=len(bells) + 1):
        for bell in bells:
            driver.ring(*bell)
        driver.write(registers.CQ_DOORBELL, cqn=rig.params.cqs + end.cq.handle, index=9)
        driver.ring(SEND_DOORBELL, end.qp.qp_num, 0)
        ready.modify(QpState.RTS)
        peer.hears_nothing()
    peer.send(Op.SEND_ONLY, 0)
    peer.hears("RNR 0")
    complete(end, peer, range(16))
    end.succeed(16)


@case(cocotb=NARROW)
def a_full_cq_fails_the_qps_that_use_it_until_it_is_made_again(rig):
    cq = verbs.CQ(rig.a, 16)
    with raw_bystander(rig):
        (end, peer), (sharer, its_peer) = (rig.raw(cq=cq) for _ in range(2))
        complete(end, peer, range(16))
        rig.tb.run_until(lambda: cq.pending == 16)
        assert state(end) is QpState.RTS
        with counting(rig.a, cq_overflow=2):
            complete(end, peer, [16])
            has_failed(rig, end, Cause.CQ_ERROR)
            assert [wc.wr_id for wc in end.succeed(16)] == list(range(16))
            assert state(sharer) is QpState.RTS
            complete(sharer, its_peer, [0])
            has_failed(rig, sharer, Cause.CQ_ERROR)
        assert not cq.pending

    ring = rig.a.memory.allocate(16 * rings.CQE.size, watched=True)
    rig.a.driver.command(
        Command.SET_CQ, registers.CQ, cqn=cq.handle, valid=1, size_log=4, ring=ring.bus_address()
    )
    end.receive()
    rig.tb.run_until(ring.array.any)
    cqe = rings.CQE.unpack(bytes(ring.array))
    assert (cqe["qpn"], cqe["status"], cqe["phase"]) == (end.qp.qp_num, FLUSHED, 1)


@case
def a_completion_for_a_destroyed_cq_fails_its_qp(rig):
    end, peer = rig.raw()
    end.receive()
    rig.a.driver.command(Command.SET_CQ, registers.CQ, cqn=end.cq.handle, valid=0)
    with counting(rig.a, cq_overflow=1):
        peer.send(Op.SEND_ONLY, 0)
        has_failed(rig, end, Cause.CQ_ERROR)
    assert not end.cq.pending


@case
def full_rings_wrap_at_every_offset_of_a_block(rig):
    a, b = rig.pair(depth=16)
    for batch in (16, 3, 16, 6, 16, 16, 13, 16):
        a.data[:batch] = rig.noise(batch)
        for number in range(batch):
            b.receive(1, at=number, wr_id=number)
        a.qp.post_send([a.wr(WrOpcode.SEND, 1, at=number, wr_id=number) for number in range(batch)])
        for end in (a, b):
            assert [wc.wr_id for wc in end.succeed(batch)] == list(range(batch))
        b.holds((0, a.data[:batch]))


@case(presets=["roce100"], model=False, watched=False)
def ring_indices_wrap_at_16_bits_under_traffic(rig):
    """The rings are the largest there are, and keep their WQEs from one lap to the next."""
    depth = 1 << rings.MAX_RING_LOG
    assert rig.wire
    a, b = (rig.end(node, depth=depth, cq=verbs.CQ(node, depth)) for node in (rig.a, rig.b))
    verbs.connect(a.qp, b.qp, timeout=0)
    b.qp.post_recv([verbs.RecvWR()] * depth)
    a.qp.post_send([verbs.SendWR(send_flags=0)] * (depth - 1) + [verbs.SendWR()])
    for posted in (depth - 5, 0):
        assert a.cq.wait(timeout_ns=5e6)[0].status is WcStatus.SUCCESS
        b.succeed(b.qp.rq.head - b.qp.rq.tail)
        if posted:
            b.qp.post_recv([verbs.RecvWR()] * posted)
            a.qp.post_send([verbs.SendWR(send_flags=0)] * (posted - 1) + [verbs.SendWR()])

    assert a.qp.sq.head == INDICES - 5
    rig.wire.drop(sender=rig.a, skip=3)
    for number in range(10):
        b.receive(1, at=number, wr_id=number)
    a.qp.post_send([a.wr(WrOpcode.SEND, 1, at=number, wr_id=number) for number in range(10)])
    for end in (a, b):
        assert [wc.wr_id for wc in end.succeed(10)] == list(range(10))
    b.holds((0, a.data[:10]))


@case(presets=NARROW, watched=False)
def ring_indices_wrap_at_16_bits_in_a_flush(rig):
    depth = 1 << rings.MAX_RING_LOG
    end, _ = rig.raw(depth=depth, cq=verbs.CQ(rig.a, depth))
    end.qp.modify(QpState.ERR)
    for batch in (depth - 3, depth, 9):
        end.qp.post_recv([verbs.RecvWR(wr_id=number) for number in range(batch)])
        assert [(wc.wr_id, wc.status) for wc in end.cq.wait(batch)] == [(n, FLUSHED) for n in range(batch)]
