"""PFC's headroom, in two halves: how soon a pause takes hold, and that a buffer has room for so long.

`pause_cycles` is what the first shows and the second assumes. Both have the presets' own sizes.
"""

import math
from fractions import Fraction
from functools import cache

from amaranth.hdl import Mux, Signal

from verbena.hdl.link.eth.limits import Limits
from verbena.hdl.link.eth.pauses import PauseListener, PauseSender
from verbena.hdl.stream.flow import copy, fire, named
from verbena.models.spec.ethernet import PAUSE_FRAME_BYTES
from verbena.models.spec.port import BLOCK_BYTES
from verbena.models.spec.presets import MAX_FRAME_BYTES, MAX_MTU, preset
from verbena.sim.dcb import thresholds
from verbena.sim.dcb.classes import Classes
from verbena.sim.dcb.thresholds import NS_PER_METRE, Link, blocks, divide
from verbena.testbench.formal.proof import Break, proof

_PRIORITY = 3
_GAP_BYTES = 24
_STALE_CYCLES = 5
"""The age of what `Limits` has compared."""
_AROUND_CYCLES = 20
"""Allowed for the stages that are in neither proof, such as those between the MAC and the buffer's count."""


def _link(params):
    return Link(params.link_gbps, 100 * NS_PER_METRE, params.clock_mhz, MAX_MTU)


def _cycles(link, frame_bytes):
    return math.ceil((frame_bytes + _GAP_BYTES) * link.clock_mhz / (125 * link.gbps))


def pause_cycles(link, longest):
    """Until the neighbour is paused, but for the cable, if the port's own frames last up to `longest`."""
    return longest + _cycles(link, PAUSE_FRAME_BYTES) + 2


@cache
def _most_blocks_per_byte():
    sizes = range(PAUSE_FRAME_BYTES, MAX_FRAME_BYTES + 1)
    return max(Fraction(blocks(size), size + _GAP_BYTES) for size in sizes)


def most_gained(link):
    """The blocks that can reach a lossless lane after the last look at it that found it below its limit.

    What the MACs hold, and what a peer sends after it has heard, are as the driver takes them to be.
    """
    largest = link.mtu + MAX_FRAME_BYTES - MAX_MTU
    # It is `crowded` a cycle after that look, and `Port` has a register before `wanted`.
    cycles = _STALE_CYCLES + 2 + pause_cycles(link, _cycles(link, largest)) + _AROUND_CYCLES
    wire_bytes = (1000 * cycles / link.clock_mhz + 2 * link.delay_ns) * link.gbps / 8
    unproved = link._response_blocks + 2 * thresholds._worst_stored(thresholds._MAC_BYTES)
    return blocks(largest) + math.floor(wire_bytes * _most_blocks_per_byte()) + unproved


