"""The queues and register stages that every pipeline is made of."""

from amaranth.hdl import Signal

from verbena.hdl.records import struct
from verbena.hdl.stream.cadence import Cadence
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import advance, advance_slowly, channel, fire, load
from verbena.hdl.stream.slices import decoupled, staged
from verbena.testbench.formal.proof import Break, proof

_ITEM = struct(number=4)
_PATIENCE = 3


def _conveys(p, i, o, capacity):
    """`o` gives what `i` took, once and in order, and soon. No block looks at a payload, so it is a count."""
    taken, given = p.count(4, fire(i)), p.count(4, fire(o))
    inside = Signal.like(taken)
    p.m.d.comb += inside.eq(taken - given)
    p.given(p.keeps(i))
    p.given(i.p.number == taken, when=i.valid)
    p.holds(p.keeps(o))
    p.holds(o.p.number == given, when=o.valid)
    p.holds(inside <= capacity)
    p.holds(~p.lasted((i.valid | inside.any()) & ~o.valid, _PATIENCE))
    p.reaches((inside == capacity) & (given == 3) & i.valid & ~i.ready)


@proof(
    Break("stream.fifo", "self.i.ready.eq(~self.level[-1])", "self.i.ready.eq(1)"),
    shallow={"capacity": 4},
    registered={"capacity": 5, "in_luts": False},
    narrow={"capacity": 5, "narrow": True},
)
def fifo(p, capacity, **options):
    queue = p.add(Fifo(_ITEM, 4, **options))
    _conveys(p, queue.i, queue.o, capacity)


def _register(how):
    def make(m, i):
        with how(m, i, o := channel("o", _ITEM)):
            load(m, o, i.p)
        return o

    return make


@proof(
    Break("stream.slices", "i.ready.eq(~o.valid | o.ready)", "i.ready.eq(1)"),
    staged={"make": lambda m, i: staged(m, "o", i, 2), "capacity": 2},
    decoupled={
        "make": lambda m, i: decoupled(m, "o", i, 1),
        "capacity": 2,
        "fault": Break("stream.slices", "Mux(skidding, skid, i.p)", "i.p"),
    },
    advance={
        "make": _register(advance),
        "capacity": 1,
        "fault": Break("stream.flow", "i.ready.eq(free & when)", "i.ready.eq(when)"),
    },
    advance_slowly={
        "make": _register(advance_slowly),
        "capacity": 1,
        "fault": Break("stream.flow", "return m.If(~o.valid)", "return m.If(i.valid)"),
    },
    ripe={
        "make": lambda m, i: Cadence(m, True).ripe("o", i, 2),
        "capacity": 0,
        "fault": Break("stream.cadence", "Mux(i.valid & ~i.ready,", "Mux(i.valid,"),
    },
)
def stage(p, make, capacity):
    i = channel("i", _ITEM)
    o = make(p.m, i)
    p.free(i.valid, i.p, o.ready)
    _conveys(p, i, o, capacity)
