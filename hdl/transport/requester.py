"""Turns send WQEs into packets."""

from enum import Enum
from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.congestion.credit import FRESH_CYCLES, SEEN, cost, is_throttled
from verbena.hdl.contexts import (
    PACKET_BITS,
    READ_BITS,
    Fault,
    Setup,
    if_rd,
    owner,
    rd_names,
    token,
    token_event,
)
from verbena.hdl.descriptors import claim, order, qp, record, seek
from verbena.hdl.records import counts, flow, layout_of, pulses, struct, traces
from verbena.hdl.stream.flow import address, copy, outbox, post, stalled
from verbena.hdl.stream.lanes import per_lane
from verbena.hdl.stream.visit import Visit
from verbena.hdl.transport import opcodes
from verbena.hdl.transport.backlog import Backlog, extension_port
from verbena.hdl.transport.rd.lessee import Lessee
from verbena.hdl.transport.scheduler import fetch_tag
from verbena.hdl.transport.segments import BATCH_BITS, MIN_MTU_BITS, Segment, behind, ends_batch, last_packet
from verbena.hdl.transport.states import sends
from verbena.models.spec.codes import Access, QpState, WrOpcode
from verbena.models.spec.headers import ATOMIC_ETH
from verbena.models.spec.opcodes import PSN_BITS, Operation
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import INDEX_BITS, SEND_WQE

TURN_BITS = 8
"""A QP gives way to another after 2**TURN_BITS blocks of 256 bytes. A shorter packet counts as one block."""


class Source(Enum):
    WORK = 0
    KICK = 1
    NUDGE = 2
    WAKE = 3
    TOKEN = 4


