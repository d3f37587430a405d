"""The reaction point's frame: gives each paced QP credit at the rate that the algorithm sets."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.congestion import ALGORITHMS
from verbena.hdl.congestion.algorithm import ELAPSED_BITS
from verbena.hdl.congestion.credit import credit, spent
from verbena.hdl.congestion.rounds import Rounds, Source
from verbena.hdl.contexts import owner, token
from verbena.hdl.descriptors import qp
from verbena.hdl.host.lite import Settings, page_port, read_out
from verbena.hdl.records import flow, traces
from verbena.hdl.stream.flow import copy, outbox, post
from verbena.hdl.stream.ram import ram
from verbena.hdl.transport.states import receives
from verbena.models.spec import congestion as regs
from verbena.models.spec.codes import QpState
from verbena.models.spec.presets import Parameters

_LINGER_CYCLES = 1024
"""A stage may stop a QP by a view some cycles old, so it is watched for a while after its pacing ends."""


class Pacer(wiring.Component):
    """Visits a QP at each of its CNPs, and then in turn with the other paced ones.

    A stage that finds a QP without credit sets a flag and leaves it. The pacer sees the flag, and wakes the
    stage once there is credit again.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        spenders = ("send_bytes", "reply_bytes", "send_throttled", "reply_throttled")
        super().__init__(
            {
                **owner(params, "pace", "state", *spenders),
                "cnps": In(flow(qp(params))),
                "wake_requester": Out(flow(qp(params))),
                "wake_replier": Out(flow(qp(params))),
                "enabled": Out(1),
                "page": In(page_port()),
                "setup": token(params),
                "trace": Out(traces("rate")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params = self._params
        m.submodules.algorithm = self._algorithm = algorithm = ALGORITHMS[params.congestion]()
        line_rate = regs.line_rate(params.link_gbps, params.clock_mhz)
        self._stored = stored = Settings(m, self.page.write, (regs.PACER, line_rate))
        own_data = Signal(32)
        m.d.sync += own_data.eq(read_out(self.page.word, stored.words))
        m.d.comb += [
            self.enabled.eq(stored[regs.PACER].enabled),
            algorithm.line_rate.eq(stored[line_rate].rate),
            algorithm.page.write.eq(self.page.write),
            algorithm.page.word.eq(self.page.word),
            self.page.data.eq(own_data | algorithm.page.data),
        ]

        self._visit = visit = Rounds(m, params, self, self.cnps, len(self.context.data.pace_stamp))
        event, entry, asked = visit.event, visit.entry, algorithm.i.p
        remember, recall = ram(m, "states", algorithm.STATE, params.qps)
        m.d.comb += [
            *(port.addr.eq(event.slot) for port in (remember, recall)),
            remember.en.eq(algorithm.o.valid),
            remember.data.eq(algorithm.o.p.state),
            *copy(asked, rate=entry.rate, state=recall.data, notified=event.source == Source.PACKET),
        ]
        self._earned = Signal(len(entry.rate) + ELAPSED_BITS, name="earned")
        self._recent = Signal(name="recent")
        m.d.sync += self._earned.eq(entry.rate * asked.elapsed)
        outbox(m, self.wake_requester, self.wake_replier)
        with m.FSM():
            visit.states("START", SETUP=Source.TOKEN)
            with visit.step("START", "ASK"):
                self._start(m)
            with m.State("ASK"):
                m.d.comb += algorithm.i.valid.eq(1)
                with m.If(algorithm.i.ready):
                    m.next = "ANSWER"
            with visit.step("ANSWER", "CAP", when=algorithm.o.valid):
                self._take_answer(m)
            with visit.step("CAP", "WAKE"), m.If(credit(entry) > stored[regs.PACER].burst):
                m.d.sync += entry.allowance.eq(entry.spent_then + stored[regs.PACER].burst)
            with visit.step("WAKE", "LOAD"):
                self._wake(m)
            with visit.step("SETUP", "LOAD"):
                m.d.comb += self.setup.ready.eq(1)
                with m.If(entry.state == QpState.RESET):
                    visit.clear(keep=("pace_listed",))
        return m

    def _start(self, m: Module) -> None:
        visit, asked = self._visit, self._algorithm.i.p
        entry, since = visit.entry, (visit.now - visit.entry.pace_stamp)[: len(visit.now)]
        m.d.sync += [self._recent.eq(since < _LINGER_CYCLES), asked.fresh.eq(~entry.paced)]
        with m.If(~self.enabled | ~entry.paced & ~(asked.notified & receives(entry.state))):
            with m.If(entry.paced):
                self._set_rate(m, 0, done=1)
                m.d.sync += entry.pace_stamp.eq(visit.now)
            m.next = "WAKE"
        with m.Else():
            m.d.sync += [entry.pace_stamp.eq(visit.now), entry.spent_then.eq(spent(entry))]
            with m.If(entry.paced):
                elapsed = Mux(since[ELAPSED_BITS:].any(), -1, since)
                m.d.sync += copy(asked, elapsed=elapsed, sent=spent(entry) - entry.spent_then)
            with m.Else():
                m.d.sync += copy(asked, elapsed=0, sent=0)
                m.d.sync += copy(entry, rate=self._algorithm.line_rate, allowance=spent(entry))

    def _take_answer(self, m: Module) -> None:
        entry, answer = self._visit.entry, self._algorithm.o.p
        exact = Cat(entry.allowance_fraction, entry.allowance)
        m.d.sync += exact.eq(exact + self._earned)
        with m.If(self._algorithm.i.p.notified | answer.done | (answer.rate != entry.rate)):
            self._set_rate(m, Mux(answer.done, 0, answer.rate), done=answer.done)

    def _set_rate(self, m: Module, rate: Any, *, done: Any) -> None:
        entry, event = self._visit.entry, self._visit.event
        m.d.sync += [entry.rate.eq(rate), entry.paced.eq(done == 0), self._recent.eq(1)]
        notified = self._algorithm.i.p.notified
        m.d.comb += copy(self.trace.rate, valid=1, slot=event.slot, notified=notified, rate=rate)

    def _wake(self, m: Module) -> None:
        """A stage that is not ready for it is woken at a later visit."""
        visit, entry = self._visit, self._visit.entry
        stopped = ((entry.send_throttled, self.wake_requester), (entry.reply_throttled, self.wake_replier))
        for throttled, wake in stopped:
            with m.If(throttled & ~wake.valid & (~entry.paced | (credit(entry) > 0))):
                post(m, wake, slot=visit.event.slot)
        waiting = entry.send_throttled | entry.reply_throttled
        visit.leave(entry.pace_listed, again=entry.paced | self._recent | waiting)
