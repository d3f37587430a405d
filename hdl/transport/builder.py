"""Joins a packet's headers and its payload into a frame."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.contexts import Transport
from verbena.hdl.descriptors import tx_beats
from verbena.hdl.link.addresses import gid_table, identity
from verbena.hdl.link.egress import built_layout
from verbena.hdl.link.eth import envelope as ethernet
from verbena.hdl.link.eth.shares import load
from verbena.hdl.link.ib import envelope as infiniband
from verbena.hdl.records import flow, pulses, struct
from verbena.hdl.stream.flow import advance, advance_slowly, channel, copy, fire, fork, named
from verbena.hdl.stream.realigner import LENGTH_BITS, Realigner, bytes_below
from verbena.hdl.transport.gate import outgoing
from verbena.hdl.transport.headers import TransportHeaders, padded
from verbena.hdl.transport.loader import buffer_place, release
from verbena.models.spec.headers import ICRC_BYTES, Framing
from verbena.models.spec.presets import Parameters


class Builder(wiring.Component):
    """Holds the lanes' transmit buffers, and sends a beat a cycle, six cycles behind the descriptor.

    A payload is whole in its buffer before its packet comes here, so a frame has no gaps, but for up to two
    cycles at each cut between the buffers of a list. It ends in four zero bytes, where the ICRC belongs.
    Each packet of a lane's is told of once on `built`.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                "i": In(flow(outgoing(params))),
                "store": In(pulses(buffer_place(params), data=params.width)),
                "released": Out(pulses(release(params))),
                "built": Out(pulses(load(params.all_lanes))),
                "claim_built": Out(1),
                "own": In(identity(params)),
                "gids": In(gid_table(params)),
                "o": Out(stream.Signature(built_layout(params.width))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, released = self._params, self.released
        self._headers = TransportHeaders(params)
        tag, note = struct(release(params), frees=1), struct(more=1, shares_beat=1)
        m.submodules.buffers = buffers = Realigner(
            params.width, tx_beats(params), params.all_lanes, tag, note
        )
        wiring.connect(m, wiring.flipped(self.store), buffers.write)
        m.d.comb += [
            released.valid.eq(buffers.done.valid & buffers.done.p.frees),
            *copy(released.p, buffers.done.p),
        ]

        kind = {"framing": Framing, "vlan": 1, "plain": 1, "form": self._headers.forms}
        sizes = {"lead": 8, "packet_bytes": LENGTH_BITS, "frame_bytes": LENGTH_BITS}
        layout = struct(outgoing(params), kind, sizes, ip_sum=ethernet.SUM_BITS)
        measured, summed, current = (channel(name, layout) for name in ("measured", "summed", "current"))
        self._measure(m, measured)

        charged = ~measured.p.discard & ~measured.p.echoed & ~measured.p.cnp
        m.d.sync += [self.built.valid.eq(fire(measured) & charged), *copy(self.built.p, measured.p)]

        # Start the payload on its way, and work out any IPv4 checksum while it is read.
        packet, headed = measured.p, self._command(m, measured, buffers.command)
        with advance_slowly(m, headed, summed):
            m.d.sync += copy(
                summed.p, packet, ip_sum=ethernet.ip_sum(packet, self.gids[packet.sgid_index].gid)
            )
        with advance(m, summed, current):
            m.d.sync += copy(current.p, summed.p, ip_sum=ethernet.fold(summed.p.ip_sum))

        self._emit(m, current, buffers.o)
        return m

    def _measure(self, m: Module, measured: stream.Interface) -> None:
        """A packet that is `echoed` passes twice: for the wire, and then looped."""
        packet, again = self.i.p, Signal()
        passes, echo_due = channel("passes", struct()), packet.echoed & ~packet.discard & ~again
        m.d.comb += [passes.valid.eq(self.i.valid), self.i.ready.eq(passes.ready & ~echo_due)]
        entry, plain = self.gids[packet.sgid_index], packet.transport == Transport.RAW_PACKET
        form, transport_bytes = self._headers.measure(m, packet)
        body = padded(packet.size, ICRC_BYTES)
        if self._params.infiniband:
            layout = infiniband.measure(packet, plain, transport_bytes)
        else:
            layout = ethernet.measure(self._params.framings, packet, plain, transport_bytes, body, entry)
        with advance_slowly(m, passes, measured):
            m.d.sync += again.eq(echo_due)
            m.d.sync += copy(
                measured.p,
                packet,
                looped=packet.looped | again,
                echoed=echo_due,
                claim=Mux(again, 0, packet.claim),
                plain=plain,
                form=form,
                packet_bytes=body + transport_bytes,
                **layout,
            )

    def _command(self, m: Module, measured: stream.Interface, command: stream.Interface) -> stream.Interface:
        """Gives the buffers a command for each part of the payload. The result fires with a frame's first."""
        packet, bits = measured.p, exact_log2(self._params.beat_bytes)
        nth = Signal.like(packet.cuts, name="nth_part")
        reached, unread = Signal(LENGTH_BITS), Signal(LENGTH_BITS)  # in the frame, and of the payload
        first, more = nth == 0, (nth != packet.cuts) & ~packet.discard
        part = packet.parts[nth]
        lead, left = Mux(first, packet.lead, reached[:bits]), Mux(first, packet.size, unread)
        rest = packet.frame_bytes - Mux(first, 0, Cat(Const(0, bits), reached[bits:]))
        end = lead + part.length

        parts, headed = channel("parts", struct()), channel("headed", struct())
        fork(m, parts, command, (headed, first & ~packet.discard))
        m.d.comb += [
            parts.valid.eq(measured.valid),
            measured.ready.eq(parts.ready & ~more),
            *copy(command.p, bank=packet.lane, lead=lead),
            command.p.source.eq(Mux(more, part.start, packet.start)),
            command.p.length.eq(Mux(more, part.length, left)),
            command.p.extent.eq(Mux(packet.discard, 0, Mux(more, end, rest))),
            *copy(command.p.tag, packet, frees=~more & ~packet.echoed & ~packet.cnp),
            *copy(command.p.note, more=more, shares_beat=more & end[:bits].any()),
        ]
        with m.If(fire(parts)):
            m.d.sync += [
                nth.eq(Mux(more, nth + 1, 0)),
                reached.eq(Mux(first, packet.lead, reached) + part.length),
                unread.eq(left - part.length),
            ]
        return headed

    def _emit(self, m: Module, current: stream.Interface, payload: stream.Interface) -> None:
        o, params, packet, beat = self.o, self._params, current.p, payload.p
        width, size = params.width, params.beat_bytes
        transport, entry = (
            named(m, "transport", self._headers.image(m, packet)),
            Signal.like(self.gids[0], name="gid"),
        )
        m.d.comb += entry.eq(self.gids[packet.sgid_index])
        if params.infiniband:
            headers = infiniband.envelop(packet, self.own, entry, transport)
        else:
            headers = ethernet.envelop(params.framings, packet, self.own.mac, entry, transport)
        headers = named(m, "headers", headers)
        count = -(-len(headers) // width)
        header_beat = Signal(count, init=1)  # one-hot, and 0 once the headers are out
        overlay = Const(0, width)
        for n in range(count):
            overlay |= Mux(header_beat[n], headers[n * width : (n + 1) * width], 0)

        # A beat that two parts share waits in `o`, not yet valid, for the second.
        unfinished, sharing = beat.last & beat.note.shares_beat, Signal()
        last = beat.last & ~beat.note.more
        final = (packet.frame_bytes - 1)[: exact_log2(size)]
        with advance(m, payload, o, when=current.valid):
            m.d.sync += [o.valid.eq(~unfinished), sharing.eq(unfinished)]
            m.d.sync += copy(
                o.p,
                packet,
                data=beat.data | overlay | Mux(sharing, o.p.data, 0),
                keep=Mux(last, bytes_below(final + 1, size), -1),
                last=last,
                gathered=packet.cuts.any(),
            )
            with m.If(~unfinished):
                m.d.sync += header_beat.eq(Mux(last, 1, header_beat << 1))
        m.d.comb += current.ready.eq(fire(payload) & last)

        built, done = Signal.like(packet.claim, name="claimed_beats_built"), fire(payload) & ~unfinished
        m.d.sync += self.claim_built.eq(done & (built != packet.claim))
        with m.If(done):
            m.d.sync += built.eq(Mux(last, 0, built + (built != packet.claim)))
