"""Matches responses with the WQEs that they answer, and decides on retries."""

from enum import Enum
from functools import partial
from typing import Any

from amaranth.hdl import Array, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import (
    PACKET_BITS,
    RING_PAGE_BITS,
    Fault,
    Setup,
    owner,
    rd_names,
    token,
    token_event,
)
from verbena.hdl.descriptors import INVALIDATE, Guard, Task, job, qp, report, response, timeout
from verbena.hdl.host.rings import BLOCK, entry_address, wrap
from verbena.hdl.records import counts, flow, struct, traces
from verbena.hdl.stream.flow import address, advance_slowly, channel, copy, fire, load, outbox, post, tally
from verbena.hdl.stream.visit import Visit
from verbena.hdl.transport import opcodes
from verbena.hdl.transport.records import record_port, refetch_tag
from verbena.hdl.transport.retirer import send_status
from verbena.hdl.transport.retries import COUNTERS, Sequel, retry_if_due
from verbena.hdl.transport.segments import Segment, behind, last_packet
from verbena.hdl.transport.states import fails_whole, sends
from verbena.models.spec.codes import Access, WcOpcode, WcStatus, WrOpcode
from verbena.models.spec.opcodes import (
    ATOMIC_BYTES,
    CREDITS,
    NO_CREDIT_INFORMATION,
    PSN_BITS,
    AethKind,
    Family,
    Nak,
)
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import INDEX_BITS, MAX_RING_LOG, SLOT_BYTES

FATAL_NAKS = {
    Nak.INVALID_REQUEST: WcStatus.REM_INV_REQ_ERR,
    Nak.REMOTE_ACCESS: WcStatus.REM_ACCESS_ERR,
    Nak.REMOTE_OPERATION: WcStatus.REM_OP_ERR,
}
WC_OPCODES = {
    **dict.fromkeys((WrOpcode.RDMA_WRITE, WrOpcode.RDMA_WRITE_WITH_IMM), WcOpcode.RDMA_WRITE),
    WrOpcode.RDMA_READ: WcOpcode.RDMA_READ,
    WrOpcode.ATOMIC_CMP_AND_SWP: WcOpcode.COMP_SWAP,
    WrOpcode.ATOMIC_FETCH_AND_ADD: WcOpcode.FETCH_ADD,
    WrOpcode.LOCAL_INV: WcOpcode.LOCAL_INV,
}


class Source(Enum):
    PACKET = 0
    TIMEOUT = 1
    REPORT = 2
    RESUME = 3
    TOKEN = 4


