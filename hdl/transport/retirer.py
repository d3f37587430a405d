"""Acts on each job once its bytes are in memory: completions, answers, errors and flushes."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import owner
from verbena.hdl.descriptors import Fault, Task, answer, completion, conclusion, failure
from verbena.hdl.records import counts, flow, traces
from verbena.hdl.stream.flow import address, copy, outbox, post
from verbena.hdl.stream.table import Visit
from verbena.hdl.transport.opcodes import syndrome
from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.opcodes import AethKind, Nak
from verbena.models.spec.presets import Parameters

FLUSH_BATCH = 32
"""WQEs flushed at a time, so that a deep ring does not hold up other QPs' packets."""

INVALID, ACCESS, OPERATION = (
    (Cause.INVALID_REQUEST, Nak.INVALID_REQUEST),
    (Cause.REMOTE_ACCESS, Nak.REMOTE_ACCESS),
    (Cause.REMOTE_OPERATION, Nak.REMOTE_OPERATION),
)


class Retirer(wiring.Component):
    """Takes a job every three cycles.

    It alone numbers the completions, so each WQE gets exactly one: after a QP's first error its jobs are
    ignored, and flush jobs complete whatever the rings still hold. `flushed` and `synced` pulse as those end.
    """

    def __init__(self, params: Parameters) -> None:
        super().__init__(
            {
                **owner(params, "retired", "state", "qpn_high", "send_cq", "recv_cq", "sq_tail", "rq_tail"),
                "i": In(flow(conclusion(params), fault=Fault)),
                "completion": Out(flow(completion(params))),
                "answer": Out(flow(answer(params))),
                "failure": Out(flow(failure(params))),
                "flushed": Out(1),
                "synced": Out(1),
                "count": Out(
                    counts("req_cqe_error", "req_cqe_flush_error", "resp_cqe_error", "resp_cqe_flush_error")
                ),
                "trace": Out(traces("retire")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._visit = visit = Visit(m, self.i, self.context, self.update)
        job, qp = visit.event, visit.entry
        self._receive, self._status = Signal(name="receive_ring"), Signal(WcStatus, name="status")
        self._cause, self._nak = Signal(Cause, name="cause"), Signal(Nak, name="nak")
        self._describe(m)

        free = ~self.completion.valid & ~self.answer.valid & ~self.failure.valid
        batch = Signal(range(FLUSH_BATCH + 1))
        with m.FSM():
            visit.states("JUDGE")
            with visit.step("JUDGE", "CONCLUDE"):
                self._judge(m)
                m.d.sync += batch.eq(0)
                with m.If(job.task == Task.FLUSH):
                    m.next = "FIND"
            with visit.step("CONCLUDE", "LOAD", when=free):
                with m.If(job.task.matches(Task.SYNC, Task.CLEAR)):
                    m.d.comb += self.synced.eq(1)
                    with m.If(job.task == Task.CLEAR):
                        visit.clear()
                with m.Elif((job.task != Task.DISCARD) & ~qp.failed):
                    self._conclude(m)
            with visit.step("FIND", "FLUSH"):
                sends_done = qp.sq_next == qp.sq_tail
                m.d.sync += [
                    self._receive.eq(sends_done),
                    self._status.eq(WcStatus.WR_FLUSH_ERR),
                    qp.failed.eq(1),
                ]
                with m.If(
                    (qp.state != QpState.ERR)
                    | (batch == FLUSH_BATCH)
                    | sends_done & (qp.rq_next == qp.rq_tail)
                ):
                    m.d.comb += self.flushed.eq(1)
                    m.next = "LOAD"
            with visit.step("FLUSH", "FIND", when=free):
                m.d.sync += batch.eq(batch + 1)
                self._retire(m, signaled=1)
        return m

    def _judge(self, m: Module) -> None:
        """Names the error, if there is one."""
        job, status = self._visit.event, self._status

        def refuse(how: tuple[Cause, Nak], receive_status: WcStatus) -> None:
            m.d.sync += [self._cause.eq(how[0]), self._nak.eq(how[1])]
            with m.If(job.receive | job.retires):
                m.d.sync += status.eq(receive_status)

        request = job.task == Task.REQUEST
        m.d.sync += [self._receive.eq(request), status.eq(WcStatus.SUCCESS), self._cause.eq(Cause.NONE)]
        with m.If(~request):
            m.d.sync += status.eq(job.status)
            with m.If(job.fault != Fault.NONE):
                m.d.sync += status.eq(
                    Mux(job.fault == Fault.KEY, WcStatus.LOC_PROT_ERR, WcStatus.GENERAL_ERR)
                )
            with m.If((job.fault != Fault.NONE) | (job.status != WcStatus.SUCCESS)):
                m.d.sync += self._cause.eq(Cause.SEND_ERROR)
        with m.Elif(job.syndrome == syndrome(AethKind.NAK, Nak.INVALID_REQUEST)):
            refuse(INVALID, WcStatus.SUCCESS)
        with m.Elif(job.fault == Fault.LENGTH):
            refuse(INVALID, WcStatus.LOC_LEN_ERR)
        with m.Elif((job.fault == Fault.KEY) & job.receive):
            refuse(OPERATION, WcStatus.LOC_PROT_ERR)
        with m.Elif(job.fault == Fault.KEY):
            refuse(ACCESS, WcStatus.LOC_ACCESS_ERR)
        with m.Elif(job.fault == Fault.BUS):
            refuse(OPERATION, WcStatus.GENERAL_ERR)

    def _describe(self, m: Module) -> None:
        job, qp, receive = self._visit.event, self._visit.entry, self._receive
        good, refused = self._status == WcStatus.SUCCESS, self._cause != Cause.NONE
        outbox(m, self.completion, self.answer, self.failure)
        address(
            m,
            self.completion,
            slot=Mux(receive, qp.recv_cq, qp.send_cq),
            qpn=Cat(job.slot, qp.qpn_high),
            status=self._status,
            index=Mux(receive, qp.rq_next, qp.sq_next),
            receive=receive,
            opcode=Mux(good, job.wc_opcode, 0),
            byte_len=Mux(good, job.byte_len, 0),
            with_imm=good & receive & job.with_imm,
            imm=Mux(good & receive & job.with_imm, job.word, 0),
        )
        address(
            m,
            self.answer,
            job,
            rkey=job.word,
            length=job.byte_len,
            msn=job.msn + (job.ends & ~refused),
            syndrome=Mux(refused, syndrome(AethKind.NAK, 0) | self._nak, job.syndrome),
            read=job.read & ~refused,
            duplicate=job.duplicate & ~refused,
        )
        address(m, self.failure, slot=job.slot, cause=self._cause)

    def _conclude(self, m: Module) -> None:
        job, qp = self._visit.event, self._visit.entry
        with m.If(self._cause != Cause.NONE):
            m.d.sync += qp.failed.eq(1)
            post(m, self.failure)
            with m.If(self._status != WcStatus.SUCCESS):
                self._retire(m, signaled=1)
        with m.Elif(job.retires):
            self._retire(m, signaled=job.signaled)
        with m.If(self._receive & ((self._cause != Cause.NONE) | job.answers | job.read)):
            post(m, self.answer)

    def _retire(self, m: Module, *, signaled: Any) -> None:
        """Ends the oldest WQE of a ring."""
        qp, receive = self._visit.entry, self._receive
        flushed = self._status == WcStatus.WR_FLUSH_ERR
        erred = (self._status != WcStatus.SUCCESS) & ~flushed
        m.d.sync += [qp.rq_next.eq(qp.rq_next + receive), qp.sq_next.eq(qp.sq_next + ~receive)]
        m.d.sync += self.completion.valid.eq(signaled)
        m.d.comb += copy(
            self.trace.retire, valid=1, slot=self._visit.event.slot, receive=receive, flushed=flushed
        )
        m.d.comb += copy(
            self.count,
            req_cqe_error=~receive & erred,
            req_cqe_flush_error=~receive & flushed,
            resp_cqe_error=receive & erred,
            resp_cqe_flush_error=receive & flushed,
        )
