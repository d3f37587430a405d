"""Requests of every kind are under way when the wire dies, or a QP, CQ or region is destroyed.

What is destroyed is also unmapped, so the rig would report any later access as stray.
"""

from dataclasses import replace

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause, WcStatus, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.fences import FENCED
from verbena.testbench.hca.cases.inline import INLINE
from verbena.testbench.hca.cases.invalidation import lent
from verbena.testbench.hca.cases.support import (
    ADD,
    FLUSHED,
    MTU,
    READ,
    SEND,
    SWAP,
    WIDE,
    WRITE,
    bystander,
    count,
    counting,
    has_failed,
    outcomes,
    row,
)

SUCCESS = WcStatus.SUCCESS
KINDS, RECEIVES = 13, 5


def every_kind(end):
    """One work request of each kind, with the peer's receives for them posted. The LOCAL_INV is last."""
    peer = end.peer
    for _ in range(RECEIVES):
        peer.qp.post_recv(verbs.RecvWR([peer.mr.sge(2000, 100), peer.mr.sge(1000, 900)]))
    return [
        end.wr(WRITE, 600),
        end.wr(WrOpcode.RDMA_WRITE_WITH_IMM, 0),
        end.wr(SEND, 600),
        end.wr(READ, 600, at=3000),
        end.wr(WrOpcode.SEND_WITH_IMM, 1),
        end.wr(ADD, 8, 3700, peer.word(100), compare_add=1),
        end.listed(SEND, [b"inline"], **INLINE),
        end.listed(WRITE, [end.mr.sge(0, 300), end.mr.sge(500, 9)]),
        end.wr(SWAP, 8, 3800, peer.word(100)),
        end.listed(READ, [end.mr.sge(4000, 300), end.mr.sge(4500, 9)]),
        end.wr(WRITE, 8, **FENCED),
        end.wr(WrOpcode.SEND_WITH_INV, 4, invalidate_rkey=lent(peer).rkey),
        verbs.SendWR(WrOpcode.LOCAL_INV, invalidate_rkey=lent(end).rkey),
    ]


def post_numbered(end, wrs):
    end.qp.post_send([replace(wr, wr_id=number) for number, wr in enumerate(wrs)])


def pair(rig, **attrs):
    return rig.pair(size=5000, **{"path_mtu": MTU, "timeout": 0} | WIDE | attrs)


def failing_after(successes):
    return list(enumerate([SUCCESS] * successes + [WcStatus.RETRY_EXC_ERR] + [FLUSHED] * KINDS))[:KINDS]


@case(tick=32)
def on_a_dead_wire_the_first_request_of_any_kind_runs_out_of_retries_and_the_rest_are_flushed(rig):
    """A LOCAL_INV needs no wire, so it succeeds if it is first."""
    rig.wire.drop(count=None)
    for first in range(KINDS):
        a, b = pair(rig, timeout=4, retry_cnt=2)
        wrs = every_kind(a)
        wrs = wrs[first:] + wrs[:first]
        if first % 2:
            wrs = [replace(wr, send_flags=wr.send_flags & ~verbs.SendFlags.SIGNALED) for wr in wrs]
        a.receive(wr_id=len(wrs))
        with row(f"request {first}"), counting(rig.a, local_ack_timeout_err=2, req_cqe_error=1):
            post_numbered(a, wrs)
            done = outcomes(a, len(wrs) + 1)
            done.remove((len(wrs), FLUSHED))
            assert done == failing_after(wrs[0].opcode is WrOpcode.LOCAL_INV)
            has_failed(rig, a, Cause.SEND_ERROR)
        a.untouched()
        b.untouched()


@case(presets=NARROW, tick=64)
def a_wire_that_dies_at_any_packet_leaves_successes_one_failure_and_flushes(rig):
    for heard, done in ((0, 0), (2, 0), (4, 2), (6, 2), (8, 4), (10, 6), (12, 7), (14, 9), (16, 11)):
        a, _ = pair(rig, timeout=4, retry_cnt=1)
        wrs = every_kind(a)
        death = rig.wire.drop(sender=rig.a, skip=heard, count=None)
        post_numbered(a, wrs)
        with row(f"after {heard} packets"):
            assert outcomes(a, len(wrs)) == failing_after(done)
            has_failed(rig, a, Cause.SEND_ERROR)
        death.remove()


def busy(rig):
    """Yields pairs at different moments of sending each other every kind of request, beside a bystander."""
    with bystander(rig):
        for moment in range(6):
            a, b = pair(rig)
            for end, wrs in [(end, every_kind(end)) for end in (a, b)]:
                post_numbered(end, wrs)
            rig.tb.run(rig.random.uniform(moment, moment + 1) * rig.quiet_ns / 4)
            yield a, b
            for end in (a, b):
                end.qp.close()
            rig.tb.run(rig.quiet_ns)


@case
def a_qp_and_its_cq_may_be_destroyed_at_any_moment(rig):
    for a, _ in busy(rig):
        a.qp.close()
        data = bytes(a.data)
        a.cq.close()
        rig.tb.run(rig.quiet_ns)
        assert bytes(a.data) == data
    assert count(rig.a, "cq_overflow") == 0


@case
def a_cq_destroyed_under_a_qp_at_any_moment_fails_it(rig):
    for a, _ in busy(rig):
        rig.a.driver.command(registers.Command.SET_CQ, registers.CQ, cqn=a.cq.handle, valid=0)
        rig.a.memory.unmap(a.cq.ring.dma)
        a.qp.post_send(a.wr(WRITE, 0))
        has_failed(rig, a, Cause.CQ_ERROR)


@case
def a_region_may_be_deregistered_at_any_moment_and_all_its_work_completes(rig):
    """Either side of the QP may be the first to miss the region."""
    for a, _ in busy(rig):
        last = a.wr(WRITE, 1, wr_id=KINDS)
        a.mr.close()
        data = bytes(a.data)
        a.qp.post_send(last)
        rig.tb.run_until(lambda: rig.a.irq)
        assert rig.a.get_async_event().qp_num == a.qp.qp_num
        statuses = a.statuses(KINDS + 1 + RECEIVES)
        assert set(statuses) - {SUCCESS} <= {WcStatus.LOC_PROT_ERR, WcStatus.LOC_ACCESS_ERR, FLUSHED}
        assert (a.qp.sq.room, a.qp.rq.room) == (a.qp.sq.size, a.qp.rq.size)
        assert bytes(a.data) == data
