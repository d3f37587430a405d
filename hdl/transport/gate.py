"""The output of the lanes' transmit queues: chooses the next packet, and decides whether it may still go."""

from enum import Enum
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import Setup, owner, tables, token, token_event
from verbena.hdl.descriptors import Fault, Fields, failure, loaded, send_fault
from verbena.hdl.records import counts, flow, pulses, struct, traces
from verbena.hdl.stream.flow import address, copy, merge, outbox, post
from verbena.hdl.stream.lanes import LaneQueues
from verbena.hdl.stream.table import Visit
from verbena.hdl.transport.opcodes import syndrome
from verbena.hdl.transport.segments import last_packet
from verbena.hdl.transport.states import answers_reads
from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.opcodes import PSN_BITS, AethKind, Nak, Operation
from verbena.models.spec.presets import Parameters

PATH = ("dest_qpn", "pkey", "traffic_class", "hop_limit", "udp_sport", "dest_mac", "dest_ipv4")

SEND_STATUS = {
    Fault.KEY: WcStatus.LOC_PROT_ERR,
    Fault.LENGTH: WcStatus.LOC_LEN_ERR,
    Fault.OPCODE: WcStatus.LOC_QP_OP_ERR,
    Fault.BUS: WcStatus.GENERAL_ERR,
}


class Source(Enum):
    PACKET = 0
    TOKEN = 1


def outgoing(params: Parameters) -> Fields:
    """A packet with its QP's addresses. One to `discard` only gives back its place in the buffer."""
    return {**loaded(params), **{name: tables(params)["config"][name] for name in PATH}, "discard": 1}


class Gate(wiring.Component):
    """Passes a packet every other cycle, from the lanes that are not `paused`, in turn.

    It discards what a retry, an error or a reset has overtaken. A request whose payload could not be read is
    reported to the completer, such a READ response becomes a NAK, and either stops the packets behind it.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                **owner(params, "sent", "state", "cause", "generation", "epoch", "mtu_shift", *PATH),
                "i": In(pulses(loaded(params))),
                "paused": In(params.lanes),
                "o": Out(flow(outgoing(params))),
                "fault": Out(flow(send_fault(params))),
                "failure": Out(flow(failure(params))),
                "setup": token(params),
                "count": Out(counts("tx_discarded", "sent_pkts")),
                "trace": Out(traces("issue")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, o = self._params, self.o
        layout = struct({name: shape for name, shape in loaded(params).items() if name != "lane"})
        m.submodules.queues = queues = LaneQueues(layout, params.lanes, params.in_flight)
        events = merge(m, "events", {Source.PACKET: queues.o, Source.TOKEN: token_event(m, self.setup)})
        visit = Visit(m, events, self.context, self.update)
        packet, qp = visit.event, visit.entry
        m.d.comb += [
            queues.i.valid.eq(self.i.valid),
            *copy(queues.i.p, self.i.p),
            queues.eligible.eq(~self.paused),
            *copy(queues.judged, packet),
        ]

        halted = qp.requests_halted & (qp.sent_epoch == packet.epoch)
        request_due = (qp.state == QpState.RTS) & (packet.epoch == qp.epoch) & ~halted
        reply_due = Mux(
            packet.opcode == Operation.ACKNOWLEDGE,
            qp.state != QpState.RESET,
            answers_reads(qp.state, qp.cause),
        )
        due, faulty, discard = Signal(), Signal(), Signal()
        m.d.comb += [
            due.eq(
                (packet.generation == qp.generation)
                & Mux(packet.reply, reply_due & ~qp.replies_halted, request_due)
            ),
            faulty.eq(packet.fault != Fault.NONE),
            discard.eq(~due | faulty & ~packet.reply),
        ]
        self._describe(m, packet, qp, faulty=faulty, discard=discard)

        with m.FSM():
            # Waiting for the link here, and not in PASS, keeps the entry fresh. A token does not wait for it.
            visit.states("PASS", when=~o.valid | o.ready | self.setup.valid, SETUP=Source.TOKEN)
            with visit.step("PASS", "LOAD"), m.If(queues.current):
                blocked = o.valid | self.fault.valid | self.failure.valid
                with m.If(self.paused.bit_select(packet.lane, 1) | blocked):
                    m.d.comb += queues.put_back.eq(1)
                with m.Else():
                    post(m, o)
                    m.d.comb += [
                        queues.pop.eq(1),
                        *copy(self.count, tx_discarded=discard, sent_pkts=~discard),
                    ]
                    m.d.comb += copy(self.trace.issue, packet, valid=1, discarded=discard)
                    with m.If(due & packet.reply & faulty):
                        m.d.sync += qp.replies_halted.eq(1)
                        post(m, self.failure)
                    with m.If(due & ~packet.reply):
                        self._note_request(m, packet, qp, faulty=faulty)
            with visit.step("SETUP", "LOAD", when=~self.fault.valid & ~self.failure.valid):
                m.d.comb += self.setup.ready.eq(1)
                with m.If(self.setup.p.action == Setup.CLEAR_QP):
                    visit.clear()
        return m

    def _note_request(self, m: Module, packet: Any, qp: Any, *, faulty: Signal) -> None:
        """The ACK timeout runs from here, so time spent waiting for the link costs no retry."""
        m.d.sync += [self.fault.valid.eq(faulty), qp.requests_halted.eq(faulty)]
        m.d.sync += [qp.sent_epoch.eq(packet.epoch), qp.asked.eq(qp.asked & (qp.sent_epoch == packet.epoch))]
        with m.If(packet.ack_req & ~faulty):
            more = Mux(packet.opcode == Operation.READ_REQUEST, last_packet(packet.span, qp.mtu_shift), 0)
            m.d.sync += [qp.asked.eq(1), qp.asked_psn.eq(packet.psn + more)]

    def _describe(self, m: Module, packet: Any, qp: Any, *, faulty: Signal, discard: Signal) -> None:
        o, denied = self.o, packet.fault == Fault.KEY
        outbox(m, o, self.fault, self.failure)
        address(m, o, packet, qp, discard=discard)
        with m.If(~o.valid & faulty):
            nak = Mux(
                denied, *(syndrome(AethKind.NAK, code) for code in (Nak.REMOTE_ACCESS, Nak.REMOTE_OPERATION))
            )
            m.d.sync += copy(
                o.p, opcode=Operation.ACKNOWLEDGE, length=0, word=Cat(packet.word[:PSN_BITS], nak)
            )
        address(m, self.failure, packet, cause=Mux(denied, Cause.REMOTE_ACCESS, Cause.REMOTE_OPERATION))
        address(m, self.fault, packet)
        for fault, status in SEND_STATUS.items():
            with m.If(~self.fault.valid & (packet.fault == fault)):
                m.d.sync += self.fault.p.status.eq(status)