class Requester(wiring.Component):
    """Issues a message's first packet in three cycles, and each further one in two.

    Fetched WQEs wait in a queue for each lane. One stays at the head until it is sent, and is dropped if it
    is not the one that its QP needs next, so going back takes only a `seek` to the scheduler. The completer's
    table says when to go back, or forward past WQEs that have completed, and a `kick` from it, a `nudge`
    from the timers or a `wake` from the pacer makes the requester look. A lane without `room` holds up
    neither those nor other lanes.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        config = ("state", "generation", "pd", "mtu_shift", "max_rd_atomic")
        progress = ("head_index", "head_psn", "settled", "reads_done", "retry", "rnr_wait")
        credits = ("limited", "credits", "sends_done")
        fetched = pulses(fetch_tag(params), entry=layout_of(SEND_WQE), nth=4, extension=1, error=1)
        super().__init__(
            {
                **owner(
                    params,
                    "send",
                    *config,
                    *progress,
                    *credits,
                    *SEEN,
                    "reply_bytes",
                    "sq_next",
                    "reads_landed",
                    *rd_names(params, *Lessee.READS),
                ),
                **if_rd(params, claim=Out(flow(claim(params))), idle=Out(1)),
                "wqes": In(fetched),
                "kick": In(flow(qp(params))),
                "nudge": In(flow(qp(params))),
                "wake": In(flow(qp(params))),
                "seek": Out(flow(seek(params))),
                "freed": Out(pulses(lane=range(params.all_lanes), wide=1)),
                "contended": In(params.all_lanes),
                "o": Out(flow(order(params))),
                "extension": Out(extension_port()),
                "record": Out(flow(record(params), imm=32)),
                "room": In(params.all_lanes),
                "wants": Out(params.all_lanes),
                "setup": token(params),
                "count": Out(
                    counts("retransmitted_pkts", "wqe_discarded", "stall_requester", "stall_read_depth")
                ),
                "trace": Out(traces("rewind", "drain")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._backlog = Backlog(m, self._params, self.wqes, self.extension)
        self._queues = queues = self._backlog.queues
        sources = {
            Source.WORK: queues.o,
            Source.KICK: self.kick,
            Source.NUDGE: self.nudge,
            Source.WAKE: self.wake,
            Source.TOKEN: token_event(m, self.setup),
        }
        self._visit = visit = Visit(m, self, sources, self._params.narrow)
        self._stale = visit.older_than(FRESH_CYCLES)
        self._backlog.show(visit.event)
        self._lessee = Lessee(m, visit, self.claim) if self._params.rd else None
        if self._params.rd:
            m.d.comb += self.idle.eq(visit.idle)
        self._pace(m)
        self._look(m)
        self._describe(m)

        with visit.step("LOOK", "DECIDE"), m.If((visit.event.source == Source.WORK) & ~queues.current):
            visit.go("LOAD")
        with visit.step("DECIDE", "LOAD", when=~self.seek.valid):
            self._decide(m)
        with visit.step("SETUP", "LOAD", when=~self.o.valid & ~self.seek.valid):
            self._set_up(m)
        visit.starts("LOOK", SETUP=Source.TOKEN)
        return m

    def _pace(self, m: Module) -> None:
        """Keeps track of the lanes that must wait."""
        queues, lanes = self._queues, self._params.all_lanes
        self._full = Signal(lanes, name="awaiting_room")
        self._blocked = Signal(lanes, name="awaiting_answers")
        m.d.sync += [
            self._full.eq(self._full & ~self.room),
            self._blocked.eq(self._blocked & ~self.contended),
            self.freed.valid.eq(queues.pop),
            *copy(self.freed.p, self._visit.event),
        ]
        m.d.comb += [
            *copy(queues.judged, self._visit.event),
            queues.eligible.eq(~self._full & ~self._blocked),
            self.wants.eq(queues.occupied & ~self._blocked),
            self.count.stall_requester.eq(stalled(queues.o) & queues.eligible.all()),
            self.count.stall_read_depth.eq(self._blocked.any()),
        ]

    def _look(self, m: Module) -> None:
        """The comparisons that the decision rests on, a cycle before it."""
        visit = self._visit
        wqe, qp, settled = visit.event, visit.entry, visit.settled
        self._segment = Segment(m, visit, wqe.length, qp.send_packet, qp.mtu_shift)
        self._last_packet = Signal(PACKET_BITS, name="last_packet")
        self._owner = per_lane("owner", self._params.all_lanes, len(wqe.slot))
        self._blocks = per_lane("blocks", self._params.all_lanes, TURN_BITS + 1)
        self._gave_way = per_lane("gave_way", self._params.all_lanes, 1)
        self._used = Signal(TURN_BITS + 1, name="blocks_used")
        used = settled("used", Mux(Value.cast(self._owner[wqe.lane]) == wqe.slot, self._blocks[wqe.lane], 0))
        m.d.sync += [self._used.eq(used), self._last_packet.eq(last_packet(visit, wqe.length, qp.mtu_shift))]

        returns, local = opcodes.wr_returns(wqe.opcode), wqe.fault == Fault.LOCAL
        atomic = wqe.opcode.matches(*opcodes.ATOMICS) & self._params.atomics
        unable = returns & (qp.max_rd_atomic == 0) & (wqe.fault != Fault.BUS)
        sound = settled("sound", (wqe.fault == Fault.NONE) & ~unable)
        reads = settled("reads", (qp.reads_issued - qp.reads_done)[:READ_BITS].as_signed())
        self._oldest = settled("oldest_psn", (qp.head_psn + qp.settled)[:PSN_BITS])
        unanswered = settled("unanswered", behind(self._oldest, qp.send_psn))
        in_flight = settled("in_flight", (qp.sends_issued - qp.sends_done)[:INDEX_BITS])
        uncovered = settled("uncovered", qp.limited & (in_flight >= qp.credits))
        # Once the probe's message is wholly issued, it is one of those in flight.
        probe_out = settled("probe_out", (qp.send_packet != 0) | (in_flight != qp.credits))
        probing = qp.probing & unanswered & uncovered & probe_out
        turn_over = used[-1] & (qp.send_packet[:BATCH_BITS] == 0) & self.contended.bit_select(wqe.lane, 1)
        first_psn = settled("first_psn", (qp.send_psn - qp.send_packet)[:PSN_BITS])
        flags = {
            "alive": sends(qp.state) & ((wqe.source != Source.WORK) | (wqe.generation == qp.generation)),
            "astray": (qp.retry_seen != qp.retry) | behind(qp.send_index, qp.head_index),
            "next": (wqe.index == qp.send_index) & ~qp.parked,
            "unstarted": (qp.state == QpState.SQD) & (qp.send_index == qp.frontier_index),
            "sound": sound,
            "local": local,
            "returns": returns,
            "inline": sound & (atomic | wqe.inline & wqe.length.any()),
            "listed": sound & wqe.listed & ~returns,
            "probing": probing,
            "awaits_answers": probing
            | local & unanswered
            | sound & returns & (reads >= qp.max_rd_atomic)
            | wqe.fence & (reads > 0),
            # Writes to memory are soon over, so for those the WQE is simply fetched again.
            "gives_way": turn_over
            | wqe.fence & (qp.reads_landed != qp.reads_done)
            | qp.after_local & (qp.sq_next != qp.send_index),
            "throttled": sound & is_throttled(self._params, visit),
            "takes_receive": sound & opcodes.wr_takes_receive(wqe.opcode),
            "uncovered": uncovered,
            "at_frontier": qp.send_psn == qp.frontier_psn,
        }
        if lessee := self._lessee:
            flags["astray"] |= lessee.moved
            flags["next"] &= ~lessee.left_behind
            flags["awaits_answers"] |= lessee.follows | sound & lessee.waits
            flags["gives_way"] |= sound & lessee.comes_again
            flags["unstarted"] &= ~qp.is_eec  # A RESYNC belongs to the message before it.
        numbers = {"first_psn": PSN_BITS, "in_use": PSN_BITS, "fault": Fault}
        self._is = Signal(struct(dict.fromkeys(flags, 1), numbers), name="is")
        fault = Mux(unable, Fault.OPCODE, wqe.fault)
        m.d.sync += copy(self._is, first_psn=first_psn, in_use=first_psn - qp.head_psn, fault=fault, **flags)

    def _describe(self, m: Module) -> None:
        """The packet that would go now."""
        wqe, qp, segment, facts = self._visit.event, self._visit.entry, self._segment, self._is
        takes_it = Mux(wqe.opcode == WrOpcode.RDMA_WRITE_WITH_IMM, segment.last, segment.first)
        self._probe = self._visit.settled("probe", facts.takes_receive & facts.uncovered & takes_it)
        operands = Mux(facts.inline, ATOMIC_ETH.size - opcodes.OPERANDS_AT, 0)
        outbox(m, self.o, self.seek)
        opcode = opcodes.of_work(m, wqe.opcode, first=segment.first, last=segment.last)
        address(
            m,
            self.o,
            facts,
            qp,
            wqe,
            opcode=Mux(qp.is_eec, Operation.RESYNC, opcode) if self._params.rd else opcode,
            se=wqe.solicited & facts.takes_receive & segment.last,
            ack_req=segment.last | facts.returns | ends_batch(qp.send_packet) | self._probe,
            probe=self._probe,
            psn=qp.send_psn,
            word=wqe.imm,
            dma_len=segment.remaining,
            size=Mux(facts.returns, operands, segment.size),
            key=wqe.lkey,
            offset=segment.offset,
            span=Mux(wqe.inline | wqe.listed, 0, segment.remaining),
            length=Mux(facts.returns | wqe.inline, 0, segment.size),
            needs=Mux(facts.returns, Access.LOCAL_WRITE, 0),
        )
        m.d.comb += copy(self.record.p, wqe)

    def _decide(self, m: Module) -> None:
        visit, facts, queues = self._visit, self._is, self._queues
        wqe, qp = visit.event, visit.entry
        working, extended = visit.settled("working", wqe.source == Source.WORK), facts.inline | facts.listed
        too_far = visit.settled(
            "too_far", facts.sound & (facts.in_use + self._last_packet)[PSN_BITS - 1 :].any()
        )

        def drop() -> None:
            m.d.comb += [queues.pop.eq(working), self.count.wqe_discarded.eq(working)]

        def go_on(*, asleep: Any) -> None:
            m.d.sync += qp.parked.eq(asleep)
            post(m, self.seek, asleep=asleep)

        def wait(reason: Signal) -> None:
            m.d.comb += queues.put_back.eq(1)
            m.d.sync += reason.bit_select(wqe.lane, 1).eq(1)

        m.d.sync += copy(self.seek.p, slot=wqe.slot, index=Mux(facts.astray, qp.head_index, qp.send_index))
        with m.If(~working):
            m.d.sync += [self._blocked.eq(0), qp.probing.eq(facts.probing), qp.send_throttled.eq(0)]
        with visit.If(~facts.alive):
            drop()
        with visit.Elif(facts.astray):
            self._rewind(m)
            go_on(asleep=qp.rnr_wait)
            m.d.comb += queues.put_back.eq(working)
        with visit.Elif(~working):
            m.d.sync += qp.held.eq(0)
            with m.If(qp.parked & ~qp.rnr_wait):
                go_on(asleep=0)
        with visit.Elif(~facts.next):
            drop()
        with visit.Elif(facts.unstarted):
            m.d.sync += qp.held.eq(1)
            drop()
            go_on(asleep=1)
        with visit.Elif(facts.throttled & self._stale):
            m.d.comb += queues.put_back.eq(1)
        with visit.Elif(facts.awaits_answers | facts.throttled):
            m.d.sync += qp.send_throttled.eq(facts.throttled)
            with m.If(facts.local):
                m.d.sync += qp.probing.eq(1)
            if self._lessee:
                self._lessee.ask()
            with m.If(self.contended.bit_select(wqe.lane, 1)):
                drop()
                go_on(asleep=1)
            with m.Else():
                wait(self._blocked)
        with visit.Elif(facts.gives_way | too_far):
            # A QP that was listed already comes back before its rival, so it may have to give way twice.
            m.d.sync += self._gave_way[wqe.lane].eq(1)
            with visit.If(self._gave_way[wqe.lane]):
                m.d.sync += self._blocks[wqe.lane].eq(0)
            drop()
            go_on(asleep=0)
        with visit.Elif(~self.room.bit_select(wqe.lane, 1)):
            wait(self._full)
        with visit.Elif(~self.o.valid & self.record.ready & ~(extended & self._backlog.lent)):
            self._issue(m, whole=visit.settled("whole", ~facts.sound | facts.returns | self._segment.last))
            with m.If(extended):
                m.d.sync += self._backlog.lent.eq(1)
        with visit.Else():
            self._visit.go("DECIDE")

    def _rewind(self, m: Module) -> None:
        qp, oldest = self._visit.entry, self._oldest
        m.d.sync += [
            qp.send_index.eq(qp.head_index),
            qp.send_packet.eq(qp.settled),
            qp.send_psn.eq(oldest),
            qp.reads_issued.eq(qp.reads_done),
            qp.sends_issued.eq(qp.sends_done),
            qp.probing.eq(0),
            qp.retry_seen.eq(qp.retry),
            qp.epoch.eq(qp.epoch + 1),
        ]
        if self._lessee:
            m.d.sync += qp.fetch_lane.eq(qp.lane)
        m.d.comb += copy(self.trace.rewind, valid=1, slot=self._visit.event.slot, psn=oldest)

    def _issue(self, m: Module, *, whole: Value) -> None:
        """Sends the packet. With `whole` that finishes the WQE."""
        wqe, qp, facts, queues = self._visit.event, self._visit.entry, self._is, self._queues
        spans_psns, size = facts.sound & facts.returns, self._segment.size
        settled, last = self._visit.settled, Mux(spans_psns, self._last_packet, qp.send_packet)
        next_psn = settled("next_psn", (facts.first_psn + last + ~facts.local)[:PSN_BITS])
        blocks = size[MIN_MTU_BITS:] | self._segment.last
        spent = settled("spent", Mux(facts.sound, cost(Mux(facts.returns, 0, size)), 0))
        post(m, self.o)
        m.d.comb += [self.record.valid.eq(1), self.count.retransmitted_pkts.eq(~facts.at_frontier)]
        m.d.sync += [
            qp.send_psn.eq(next_psn),
            qp.reads_issued.eq(qp.reads_issued + spans_psns),
            qp.probing.eq(self._probe),
            qp.after_local.eq(facts.local),
            qp.send_bytes.eq(qp.send_bytes + spent),
            self._owner[wqe.lane].eq(wqe.slot),
            self._gave_way[wqe.lane].eq(0),
            self._blocks[wqe.lane].eq(Mux(self._used[-1], self._used, self._used + blocks)),
        ]
        with m.If(facts.at_frontier):
            m.d.sync += [qp.frontier_psn.eq(next_psn), qp.frontier_index.eq(qp.send_index + 1)]
        with m.If(whole):
            m.d.comb += queues.pop.eq(1)
            m.d.sync += [qp.send_index.eq(qp.send_index + 1), qp.send_packet.eq(0)]
            m.d.sync += qp.sends_issued.eq(qp.sends_issued + facts.takes_receive)
        with m.Else():
            m.d.sync += qp.send_packet.eq(qp.send_packet + 1)
            with m.If(ends_batch(qp.send_packet)):
                m.d.comb += queues.put_back.eq(1)
            with m.Else():
                self._visit.go("LOOK")

    def _set_up(self, m: Module) -> None:
        visit, setup = self._visit, self.setup.p
        qp = visit.entry
        m.d.comb += self.setup.ready.eq(1)
        m.d.sync += self._blocked.eq(0)
        draining = (setup.action == Setup.DRAIN) & (qp.state == QpState.SQD)
        m.d.comb += copy(self.trace.drain, valid=draining, slot=visit.event.slot, index=qp.frontier_index)
        with visit.If(setup.action.matches(Setup.CLEAR_QP, Setup.RESUME_SENDING)):
            visit.clear(keep=("send_bytes",))
        with visit.If(setup.action.matches(Setup.START_SENDING, Setup.RESUME_SENDING)):
            m.d.sync += copy(qp, send_psn=setup.psn, frontier_psn=setup.psn)
        with visit.If(setup.action == Setup.RESUME_SENDING):
            m.d.sync += copy(qp, send_index=setup.index, frontier_index=setup.index, parked=1, held=1)