class Completer(wiring.Component):
    """An ACK or a READ response takes four cycles, and each further WQE that it completes takes three.

    A response first raises the QP's `claimed` PSNs. The completer then walks the WQEs' records until those
    are accounted for. If a record must be read from the ring again, an ACK's walk is put aside and resumed
    when it comes, while other QPs go on. Other events, which have more to do after the walk, wait for it.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        config = (
            "state",
            "pd",
            "mtu_shift",
            "sq_ring",
            "sq_log",
            "wide",
            "transport",
            "retry_cnt",
            "rnr_retry",
            *rd_names(params, "rd", "is_eec"),
        )
        refetch = flow(refetch_tag(params), ring=RING_PAGE_BITS, position=MAX_RING_LOG, more=range(BLOCK))
        super().__init__(
            {
                **owner(params, "progress", *config, "frontier_psn", "frontier_index", "probing"),
                "i": In(flow(response(params))),
                "timeout": In(flow(timeout(params))),
                "report": In(flow(report(params))),
                "records": Out(record_port(params)),
                "refetch": Out(refetch),
                "o": Out(flow(job(params))),
                "kick": Out(flow(qp(params))),
                "setup": token(params),
                "count": Out(counts(*COUNTERS, "unexpected_response", "record_cache_miss")),
                "trace": Out(traces("response", "gap", "timer")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        sources = {
            Source.PACKET: self.i,
            Source.TIMEOUT: self.timeout,
            Source.REPORT: self.report,
            Source.RESUME: self.records.resume,
            Source.TOKEN: token_event(m, self.setup),
        }
        self._visit = visit = Visit(m, self, sources, self._params.narrow)
        self._sequel, self._status = Signal(Sequel, name="sequel"), Signal(WcStatus, name="status")
        self._payload = Signal(name="holds_payload")
        self._found = visit.settled("found", self.records.found)
        self._study(m)
        self._describe(m)

        # The extra register lets the table take the change before the requester looks at it.
        self._kick = channel("kicking", self.kick.p.shape())
        outbox(m, self._kick, self.o, self.refetch)
        address(m, self._kick, visit.event)
        with advance_slowly(m, self._kick, self.kick):
            load(m, self.kick, self._kick.p)

        self._deferring = Signal(name="deferring")
        deferred = tally(m, "deferred", self._params.in_flight, self._deferring, fire(self.records.resume))
        self._can_resume = visit.settled("can_resume", deferred < self._params.in_flight)

        free = ~self.o.valid & ~self._kick.valid
        with visit.step("MEASURE", "CLAIM"):
            m.d.comb += self.records.read.valid.eq(1)
            self._measure(m)
        with visit.step("CLAIM", "WALK"):
            self._claim(m)
        with visit.step("WALK", "WALK", when=free):
            self._walk(m)
        with visit.step("MISS", "LOAD", when=~self.refetch.valid):
            self._miss(m)
        with visit.step("WAIT", "RECALL", when=self.records.arrived):
            pass
        with visit.step("RECALL", "STUDY"):
            m.d.comb += self.records.read.valid.eq(1)
        with visit.step("STUDY", "WALK"):
            m.d.sync += self.records.waiting.eq(0)
        with visit.step("FOLLOW", "LOAD", when=free):
            self._follow(m)
        with visit.step("SETUP", "LOAD", when=free & ~self.refetch.valid):
            m.d.comb += self.setup.ready.eq(1)
            with visit.If(self.setup.p.action.matches(Setup.CLEAR_QP, Setup.RESUME_SENDING)):
                visit.clear()
            with visit.If(self.setup.p.action.matches(Setup.START_SENDING, Setup.RESUME_SENDING)):
                m.d.sync += copy(visit.entry, head_psn=self.setup.p.psn, head_index=self.setup.p.index)
        visit.starts("MEASURE", SETUP=Source.TOKEN)
        return m

    def _study(self, m: Module) -> None:
        """Facts about the oldest WQE, a cycle after its record is found."""
        event, qp, found = self._visit.event, self._visit.entry, self._found
        self._segment = Segment(m, self._visit, found.length, qp.settled, qp.mtu_shift)
        self._head = Signal(
            struct(hit=1, read=1, atomic=1, takes_receive=1, faulty=1, last_packet=PACKET_BITS), name="head"
        )
        m.d.comb += copy(self.records.read.p, slot=event.slot, index=qp.head_index)
        m.d.sync += copy(
            self._head,
            hit=(found.slot == event.slot) & (found.index == qp.head_index),
            read=opcodes.wr_returns(found.opcode),
            atomic=found.opcode.matches(*opcodes.ATOMICS),
            takes_receive=opcodes.wr_takes_receive(found.opcode),
            faulty=qp.faulted & (qp.fault_index == qp.head_index),
            last_packet=last_packet(self._visit, found.length, qp.mtu_shift),
        )
        self._active = self._visit.settled("active", sends(qp.state) & ~qp.finished)

    def _describe(self, m: Module) -> None:
        """What every job has in common: by default it ends the oldest WQE well and moves nothing."""
        event, qp, found, segment = self._visit.event, self._visit.entry, self._found, self._segment
        wc_opcode = Signal(WcOpcode, init=WcOpcode.SEND)
        for work, completes_as in WC_OPCODES.items():
            with m.If(found.opcode == work):
                m.d.comb += wc_opcode.eq(completes_as)
        position = self._visit.settled("position", wrap(qp.head_index, qp.sq_log))
        its_list = entry_address(qp.sq_ring, position << 1, SLOT_BYTES)
        address(
            m,
            self.o,
            slot=event.slot,
            task=Task.RESPONSE,
            pd=qp.pd,
            key=found.lkey,
            address=Mux(found.listed, its_list, found.address),
            offset=segment.offset,
            needs=Access.LOCAL_WRITE,
            guard=Mux(fails_whole(self._params, qp), Guard.QP, Guard.NOTHING),
            retires=1,
            signaled=found.signaled,
            status=WcStatus.SUCCESS,
            wc_opcode=wc_opcode,
            byte_len=found.length,
        )
        if self._params.rd:  # Its QP goes on after SQE, so a READ's fault stops only the rest of that READ.
            with m.If(~self.o.valid & qp.rd & ~qp.is_eec):
                m.d.sync += copy(self.o.p, guard=Guard.EEC, opens=segment.first)

    def _measure(self, m: Module) -> None:
        """Names the event's sequel, and places a packet among the PSNs outstanding."""
        event, qp, sequel = self._visit.event, self._visit.entry, self._sequel
        self._distance, self._window = Signal(PSN_BITS, name="distance"), Signal(PSN_BITS, name="window")
        self._plain_ack, self._understood = Signal(name="plain_ack"), Signal(name="understood")
        self._reach = Signal(PSN_BITS, name="reach")
        kind, code = event.syndrome[5:], event.syndrome[:5]
        at_head = self._visit.settled("at_head", event.index == qp.head_index)
        passed = self._visit.settled("passed", behind(event.index, qp.head_index))
        returned = opcodes.is_a(event.opcode, Family.ATOMIC_ACK) & self._params.atomics
        m.d.sync += [
            self._distance.eq(event.psn - qp.head_psn),
            self._reach.eq(event.psn + 1 - qp.head_psn),
            self._window.eq(qp.frontier_psn - qp.head_psn),
            self._payload.eq((event.source == Source.PACKET) & (event.length.any() | event.operand)),
            self._plain_ack.eq(0),
            self._understood.eq(1),
            sequel.eq(Sequel.NOTHING),
        ]
        with m.Switch(event.source):
            with m.Case(Source.PACKET):
                m.d.comb += copy(self.trace.response, valid=1, slot=event.slot, ignored=~self._active)
                with self._visit.If(opcodes.is_a(event.opcode, Family.READ_RESPONSE) | returned):
                    m.d.sync += sequel.eq(Sequel.READ_DATA)
                with self._visit.Elif(~opcodes.is_a(event.opcode, Family.ACK)):
                    m.d.sync += self._understood.eq(0)
                with self._visit.Elif(kind == AethKind.ACK):
                    m.d.sync += self._plain_ack.eq(1)
                with self._visit.Elif(kind == AethKind.RNR):
                    m.d.sync += sequel.eq(Sequel.RNR_NAK)
                with self._visit.Elif(event.syndrome == opcodes.syndrome(AethKind.NAK, Nak.PSN_SEQUENCE)):
                    m.d.sync += sequel.eq(Sequel.SEQUENCE_NAK)
                with self._visit.Else():
                    m.d.sync += self._understood.eq((kind == AethKind.NAK) & code.matches(*FATAL_NAKS))
                    m.d.sync += sequel.eq(Sequel.FAIL)
                    for nak, status in FATAL_NAKS.items():
                        with m.If(code == nak):
                            m.d.sync += self._status.eq(status)
                    if self._params.rd:
                        with m.If(qp.rd & (kind == AethKind.NAK) & (code == Nak.INVALID_RD_REQUEST)):
                            m.d.sync += [self._understood.eq(1), self._status.eq(WcStatus.REM_INV_RD_REQ_ERR)]
            with m.Case(Source.TIMEOUT), self._visit.If(event.mark == qp.mark):
                m.d.sync += sequel.eq(Sequel.TIMEOUT)
            with m.Case(Source.REPORT):
                with m.If(event.fault == Fault.NONE):
                    m.d.sync += self._plain_ack.eq(1)
                with m.Elif(event.fault == Fault.LOCAL):
                    m.d.sync += sequel.eq(Mux(at_head, Sequel.LOCAL, Sequel.NOTHING))
                # A fault in resending a WQE that has completed since is no error, but it halted those behind.
                with m.Elif(passed):
                    m.d.sync += sequel.eq(Sequel.RESEND)
                with m.Else():
                    m.d.sync += copy(
                        qp,
                        faulted=1,
                        fault_index=event.index,
                        fault_status=send_status(self._params, event.fault),
                    )
            with m.Case(Source.RESUME):
                m.d.sync += qp.refetching.eq(0)

    def _claim(self, m: Module) -> None:
        event, qp, distance = self._visit.event, self._visit.entry, self._distance
        settled = self._visit.settled
        fresh = settled(
            "fresh", self._active & self._understood & (distance >= qp.claimed) & (distance < self._window)
        )
        arrived, code = event.source == Source.PACKET, event.syndrome[:5]
        informs = code != NO_CREDIT_INFORMATION
        updates = settled("updates", self._active & self._plain_ack & informs & (self._reach == qp.claimed))
        with self._visit.If(fresh & (arrived | self._plain_ack)):
            m.d.sync += [qp.claimed.eq(Mux(self._plain_ack, self._reach, distance)), qp.granted.eq(0)]
        with self._visit.Elif(arrived):
            m.d.sync += self._sequel.eq(Sequel.NOTHING)
            m.d.comb += self.count.unexpected_response.eq(~updates)
        with self._visit.If(arrived & (fresh & self._plain_ack | updates)):
            m.d.sync += copy(
                qp, limited=informs, credits=settled("credits", Array([*CREDITS, 0])[code]), granted=1
            )
            if self._params.rd:  # One peer's credits would say nothing of the next message's.
                m.d.sync += qp.limited.eq(informs & ~qp.rd)
        with m.If(~self._active):
            m.d.sync += self._sequel.eq(Sequel.NOTHING)

    def _walk(self, m: Module) -> None:
        """One step in matching the claimed PSNs with the oldest WQE."""
        visit, head, segment, sequel = self._visit, self._head, self._segment, self._sequel
        event, qp, listed = visit.event, visit.entry, self._found.listed
        level = visit.settled("level", qp.claimed == qp.settled)
        beyond = visit.settled("beyond", qp.claimed - head.last_packet - 1)
        # A record may be of a faulty WQE, or of one that has been changed in the ring since it was sent.
        result_due = event.operand & (segment.remaining == ATOMIC_BYTES) & ~listed
        due = opcodes.is_a(event.opcode, Family.READ_RESPONSE) & (qp.wide | ~listed)
        due &= (opcodes.is_last(event.opcode) == segment.last) & (event.length == segment.size)
        due = visit.settled("due", Mux(head.atomic, result_due, due))

        fail = partial(self._fail, m)

        def progress() -> None:
            m.d.sync += [qp.retried.eq(0), qp.retries.eq(0), qp.rnr_retries.eq(0)]
            with m.If(~qp.rnr_wait):
                m.d.sync += qp.mark.eq(qp.mark + 1)
                with visit.If(sequel == Sequel.TIMEOUT):
                    m.d.sync += sequel.eq(Sequel.NOTHING)

        def retire(*, done: Any, psns: Any) -> None:
            m.d.sync += [
                qp.head_index.eq(qp.head_index + 1),
                qp.head_psn.eq(qp.head_psn + psns),
                qp.settled.eq(0),
            ]
            self._visit.go("RECALL")
            with m.If(done & ~qp.faulted & ~qp.probing):
                self._visit.go("LOAD")

        with visit.If(self._active & head.faulty):
            fail(qp.fault_status)
        with visit.Elif(~self._active | level & ~sequel.matches(Sequel.READ_DATA, Sequel.LOCAL)):
            self._visit.go("FOLLOW")
        with visit.Elif(~head.hit):
            self._visit.go("MISS")
        with visit.Elif(self._found.unreadable):
            fail(WcStatus.GENERAL_ERR)
        with visit.Elif(sequel == Sequel.LOCAL):
            post(m, self.o, needs=INVALIDATE, revokes=1)
            m.d.sync += sequel.eq(Sequel.NOTHING)
            retire(done=1, psns=0)
        with visit.Elif(~head.read & ~beyond[-1]):
            rest = beyond[:PSN_BITS]
            post(m, self.o)
            progress()
            m.d.sync += [qp.claimed.eq(rest), qp.sends_done.eq(qp.sends_done + head.takes_receive)]
            with visit.If(head.takes_receive & ~qp.granted & qp.credits.any()):
                m.d.sync += qp.credits.eq(qp.credits - 1)
            done = visit.settled("done", (rest == 0) & (sequel == Sequel.NOTHING) & ~self._payload)
            retire(done=done, psns=head.last_packet + 1)
        with visit.Elif(~head.read & ~level):
            progress()
            m.d.sync += qp.settled.eq(qp.claimed)
        with visit.Elif(~level):  # READ data cannot be acknowledged: some was lost
            m.d.sync += qp.claimed.eq(qp.settled)
            with m.If(sequel != Sequel.TIMEOUT):
                m.d.sync += sequel.eq(Sequel.IMPLIED_NAK)
                m.d.comb += copy(self.trace.gap, valid=1, slot=event.slot)
            self._visit.go("FOLLOW")
        with visit.Elif(~head.read | ~due):
            fail(WcStatus.BAD_RESP_ERR)
        with visit.Else():
            post(
                m,
                self.o,
                span=segment.remaining,
                length=segment.size,
                listed=listed,
                consumes=self._payload,
                operand=event.operand,
                retires=segment.last,
            )
            progress()
            m.d.sync += [sequel.eq(Sequel.NOTHING), self._payload.eq(0)]
            m.d.sync += [qp.settled.eq(qp.settled + 1), qp.claimed.eq(qp.settled + 1)]
            self._visit.go("LOAD")
            with m.If(segment.last):
                m.d.sync += [qp.claimed.eq(0), qp.reads_done.eq(qp.reads_done + 1)]
                post(m, self._kick)
                retire(done=1, psns=head.last_packet + 1)

    def _miss(self, m: Module) -> None:
        """Reads the oldest WQE again, and those sent after it in the same block of the ring."""
        event, qp = self._visit.event, self._visit.entry
        may_defer = self._visit.settled("may_defer", (self._sequel == Sequel.NOTHING) & ~self._payload)
        with self._visit.If(~(may_defer & qp.refetching)):
            sent_after = self._visit.settled(
                "sent_after", (qp.frontier_index - qp.head_index - 1)[:INDEX_BITS]
            )
            to_edge = ~qp.head_index[: len(self.refetch.p.more)]
            m.d.comb += [self.count.record_cache_miss.eq(1), self._deferring.eq(may_defer & self._can_resume)]
            post(
                m,
                self.refetch,
                slot=event.slot,
                index=qp.head_index,
                deferred=self._deferring,
                wide=qp.wide,
                ring=qp.sq_ring,
                position=wrap(qp.head_index, qp.sq_log),
                more=self._visit.settled("more", Mux(sent_after < to_edge, sent_after, to_edge)),
            )
            with m.If(self._deferring):
                m.d.sync += qp.refetching.eq(1)
            with m.Else():
                m.d.sync += self.records.waiting.eq(1)
                self._visit.go("WAIT")

    def _follow(self, m: Module) -> None:
        """Lets go of a payload that was not placed, then acts on the sequel."""
        event, qp, sequel = self._visit.event, self._visit.entry, self._sequel
        with self._visit.If(self._payload):
            post(m, self.o, task=Task.DISCARD, consumes=1, operand=event.operand)
            m.d.sync += self._payload.eq(0)
            self._visit.go("FOLLOW")
        with self._visit.Elif(sequel == Sequel.FAIL):
            post(m, self.o, fatal=fails_whole(self._params, qp), status=self._status)
            m.d.sync += qp.finished.eq(1)
        with self._visit.Else():
            m.d.comb += copy(self.trace.timer, valid=sequel == Sequel.TIMEOUT, slot=event.slot)
            retry_if_due(
                m,
                self._visit,
                sequel,
                event.syndrome,
                self.count,
                kick=self._kick,
                fail=partial(self._fail, m),
            )

    def _fail(self, m: Module, status: Any) -> None:
        m.d.sync += [self._sequel.eq(Sequel.FAIL), self._status.eq(status)]
        self._visit.go("FOLLOW")
