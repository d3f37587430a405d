"""The output of the lanes' transmit queues: chooses the next packet, and decides whether it may still go."""

from enum import Enum
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.contexts import (
    QPN_BITS,
    Fault,
    Setup,
    Transport,
    handle_table,
    if_rd,
    owner,
    rd_names,
    token,
    token_event,
)
from verbena.hdl.descriptors import Fields, failure, qp, report, reserved
from verbena.hdl.link.addresses import identity, path
from verbena.hdl.link.ib.ingress import port_shape
from verbena.hdl.link.ib.layouts import port_counts
from verbena.hdl.link.ib.port import turns
from verbena.hdl.records import counts, flow, layout_of, pulses, struct, traces
from verbena.hdl.stream.beats import delayed
from verbena.hdl.stream.cadence import Cadence
from verbena.hdl.stream.flow import address, channel, copy, feed, fire, outbox, post, stalled
from verbena.hdl.stream.lanes import LaneQueues
from verbena.hdl.stream.table import reader
from verbena.hdl.stream.visit import Visit
from verbena.hdl.transport.clearance import CLEARED, Clearance
from verbena.hdl.transport.opcodes import syndrome
from verbena.hdl.transport.segments import last_packet
from verbena.hdl.transport.states import answers_reads, receives, sends
from verbena.models.spec.codes import Cause, QpState
from verbena.models.spec.opcodes import MULTICAST_QPN, PSN_BITS, AethKind, Nak, Operation
from verbena.models.spec.presets import MAX_FRAME_BYTES, Parameters
from verbena.models.spec.rings import DESTINATION

_NEAR_BEATS = 16
"""Enough to cover the way from here to the builder's output. A narrow one's is twice as long."""
_LEAST_HEADER_BYTES = 56


class Source(Enum):
    PACKET = 0
    CNP = 1
    TOKEN = 2


