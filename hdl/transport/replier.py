"""Sends what the responder owes: READ responses, atomic acknowledgements, ACKs and NAKs."""

from enum import Enum
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.congestion.credit import FRESH_CYCLES, SEEN, cost, is_throttled
from verbena.hdl.contexts import OWED_READ, Reply, Setup, owner, rd_names, token, token_event
from verbena.hdl.descriptors import answer, failure, order, qp
from verbena.hdl.host.completions import write_tag
from verbena.hdl.host.rings import entry_address, ring_write
from verbena.hdl.records import assemble, counts, flow, struct
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import (
    address,
    advance_slowly,
    channel,
    copy,
    fire,
    load,
    named,
    outbox,
    post,
    stalled,
    tally,
)
from verbena.hdl.stream.ram import ram
from verbena.hdl.stream.visit import Visit
from verbena.hdl.transport import opcodes
from verbena.hdl.transport.records import place
from verbena.hdl.transport.replays import fetch_limit, fetch_port, reply_tag, result_position
from verbena.hdl.transport.roster import Roster
from verbena.hdl.transport.segments import Segment, ends_batch
from verbena.hdl.transport.states import answers_reads
from verbena.models.spec.codes import Access, Cause, QpState
from verbena.models.spec.opcodes import AethKind, Family, Operation
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import REPLY, REPLY_RING_LOG, SLOT_BYTES


class Source(Enum):
    ANSWER = 0
    FETCHED = 1
    TURN = 2
    WAKE = 3
    TOKEN = 4