@proof(
    Break("link.eth.pauses", "| told.any() & ~until_refresh.any() & ~sending", ""),
    method="induction",
    narrow={"params": preset("roce10"), "steps": 14, "depth": 44},
    wide={"params": preset("roce100"), "steps": 5, "depth": 20},
)
def pfc_pause(p, params):
    """A priority that is wanted is paused at the neighbour within `pause_cycles`, and stays so.

    The MAC takes each frame within its time on the wire. A pause outlasts its refresh by a frame and a pause.
    """
    m, link = p.m, _link(params)
    sender, ours = p.add_opened(PauseSender(params.width, 1))
    listener, theirs = p.add_opened(PauseListener(params.width))
    o, times, longest = sender.o, p.fixed(sender.times), p.fixed(Signal(10), sender.mac)
    m.d.comb += [sender.i.p.tag.eq(1), sender.i.p.data[0].eq(0)]  # The owner's frames are no pauses.
    m.d.comb += [listener.i.valid.eq(fire(o)), *copy(listener.i.p, o.p, bad=0)]
    m.d.comb += [listener.passed.eq(sender.passed), listener.lossless[_PRIORITY].eq(1)]
    pause, shortest = o.valid & ~o.p.tag, _cycles(link, PAUSE_FRAME_BYTES)
    margin = longest + shortest + 4
    p.given(p.keeps(sender.i) & (longest >= shortest) & (times.quanta >= times.refresh + margin))
    lasting = Signal.like(longest)
    m.d.sync += lasting.eq(Mux(fire(o) & o.p.last | ~o.valid & ~lasting.any(), 0, lasting + 1))
    p.given(lasting < Mux(pause, shortest, longest))

    wanted, paused, age = sender.wanted[_PRIORITY], listener.paused[_PRIORITY], Signal(12)
    m.d.sync += age.eq(Mux(wanted, age + ~age.all(), 0))
    p.holds(paused, when=age >= pause_cycles(link, longest))
    p.reaches(~paused & (age == pause_cycles(link, longest) - 1))
    p.reaches(sender.sent & paused & (age > times.quanta))
    p.reaches(p.ever(paused) & ~paused)

    told, until, inside, index = (ours[name] for name in ("told", "until_refresh", "inside", "index"))
    left, start, place = (theirs[name] for name in (f"time_left_{_PRIORITY}", "start", "index"))
    told, in_force = told[_PRIORITY], Signal()
    with m.If(sender.sent):
        m.d.sync += in_force.eq(told)
    left = named(m, "left", Mux(p.past(sender.sent), times.quanta + 1, left))
    p.lemma((inside == lasting.any()) & (until <= times.refresh))
    p.lemma(place == 0, when=~inside)
    p.lemma((index == 0) & (in_force == told) & ((place == 0) | ~start[0]), when=~pause)
    p.lemma(left + Mux(until.any(), 0, lasting) >= until + margin, when=in_force & ~pause)
    p.lemma(left + lasting >= shortest + 4, when=in_force & pause)
    p.lemma(age <= lasting + Mux(told, longest, 0), when=~(told & in_force))


@proof(
    Break("link.eth.limits", "Mux(left < 0, 0, left)", "left"),
    method="induction",
    steps=_STALE_CYCLES + 1,
    depth=24,
    narrow={"params": preset("roce10"), "lossless": (3,)},
    wide={"params": preset("roce100"), "lossless": (3, 4)},
)
def pfc_headroom(p, params, lossless):
    """A buffer that the driver has divided never fills, with any `alpha` and however its lanes drain."""
    m, link, size = p.m, _link(params), blocks(params.rx_pool_kib * 1024)
    classes = Classes(lossless).fitted(params.lanes)
    plan, limits = divide(classes, params.rx_pool_kib, link, None, None), p.add(Limits(params.lanes, size))
    shared, beyond_reserved = plan.shared // BLOCK_BYTES, []
    p.fixed(limits.settings, limits.buffer)
    m.d.comb += limits.buffer.shared.eq(shared)

    def least(a, b):
        return named(m, "least", Mux(a < b, a, b))

    for lane, held in enumerate(limits.held):
        reserved = plan.reserved[lane] // BLOCK_BYTES
        m.d.comb += limits.settings[lane].reserved.eq(reserved)
        if lane in classes._lossless_lanes:
            stopped, gain = limits.crowded[lane], most_gained(link)
        else:
            stopped, gain = limits.full[lane], link.overshoot_blocks
        # It is what the lane has held at some time since the last look that let it go on.
        low = Signal.like(held, name="low")
        m.d.comb += low.eq(least(p.past(held, _STALE_CYCLES), Mux(stopped, p.past(low), p.past(held))))
        p.given(held <= low + gain)
        beyond_reserved.append(named(m, "beyond", Mux(low >= reserved, low - (reserved - 1), 0)[: len(low)]))

    p.holds(sum(limits.held) < size)
    p.lemma(sum(beyond_reserved) <= shared)
    p.reaches(limits.crowded.all() & (sum(limits.held) > size - 3 * link.frame_blocks))
    p.reaches(p.past(limits.crowded[1]) & ~limits.crowded[1] & p.past(limits.held[1]).any())
