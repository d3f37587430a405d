"""Stores frames in the buffer, as messages."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.records import pulses, struct
from verbena.hdl.stream.beats import beat_layout, top_byte
from verbena.hdl.stream.flow import advance, channel, copy, fire, load, named
from verbena.hdl.stream.slices import decoupled
from verbena.hdl.streamer.layouts import COUNTER_BITS, TERMS, message, row_bits
from verbena.models.spec.streamer import StreamerParameters

MARGIN = 4
"""Rows, and messages, that may still come while word that there is no room is on its way."""


class Cutter(wiring.Component):
    """Takes a beat a cycle. A message starts a new row, and is announced once it is whole.

    Without room or a session it holds `i` if it may `push_back`. Otherwise, or when a session ends inside a
    frame, it gives up the message under way and discards the rest of the frame. It then takes no other until
    the buffer is half empty, or under overload every frame would start and none would end.
    """

    def __init__(self, params: StreamerParameters) -> None:
        self._params = params
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(params.width))),
                "store": Out(pulses(row=row_bits(params), data=params.width)),
                "o": Out(pulses(message(params))),
                "push_back": In(1),
                "open": In(1),
                "terms": In(TERMS),
                "tail": In(row_bits(params) + 1),
                "unsettled": In(range(params.messages + 1)),
                "frames": Out(COUNTER_BITS),
                "dropped": Out(COUNTER_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, beats = self._params, self._measured(m)
        head, start = (Signal.like(self.tail, name=name) for name in ("head", "start"))
        before = Signal(row_bits(params) - 1)  # the message's beats before this one
        most, inside, spoilt, shedding = Signal.like(before), Signal(), Signal(), Signal()
        size_log = exact_log2(params.beat_bytes)
        m.d.sync += most.eq(Cat(self.terms.message_log > size_log + n for n in range(len(most))))

        held, room, ample = (head - self.tail)[: len(head)], Signal(), Signal()
        m.d.sync += [
            room.eq((held < params.rows - MARGIN) & (self.unsettled < params.messages - MARGIN)),
            ample.eq((held < params.rows // 2) & (self.unsettled < params.messages // 2)),
            shedding.eq(shedding & ~ample | fire(beats) & ~room),
        ]

        fits = named(m, "fits", self.open & room & ~shedding & ~spoilt)
        keeps = named(m, "keeps", beats.valid & fits)
        ends = named(m, "ends", beats.p.last | (before == most))
        m.d.comb += [
            beats.ready.eq(fits | spoilt | ~self.push_back),
            self.store.valid.eq(keeps),
            *copy(self.store.p, beats.p, row=head),
        ]
        m.d.sync += self.o.valid.eq(keeps & ends)
        length = Cat(Const(0, size_log), before) + beats.p.size
        load(m, self.o, end=head + 1, length=length, imm=Cat(self.frames[:-1], beats.p.last))

        with m.If(keeps):
            m.d.sync += [head.eq(head + 1), before.eq(Mux(ends, 0, before + 1))]
            with m.If(ends):
                m.d.sync += start.eq(head + 1)
        with m.Elif(fire(beats) | inside & ~self.open):
            m.d.sync += [head.eq(start), before.eq(0), spoilt.eq(1)]
        with m.If(fire(beats)):
            m.d.sync += inside.eq(~beats.p.last)
            with m.If(beats.p.last):
                m.d.sync += [spoilt.eq(0), self.frames.eq(self.frames + 1)]
                with m.If(~fits):
                    m.d.sync += self.dropped.eq(self.dropped + 1)
        return m

    def _measured(self, m: Module) -> stream.Interface:
        """Only a frame's last beat may be short, and it may be empty."""
        size, i = self._params.beat_bytes, decoupled(m, "taken", self.i, 1)
        o = channel("measured", struct(data=self._params.width, size=range(size + 1), last=1))
        with advance(m, i, o):
            load(m, o, i.p, size=Mux(i.p.last, top_byte(i.p.keep) + i.p.keep[0], size))
        return o