class Replier(wiring.Component):
    """Takes an ACK in three cycles and a READ in six, whether or not its lane can move.

    A pending ACK is a flag in the QP's entry, so ACKs merge while they cannot leave. A READ is written to the
    QP's reply ring and to a cache that all QPs share. If the cache has lost it when the QP's turn comes, the
    QP steps aside until it has been read back from the ring, and then goes first if its lane has room. After
    seven fetches in vain it insists, and the lane's room is kept for it.

    An atomic is owed like a READ, and its result is also saved in host memory. For a duplicate the QP steps
    aside while those results are searched.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        config = ("state", "cause", "generation", "pd", "lane", "mtu_shift", "reply_ring")
        super().__init__(
            {
                **owner(params, "reply", *config, *SEEN, "send_bytes", *rd_names(params, "rd")),
                "i": In(flow(answer(params))),
                "wake": In(flow(qp(params))),
                "write": Out(flow(ring_write(), write_tag(params))),
                "written": In(flow(write_tag(params), error=1)),
                "fetcher": Out(fetch_port(params)),
                "o": Out(flow(order(params))),
                "failure": Out(flow(failure(params))),
                "room": In(params.all_lanes),
                "ack_room": In(params.all_lanes),
                "wants": Out(params.all_lanes),
                "setup": token(params),
                "count": Out(counts("reply_cache_miss", "stall_replier")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params = self._params
        self._kept = Signal(params.all_lanes, name="kept_lane")
        self._roster = roster = Roster(m, params, self.room & ~self._kept)
        m.submodules.arrivals = arrivals = Fifo(
            struct(reply_tag(params), OWED_READ, unreadable=1), fetch_limit(params), narrow=params.narrow
        )
        self._fetch, fetched = self.fetcher.request, self.fetcher.fetched
        m.d.comb += [arrivals.i.valid.eq(fetched.valid), *copy(arrivals.i.p, fetched.p)]
        m.d.comb += self.wants.eq(roster.lists.occupied | self._kept)
        sources = {
            Source.ANSWER: self.i,
            Source.FETCHED: arrivals.o,
            Source.TURN: roster.turns,
            Source.WAKE: self.wake,
            Source.TOKEN: token_event(m, self.setup),
        }
        self._visit = visit = Visit(m, self, sources, self._params.narrow)
        event, qp = visit.event, visit.entry
        roster.follow(visit, is_turn=event.source == Source.TURN, lane=qp.lane, listed=qp.replying)

        self._owes, self._served = (
            visit.settled("owes_reads", qp.reply_head != qp.reply_tail),
            Signal(name="served"),
        )
        self._recalled = Signal(name="recalled")
        m.d.comb += self.count.stall_replier.eq(stalled(self.i) | stalled(roster.turns))
        fetches = tally(m, "fetches", fetch_limit(params), fire(self._fetch), fire(arrivals.o))
        self._stale = visit.older_than(FRESH_CYCLES)
        self._keep_room(m)
        self._remember(m)
        self._describe(m)
        self._report(m)
        with visit.step("NOTE", "NEXT", when=~(self.write.valid & self._new_read) & ~self._unread.valid):
            self._note(m)
        with visit.step("NEXT", "LOAD"):
            self._next(m)
        with visit.step("RECALL", "NEXT"):
            self._recall(m, may_fetch=~self._fetch.valid & (fetches < fetch_limit(params)) & self._unopposed)
        with visit.step("RESPOND", "NEXT", when=~self.o.valid), visit.If(self.room.bit_select(qp.lane, 1)):
            self._respond(m)
        idle = ~Cat(link.valid for link in (self.o, self.write, self._fetch, self._unread)).any()
        with visit.step("SETUP", "LOAD", when=idle):
            m.d.comb += self.setup.ready.eq(1)
            with visit.If(self.setup.p.action == Setup.CLEAR_QP):
                visit.clear(keep=("replying", "reply_bytes"))
        visit.starts("NOTE", SETUP=Source.TOKEN)
        return m

    def _keep_room(self, m: Module) -> None:
        """While one QP insists, no other fetches. That ends with the visit that its fetch brings about."""
        visit, event = self._visit, self._visit.event
        self._insistent, self._heard = (
            Signal.like(event.slot, name="insistent"),
            Signal(name="insistent_heard"),
        )
        self._is_insistent = visit.settled("is_insistent", event.slot == self._insistent)
        self._unopposed = ~self._kept.any() | self._is_insistent
        with m.If(self._heard & visit.idle):
            m.d.sync += [self._kept.eq(0), self._heard.eq(0)]

    def _remember(self, m: Module) -> None:
        """The cache and the reply ring, whose writes are numbered so that a fetch can wait for its QP's."""
        event, qp, entries = self._visit.event, self._visit.entry, self._params.replies
        store, cached = ram(
            m, "cache", struct(reply_tag(self._params), OWED_READ), entries, in_luts=entries < 512
        )
        self._store, self._cached, settled = store, cached.data, self._visit.settled
        self._saved, self._new_read = (
            Signal(name="saved"),
            named(m, "new_read", (event.source == Source.ANSWER) & event.read),
        )
        self._saving = settled(
            "saving", self._new_read & (event.kind == Reply.ATOMIC) & ~self._saved & self._params.atomics
        )
        self._hit = settled(
            "hit", (cached.data.slot == event.slot) & (cached.data.read_index == qp.reply_head)
        )
        position = Mux(self._saving, result_position(qp.results), event.read_index[:REPLY_RING_LOG])
        m.d.comb += [
            store.addr.eq(place(event.slot, event.read_index, entries)),
            *copy(store.data, event),
            cached.addr.eq(place(event.slot, qp.reply_head, entries)),
        ]

        outbox(m, self.write, self._fetch)
        address(
            m,
            self.write,
            slot=event.slot,
            address=entry_address(qp.reply_ring, position, SLOT_BYTES),
            data=assemble(REPLY, **{name: event[name] for name in OWED_READ}),
        )
        address(
            m,
            self._fetch,
            cached.data,
            qp,
            slot=event.slot,
            read_index=qp.reply_head,
            ring=qp.reply_ring,
            search=self._hit,
        )
        self._ticket, landed = (
            Signal.like(qp.reply_ticket, name="ticket"),
            Signal.like(qp.reply_ticket, name="landed"),
        )
        self._ring_ready = Signal(name="ring_ready")
        bits = len(landed)
        m.d.sync += [
            landed.eq(landed + fire(self.written)),
            self._ring_ready.eq((qp.reply_ticket - landed)[:bits] >= (self._ticket - landed)[:bits]),
        ]

    def _describe(self, m: Module) -> None:
        """The packet that would go now: a READ response if any is owed, else the pending ACK."""
        event, qp = self._visit.event, self._visit.entry
        read, responding = self._cached, self._recalled
        self._segment = segment = Segment(m, self._visit, read.length, qp.reply_packet, qp.mtu_shift)
        opcode = Signal(Operation, init=Operation.ACKNOWLEDGE)
        with m.If(responding & (read.kind == Reply.ATOMIC)):
            m.d.comb += opcode.eq(Operation.ATOMIC_ACKNOWLEDGE)
        with m.Elif(responding):
            opcodes.choose(m, opcode, Family.READ_RESPONSE, first=segment.first, last=segment.last)
        outbox(m, self.o)
        address(
            m,
            self.o,
            qp,
            slot=event.slot,
            reply=1,
            opcode=opcode,
            psn=Mux(responding, read.psn + qp.reply_packet, qp.ack_psn),
            word=Mux(responding, Cat(read.msn, read.syndrome), Cat(qp.ack_msn, qp.ack_syndrome)),
            key=read.rkey,
            address=read.va,
            remote_address=read.va,
            offset=segment.offset,
            span=Mux(responding, segment.remaining, 0),
            length=Mux(responding, segment.size, 0),
            size=Mux(responding, segment.size, 0),
            needs=Access.REMOTE_READ,
            pd=Mux(qp.rd, qp.reply_pd, qp.pd) if self._params.rd else qp.pd,
        )

    def _report(self, m: Module) -> None:
        """A reply ring that fails costs its QP. Not even the PSN for a NAK is known."""
        written = self.written
        self._unread, unwritten = (channel(name, self.failure.p.shape()) for name in ("unread", "unwritten"))
        outbox(m, self._unread)
        address(m, self._unread, self._visit.event, cause=Cause.RING_ERROR)
        m.d.comb += [
            unwritten.valid.eq(written.valid & written.p.error),
            *copy(unwritten.p, written.p, cause=Cause.RING_ERROR),
            written.ready.eq(unwritten.ready | ~written.p.error),
        ]
        failures = self._visit.merge("failures", {0: self._unread, 1: unwritten}, tagged=False)
        with advance_slowly(m, failures, self.failure):
            load(m, self.failure, failures.p)

    def _note(self, m: Module) -> None:
        """Records what the event brings."""
        visit = self._visit
        event, qp = visit.event, visit.entry
        m.d.sync += [self._served.eq(0), self._recalled.eq(0), self._saved.eq(self._saving)]
        with m.If(self._new_read):
            post(m, self.write)
            m.d.sync += [qp.reply_ticket.eq(self._ticket), self._ticket.eq(self._ticket + 1)]
        with visit.If((event.source == Source.FETCHED) & self._is_insistent & self._kept.any()):
            m.d.sync += self._heard.eq(1)
        with visit.If(self._saving):
            m.d.sync += [
                qp.results.eq(qp.results + 1),
                qp.results_full.eq(qp.results_full | qp.results.all()),
            ]
            self._visit.go("NOTE")
        with visit.Elif(self._new_read):
            m.d.comb += self._store.en.eq(1)
            m.d.sync += qp.reply_tail.eq(event.read_index + 1)
            if self._params.rd:
                m.d.sync += qp.reply_pd.eq(event.pd)
            with m.If(event.restart):
                m.d.sync += [qp.reply_head.eq(event.read_index), qp.reply_packet.eq(0)]
            with m.If(~event.duplicate):
                m.d.sync += qp.ack_pending.eq(0)
        with visit.Elif(event.source == Source.ANSWER):
            with m.If(~(event.duplicate & qp.ack_pending & (qp.ack_syndrome[5:] != AethKind.ACK))):
                m.d.sync += [qp.ack_pending.eq(1), qp.ack_syndrome.eq(event.syndrome)]
                m.d.sync += [qp.ack_psn.eq(event.psn), qp.ack_msn.eq(event.msn)]
            if self._params.rd:
                with m.If(qp.rd & event.restart):  # a RESYNC's
                    m.d.sync += [qp.reply_head.eq(qp.reply_tail), qp.reply_packet.eq(0)]
        with visit.Elif((event.source == Source.FETCHED) & event.unreadable):
            m.d.sync += [qp.reply_head.eq(qp.reply_tail), qp.reply_packet.eq(0), qp.reply_fetching.eq(0)]
            post(m, self._unread)
        with visit.Elif(event.source == Source.FETCHED):
            m.d.comb += self._store.en.eq(1)
            m.d.sync += qp.reply_fetching.eq(0)
        with visit.Else():
            self._roster.check()

    def _next(self, m: Module) -> None:
        visit, roster = self._visit, self._roster
        qp, fetched = visit.entry, visit.event.source == Source.FETCHED
        may_go = Mux(self._kept.bit_select(qp.lane, 1), self._heard, roster.may_serve | fetched)
        m.d.sync += qp.reply_throttled.eq(0)
        with visit.If((qp.state == QpState.RESET) | qp.reply_fetching | ~self._owes & ~qp.ack_pending):
            roster.leave(again=0)
        with visit.Elif(~self._owes):
            with visit.If(~self.ack_room.bit_select(qp.lane, 1)):
                roster.wait()
            with visit.Elif(self.o.valid):
                visit.go("NEXT")
            with visit.Else():
                post(m, self.o)
                m.d.sync += qp.ack_pending.eq(0)
                roster.leave(again=0)
        with visit.Elif(~answers_reads(qp.state, qp.cause)):
            m.d.sync += [qp.reply_head.eq(qp.reply_tail), qp.reply_packet.eq(0), self._recalled.eq(0)]
            visit.go("NEXT")
        with visit.Elif(self._served):
            roster.leave(again=1)
        with visit.Else():
            with m.If(~is_throttled(self._params, visit)):
                with visit.If(~(may_go & self.room.bit_select(qp.lane, 1))):
                    roster.wait()
                with visit.Elif(self._recalled):
                    visit.go("RESPOND")
                with visit.Else():
                    visit.go("RECALL")
            with m.Else():
                m.d.sync += qp.reply_throttled.eq(~self._stale)
                roster.leave(again=self._stale)

    def _recall(self, m: Module, *, may_fetch: Any) -> None:
        """Finds the oldest response owed."""
        visit, qp, kind = self._visit, self._visit.entry, self._cached.kind
        with visit.If(self._hit & (kind == Reply.NOTHING)):
            m.d.sync += qp.reply_head.eq(qp.reply_head + 1)
        with visit.Elif(self._hit & (kind != Reply.REPLAY)):
            m.d.sync += self._recalled.eq(1)
            visit.go("RESPOND")
        with visit.Elif(may_fetch & self._ring_ready):
            m.d.comb += self.count.reply_cache_miss.eq(~self._hit)
            m.d.sync += [qp.reply_fetching.eq(1), qp.reply_tries.eq(qp.reply_tries + ~qp.reply_tries.all())]
            with m.If(qp.reply_tries.all()):
                m.d.sync += [
                    self._kept.eq(1 << qp.lane),
                    self._insistent.eq(visit.event.slot),
                    self._heard.eq(0),
                ]
            post(m, self._fetch)
        with visit.Else():
            m.d.sync += self._served.eq(1)

    def _respond(self, m: Module) -> None:
        qp = self._visit.entry
        post(m, self.o)
        m.d.sync += [
            qp.reply_packet.eq(qp.reply_packet + 1),
            qp.reply_tries.eq(0),
            qp.reply_bytes.eq(qp.reply_bytes + cost(self._segment.size)),
            self._served.eq(self._segment.last | ends_batch(qp.reply_packet)),
        ]
        with m.If(self._segment.last):
            m.d.sync += [qp.reply_head.eq(qp.reply_head + 1), qp.reply_packet.eq(0), self._recalled.eq(0)]
