"""Splits each committed frame into a descriptor and a payload, and finds its QP."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.contexts import reads
from verbena.hdl.descriptors import Fields, request, response
from verbena.hdl.link.parser import SUMMARY, Parser
from verbena.hdl.records import counts, flow, pulses, struct, traces
from verbena.hdl.stream.beats import beat_layout
from verbena.hdl.stream.fifo import SHALLOW, Fifo
from verbena.hdl.stream.flow import advance_slowly, channel, copy, fields_of, fire, join, tally
from verbena.hdl.stream.table import look_up
from verbena.hdl.transport import opcodes
from verbena.models.spec.codes import QpState
from verbena.models.spec.headers import Framing
from verbena.models.spec.opcodes import Service
from verbena.models.spec.presets import Parameters

PARSED = fields_of(
    SUMMARY,
    *("opcode", "tver", "pkey", "dest_qp", "ack_req", "psn", "va", "rkey", "dma_len", "imm", "syndrome"),
    *("src_ipv4", "payload_offset", "payload_length"),
)


def staging_beats(params: Parameters) -> int:
    return params.rx_staging_kib * 1024 // params.beat_bytes


def staged(params: Parameters) -> Fields:
    """Where a payload starts in the staging buffer, with a bit above that counts the laps."""
    return {"source": exact_log2(params.rx_staging_kib * 1024) + 1}


class Intake(wiring.Component):
    """Takes a beat a cycle and a frame every other cycle.

    Whole frames go into the staging buffer, a ring. Each packet with a payload that is passed on is announced
    on `payloads`, and must be `consumed` in that order, which frees the ring up to there. The ring's other
    frames are free as soon as no payload is ahead of them.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(params.width, lane=4))),
                "context": reads(params, "state", "qpn_high", "pkey", "dest_ipv4"),
                "stage": Out(pulses(beat=range(staging_beats(params)), data=params.width)),
                "payloads": Out(flow(staged(params), response=1)),
                "consumed": In(pulses(staged(params))),
                "requests": Out(flow(request(params))),
                "responses": Out(flow(response(params))),
                "count": Out(
                    counts(
                        "rx_unknown_qp", "rx_bad_header", "rx_pkey_error", "rx_wrong_peer", "stall_receive"
                    )
                ),
                "trace": Out(traces("lookup")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, i = self._params, self.i
        depth, beat_bits = staging_beats(params), exact_log2(params.beat_bytes)
        pointer = exact_log2(depth) + 1
        m.submodules.parser = parser = Parser(
            params.width, framings=[Framing.ROCE_V2_IPV4], opcodes=[known.code for known in opcodes.SUPPORTED]
        )
        m.submodules.parsed = parsed = Fifo(struct(PARSED), SHALLOW)
        m.submodules.places = places = Fifo(struct(end=pointer, lane=4), SHALLOW)

        # Stage and parse.
        tail, free, room = Signal(pointer), Signal(pointer), Signal()
        m.d.sync += [tail.eq(tail + fire(i)), room.eq((tail - free)[:pointer] < depth - 1)]
        m.d.comb += [
            i.ready.eq(room & places.i.ready),
            self.count.stall_receive.eq(i.valid & ~i.ready),
            self.stage.valid.eq(fire(i)),
            *copy(self.stage.p, i.p, beat=tail),
            parser.i.valid.eq(fire(i)),
            *copy(parser.i.p, i.p),
            places.i.valid.eq(fire(i) & i.p.last),
            *copy(places.i.p, i.p, end=tail + 1),
            parsed.i.valid.eq(parser.o.valid),
            *copy(parsed.i.p, parser.o.p),
        ]
        frames = channel("frames", struct(PARSED, end=pointer, lane=4, slot=range(params.qps)))
        join(m, frames, parsed.o, places.o)
        m.d.comb += copy(frames.p, parsed.o.p, places.o.p, slot=parsed.o.p.dest_qp)

        # Look the QP up.
        held = look_up(m, "held", frames, self.context)
        judged = channel("judged", struct(fields_of(held.p.shape()), passed=1, response=1))
        with advance_slowly(m, held, judged):
            passed = self._admit(m, held.p)
            m.d.sync += copy(judged.p, held.p, passed=passed, response=opcodes.is_response(held.p.opcode))

        # Dispatch.
        packet, start = judged.p, Signal(pointer)
        has_payload = packet.passed & packet.payload_length.any()
        outputs = (
            (self.requests, packet.passed & ~packet.response),
            (self.responses, packet.passed & packet.response),
        )
        m.d.comb += judged.ready.eq(
            (self.payloads.ready | ~has_payload) & Cat(link.ready | ~wanted for link, wanted in outputs).all()
        )
        for link, wanted in outputs:
            m.d.comb += link.valid.eq(judged.valid & wanted & (self.payloads.ready | ~has_payload))
            m.d.comb += copy(link.p, packet, length=packet.payload_length)
        m.d.comb += [
            self.payloads.valid.eq(fire(judged) & has_payload),
            *copy(self.payloads.p, packet, source=Cat(Const(0, beat_bits), start) + packet.payload_offset),
            *copy(self.trace.lookup, packet, valid=fire(judged)),
        ]
        with m.If(fire(judged)):
            m.d.sync += start.eq(packet.end)

        waiting = tally(m, "waiting", depth, self.payloads.valid, self.consumed.valid)
        with m.If(waiting == 0):
            m.d.sync += free.eq(start)
        with m.Elif(self.consumed.valid):
            m.d.sync += free.eq(self.consumed.p.source[beat_bits:])
        return m

    def _admit(self, m: Module, packet: Any) -> Signal:
        qp, passed = self.context.data, Signal()
        same_partition = (packet.pkey[:15] == qp.pkey[:15]) & qp.pkey[:15].any()
        with m.If(
            ~qp.state.matches(QpState.RTR, QpState.RTS) | (packet.dest_qp[len(packet.slot) :] != qp.qpn_high)
        ):
            m.d.comb += self.count.rx_unknown_qp.eq(1)
        with m.Elif((packet.opcode[5:] != Service.RC) | packet.tver.any()):
            m.d.comb += self.count.rx_bad_header.eq(1)
        with m.Elif(~same_partition | ~(packet.pkey[15] | qp.pkey[15])):
            m.d.comb += self.count.rx_pkey_error.eq(1)
        with m.Elif(packet.src_ipv4 != qp.dest_ipv4):
            m.d.comb += self.count.rx_wrong_peer.eq(1)
        with m.Else():
            m.d.comb += passed.eq(1)
        return passed
