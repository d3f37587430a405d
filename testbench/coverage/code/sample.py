"""A small design for the tests. They find its lines by the comments."""

from amaranth.hdl import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Sample(wiring.Component):
    go: In(1)
    pick: In(1)
    value: In(80)
    kept: Out(80)
    other: Out(1)

    def __init__(self, spare=False):
        self._spare = spare
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        with m.If(self.go):  # outer
            m.d.sync += self.kept.eq(Mux(self.pick, self.value, 0))  # mux
            with m.If(self.value[79]):  # inner
                m.d.comb += self.other.eq(1)
            with m.Else():  # empty
                pass
        if self._spare:
            with m.If(self.pick):  # spare
                m.d.comb += self.other.eq(0)
        return m
