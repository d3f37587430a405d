"""The transmit pipeline's memory half: reads each packet's payload into its lane's buffer."""

from enum import Enum
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from verbena.hdl.contexts import token
from verbena.hdl.descriptors import Fields, loaded, order, tx_beats
from verbena.hdl.host.axi import MAX_BURST_BEATS
from verbena.hdl.host.dma import read_port
from verbena.hdl.host.lists import walk
from verbena.hdl.host.outcomes import Outcomes
from verbena.hdl.host.regions import region_port
from verbena.hdl.host.rings import drain
from verbena.hdl.host.translator import beats_after_first, translator
from verbena.hdl.records import counts, flow, pulses, struct
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import (
    address,
    advance_slowly,
    channel,
    copy,
    fire,
    fork,
    join,
    merge,
    outbox,
    post,
    tally,
)
from verbena.hdl.stream.lanes import per_lane
from verbena.hdl.transport.backlog import EXTENSION_BITS, extension_port
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.models.spec.rings import MAX_SGE

PLENTY = 6
"""Room for this many packets outlasts all that can be on their way before the count is up to date."""


def read_window(params: Parameters) -> int:
    """Payload beats asked for at once. More would add no speed, and every other read queues behind them."""
    return max(MAX_BURST_BEATS, 4 * params.in_flight)


class Source(Enum):
    REQUESTER = 0
    REPLIER = 1
    TOKEN = 2


def buffer_place(params: Parameters) -> Fields:
    return {"bank": range(params.all_lanes), "beat": range(tx_beats(params))}


def release(params: Parameters) -> Fields:
    return {"lane": range(params.all_lanes), "beats": range(tx_beats(params))}


