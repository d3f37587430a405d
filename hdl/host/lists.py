"""Cuts a packet's use of a list of buffers into one access for each buffer."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream

from verbena.hdl.contexts import Fault
from verbena.hdl.records import layout_of
from verbena.hdl.stream.flow import channel, copy, fire
from verbena.models.spec.record import Record
from verbena.models.spec.rings import MAX_SGE, SGE

LIST = data.ArrayLayout(layout_of(SGE), MAX_SGE)
LIST_SLOT = Record("LIST", ("buffers", LIST.size))


def walk(m: Module, i: stream.Interface, buffers: Value, *, when: Any = 1) -> stream.Interface:
    """Passes a plain `TRANSFER` at once. A `listed` one takes two cycles for each buffer that it gets to.

    `buffers` is the list, and must be right from `when` until the transfer is taken. The result must go
    straight into a register.
    """
    entries, transfer, o = LIST(buffers), i.p, channel("walked", i.p.shape())
    measured, started, continues = (Signal(name=name) for name in ("measured", "started", "continues"))
    nth, entry = Signal(range(MAX_SGE)), Signal(layout_of(SGE))
    skip, left = Signal.like(transfer.offset, name="skip"), Signal.like(transfer.length, name="left")
    room, total, needed = Signal(signed(33)), Signal(34), Signal(33)

    # Measure the next buffer.
    with m.If(~measured):
        offset, lengths = Mux(started, skip, transfer.offset), [each.length for each in entries]
        m.d.sync += [
            measured.eq(i.valid & transfer.listed & when),
            entry.eq(entries[nth]),
            room.eq(entries[nth].length - offset),
            skip.eq(offset),
            left.eq(Mux(started, left, transfer.length)),
            total.eq(sum(lengths[::2]) + sum(lengths[1::2])),
            needed.eq(transfer.offset + transfer.length),
        ]

    # Use it, or pass over it.
    overrun, idle, final, passed_over = (
        Signal(name=name) for name in ("overrun", "idle", "final", "passed_over")
    )
    length = Mux(idle, 0, Mux(final, left, room))
    m.d.comb += [
        overrun.eq(needed > total),
        idle.eq(overrun | (left == 0) | (transfer.fault != Fault.NONE)),
        final.eq(idle | (left <= room)),
        passed_over.eq(~idle & (room <= 0)),
        o.valid.eq(i.valid & ~transfer.listed | measured & ~passed_over),
        o.p.eq(transfer),
        i.ready.eq(fire(o) & ~o.p.more),
    ]
    with m.If(measured):
        place = {"key": entry.lkey, "address": entry.address, "offset": skip}
        m.d.comb += copy(o.p, **place, span=length, length=length, continues=continues, more=~final)
        with m.If(overrun & (transfer.fault == Fault.NONE)):
            m.d.comb += o.p.fault.eq(Fault.LENGTH)
        with m.If(passed_over):
            m.d.sync += [measured.eq(0), started.eq(1), nth.eq(nth + 1), skip.eq(-room)]
        with m.Elif(o.ready):
            m.d.sync += [measured.eq(0), started.eq(~final), continues.eq(~final)]
            m.d.sync += [nth.eq(Mux(final, 0, nth + 1)), skip.eq(0), left.eq(left - room)]
    return o
