"""No arbiter starves anyone: while one waits, the others are served only so often."""

from amaranth.hdl import Cat, Signal

from verbena.hdl.link.ib.arbiter import Arbiter
from verbena.hdl.link.ib.layouts import PortShape
from verbena.hdl.records import struct
from verbena.hdl.stream.flow import channel, fire, merge
from verbena.hdl.switch.layouts import CoreShape
from verbena.hdl.switch.output import PATIENCE, Output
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


@proof(
    Break("switch.output", "Mux((turn.asking & awaited).any(), awaited, next_free)", "next_free"),
    method="induction",
    steps=8,
    depth=130,
    # A match takes nine cycles there, so patience runs out too late for a cover or a fault to show it.
    narrow={
        "width": 64,
        "depth": 30,
        "fault": Break("switch.output", "awaited, next_free)", "awaited, turn.asking & free)"),
    },
    wide={"width": 512},
)
def switch_output(p, width):
    """In one lane, an input is passed over only so often, however busy it is with other outputs."""
    shape = CoreShape(width, ports=4, lanes=1, buffer_kib=8)
    output, inner = p.add_opened(Output(shape, 0, 0))
    steer, inputs = output.dispatcher, output.offers[1:]
    p.m.d.comb += [steer.choice.eq(1), steer.clear.eq(1)]
    waits, free, accepts = (
        Cat(map(pick, inputs))
        for pick in (lambda each: each.backlog[0], lambda each: each.free, lambda each: each.accepts[0])
    )
    granted = output.bid.grant[1:]
    p.given(~(accepts & ~p.past(granted, shape.extra)).any())
    p.holds(granted & granted - 1 == 0)
    p.holds(~p.lasted(waits.all() & free.all() & ~granted.any(), 9))
    one = p.fixed(Signal(range(len(inputs))))
    p.given(one < len(inputs))
    times = len(inputs) * (PATIENCE + 2) + 1
    passed = _is_passed_over_at_most(
        p, times, waits.bit_select(one, 1), accepts.bit_select(one, 1), accepts.any()
    )

    # The watch goes round the ports. It stays on the output's own for a cycle.
    watched, seen = inner["watched"], inner["passed"]
    unseen = sum(p.past(accepts.any(), 1 + age) for age in range(1 + shape.extra))
    p.lemma(watched.matches(*(1 << port for port in range(shape.ports))) & (seen <= PATIENCE + 1))
    p.lemma(seen == 0, when=watched[0])
    for number in range(len(inputs)):
        earlier = 0
        for step in range(shape.ports):
            port = (number + 2 + step) % shape.ports
            p.lemma(passed <= earlier + seen + unseen, when=(one == number) & watched[port])
            earlier += PATIENCE + 2 if port else 1
    p.reaches((passed == 2) & granted.bit_select(one, 1))
    if not shape.extra:
        p.reaches((passed > PATIENCE) & granted.bit_select(one, 1) & ~free.bit_select(one, 1))
