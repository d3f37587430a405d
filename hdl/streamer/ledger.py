"""Settles work requests as they complete."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.records import pulses, struct
from verbena.hdl.stream.beats import delayed
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import copy, fire, tally
from verbena.hdl.stream.slices import staged
from verbena.hdl.streamer.layouts import COUNTER_BITS, entry, row_bits
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.streamer import StreamerParameters


class Ledger(wiring.Component):
    """Frees each message's rows, and counts its frame as delivered or lost.

    Every WQE is signalled, so completions and entries pair off in order. While `flushing`, no more
    completions will come, and all that is left is lost.
    """

    def __init__(self, params: StreamerParameters) -> None:
        self._params = params
        super().__init__(
            {
                "stored": In(1),
                "i": In(pulses(entry(params))),
                "completion": In(pulses(status=8)),
                "flushing": In(1),
                "tail": Out(row_bits(params) + 1),
                "unsettled": Out(range(params.messages + 1)),
                "answered": Out(1),
                "delivered": Out(COUNTER_BITS),
                "lost": Out(COUNTER_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, completion = self._params, self.completion
        m.submodules.entries = entries = Fifo(struct(entry(params)), params.messages)
        m.d.comb += [entries.i.valid.eq(self.i.valid), *copy(entries.i.p, self.i.p)]

        oldest = staged(m, "oldest", entries.o, 1)
        m.d.comb += oldest.ready.eq(completion.valid | self.flushing)
        succeeded = delayed(
            m, completion.valid & (completion.p.status == WcStatus.SUCCESS), 1, name="succeeded"
        )
        settled = delayed(m, fire(oldest) & ~oldest.p.asks, 1, name="settled")
        it = delayed(m, oldest.p, 1, name="entry")
        m.d.sync += self.answered.eq(fire(oldest) & oldest.p.asks)
        m.d.comb += self.unsettled.eq(tally(m, "inside", params.messages, self.stored, settled))
        with m.If(settled):
            m.d.sync += self.tail.eq(it.end)
            with m.If(it.last & succeeded):
                m.d.sync += self.delivered.eq(self.delivered + 1)
            with m.Elif(it.last):
                m.d.sync += self.lost.eq(self.lost + 1)
        return m