class Loader(wiring.Component):
    """Takes a packet every other cycle, and yields each, in order, once its payload has landed.

    The requester and the replier order a packet only while they are shown `room` in its lane, and its place
    in the buffer and the lane's queue is reserved from then until it is `released`. So nothing here ever
    waits for the link. When room is short and both want it, they take turns.

    `drained` is taken once all the packets that were inside when it came have been read.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                "requests": In(flow(order(params))),
                "extension": In(extension_port()),
                "replies": In(flow(order(params))),
                "requester_wants": In(params.all_lanes),
                "replier_wants": In(params.all_lanes),
                "request_room": Out(params.all_lanes),
                "reply_room": Out(params.all_lanes),
                "ack_room": Out(params.all_lanes),
                "store": Out(pulses(buffer_place(params), data=params.width)),
                "o": Out(pulses(loaded(params))),
                "released": In(pulses(release(params))),
                "region": Out(region_port(params)),
                "page_dma": Out(read_port(params.width)),
                "dma": Out(read_port(params.width)),
                "setup": token(params),
                "drained": In(flow()),
                "count": Out(counts("tx_page_miss", "stall_tx_buffer")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params = self._params
        m.submodules.packets = packets = Fifo(struct(loaded(params), barrier=1), 2 * params.in_flight)
        m.submodules.outcomes = outcomes = Outcomes(2 * params.in_flight)
        check, pages = translator(m, params, buffer_place(params))
        connect(m, check.region, flipped(self.region))
        connect(m, pages.dma, flipped(self.page_dma))
        m.d.comb += self.count.tx_page_miss.eq(pages.miss)

        self._account(m, *self._reserve(m, self._gather(m), packets.i, check.i))
        self._read(m, pages.o, outcomes)

        ready = channel("ready", struct())
        join(m, ready, packets.o, outcomes.o)
        m.d.comb += [
            ready.ready.eq(1),
            self.o.valid.eq(ready.valid & ~packets.o.p.barrier),
            self.setup.ready.eq(ready.valid & packets.o.p.barrier),
            *copy(self.o.p, outcomes.o.p, packets.o.p),
        ]
        entering = fire(check.i) & ~check.i.p.continues
        drain(
            m,
            self.drained,
            tally(m, "inside", 2 * params.in_flight + 1, entering, ready.valid),
            ready.valid,
        )
        return m

    def _gather(self, m: Module) -> stream.Interface:
        """One stream of packets, or of each buffer's part of a packet, with their offsets added."""
        params, requests = self._params, self.requests
        inert = ("span", "length", "needs", "fault", "inline", "listed", "continues", "more")
        marker, marked = channel("marker", struct({name: order(params)[name] for name in inert})), Signal()
        replies, unfinished = channel("replies", self.replies.p.shape()), Signal()
        m.d.comb += [
            marker.valid.eq(self.setup.valid & ~marked & ~unfinished),
            replies.valid.eq(self.replies.valid & ~unfinished),
            replies.p.eq(self.replies.p),
            self.replies.ready.eq(fire(replies)),
        ]
        m.d.sync += marked.eq((marked | fire(marker)) & ~self.setup.ready)
        parts = walk(m, requests, self.extension.data)
        chosen = merge(m, "chosen", {Source.TOKEN: marker, Source.REQUESTER: parts, Source.REPLIER: replies})
        packets = channel("packets", struct(order(params)))
        with advance_slowly(m, chosen, packets):
            p = chosen.p
            m.d.sync += unfinished.eq(p.more)
            m.d.sync += copy(
                packets.p,
                p,
                address=p.address + p.offset,
                remote_address=p.remote_address + Mux(p.reply, 0, requests.p.offset),
                rkey=requests.p.rkey,
                dma_len=requests.p.dma_len,
                index=requests.p.index,
                barrier=p.source == Source.TOKEN,
            )
        return packets

    def _reserve(self, m: Module, packets: Any, descriptors: Any, accesses: Any) -> tuple[Any, Any]:
        """Gives each part its place in the buffer. Returns the stream of parts, and those that have one."""
        params, packet = self._params, packets.p
        size, depth = params.beat_bytes, tx_beats(params)
        self._tail = per_lane("tail", params.all_lanes, range(depth))
        beats, beat = Signal(range(depth)), Signal(range(depth))
        skew = Mux(packet.inline, 0, packet.address[: exact_log2(size)])
        length, start = Mux(packet.inline, packet.size, packet.length), Cat(skew, beat)
        earlier = Signal(struct({name: loaded(params)[name] for name in ("parts", "cuts", "beats")}))
        m.d.comb += [
            beats.eq(Mux(length.any(), beats_after_first(skew, length, size) + 1, 0)),
            beat.eq(self._tail[packet.lane]),
            *copy(descriptors.p, earlier, packet, start=start, beats=earlier.beats + beats),
            *copy(accesses.p, packet, bank=packet.lane, beat=beat),
        ]

        placed, copied = channel("placed", struct()), self._copy_inline(m, packets, beat)
        m.d.comb += [placed.valid.eq(packets.valid & copied), packets.ready.eq(placed.ready & copied)]
        fork(m, placed, (descriptors, ~packet.more), accesses)
        with m.If(fire(placed) & packet.more):
            m.d.sync += [earlier.cuts.eq(earlier.cuts + 1), earlier.beats.eq(earlier.beats + beats)]
            for n, part in enumerate(earlier.parts):
                with m.If(earlier.cuts == n):
                    m.d.sync += copy(part, start=start, length=length)
        with m.Elif(fire(placed)):
            m.d.sync += [earlier.cuts.eq(0), earlier.beats.eq(0)]
            m.d.comb += self.extension.used.eq(packet.inline | packet.listed)

        taken = channel("taken", struct(release(params), reply=1, more=1))
        m.d.sync += [taken.valid.eq(fire(placed) & ~packet.barrier), *copy(taken.p, packet, beats=beats)]
        return packets, taken

    def _copy_inline(self, m: Module, packets: Any, beat: Signal) -> Any:
        """Stores inline data in the cycles that reads leave free. Returns whether none is left to store."""
        packet, width = packets.p, self._params.width
        nth, done = Signal(range(EXTENSION_BITS // width)), Signal(name="inline_stored")
        with m.If(~self.dma.beats.valid):
            words = self.extension.data.word_select(nth, width)
            m.d.comb += copy(self.store.p, bank=packet.lane, beat=beat + nth, data=words)
            with m.If(packets.valid & packet.inline & ~done):
                m.d.comb += self.store.valid.eq(1)
                m.d.sync += [nth.eq(nth + 1), done.eq(nth == (packet.size - 1) >> exact_log2(width // 8))]
        with m.If(fire(packets)):
            m.d.sync += [nth.eq(0), done.eq(0)]
        return done | ~packet.inline

    def _account(self, m: Module, packets: Any, taken: Any) -> None:
        """Counts what each lane holds, and says who has room."""
        params, tail = self._params, self._tail
        depth, lanes = tx_beats(params), params.all_lanes
        largest = MAX_MTU // params.beat_bytes + 2 * MAX_SGE
        counted = ~Cat(self.requests.valid, self.replies.valid, packets.valid, taken.valid).any()
        starved = []
        for lane in range(lanes):
            enters, leaves = (link.valid & (link.p.lane == lane) for link in (taken, self.released))
            used, queued = (
                Signal(range(depth + 1), name=f"used_{lane}"),
                Signal(range(params.in_flight + 1), name=f"queued_{lane}"),
            )
            reply_next = Signal(name=f"reply_next_{lane}")
            added = Mux(enters, taken.p.beats, 0)
            m.d.sync += [
                tail[lane].eq(tail[lane] + added),
                used.eq(used + added - Mux(leaves, self.released.p.beats, 0)),
                queued.eq(queued + (enters & ~taken.p.more) - leaves),
            ]
            few_queued = queued <= params.in_flight - PLENTY
            spare_ack = taken.p.reply & (taken.p.beats == 0) & few_queued  # it costs no turn
            with m.If(enters & ~spare_ack):
                m.d.sync += reply_next.eq(~taken.p.reply)
            plenty = few_queued & (used <= depth - PLENTY * largest)
            some = counted & (queued <= params.in_flight - 2) & (used <= depth - 2 * largest)
            requester, replier = self.requester_wants[lane], self.replier_wants[lane]
            m.d.sync += [
                self.request_room[lane].eq(plenty | some & ~(reply_next & replier)),
                self.reply_room[lane].eq(plenty | some & (reply_next | ~requester)),
                self.ack_room[lane].eq(few_queued | some & (reply_next | ~requester)),
            ]
            starved.append((requester | replier) & ~self.request_room[lane] & ~self.reply_room[lane])
        m.d.comb += self.count.stall_tx_buffer.eq(Cat(starved).any())

    def _read(self, m: Module, pieces: stream.Interface, outcomes: Outcomes) -> None:
        """Asks for each piece, and stores the beats that come."""
        params, burst, beats, piece = self._params, self.dma.burst, self.dma.beats, pieces.p
        m.submodules.places = places = Fifo(struct(buffer_place(params)), 2 * params.in_flight)
        reads, following = piece.length.any(), Signal.like(piece.beat)
        beat = Mux(piece.first, piece.beat, following)
        more = beats_after_first(piece.address, piece.length, params.beat_bytes)
        asked = Mux(fire(burst), burst.p.len + 1, 0)
        awaited = tally(m, "awaited", 2 * read_window(params), asked, beats.valid)
        outbox(m, burst)
        address(m, burst, piece, len=more)
        m.d.comb += [
            pieces.ready.eq(
                ~burst.valid & (awaited < read_window(params)) & places.i.ready & outcomes.pieces.ready
            ),
            places.i.valid.eq(fire(pieces) & reads),
            *copy(places.i.p, piece, beat=beat),
            outcomes.pieces.valid.eq(fire(pieces)),
            *copy(outcomes.pieces.p, piece, issued=reads),
        ]
        with m.If(fire(pieces)):
            m.d.sync += following.eq(beat + Mux(reads, more + 1, 0))
            with m.If(reads):
                post(m, burst)

        nth, failed = Signal(8), Signal()
        ended = beats.valid & beats.p.last
        with m.If(beats.valid):
            m.d.sync += [nth.eq(Mux(ended, 0, nth + 1)), failed.eq(~ended & (failed | beats.p.error))]
            m.d.comb += self.store.valid.eq(1)
            m.d.comb += copy(self.store.p, beats.p, bank=places.o.p.bank, beat=places.o.p.beat + nth)
        m.d.comb += [
            places.o.ready.eq(ended),
            outcomes.responses.valid.eq(ended),
            outcomes.responses.p.error.eq(failed | beats.p.error),
        ]