def outgoing(params: Parameters) -> Fields:
    """A packet with its addresses. One to `discard` only gives back its place in the buffer."""
    ends = {"transport": Transport, "qpn": QPN_BITS, "dest_qpn": QPN_BITS, "pkey": 16}
    way = path(params) | (CLEARED if params.infiniband else {})
    flags = dict.fromkeys(("discard", "looped", "echoed", "cnp"), 1)
    return {
        **reserved(params),
        **ends,
        **way,
        **flags,
        "claim": range(MAX_FRAME_BYTES // params.beat_bytes + 1),
        **if_rd(params, rd=1, dest_eecn=QPN_BITS, remote_qkey=32),
    }


class Gate(wiring.Component):
    """Passes a packet every other cycle, from the lanes that are neither `paused` nor `barred`, in turn.

    It discards what a retry, an error or a reset has overtaken. A request whose payload could not be read is
    reported to the completer, such a READ response becomes a NAK, and either stops the packets behind it.
    The completer is also told of what nobody will acknowledge: LOCAL_INV, and unreliable packets.
    CNPs go past the lanes' queues.

    A packet for the port's `own` address is `looped`. One for a group is `echoed` as well as sent, if
    `grouped`. On InfiniBand a packet takes a third cycle, and waits for its VL's credit and turn.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        state = ("state", "cause", "generation", "epoch")
        config = ("transport", "qpn_high", "pd", "mtu_shift", "dest_qpn", "pkey", "qkey", *path(params))
        lease = ("rd", "leased", "holder", "lease_index", "psn_offset")
        ends = ("client_qpn", "remote_qpn", "remote_qkey", "peer_qpn")
        link = {}
        if params.infiniband:
            withheld = port_counts("port_xmit_discards", "port_xmit_constraint_errors")
            link = {"turns": Out(turns(port_shape(params))), "withheld": Out(withheld)}
        super().__init__(
            {
                **owner(params, "sent", *state, *config, *rd_names(params, *lease, *ends)),
                "handle": Out(reader(params.handles, struct(handle_table(params)))),
                "i": In(pulses(reserved(params))),
                "landed": In(pulses(lane=range(params.all_lanes), fault=Fault)),
                "paused": In(params.all_lanes),
                "barred": In(params.all_lanes),
                "wanting": Out(params.all_lanes),
                "claim_built": In(1),
                "cnps": In(flow(qp(params))),
                "cnp_class": In(struct(traffic_class=8, pcp=3, lane=range(params.all_lanes))),
                "own": In(identity(params)),
                **link,
                "grouped": In(1),
                "o": Out(flow(outgoing(params))),
                "report": Out(flow(report(params))),
                "failure": Out(flow(failure(params))),
                "setup": token(params),
                "count": Out(
                    counts("tx_discarded", "sent_pkts", "loopback_pkts", "np_cnp_sent", "stall_gate")
                ),
                "trace": Out(traces("issue")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, o = self._params, self.o
        layout = struct({name: shape for name, shape in reserved(params).items() if name != "lane"})
        m.submodules.queues = queues = LaneQueues(
            layout, params.all_lanes, params.lane_depth, narrow=params.narrow, fault=Fault
        )
        cadence = Cadence(m, params.narrow)
        self._cnp_class = cadence.settled("cnp_class", self.cnp_class)
        self._cnp_free = cadence.settled("cnp_free", ~self.paused.bit_select(self._cnp_class.lane, 1))
        cnp, cnp_queued = channel("cnp", self.cnps.p.shape()), Signal()
        m.d.comb += [cnp.valid.eq(self.cnps.valid & ~cnp_queued & self._cnp_free), cnp.p.eq(self.cnps.p)]
        m.d.sync += cnp_queued.eq(cnp_queued | fire(cnp))
        sources = {Source.PACKET: queues.o, Source.CNP: cnp, Source.TOKEN: token_event(m, self.setup)}
        self._visit = visit = Visit(m, self, sources, self._params.narrow)
        self._link = link = Clearance(m, params, self.turns, self.own) if params.infiniband else None
        packet = visit.event
        feed(m, self.i, queues.i)
        feed(m, self.landed, queues.complete)
        m.d.comb += [
            self.count.stall_gate.eq(stalled(queues.o)),
            self.wanting.eq(queues.occupied & ~self.paused),
            queues.eligible.eq(~self.paused & (link.eligible(self.wanting) if link else ~self.barred)),
            *copy(queues.judged, packet),
            self.handle.slot.eq(layout_of(DESTINATION)(visit.upcoming.remote_address).handle),
        ]
        self._judge(m)
        self._claim = Signal.like(o.p.claim, name="claim")
        self._describe(m)

        near = Const(1) if link else self._keep_near_the_wire(m, queues.pop)
        # Waiting for the link here, and not in PASS, keeps the entry fresh. A token does not wait for it.
        first = "CLEAR_WAY" if link or params.narrow else "PASS"
        if first != "PASS":
            with visit.step(first, "PASS"):
                pass
        with visit.step("PASS", "LOAD"), m.If(queues.current):
            blocked = o.valid | self.report.valid | self.failure.valid
            with m.If(
                visit.settled("held", (self.paused | self.barred).bit_select(packet.lane, 1) | blocked)
            ):
                m.d.comb += queues.put_back.eq(1)
            if link:
                with m.Elif(self._sent & ~self._lost & ~link.chosen):
                    m.d.comb += queues.put_back.eq(1)
                    link.hold(packet.lane)
            with m.Else():
                m.d.comb += queues.pop.eq(1)
                self._pass(m)
        with visit.step("NOTIFY", "LOAD"):
            m.d.sync += cnp_queued.eq(0)
            if params.controls_congestion:
                self._notify(m)
        with visit.step("SETUP", "LOAD", when=~self.report.valid & ~self.failure.valid):
            m.d.comb += self.setup.ready.eq(1)
            with visit.If(self.setup.p.action.matches(Setup.CLEAR_QP, Setup.RESUME_SENDING)):
                visit.clear()
        visit.starts(
            first,
            when=(~o.valid | o.ready & (not params.narrow)) & near | self.setup.valid,
            NOTIFY=Source.CNP,
            SETUP=Source.TOKEN,
        )
        return m

    def _keep_near_the_wire(self, m: Module, passes: Value) -> Value:
        """Whether little is left to build of the packets that have passed, so that a pause is soon obeyed.

        A packet's `claim` is no more beats than its frame has. The builder gives each back as it is built.
        """
        packet, qp, claim = self._visit.event, self._visit.entry, self._claim
        least = packet.size + Mux(qp.transport == Transport.RAW_PACKET, 0, _LEAST_HEADER_BYTES)
        with m.If(self._is.due & ~self._is.faulty):
            m.d.comb += claim.eq(least[exact_log2(self._params.beat_bytes) :])

        most = _NEAR_BEATS << self._params.narrow
        ahead, passed = Signal(len(claim) + 3, name="beats_ahead"), delayed(m, passes, 1, name="passed")
        m.d.sync += ahead.eq(ahead + Mux(passed, self.o.p.claim, 0) - self.claim_built)
        return (ahead <= most) & ~(passed & (self.o.p.claim > most))

    def _notify(self, m: Module) -> None:
        """Sends the CNP that is on offer, or leaves it to be offered again."""
        event, entry, cnps = self._visit.event, self._visit.entry, self.cnps
        offered = self._visit.settled("offered", ~self.o.valid & self._cnp_free & (cnps.p.slot == event.slot))
        with m.If(offered & cnps.valid):
            m.d.comb += cnps.ready.eq(1)
            with m.If(self._visit.settled("receives", receives(entry.state))):
                empty = ("size", "cuts", "se", "ack_req", "psn", "claim", "discard", "looped", "echoed")
                post(m, self.o, self._cnp_class, cnp=1, **dict.fromkeys(empty, 0))
                m.d.comb += copy(self.count, sent_pkts=1, np_cnp_sent=1)
                m.d.comb += copy(self.trace.issue, valid=1, slot=event.slot, cnp=1)

    def _judge(self, m: Module) -> None:
        params, link = self._params, self._link
        packet, qp, settled = self._visit.event, self._visit.entry, self._visit.settled
        handle = self.handle.data
        self._target = target = layout_of(DESTINATION)(packet.remote_address)
        halted = qp.requests_halted & (qp.sent_epoch == packet.epoch)
        request_due = sends(qp.state) & (packet.epoch == qp.epoch) & ~halted
        if params.rd:  # A packet may outlast its lease, and so its path.
            leased = qp.leased & (packet.slot == qp.holder) & (packet.index == qp.lease_index)
            request_due &= ~qp.rd | (packet.fault != Fault.NONE) | leased
        acknowledge = packet.opcode == Operation.ACKNOWLEDGE
        reply_due = Mux(acknowledge, qp.state != QpState.RESET, answers_reads(qp.state, qp.cause))
        raw, ud = qp.transport == Transport.RAW_PACKET, (qp.transport == Transport.UD) & params.ud
        datagram = settled("datagram", ud | raw & params.infiniband)
        known = handle.valid & (settled("handle_pd", handle.pd) == qp.pd) & (target.handle < params.handles)
        astray = settled("astray", datagram & ~known)

        way = Signal(struct(path(params)), name="way")
        m.d.comb += copy(way, qp)
        with m.If(datagram):
            m.d.comb += copy(way, handle)
        way = settled("chosen_way", way)
        grouped = settled("grouped", ud & (target.qpn == MULTICAST_QPN) & self.grouped)
        if link:
            link.examine(self._visit, way)
            way, astray = delayed(m, way, 1, name="way"), delayed(m, astray, 1, name="astray")
            looped, withheld = (
                link.facts.looped & ~link.facts.outcast,
                link.facts.outcast | settled("refused", link.refused),
            )
            grouped &= way.is_global & ~link.facts.outcast
        else:
            looped, withheld = (way.dest_mac == self.own.mac) & ~raw, Const(0)

        self._way = way
        names = ("due", "faulty", "local", "datagram", "looped", "echoed")
        facts = Signal(struct(dict.fromkeys(names, 1)), name="found")
        m.d.comb += copy(
            facts,
            due=(packet.generation == qp.generation)
            & Mux(packet.reply, reply_due & ~qp.replies_halted, request_due),
            faulty=(packet.fault != Fault.NONE) | astray,
            local=packet.fault == Fault.LOCAL,
            datagram=datagram,
            echoed=grouped,
            looped=looped,
        )
        self._is = facts = settled("is", facts)
        discard = ~facts.due | facts.faulty & ~packet.reply
        self._discard, self._sent = settled("discard", discard), settled("sent", ~discard & ~facts.looped)
        self._lost = settled("lost", ~discard & ~facts.looped & withheld)

    def _describe(self, m: Module) -> None:
        packet, qp, facts, o = self._visit.event, self._visit.entry, self._is, self.o
        denied = packet.fault == Fault.KEY
        outbox(m, o, self.report, self.failure)
        address(
            m,
            o,
            packet,
            self._way,
            qp,
            *([self._link.facts] if self._link else []),
            qpn=Cat(packet.slot, qp.qpn_high),
            ack_req=packet.ack_req & (qp.transport == Transport.RC),
            claim=self._claim,
            discard=self._discard | self._lost & ~facts.echoed,
            looped=facts.looped | self._lost,
            echoed=facts.echoed & ~facts.looped & ~self._lost,
        )
        with m.If(~o.valid & facts.datagram):
            qkey = Mux(packet.rkey[-1], qp.qkey, packet.rkey)
            m.d.sync += copy(o.p, dest_qpn=self._target.qpn, rkey=qkey)
        if self._params.rd:
            with m.If(~o.valid & qp.rd):
                m.d.sync += copy(
                    o.p,
                    dest_eecn=qp.dest_qpn,
                    dest_qpn=Mux(packet.reply, qp.peer_qpn, qp.remote_qpn),
                    qpn=qp.client_qpn,
                    psn=packet.psn + Mux(packet.reply, 0, qp.psn_offset),
                )
        with m.If(~o.valid & (packet.fault != Fault.NONE)):
            nak = Mux(
                denied, *(syndrome(AethKind.NAK, code) for code in (Nak.REMOTE_ACCESS, Nak.REMOTE_OPERATION))
            )
            m.d.sync += copy(o.p, opcode=Operation.ACKNOWLEDGE, size=0, word=Cat(packet.word[:PSN_BITS], nak))
        address(m, self.failure, packet, cause=Mux(denied, Cause.REMOTE_ACCESS, Cause.REMOTE_OPERATION))
        address(
            m,
            self.report,
            packet,
            fault=Mux(facts.faulty & (packet.fault == Fault.NONE), Fault.OPCODE, packet.fault),
        )

    def _pass(self, m: Module) -> None:
        packet, qp, facts = self._visit.event, self._visit.entry, self._is
        discarded = Mux(facts.local, ~facts.due, self._discard)
        post(m, self.o)
        m.d.comb += copy(self.trace.issue, packet, facts, valid=1, discarded=discarded, lost=self._lost)
        m.d.comb += self.count.tx_discarded.eq(discarded)
        with m.If(~self._discard):
            m.d.comb += copy(self.count, sent_pkts=~facts.looped, loopback_pkts=facts.looped | facts.echoed)
        if link := self._link:
            link.release(packet.lane, charged=self._sent & ~self._lost)
            m.d.comb += copy(
                self.withheld,
                port_xmit_constraint_errors=self._lost & link.facts.outcast,
                port_xmit_discards=self._lost & ~link.facts.outcast,
            )
        halts = facts.due & packet.reply & facts.faulty
        with m.If(halts & ~qp.rd if self._params.rd else halts):
            m.d.sync += qp.replies_halted.eq(1)
            post(m, self.failure)
        with m.If(facts.due & ~packet.reply):
            m.d.sync += [
                self.report.valid.eq(facts.faulty | packet.ack_req & (qp.transport != Transport.RC)),
                qp.requests_halted.eq(facts.faulty & ~facts.local),
                qp.sent_epoch.eq(packet.epoch),
                qp.asked.eq(qp.asked & (qp.sent_epoch == packet.epoch)),
            ]
            # The ACK timeout runs from here, so time spent waiting for the link costs no retry.
            with m.If(packet.ack_req & (packet.fault == Fault.NONE)):
                responses = last_packet(self._visit, packet.dma_len, qp.mtu_shift)
                more = self._visit.settled(
                    "more_psns", Mux(packet.opcode == Operation.READ_REQUEST, responses, 0)
                )
                m.d.sync += [qp.asked.eq(1), qp.asked_psn.eq(packet.psn + more)]
