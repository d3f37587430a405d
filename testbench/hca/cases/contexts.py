"""Doorbell pages: a context rings only what is its own."""

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.spec.registers import RECV_DOORBELL, SEND_DOORBELL
from verbena.sim import verbs
from verbena.testbench.hca.case import case
from verbena.testbench.hca.cases.events import notified
from verbena.testbench.hca.cases.queues import complete
from verbena.testbench.hca.cases.support import MTU, counting, has_failed, stock


def strangers(index):
    """The contexts whose numbers differ from `index` in one bit."""
    return [index ^ 1 << bit for bit in range(registers.CONTEXTS.bit_length() - 1)]


@case
def no_context_can_ring_anothers_qp(rig):
    for context, index in ((rig.a, 0), (other := rig.a.open_context(), other.index)):
        end, peer = rig.raw(context=context)
        with counting(rig.a, bad_doorbell=2 * len(strangers(index))):
            for stranger in strangers(index):
                for doorbell in (SEND_DOORBELL, RECV_DOORBELL):
                    rig.a.driver.ring(doorbell, end.qp.qp_num, 1, context=stranger)
            end.qp.query()
            peer.send(Op.SEND_ONLY, 0)
            peer.hears_only("RNR 0")
            stock(end)
            peer.send(Op.SEND_ONLY, 0)
            complete(end, peer, [0])
            end.succeed(2)


@case
def no_context_can_arm_anothers_cq_or_return_its_entries(rig):
    context = rig.a.open_context()
    end, peer = rig.raw(context=context, cq=verbs.CQ(context, 16))
    complete(end, peer, range(16))
    rig.tb.run_until(lambda: end.cq.pending == 16)
    doorbells = (registers.CQ_DOORBELL, registers.CQ_ARM, registers.CQ_ARM_SOLICITED)
    with counting(rig.a, bad_doorbell=len(doorbells) * len(strangers(context.index)), cq_overflow=1):
        for stranger in strangers(context.index):
            for doorbell in doorbells:
                rig.a.driver.write(doorbell, 0, context=stranger, cqn=end.cq.handle, index=8)
        assert not notified(rig)
        end.cq.req_notify()
        rig.tb.run_until(lambda: rig.a.irq)
        assert rig.a.get_cq_event() is end.cq
        complete(end, peer, [16])
        has_failed(rig, end, Cause.CQ_ERROR)


@case
def a_qp_number_that_passes_to_another_context_leaves_the_old_page_behind(rig):
    old, new = rig.a.open_context(), rig.a.open_context()
    end, _ = rig.raw(context=old)
    end.qp.close()
    end, peer = rig.raw(context=new, qp_num=end.qp.qp_num)
    with counting(rig.a, bad_doorbell=1):
        rig.a.driver.ring(SEND_DOORBELL, end.qp.qp_num, 1, context=old.index)
        peer.hears_nothing()
        complete(end, peer, [0])
        end.succeed()


@case
def the_first_and_last_contexts_work_side_by_side(rig):
    contexts = [rig.a.open_context() for _ in range(registers.CONTEXTS - 1)]
    assert rig.wire
    pairs = [(rig.end(context, depth=8), rig.end(rig.b)) for context in (rig.a, contexts[0], contexts[-1])]
    for a, b in pairs:
        rig.join(a, b, path_mtu=MTU)
    for _ in range(3):  # Enough to need the CQ's entries back.
        for a, b in pairs:
            stock(a, 4, 300)
            for _ in range(4):
                b.send(300)
                a.write(300, at=500, to=500)
        for a, _ in pairs:
            a.succeed(8)
    for a, b in pairs:
        a.holds((0, b.data[:300]))
        b.holds((500, a.data[500:800]))
    assert rig.a.counters("bad_doorbell") == {"bad_doorbell": 0}
