"""Armed CQs, the event queue and the interrupt."""

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause, EventKind, QpState
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.queues import complete
from verbena.testbench.hca.cases.retries import scaled
from verbena.testbench.hca.cases.support import FLUSHED, MTU, SLOW_WRITES, counting, events, row, stock

NEVER = 0xFFFF


def notified(rig):
    """The CQs that have raised events, once the HCA has had time to."""
    rig.tb.run(rig.quiet_ns)
    return list(iter(rig.a.get_cq_event, None))


def take_event(node):
    """Reads EVENT once, without the verbs."""
    event = node.driver.read(registers.EVENT)
    return (event["kind"], event["number"], event["cause"]) if event["valid"] else None


def with_an_entry(rig):
    """A CQ that raises an event whenever it is armed."""
    end, peer = rig.raw()
    complete(end, peer, [0])
    rig.tb.run_until(lambda: end.cq.pending)
    return end.cq


@case(cocotb=NARROW, bus=SLOW_WRITES)
def an_armed_cq_raises_one_event_once_its_entry_is_in_memory(rig):
    end, peer = rig.raw()
    other, its_peer = rig.raw()
    end.cq.req_notify()
    end.cq.req_notify()
    complete(other, its_peer, [0])
    other.succeed()
    assert not rig.a.irq
    complete(end, peer, range(3))
    rig.tb.run_until(lambda: rig.a.irq)
    assert end.cq.pending
    end.succeed(3)
    assert notified(rig) == [end.cq]
    complete(end, peer, [3])
    end.succeed()
    assert not rig.a.irq


@case
def arming_raises_an_event_at_once_only_for_entries_from_its_index_on(rig):
    end, peer = rig.raw(depth=16, cq=verbs.CQ(rig.a, 16))
    for psn in range(0, 24, 8):
        complete(end, peer, range(psn, psn + 8))
        rig.tb.run_until(lambda: end.cq.pending == 8)
        assert notified(rig) == [end.cq] * bool(psn)
        for consumed, due in ((7, [end.cq]), (8, [])):
            rig.a.driver.write(registers.CQ_ARM, cqn=end.cq.handle, index=psn + consumed)
            assert notified(rig) == due
        end.succeed(8)


@case(bus={"latency_ns": 100, "write_latency_ns": 300})
def arming_at_any_moment_of_a_completion_raises_exactly_one_event(rig):
    end, peer = rig.raw()
    for psn in range(80):
        stock(end)
        peer.send(Op.SEND_ONLY, psn, se=1)
        rig.tb.run(rig.cycles_ns(3 * psn))
        end.cq.req_notify(solicited_only=psn % 2)
        with row(f"after {3 * psn} cycles"):
            rig.tb.run_until(lambda: rig.a.irq)
            assert end.cq.pending == 1
            assert notified(rig) == [end.cq]
        end.succeed()


@case
def only_errors_and_receives_whose_last_packet_has_se_are_solicited(rig):
    end, peer = rig.raw(path_mtu=MTU)
    stock(end, 5, 2 * MTU)
    end.cq.req_notify(solicited_only=True)
    end.send(0, send_flags=verbs.SendFlags.SIGNALED | verbs.SendFlags.SOLICITED)
    peer.hears("SEND_ONLY 0")
    peer.send(Op.ACKNOWLEDGE, 0, se=1)
    peer.write(0, se=1, ack_req=0)
    peer.send(Op.SEND_FIRST, 1, payload=bytes(MTU), se=1)
    peer.send(Op.SEND_LAST, 2, payload=b"end")
    end.succeed(2)
    assert not notified(rig)
    for psn, opcode in enumerate((Op.SEND_ONLY, Op.SEND_ONLY_IMM, Op.WRITE_ONLY_IMM), 3):
        peer.send(opcode, psn, se=1)
        end.succeed()
        assert notified(rig) == [end.cq]
        end.cq.req_notify(solicited_only=True)
        assert not notified(rig)
    end.qp.modify(QpState.ERR)
    assert end.statuses() == [FLUSHED]
    assert notified(rig) == [end.cq]


@case
def arming_for_solicited_entries_looks_at_all_from_its_index_on(rig):
    end, peer = rig.raw()
    stock(end, 4)
    for psn in range(4):
        peer.send(Op.SEND_ONLY, psn, se=psn == 1)
    rig.tb.run_until(lambda: end.cq.pending == 4)
    for index in range(4):
        rig.a.driver.write(registers.CQ_ARM_SOLICITED, cqn=end.cq.handle, index=index)
        with row(f"index {index}"):
            assert notified(rig) == [end.cq] * (index <= 1)


@case
def arming_for_all_entries_wins_in_either_order_and_lasts_for_one_event(rig):
    end, peer = rig.raw()
    for psn, (armings, due) in enumerate((((False, True), 1), ((True, False), 1), ((True,), 0))):
        for solicited_only in armings:
            end.cq.req_notify(solicited_only=solicited_only)
        complete(end, peer, [psn])
        end.succeed()
        assert notified(rig) == [end.cq] * due


