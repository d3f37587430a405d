"""What a proof is written with."""

import sys

from amaranth.asserts import AnyConst, AnySeq
from amaranth.hdl import Assert, Assume, Cat, ClockDomain, Const, Cover, Fragment, Module, Mux, Signal, Value
from amaranth.lib.wiring import In

from verbena.hdl.stream.beats import delayed


class Harness:
    """A block starts from reset, with anything in its memories. Its inputs are free unless driven here."""

    def __init__(self, *, lemmas=True, premise=0):
        """For an induction's step, what `holds` is taken for granted in the first `premise` cycles."""
        self.m, self._fragments, self._lemmas = Module(), {}, lemmas
        self.m.domains.sync = sync = ClockDomain(reset_less=True)  # Registers start at their reset values.
        self.clock = sync.clk
        cycles = Signal(premise, attrs={"from_reset": 1})
        self.m.d.sync += cycles.eq(Cat(1, cycles))
        self._granted = ~cycles.all()

    def add(self, block):
        self._fragments[block] = fragment = Fragment.get(block, None)
        self.m.submodules += fragment
        for _, member, value in block.signature.flatten(block):
            if member.flow == In and not isinstance(value, Const):
                self.free(value)
        return block

    def part(self, block, name):
        """One of its submodules."""
        return self._fragments[block].find_subfragment(name).origins[0]

    def add_opened(self, block):
        """For lemmas. Also returns, by name, its registers and its methods' variables as they were left."""
        inner = {}

        def note(frame, event, _):
            if event == "return" and frame.f_globals.get("__name__") == type(block).__module__:
                inner.update(frame.f_locals)

        sys.setprofile(note)
        try:
            self.add(block)
        finally:
            sys.setprofile(None)
        registers = self._fragments[block].statements["sync"]._lhs_signals()
        return block, inner | {each.name: each for each in registers}

    def free(self, *signals):
        """Any value in each cycle."""
        self.m.d.comb += [Value.cast(each).eq(AnySeq(len(Value.cast(each)))) for each in signals]
        return signals[0]

    def fixed(self, *signals):
        """Any value, but always the same."""
        self.m.d.comb += [Value.cast(each).eq(AnyConst(len(Value.cast(each)))) for each in signals]
        return signals[0]

    def holds(self, rule, when=1):
        self._claim(Mux(when, rule, 1))

    def lemma(self, rule, when=1):
        """It is proved too, but only so that induction closes. A fault must show without it."""
        if self._lemmas:
            self._claim(Mux(when, rule, 1))

    def _claim(self, rule):
        with self.m.If(self._granted):
            self.m.d.comb += Assume(rule, src_loc_at=2)
        with self.m.Else():
            self.m.d.comb += Assert(rule, src_loc_at=2)

    def given(self, rule, when=1):
        self.m.d.comb += Assume(Mux(when, rule, 1), src_loc_at=1)

    def reaches(self, state):
        self.m.d.comb += Cover(state, src_loc_at=1)

    def past(self, value, cycles=1):
        return delayed(self.m, Value.cast(value), cycles, name="past")

    def count(self, bits, up, *, down=0, clear=0):
        """Modulo 2**bits."""
        counter = Signal(bits)
        self.m.d.sync += counter.eq(Mux(clear, 0, counter + up - down))
        return counter

    def ever(self, event):
        """Whether it has happened before this cycle."""
        seen = Signal()
        self.m.d.sync += seen.eq(seen | event)
        return seen

    def lasted(self, state, cycles):
        """Whether it holds, and has for so many cycles before."""
        history = Signal(cycles)
        self.m.d.sync += history.eq(Cat(state, history))
        return state & history.all()

    def keeps_offer(self, valid, ready, payload):
        """The rule of every stream and AXI channel: what is offered stays, unchanged, until it is taken."""
        payload = Cat(payload)
        return ~self.past(valid & ~ready) | valid & (payload == self.past(payload))

    def keeps(self, link):
        return self.keeps_offer(link.valid, link.ready, link.p)
