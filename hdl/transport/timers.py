"""One scanner for every QP's timer, which also finds the QPs that have work to flush."""

from typing import Any

from amaranth.hdl import Array, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import MARK_BITS, STAMP_BITS, owner
from verbena.hdl.descriptors import qp, timeout
from verbena.hdl.records import flow, struct
from verbena.hdl.stream.flow import address, copy, outbox, post
from verbena.hdl.transport.segments import behind
from verbena.models.spec.codes import QpState
from verbena.models.spec.opcodes import ACK_TIMEOUT_UNIT_NS, RNR_WAIT_US
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import TICK_NS


class Timers(wiring.Component):
    """Looks at one QP a cycle.

    No stage starts or stops a timer. The scanner sees that a QP is waiting, notes the time and the
    completer's `mark`, and reports if the mark is the same once the time is up. So a timer is never early,
    and is late by up to two sweeps. A report that finds its outbox full is made again on the next sweep.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        sent = ("timeout", "epoch", "retry_seen", "sent_epoch", "asked", "asked_psn")
        answered = ("retry", "head_psn", "settled", "mark", "rnr_wait", "rnr_code")
        flushing = ("sq_tail", "rq_tail", "sq_next", "rq_next", "failed")
        super().__init__(
            {
                **owner(params, "timer", "state", *sent, *answered, *flushing),
                "tick_cycles": In(16),
                "timeout": Out(flow(timeout(params))),
                "flush": Out(flow(qp(params))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        now, cycle = Signal(STAMP_BITS), Signal(16, init=1)
        m.d.sync += cycle.eq(cycle + 1)
        with m.If(cycle >= self.tick_cycles):
            m.d.sync += [cycle.eq(1), now.eq(now + 1)]

        # Read. The first sweep after reset runs beside the clearing of the tables, and believes nothing.
        qp, slot = self.context.data, Signal.like(self.context.slot)
        sweeps = Signal(2)
        m.d.sync += [self.context.slot.eq(self.context.slot + 1), slot.eq(self.context.slot)]
        with m.If(self.context.slot.all() & ~sweeps[1]):
            m.d.sync += sweeps.eq(sweeps + 1)

        # Compare.
        flags = dict.fromkeys(("waiting", "same_wait", "unflushed"), 1)
        times = {"elapsed": STAMP_BITS, "limit": STAMP_BITS}
        seen = Signal(struct(flags, times, slot=len(slot), mark=MARK_BITS))
        asked = qp.asked & (qp.sent_epoch == qp.epoch) & (qp.retry_seen == qp.retry)
        unanswered = asked & ~behind(qp.asked_psn, qp.head_psn + qp.settled)
        rnr_ticks = Array(-(-us * 1000 // TICK_NS) for us in RNR_WAIT_US)[qp.rnr_code]
        m.d.sync += copy(
            seen,
            slot=slot,
            mark=qp.mark,
            waiting=sweeps[1] & (qp.state == QpState.RTS) & (qp.rnr_wait | unanswered & qp.timeout.any()),
            same_wait=qp.running & (qp.timer_mark == qp.mark),
            elapsed=now - qp.started,
            limit=Mux(qp.rnr_wait, rnr_ticks, ACK_TIMEOUT_UNIT_NS // TICK_NS << qp.timeout),
            unflushed=sweeps[1]
            & (qp.state == QpState.ERR)
            & (~qp.failed | (qp.sq_next != qp.sq_tail) | (qp.rq_next != qp.rq_tail)),
        )

        # Act.
        m.d.comb += [
            self.update.en.eq(~(seen.waiting & seen.same_wait)),
            self.update.slot.eq(seen.slot),
            *copy(self.update.data, running=seen.waiting, timer_mark=seen.mark, started=now),
        ]
        outbox(m, self.timeout, self.flush)
        address(m, self.timeout, seen)
        address(m, self.flush, seen)
        with m.If(~self.timeout.valid & seen.waiting & seen.same_wait & (seen.elapsed > seen.limit)):
            post(m, self.timeout)
        with m.If(~self.flush.valid & seen.unflushed):
            post(m, self.flush)
        return m
