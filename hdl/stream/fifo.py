"""A first-in, first-out queue."""

from typing import Any

from amaranth.hdl import Module, Shape, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.stream.flow import fire
from verbena.hdl.stream.ram import ram

SHALLOW = 32
"""Up to this depth a queue is in LUT RAM."""


class Fifo(wiring.Component):
    """Holds at least `depth` items, a power of two, and moves one a cycle at each end.

    An item appears one cycle after it went into a shallow queue, and two cycles after it went into a deep
    one, which is in block RAM. `level` counts those in the RAM. `i.ready` and `o.valid` are registers.
    """

    def __init__(self, shape: Any, depth: int) -> None:
        self._bits = exact_log2(depth)
        self._width = Shape.cast(shape).width
        super().__init__(
            {
                "i": In(stream.Signature(shape)),
                "o": Out(stream.Signature(shape)),
                "level": Out(range(depth + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        depth = 1 << self._bits
        shallow = depth <= SHALLOW
        write, read = ram(m, "ram", max(self._width, 1), depth, registered=not shallow)
        head, tail = Signal(self._bits), Signal(self._bits)
        stored, pop = Signal(), Signal()
        push = fire(self.i)

        m.d.comb += [
            self.i.ready.eq(~self.level[-1]),
            write.addr.eq(tail),
            write.data.eq(self.i.p),
            write.en.eq(push),
            read.addr.eq(head),
            Value.cast(self.o.p).eq(read.data),
        ]
        m.d.sync += [tail.eq(tail + push), head.eq(head + pop)]
        with m.If(push != pop):
            m.d.sync += self.level.eq(self.level + (pop.replicate(self._bits + 1) | 1))
            m.d.sync += stored.eq(push | self.level[1:].any())

        if shallow:
            m.d.comb += [self.o.valid.eq(stored), pop.eq(fire(self.o))]
        else:
            free = ~self.o.valid | self.o.ready
            m.d.comb += [pop.eq(stored & free), read.en.eq(pop)]
            with m.If(free):
                m.d.sync += self.o.valid.eq(stored)
        return m
