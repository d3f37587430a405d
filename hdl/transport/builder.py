"""Joins a packet's headers and its payload into a frame."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.descriptors import tx_beats
from verbena.hdl.link.eth.envelope import ENVELOPE_BYTES, SUM_BITS, envelope, fold, path_sum
from verbena.hdl.records import assemble, flow, pulses, struct
from verbena.hdl.stream.beats import beat_layout
from verbena.hdl.stream.flow import advance, advance_slowly, channel, copy, fire, fork
from verbena.hdl.stream.realigner import LENGTH_BITS, Realigner, bytes_below
from verbena.hdl.transport.gate import outgoing
from verbena.hdl.transport.loader import buffer_place, release
from verbena.hdl.transport.opcodes import carries
from verbena.models.spec.headers import AETH, BTH, ICRC_BYTES, IMMDT, RETH
from verbena.models.spec.presets import Parameters


class Builder(wiring.Component):
    """Holds the lanes' transmit buffers, and sends a beat a cycle, six cycles behind the descriptor.

    A payload is whole in its buffer before its packet comes here, so a frame has no gaps. It ends in four
    zero bytes, where the ICRC belongs.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                "i": In(flow(outgoing(params))),
                "store": In(pulses(buffer_place(params), data=params.width)),
                "released": Out(pulses(release(params))),
                "mac": In(48),
                "ipv4": In(32),
                "o": Out(stream.Signature(beat_layout(params.width))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, i = self._params, self.i
        m.submodules.buffers = buffers = Realigner(
            params.width, tx_beats(params), params.lanes, struct(release(params))
        )
        wiring.connect(m, wiring.flipped(self.store), buffers.write)
        wiring.connect(m, buffers.done, wiring.flipped(self.released))
        layout = struct(outgoing(params), reth=1, short=1, lead=8, packet_bytes=LENGTH_BITS, ip_sum=SUM_BITS)
        measured, summed, current = (channel(name, layout) for name in ("measured", "summed", "current"))

        # Measure. After the BTH may come a RETH, and then a short header: an ImmDt or an AETH.
        with advance_slowly(m, i, measured):
            reth, short = carries(i.p.opcode, RETH), carries(i.p.opcode, IMMDT) | carries(i.p.opcode, AETH)
            extensions = Mux(reth, RETH.size, 0) | Mux(short, AETH.size, 0)
            words = (i.p.length + extensions + (BTH.size + 3 + ICRC_BYTES))[2:]
            m.d.sync += copy(
                measured.p,
                i.p,
                reth=reth,
                short=short,
                lead=extensions + (ENVELOPE_BYTES + BTH.size),
                packet_bytes=Cat(Const(0, 2), words),
                ip_sum=path_sum(i.p, self.ipv4),
            )

        # Start the payload on its way, and finish the checksum while it is read.
        packet, headed = measured.p, channel("headed", struct())
        fork(m, measured, buffers.command, (headed, ~packet.discard))
        extent = Mux(packet.discard, 0, packet.packet_bytes + ENVELOPE_BYTES)
        m.d.comb += copy(buffers.command.p, packet, bank=packet.lane, source=packet.start, extent=extent)
        m.d.comb += copy(buffers.command.p.tag, packet)
        with advance_slowly(m, headed, summed):
            m.d.sync += copy(summed.p, packet, ip_sum=fold(packet.ip_sum + packet.packet_bytes))
        with advance(m, summed, current):
            m.d.sync += copy(current.p, summed.p, ip_sum=fold(summed.p.ip_sum))

        self._emit(m, current, buffers.o)
        return m

    def _headers(self, packet: Any) -> Value:
        bth = assemble(
            BTH,
            opcode=packet.opcode,
            se=packet.se,
            mig_req=1,
            pad=-packet.length[:2],
            pkey=packet.pkey,
            dest_qp=packet.dest_qpn,
            ack_req=packet.ack_req,
            psn=packet.psn,
        )
        short = Mux(packet.short, assemble(IMMDT, imm=packet.word), 0)
        reth = assemble(RETH, va=packet.remote_address, rkey=packet.rkey, dma_len=packet.span)
        front = envelope(packet, self.mac, self.ipv4, packet.packet_bytes, packet.ip_sum)
        return Cat(front, bth, Mux(packet.reth, Cat(reth, short), short))

    def _emit(self, m: Module, current: stream.Interface, payload: stream.Interface) -> None:
        o, width, size = self.o, self._params.width, self._params.beat_bytes
        headers = self._headers(current.p)
        count = -(-len(headers) // width)
        header_beat = Signal(count, init=1)  # one-hot, and 0 once the headers are out
        overlay = Const(0, width)
        for n in range(count):
            overlay |= Mux(header_beat[n], headers[n * width : (n + 1) * width], 0)
        final = (current.p.packet_bytes + (ENVELOPE_BYTES - 1))[: exact_log2(size)]
        with advance(m, payload, o, when=current.valid):
            m.d.sync += [
                o.p.data.eq(payload.p.data | overlay),
                o.p.keep.eq(Mux(payload.p.last, bytes_below(final + 1, size), -1)),
                o.p.last.eq(payload.p.last),
                header_beat.eq(Mux(payload.p.last, 1, header_beat << 1)),
            ]
        m.d.comb += current.ready.eq(fire(payload) & payload.p.last)
