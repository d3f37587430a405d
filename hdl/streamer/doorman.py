"""Judges a server's requests."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.records import assemble, flow
from verbena.hdl.stream.beats import carried, delayed
from verbena.hdl.streamer.layouts import CALL, COUNTS
from verbena.models.spec import streamer as spec
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.streamer import COUNTERS, REPLY, Mode, StreamerParameters, Verb, Verdict


class Doorman(wiring.Component):
    """Takes a `call` once it has had its effect. The `reply` then stands until the next."""

    def __init__(self, params: StreamerParameters) -> None:
        self._params = params
        super().__init__(
            {
                "call": In(stream.Signature(CALL)),
                "reply": Out(REPLY.bits),
                "order": Out(flow(starts=1)),
                "peer_ip": In(32),
                "open": In(1),
                "failure": In(8),
                "counts": In(COUNTS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        call, request = self.call.p, self.call.p.request
        owner, session, verdict = Signal(32), Signal(32), Signal(Verdict)
        asks, connects = request.verb == Verb.STATUS, request.verb == Verb.CONNECT
        faults = {
            Verdict.INVALID: connects & self._out_of_range(m),
            Verdict.BUSY: ~asks & self.open & delayed(m, call.ip != owner, 1, name="stranger"),
            Verdict.FORBIDDEN: ~asks & self.peer_ip.any() & (call.ip != self.peer_ip),
            Verdict.UNSUPPORTED: (request.version != spec.PROTOCOL_VERSION) | ~request.verb.matches(*Verb),
        }
        found = {each: delayed(m, fault, 1, name=each.name.lower()) for each, fault in faults.items()}
        # A session that has ended is still known, since starting it again would reuse its PSNs and its ring.
        same = delayed(m, request.session == session, 1, name="same")
        acts = delayed(m, Mux(connects, ~same, ~asks & (same | ~request.session.any())), 1, name="acts")

        now = {"session": Mux(self.open, session, 0), "failure": self.failure}
        now |= {name: self.counts[name] for name in COUNTERS}
        told = {name: Signal(len(value), name=f"told_{name}", reset_less=True) for name, value in now.items()}
        fixed = {"magic": spec.MAGIC, "version": spec.PROTOCOL_VERSION, "qpn": spec.QPN}
        fixed["buffer_log"] = self._params.buffer_log
        m.d.comb += self.reply.eq(
            assemble(REPLY, verdict=verdict, sequence=request.sequence, **fixed, **told)
        )

        m.d.comb += self.order.p.starts.eq(carried(m, connects, 1, name="connects"))
        with m.FSM():
            with m.State("IDLE"), m.If(self.call.valid):  # The call has stood for some cycles by now.
                m.d.sync += verdict.eq(Verdict.OK)
                for each, fault in found.items():  # The last that holds is the verdict.
                    with m.If(fault):
                        m.d.sync += verdict.eq(each)
                m.next = "TELL"
                with m.If(acts & ~Cat(found.values()).any()):
                    m.next = "ORDER"
            with m.State("ORDER"):
                m.d.comb += self.order.valid.eq(1)
                with m.If(self.order.p.starts):
                    m.d.sync += [owner.eq(call.ip), session.eq(request.session)]
                with m.If(self.order.ready):
                    m.next = "TELL"
            with m.State("TELL"):
                m.d.comb += self.call.ready.eq(1)
                m.d.sync += [told[name].eq(value) for name, value in now.items()]
                m.next = "IDLE"
        return m

    def _out_of_range(self, m: Module) -> Value:
        request = self.call.p.request
        sound = Cat(
            request.session.any(),
            request.mtu.matches(*MTU_BYTES),
            request.timeout.matches(*range(1, 32)),
            request.mode.matches(*Mode),
            request.message_log.matches(*range(spec.MIN_MESSAGE_LOG, self._params.buffer_log)),
            (request.ring_log > request.message_log) & (request.ring_log <= spec.MAX_RING_LOG),
        )
        return ~delayed(m, sound, 1, name="in_range").all()