@case(presets=NARROW)
def a_cq_that_is_made_again_is_not_armed(rig):
    end, peer = rig.raw()
    end.cq.req_notify()
    ring = {"cqn": end.cq.handle, "size_log": end.cq.ring.log, "ring": end.cq.ring.dma.bus_address()}
    for valid in (0, 1):
        rig.a.driver.command(registers.Command.SET_CQ, registers.CQ, valid=valid, **ring)
    complete(end, peer, [0])
    end.succeed()
    assert not notified(rig)


@case
def the_first_request_in_rtr_raises_established_once(rig):
    """Even one out of sequence does. A response, a dropped packet or a request in RTS does not."""
    end, peer = rig.raw(state=QpState.RTR)
    for first, answer in ((0, "ACK 0"), (1, "NAK PSN_SEQUENCE 0")):
        peer.ack(0)
        peer.write(0, pkey=1)
        peer.hears_nothing()
        assert not events(rig.a)
        for psn, due in ((first, answer), (0, "ACK 0")):
            peer.write(psn)
            peer.hears_only(due)
        assert events(rig.a) == [(verbs.EventType.COMM_EST, end.qp.qp_num)]
        end.qp.modify(QpState.RESET)
        peer.connect(state=QpState.RTR)
    end.qp.modify(QpState.RTS)
    peer.write(0)
    peer.hears_only("ACK 0")
    assert not events(rig.a)


@case
def one_qp_raises_every_kind_of_event_and_they_queue_in_order(rig):
    srq = verbs.SRQ(verbs.PD(rig.a))
    end, peer = rig.raw(srq=srq, state=QpState.RTR)
    qpn = end.qp.qp_num
    stock(end, 2)
    srq.modify(srq_limit=2)
    for step in (
        lambda: peer.write(0),
        lambda: peer.send(Op.SEND_ONLY, 1),
        end.cq.req_notify,
        lambda: end.qp.modify(QpState.RTS),
        lambda: end.qp.modify(QpState.SQD),
        lambda: peer.write(2, b"bad", rkey=0xBAD),
    ):
        step()
        peer.drain()
    rig.tb.run(rig.cycles_ns(4 * rig.params.qps))
    assert list(iter(lambda: take_event(rig.a), None)) == [
        (EventKind.ESTABLISHED, qpn, 0),
        (EventKind.SRQ_LIMIT, srq.handle, 0),
        (EventKind.COMPLETION, end.cq.handle, 0),
        (EventKind.SQ_DRAINED, qpn, 0),
        (EventKind.QP_FAILED, qpn, Cause.REMOTE_ACCESS),
        (EventKind.LAST_WQE, qpn, 0),
    ]


@case
def each_cause_of_failure_has_its_type_of_event(rig):
    def fail_a_send(end, peer):
        end.write(0)
        peer.hears("WRITE_ONLY 0")
        peer.nak(0, Nak.REMOTE_ACCESS)

    def fail_a_cqe(end, peer):
        end.cq.ring.dma.fail()
        complete(end, peer, [0])

    for due, provoke in {
        verbs.EventType.QP_FATAL: fail_a_send,
        verbs.EventType.CQ_ERR: fail_a_cqe,
        verbs.EventType.QP_REQ_ERR: lambda _, peer: peer.send(Op.SEND_LAST, 0, payload=b"odd"),
        verbs.EventType.QP_ACCESS_ERR: lambda _, peer: peer.write(0, b"bad", rkey=0xBAD),
    }.items():
        end, peer = rig.raw()
        provoke(end, peer)
        peer.drain()
        assert events(rig.a) == [(due, end.qp.qp_num)]


@case(presets=NARROW)
def events_queue_in_order_with_irq_high_and_the_excess_is_counted(rig):
    cqs = [with_an_entry(rig) for _ in range(3)]
    armed = [rig.random.choice(cqs) for _ in range(rig.params.events + 2)]
    with counting(rig.a, event_overflow=2):
        for cq in armed:
            cq.req_notify()
            rig.tb.run(rig.quiet_ns / 5)
    for cq in armed[:-2]:
        assert rig.a.irq
        assert take_event(rig.a) == (EventKind.COMPLETION, cq.handle, 0)
    assert take_event(rig.a) is None
    assert not rig.a.irq


@case(cocotb=NARROW)
def irq_waits_for_so_many_events_and_stays_high_until_none_is_left(rig):
    cq = with_an_entry(rig)
    rig.a.moderate_irq(events=3, ticks=NEVER)
    for _ in range(2):
        levels = []
        for step in [cq.req_notify] * 3 + [lambda: take_event(rig.a)] * 3:
            step()
            rig.tb.run(rig.quiet_ns / 3)
            levels.append(rig.a.irq)
        assert levels == [False, False, True, True, True, False]


@case(tick=64)
def irq_rises_when_the_oldest_event_has_waited_so_many_ticks(rig):
    """A later event does not restart the wait, and one that has been read does not shorten the next."""
    cq, wait_ns = with_an_entry(rig), scaled(rig, 100 * registers.TICK_NS)
    rig.a.moderate_irq(events=NEVER, ticks=100)
    for raised in (True, False, True):
        for _ in range(2):
            cq.req_notify()
            rig.tb.run(0.48 * wait_ns)
            assert not rig.a.irq
        if raised:
            rig.tb.run(0.1 * wait_ns)
            assert rig.a.irq
        assert notified(rig) == [cq, cq]
        assert not rig.a.irq
