"""The QP state machine."""

from enum import Enum
from typing import Any

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import owner, token_event
from verbena.hdl.descriptors import failure, qp
from verbena.hdl.records import counts, flow, traces
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import copy, merge
from verbena.hdl.stream.table import Visit
from verbena.models.spec.codes import QP_TRANSITIONS, Cause, QpState
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import EVENT_QUEUE_DEPTH

REFUSALS = {
    Cause.INVALID_REQUEST: "resp_invalid_request",
    Cause.REMOTE_ACCESS: "resp_remote_access_errors",
    Cause.REMOTE_OPERATION: "resp_remote_op_errors",
}


def may_move(state: Value, target: Value) -> Value:
    return Cat((state == now) & target.matches(*allowed) for now, allowed in QP_TRANSITIONS.items()).any()


def answers_reads(state: Value, cause: Value) -> Value:
    """A NAK must follow the responses to earlier READs, so those outlive the responder's own error."""
    return state.matches(QpState.RTR, QpState.RTS) | (state == QpState.ERR) & cause.matches(*REFUSALS)


class Source(Enum):
    FAILURE = 0
    DRIVER = 1


class QpStates(wiring.Component):
    """Moves QPs at the driver's wish, or into error at any stage's, in two cycles. It never waits."""

    def __init__(self, params: Parameters, reporters: int) -> None:
        super().__init__(
            {
                **owner(params, "state", "qpn_high"),
                "move": In(flow(qp(params), target=QpState)),
                "failures": In(flow(failure(params))).array(reporters),
                "events": Out(flow(qpn=24, cause=4)),
                "count": Out(counts(*REFUSALS.values(), "event_overflow")),
                "trace": Out(traces("failure")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.queue = queue = Fifo(self.events.p.shape(), EVENT_QUEUE_DEPTH)
        wiring.connect(m, queue.o, wiring.flipped(self.events))
        failures = merge(m, "failures", dict(enumerate(self.failures)), tagged=False)
        events = merge(m, "events", {Source.FAILURE: failures, Source.DRIVER: token_event(m, self.move)})
        visit = Visit(m, events, self.context, self.update)
        event, qp, target = visit.event, visit.entry, self.move.p.target

        m.d.comb += copy(queue.i.p, qpn=Cat(event.slot, qp.qpn_high), cause=event.cause)
        m.d.comb += self.trace.failure.slot.eq(event.slot)
        m.d.sync += self.move.ready.eq(0)
        with m.FSM():
            visit.states("FAIL", MOVE=Source.DRIVER)
            with visit.step("FAIL", "LOAD"), m.If(~qp.state.matches(QpState.RESET, QpState.ERR)):
                m.d.sync += [qp.state.eq(QpState.ERR), qp.cause.eq(event.cause)]
                m.d.comb += [queue.i.valid.eq(1), self.count.event_overflow.eq(~queue.i.ready)]
                m.d.comb += [self.count[name].eq(event.cause == cause) for cause, name in REFUSALS.items()]
                m.d.comb += self.trace.failure.valid.eq(1)
            with visit.step("MOVE", "LOAD"):
                m.d.sync += self.move.ready.eq(1)
                # The command was checked, but the QP may have failed since.
                with m.If(may_move(qp.state, target) & (qp.state != target)):
                    m.d.sync += [qp.state.eq(target), qp.cause.eq(Cause.NONE)]
                    with m.If(target == QpState.RESET):
                        m.d.sync += qp.generation.eq(qp.generation + 1)
                    with m.If(target == QpState.ERR):
                        m.d.sync += qp.cause.eq(Cause.DRIVER)
                        m.d.comb += self.trace.failure.valid.eq(1)
        return m
