"""Checks the order of arriving requests, and says what to do with each."""

from enum import Enum
from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import PACKET_BITS, READ_BITS, Message, Setup, owner, token, token_event
from verbena.hdl.descriptors import Task, job, request
from verbena.hdl.host.rings import entry_address, wrap
from verbena.hdl.records import counts, flow, struct, traces
from verbena.hdl.stream.flow import address, copy, merge, outbox, post
from verbena.hdl.stream.table import Visit
from verbena.hdl.transport import opcodes
from verbena.hdl.transport.segments import behind, last_packet, mtu_bytes, too_long
from verbena.models.spec.codes import Access, QpState, WcOpcode
from verbena.models.spec.headers import IMMDT
from verbena.models.spec.opcodes import NO_CREDIT_INFORMATION, PSN_BITS, AethKind, Family, Nak
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import SLOT_BYTES

ACK = opcodes.syndrome(AethKind.ACK, NO_CREDIT_INFORMATION)


class Source(Enum):
    PACKET = 0
    TOKEN = 1


class Responder(wiring.Component):
    """Takes a request every three cycles, and never waits for memory or for the transmit side.

    It knows nothing of regions or receive WQEs. It assumes that they will be in order and moves on; the
    stages behind it stop a QP's later jobs if one was not.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        config = (
            "state",
            "pd",
            "access",
            "mtu_shift",
            "rq_ring",
            "rq_log",
            "min_rnr_timer",
            "max_dest_rd_atomic",
        )
        accepted = ("rx_send_requests", "rx_write_requests", "rx_read_requests")
        super().__init__(
            {
                **owner(params, "receive", *config, "rq_tail", "reply_head"),
                "i": In(flow(request(params))),
                "o": Out(flow(job(params))),
                "setup": token(params),
                "count": Out(counts(*accepted, "duplicate_request", "out_of_sequence", "out_of_buffer")),
                "trace": Out(traces("request")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        events = merge(m, "events", {Source.PACKET: self.i, Source.TOKEN: token_event(m, self.setup)})
        self._visit = visit = Visit(m, events, self.context, self.update)
        self._look(m)
        self._describe(m)
        with m.FSM():
            visit.states("LOOK", SETUP=Source.TOKEN)
            with visit.step("LOOK", "DECIDE"):
                pass
            with visit.step("DECIDE", "LOAD", when=~self.o.valid):
                self._decide(m)
            with visit.step("SETUP", "LOAD", when=~self.o.valid):
                m.d.comb += self.setup.ready.eq(1)
                with m.If(self.setup.p.action == Setup.CLEAR_QP):
                    visit.clear()
                with m.If(self.setup.p.action == Setup.START_RECEIVING):
                    m.d.sync += [
                        visit.entry[name].eq(self.setup.p.psn) for name in ("expected_psn", "reads_end_psn")
                    ]
        return m

    def _look(self, m: Module) -> None:
        """The comparisons that the decision rests on, a cycle before it."""
        packet, qp = self._visit.event, self._visit.entry
        opcode, length, mtu = packet.opcode, packet.length, mtu_bytes(qp.mtu_shift)
        send, write, read = (
            opcodes.is_a(opcode, family) for family in (Family.SEND, Family.WRITE, Family.READ)
        )
        first, last, imm = opcodes.is_first(opcode), opcodes.is_last(opcode), opcodes.carries(opcode, IMMDT)
        left = Mux(first, packet.dma_len, qp.write_left)
        allowed = (
            send
            | write & (qp.access & Access.REMOTE_WRITE).any()
            | read & (qp.access & Access.REMOTE_READ).any()
        )
        in_order = Mux(
            first,
            qp.message == Message.NONE,
            Mux(send, qp.message == Message.SEND, qp.message == Message.WRITE),
        )
        owed = (qp.read_tail - qp.reply_head)[:READ_BITS]
        depth = qp.max_dest_rd_atomic
        values = {
            "listening": qp.state.matches(QpState.RTR, QpState.RTS),
            "expected": packet.psn == qp.expected_psn,
            "send": send,
            "write": write,
            "read": read,
            "first": first,
            "last": last,
            "imm": imm,
            "forbidden": ~allowed,
            "disordered": ~in_order,
            "bad_size": Mux(last, (length > mtu) | ~first & (length == 0), length != mtu),
            "bad_total": write & Mux(last, left != length, left <= length),
            "bad_reth": ~send & first & too_long(packet.dma_len) | read & length.any(),
            "too_deep": read & (owed >= depth) & (qp.new_reads >= depth),
            "unready": (send & first | write & imm) & (qp.rq_index == qp.rq_tail),
            "goes_back": behind(packet.psn, qp.reads_end_psn),
        }
        numbers = {"distance": PSN_BITS, "last_packet": PACKET_BITS, "left": 32}
        self._is = Signal(struct(dict.fromkeys(values, 1), numbers), name="is")
        m.d.sync += copy(
            self._is,
            distance=packet.psn - qp.expected_psn,
            last_packet=Mux(read, last_packet(packet.dma_len, qp.mtu_shift), 0),
            left=left,
            **values,
        )

    def _describe(self, m: Module) -> None:
        """The job for a request that is executed."""
        packet, qp, facts = self._visit.event, self._visit.entry, self._is
        self._va = Mux(facts.first, packet.va, qp.write_va)
        self._rkey = Mux(facts.first, packet.rkey, qp.write_rkey)
        self._total = Mux(facts.first, 0, qp.received) + packet.length
        receive_wqe = entry_address(qp.rq_ring, wrap(qp.rq_index, qp.rq_log), SLOT_BYTES)
        outbox(m, self.o)
        address(
            m,
            self.o,
            slot=packet.slot,
            task=Task.REQUEST,
            consumes=packet.length.any(),
            fatal=0,
            receive=facts.send,
            pd=qp.pd,
            key=self._rkey,
            address=Mux(facts.send, receive_wqe, self._va),
            span=Mux(facts.send, Mux(facts.first, 0, qp.received), facts.left),
            length=packet.length,
            needs=Mux(
                facts.send, Access.LOCAL_WRITE, Mux(facts.read, Access.REMOTE_READ, Access.REMOTE_WRITE)
            ),
            retires=facts.send & facts.last | facts.imm,
            signaled=1,
            wc_opcode=Mux(facts.send, WcOpcode.RECV, WcOpcode.RECV_RDMA_WITH_IMM),
            with_imm=facts.imm,
            word=Mux(facts.read, packet.rkey, packet.imm),
            byte_len=Mux(facts.read, packet.dma_len, self._total),
            answers=packet.ack_req & ~facts.read,
            syndrome=ACK,
            psn=packet.psn,
            msn=qp.msn,
            ends=facts.last,
            duplicate=facts.distance[-1],
            read=facts.read,
            restart=facts.distance[-1] & facts.goes_back,
            read_index=qp.read_tail,
            va=packet.va,
        )

    def _decide(self, m: Module) -> None:
        packet, qp, facts, o = self._visit.event, self._visit.entry, self._is, self.o
        untouched = {"receive": 0, "span": 0, "length": 0, "retires": 0, "read": 0, "ends": 0}
        next_psn = packet.psn + facts.last_packet + 1

        def drop() -> None:
            m.d.sync += [*copy(o.p, task=Task.DISCARD, **untouched), o.valid.eq(packet.length.any())]

        def only_answer(syndrome: Any, **values: Any) -> None:
            post(m, o, answers=1, syndrome=syndrome, **untouched, **values)

        def owe_read() -> None:
            m.d.sync += [qp.read_tail.eq(qp.read_tail + 1), qp.reads_end_psn.eq(next_psn)]

        starved = facts.unready | facts.too_deep
        m.d.comb += copy(
            self.trace.request, valid=1, slot=packet.slot, ignored=~facts.listening, starved=starved
        )
        with m.If(~facts.listening):
            drop()
        with m.Elif(facts.distance[-1]):
            m.d.comb += self.count.duplicate_request.eq(1)
            with m.If(~facts.read):
                only_answer(ACK, psn=qp.expected_psn - 1)
            with m.Elif(
                facts.bad_reth | facts.forbidden | ~(facts.distance + facts.last_packet)[PSN_BITS - 1]
            ):
                drop()
            with m.Else():
                post(m, o, ends=0)
                owe_read()
                m.d.sync += qp.new_reads.eq(0)
        with m.Elif(~facts.expected):
            m.d.comb += self.count.out_of_sequence.eq(1)
            m.d.sync += qp.nak_given.eq(1)
            with m.If(qp.nak_given):
                drop()
            with m.Else():
                only_answer(opcodes.syndrome(AethKind.NAK, Nak.PSN_SEQUENCE), psn=qp.expected_psn)
        with m.Elif(
            facts.forbidden
            | facts.disordered
            | facts.bad_size
            | facts.bad_total
            | facts.bad_reth
            | facts.too_deep
        ):
            only_answer(opcodes.syndrome(AethKind.NAK, Nak.INVALID_REQUEST), fatal=1)
        with m.Elif(facts.unready):
            m.d.comb += self.count.out_of_buffer.eq(1)
            m.d.sync += qp.nak_given.eq(1)
            only_answer(opcodes.syndrome(AethKind.RNR, 0) | qp.min_rnr_timer)
        with m.Else():
            post(m, o)
            m.d.sync += qp.expected_psn.eq(next_psn)
            self._execute(m)
            with m.If(facts.read):
                owe_read()
                m.d.sync += qp.new_reads.eq(qp.new_reads + ~qp.new_reads[-1])

    def _execute(self, m: Module) -> None:
        packet, qp, facts = self._visit.event, self._visit.entry, self._is
        m.d.sync += [
            qp.nak_given.eq(0),
            qp.msn.eq(qp.msn + facts.last),
            qp.rq_index.eq(qp.rq_index + (facts.send & facts.last | facts.imm)),
            qp.message.eq(Mux(facts.last, Message.NONE, Mux(facts.send, Message.SEND, Message.WRITE))),
            qp.received.eq(self._total),
            qp.write_va.eq(self._va + packet.length),
            qp.write_rkey.eq(self._rkey),
            qp.write_left.eq(facts.left - packet.length),
        ]
        m.d.comb += copy(
            self.count,
            rx_send_requests=facts.send & facts.last,
            rx_write_requests=facts.write & facts.last,
            rx_read_requests=facts.read,
        )
