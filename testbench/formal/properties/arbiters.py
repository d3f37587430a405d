"""No arbiter starves anyone: while one waits, the others are served only so often."""

from amaranth.hdl import Cat

from verbena.hdl.link.ib.arbiter import Arbiter
from verbena.hdl.link.ib.layouts import PortShape
from verbena.hdl.records import struct
from verbena.hdl.stream.flow import channel, fire, merge
from verbena.testbench.formal.proof import Break, proof

_SOURCES = 4


def _is_passed_over_at_most(p, times, waits, served, another):
    passed = p.count(times.bit_length() + 1, another, clear=~waits | served)
    p.holds(passed <= times)
    return passed


@proof(
    Break(
        "stream.flow", 'named(m, f"{name}_order", Cat(requests & later, requests))', "Cat(requests, requests)"
    ),
    at_once={"ahead": False, "times": _SOURCES - 1},
    ahead={"ahead": True, "times": 2 * _SOURCES},
)
def round_robin(p, ahead, times):
    """`merge` is how all the HCA's stages take turns."""
    sources = [channel(f"source_{number}", struct(number=2)) for number in range(_SOURCES)]
    o = merge(p.m, "merged", dict(enumerate(sources)), ahead=ahead)
    p.free(o.ready, *(each.valid for each in sources))
    for number, source in enumerate(sources):
        p.m.d.comb += source.p.number.eq(number)
        p.given(p.keeps(source))
        p.holds(fire(source) == (fire(o) & (o.p.source == number)))
        passed = _is_passed_over_at_most(p, times, source.valid, fire(source), fire(o))
        p.reaches(passed == _SOURCES - 1)
    p.holds(o.p.number == o.p.source, when=o.valid)
    p.holds(~p.lasted(Cat(each.valid for each in sources).any() & ~o.valid, 1))


@proof(
    Break("link.ib.arbiter", "high.any & ~(had_turn & low.any)", "high.any"),
    depth=70,
)
def vl_arbitration(p):
    """A VL in the low table gets its turn, whatever the others and the high table do. Weights are up to 2."""
    shape = PortShape(512, lanes=2, buffer_kib=8, clock_mhz=250)
    arbiter = p.add(Arbiter(shape))
    charged, tables = arbiter.charged, (*arbiter.low, *arbiter.high)
    p.fixed(arbiter.low, arbiter.high)
    p.m.d.comb += [arbiter.high_limit.eq(0), arbiter.urgent.eq(0), charged.p.ticket.eq(arbiter.ticket)]
    p.given(Cat((each.weight <= 2) & (each.vl < 2) for each in tables).all())
    p.given(Cat(each.weight == 0 for table in (arbiter.low, arbiter.high) for each in list(table)[3:]).all())
    p.given(Cat((each.vl == 0) & each.weight.any() for each in arbiter.low).any())
    p.given(arbiter.choice.any() & charged.p.blocks.any() & ~p.past(charged.valid), when=charged.valid)
    passed = _is_passed_over_at_most(p, 12, arbiter.able[0], charged.valid & arbiter.choice[0], charged.valid)
    p.holds(~p.lasted(arbiter.able[0] & ~arbiter.choice.any(), 4))
    p.reaches(passed == 8)
