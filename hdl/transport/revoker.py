"""Invalidates regions, in the order of the jobs that use them."""

from typing import Any

from amaranth.hdl import Module, Signal, Value
from amaranth.lib import stream

from verbena.hdl.contexts import Fault
from verbena.hdl.descriptors import Guard
from verbena.hdl.stream.flow import fire, outbox, post, tally
from verbena.hdl.stream.ram import ram
from verbena.models.spec.presets import Parameters


class Revoker:
    """Watches the placer's `RegionCheck`, which an invalidation has to itself for about a dozen cycles.

    The transmit side may have checked the key just before. So the completion waits until the loader has
    `drained` all that it had then, which it usually has by the time the completion is due.
    """

    def __init__(
        self, m: Module, params: Parameters, check: Any, revoke: stream.Interface, drained: Any
    ) -> None:
        access, piece = check.i.p, check.o.p
        inside = tally(m, "checking", 8, fire(check.i) & ~access.more, fire(check.o) & piece.last)
        self.admits = Signal(name="admits")
        """Whether the access on offer may go in."""
        refused = self._follow_refusals(m, params, check.o)
        bits = params.in_flight.bit_length() + 2
        made, asked, self._covered = (
            Signal(bits, name=f"revocations_{name}") for name in ("made", "asked", "covered")
        )

        outbox(m, revoke, drained)
        allowed = Signal()
        with m.FSM(name="revoker"):
            with m.State("OPEN"):
                m.d.comb += self.admits.eq(~access.revokes | (inside == 0))
                m.d.sync += revoke.p.slot.eq(access.key)
                with m.If(fire(check.i) & access.revokes):
                    m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += allowed.eq(piece.fault == Fault.NONE)
                with m.If(fire(check.o)):
                    m.next = "REVOKE"
            with m.State("REVOKE"):
                m.d.sync += revoke.valid.eq(allowed & ~refused)
                m.next = "WRITE"
            with m.State("WRITE"), m.If(~revoke.valid):
                m.d.sync += made.eq(made + 1)
                m.next = "OPEN"

        with m.If(~drained.valid & (made != asked)):
            m.d.sync += asked.eq(made)
            post(m, drained)
        with m.If(fire(drained)):
            m.d.sync += self._covered.eq(asked)

    def concludes(self, m: Module, taken: Value) -> Value:
        """Whether the oldest invalidation may be completed. `taken` says that it is."""
        concluded = Signal.like(self._covered, name="revocations_concluded")
        m.d.sync += concluded.eq(concluded + taken)
        return concluded != self._covered

    @staticmethod
    def _follow_refusals(m: Module, params: Parameters, pieces: stream.Interface) -> Value:
        """Whether the QP of the piece in the cycle before had already been stopped."""
        piece = pieces.p
        mark, marked = ram(m, "refused", 1, params.qps)
        stops = piece.fatal | (piece.guard == Guard.QP) & (piece.fault != Fault.NONE)
        m.d.comb += [
            mark.en.eq(fire(pieces) & (stops | piece.revive)),
            mark.addr.eq(piece.slot),
            mark.data.eq(~piece.revive),
            marked.addr.eq(piece.slot),
        ]
        return marked.data
