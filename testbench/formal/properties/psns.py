"""Comparisons of PSNs, which have 24 bits. Each proof gives one packet to a QP that is in any state."""

from amaranth.hdl import Signal, signed

from verbena.hdl.contexts import Transport
from verbena.hdl.stream.flow import fire
from verbena.hdl.transport.completer import Completer
from verbena.hdl.transport.responder import Responder
from verbena.models.spec.codes import QpState
from verbena.models.spec.opcodes import NO_CREDIT_INFORMATION, PSN_BITS, Operation
from verbena.models.spec.presets import preset
from verbena.testbench.formal.proof import Break, proof

BUILDS = {
    name: {"params": preset("roce10", width=width, qps=4)} for name, width in (("narrow", 64), ("wide", 128))
}


def _one_packet(p, stage, *idle):
    packet, qp = p.fixed(stage.i.p), p.fixed(stage.context.data)
    p.m.d.comb += [stage.i.valid.eq(~p.ever(fire(stage.i))), stage.context.stale.eq(0), stage.o.ready.eq(1)]
    p.m.d.comb += [each.valid.eq(0) for each in (stage.setup, *idle)]
    p.given((qp.state == QpState.RTS) & (qp.transport == Transport.RC))
    p.given(packet.slot.any())  # The stage would keep its own entry for slot 0, which it has just cleared.
    return packet, qp, p.lasted(~stage.i.valid, 16)


@proof(
    Break(
        "transport.requests",
        "distance=packet.psn - qp.expected_psn",
        "distance=-(packet.psn < qp.expected_psn)",
    ),
    method="bounded",
    depth=44,
    **BUILDS,
)
def psn_of_a_request(p, params):
    """The half of the PSNs behind the expected one are duplicates, and the rest beyond it are early."""
    responder = p.add(Responder(params))
    packet, qp, over = _one_packet(p, responder)
    ahead = p.fixed(Signal(signed(PSN_BITS)))
    p.given(packet.psn == (qp.expected_psn + ahead)[:PSN_BITS])
    duplicate, early = p.ever(responder.count.duplicate_request), p.ever(responder.count.out_of_sequence)
    p.holds((duplicate == (ahead < 0)) & (early == (ahead > 0)), when=over)
    p.reaches(over & duplicate & (packet.psn > qp.expected_psn))
    p.reaches(over & early & (packet.psn < qp.expected_psn))


@proof(
    Break("transport.completer", "(distance < self._window)", "(event.psn < qp.frontier_psn)"),
    method="bounded",
    depth=44,
    **BUILDS,
)
def psn_of_an_ack(p, params):
    """An ACK counts exactly if its PSN has been issued and is not yet acknowledged."""
    completer = p.add(Completer(params))
    packet, qp, over = _one_packet(
        p, completer, completer.timeout, completer.report, completer.records.resume
    )
    ahead, issued = p.fixed(Signal(signed(PSN_BITS + 1))), p.fixed(Signal(PSN_BITS - 1))
    p.given((ahead >= -(1 << PSN_BITS - 1)) & (ahead < 1 << PSN_BITS - 1))
    p.given(packet.psn == (qp.head_psn + ahead)[:PSN_BITS])
    p.given(qp.frontier_psn == (qp.head_psn + issued)[:PSN_BITS])
    p.given((packet.opcode == Operation.ACKNOWLEDGE) & (packet.syndrome == NO_CREDIT_INFORMATION))
    p.given(~qp.finished & ~qp.refetching)
    dropped = p.ever(completer.count.unexpected_response)
    p.holds(dropped != ((ahead >= qp.claimed) & (ahead < issued)), when=over)
    p.reaches(over & ~dropped & (packet.psn < qp.head_psn))
    p.reaches(over & dropped & (qp.frontier_psn < qp.head_psn))
