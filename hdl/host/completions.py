"""Puts completions into their CQs."""

from enum import Enum
from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import RING_PAGE_BITS, Setup, token, token_event
from verbena.hdl.descriptors import completion, failure, qp
from verbena.hdl.host.rings import SMALL_WRITE, entry_address, wrap
from verbena.hdl.records import assemble, counts, flow, struct
from verbena.hdl.stream.flow import address, channel, copy, merge, outbox, post
from verbena.hdl.stream.table import Visit, reader, writer
from verbena.models.spec.codes import Cause
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import CQE, INDEX_BITS, MAX_RING_LOG

CQ_CONFIG = {"valid": 1, "ring": RING_PAGE_BITS, "size_log": 4}
CQ_STATE = {"producer": INDEX_BITS, "consumer": INDEX_BITS, "overflowed": 1}


class Source(Enum):
    COMPLETION = 0
    DOORBELL = 1
    TOKEN = 2


class CompletionQueues(wiring.Component):
    """Writes a CQE every three cycles. One that is lost, to a full CQ or on the bus, fails its QP."""

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                "context": Out(reader(params.cqs, struct(CQ_CONFIG, CQ_STATE))),
                "update": Out(writer(params.cqs, struct(CQ_STATE))),
                "i": In(flow(completion(params))),
                "doorbell": In(flow(cqn=16, index=INDEX_BITS)),
                "write": Out(flow(SMALL_WRITE, qp(params))),
                "written": In(flow(qp(params), error=1)),
                "overflow": Out(flow(failure(params))),
                "unwritten": Out(flow(failure(params))),
                "setup": token(params),
                "count": Out(counts("cq_overflow", "bad_doorbell")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bell, write, written = self.doorbell, self.write, self.written
        rung = channel("rung", struct(slot=range(self._params.cqs), index=INDEX_BITS))
        known = bell.p.cqn < self._params.cqs
        m.d.comb += [
            rung.valid.eq(bell.valid & known),
            *copy(rung.p, bell.p, slot=bell.p.cqn),
            bell.ready.eq(rung.ready | ~known),
            self.count.bad_doorbell.eq(bell.valid & ~known),
        ]
        sources = {
            Source.COMPLETION: self.i,
            Source.DOORBELL: rung,
            Source.TOKEN: token_event(m, self.setup, key="cqn"),
        }
        visit = Visit(m, merge(m, "events", sources), self.context, self.update)
        event, cq = visit.event, visit.entry

        full, position, phase = Signal(), Signal(MAX_RING_LOG), Signal()
        fields = {field.name: event[field.name] for field in CQE if field.name != "phase"}
        outbox(m, write, self.overflow, self.unwritten)
        address(
            m,
            write,
            slot=event.qpn,
            address=entry_address(cq.ring, position, CQE.size),
            data=assemble(CQE, phase=phase, **fields),
        )
        address(m, self.overflow, slot=event.qpn, cause=Cause.CQ_ERROR)
        with m.FSM():
            visit.states("PLACE", CONSUME=Source.DOORBELL, SETUP=Source.TOKEN)
            with visit.step("PLACE", "WRITE"):
                m.d.sync += [
                    full.eq(((cq.producer - cq.consumer)[:INDEX_BITS] >> cq.size_log).any()),
                    position.eq(wrap(cq.producer, cq.size_log)),
                    phase.eq(~cq.producer.bit_select(cq.size_log, 1)),
                ]
            with visit.step("WRITE", "LOAD", when=~write.valid & ~self.overflow.valid):
                with m.If(full | cq.overflowed | ~cq.valid):
                    m.d.comb += self.count.cq_overflow.eq(1)
                    m.d.sync += cq.overflowed.eq(1)
                    post(m, self.overflow)
                with m.Else():
                    m.d.sync += cq.producer.eq(cq.producer + 1)
                    post(m, write)
            with visit.step("CONSUME", "LOAD"):
                m.d.sync += cq.consumer.eq(event.index)
            with visit.step("SETUP", "LOAD", when=~write.valid & ~self.overflow.valid):
                m.d.comb += self.setup.ready.eq(1)
                with m.If(self.setup.p.action == Setup.CLEAR_CQ):
                    visit.clear()

        m.d.comb += written.ready.eq(~self.unwritten.valid)
        address(m, self.unwritten, written.p, cause=Cause.CQ_ERROR)
        with m.If(written.valid & written.ready & written.p.error):
            post(m, self.unwritten)
        return m
