"""InfiniBand's credits, whose counters have 12 bits and whose packets may be lost."""

from unittest.mock import patch

from amaranth.asserts import AnySeq
from amaranth.hdl import Cat, Const, Module, Mux, Signal

from verbena.hdl.crc.vcrc import VcrcChecker
from verbena.hdl.link.ib import receiver
from verbena.hdl.link.ib.credits import Credits
from verbena.hdl.link.ib.layouts import PortShape
from verbena.hdl.records import assemble
from verbena.hdl.stream.flow import copy, named
from verbena.models.spec.headers import FLOW_CONTROL, LRH
from verbena.models.spec.port import CREDIT_BITS, LINK_PACKET_BYTES, MAX_CREDITS, PortState
from verbena.testbench.formal.proof import Break, proof

_SHAPE = PortShape(512, lanes=2, buffer_kib=8, clock_mhz=250)
_ACTIVE = {"state": PortState.ACTIVE, "up": 1, "changed": 0, "in_use": 0b11}


def _of_vl_0(event, amount):
    return Mux(event.valid & (event.p.lane == 0), amount, 0)


@proof(
    Break("link.ib.credits", "(fccl - fctbs)[:CREDIT_BITS]", "(fccl - fctbs)[:CREDIT_BITS] + 1"),
    method="bounded",
    depth=7,
)
def credits_spent(p):
    """A sender never passes the neighbour's limit, and never holds back with credit to spare.

    The limit moves on by any amount, as it does when flow-control packets are lost. The books here are kept
    as differences, which do not wrap.
    """
    block = p.add(Credits(_SHAPE))
    limit, charged, sent, largest = block.limit, block.charged, block.sent, p.fixed(Signal(7))
    p.m.d.comb += copy(block.status, **_ACTIVE, largest=largest)
    more = p.free(Signal(CREDIT_BITS))
    gained, chosen, gone = (
        _of_vl_0(limit, more),
        _of_vl_0(charged, charged.p.blocks),
        _of_vl_0(sent, sent.p.blocks),
    )
    total, granted = p.count(CREDIT_BITS, gone), p.count(16, gained, down=gone)
    waiting = p.count(16, chosen, down=gone)

    p.given(largest.any() & (granted + gained <= MAX_CREDITS) & (gone <= waiting))
    p.given(limit.p.fccl == (total + granted + more)[:CREDIT_BITS], when=limit.valid & (limit.p.lane == 0))
    p.given(block.credit[0] & ~p.past(chosen.any()) & (chosen <= largest), when=chosen.any())
    p.given(p.lasted(Const(1), 3), when=chosen.any())  # A port is not Active straight from reset.
    p.holds(waiting <= granted)
    p.holds(block.fctbs[0] == total)
    p.holds(
        block.credit[0] == (granted >= waiting + largest), when=p.lasted((gained | chosen | gone) == 0, 3)
    )
    p.reaches(block.credit[0] & waiting.any() & total.any() & (granted == MAX_CREDITS))
    p.reaches(~block.credit[0] & granted.any() & total.any() & ~waiting.any())


class _AnyVerdict(VcrcChecker):
    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.p.eq(AnySeq(1))
        return m


def _receiver(p):
    """With a window of up to 6 blocks. Also returns the blocks that VL 0 has in the buffer."""
    with patch.object(receiver, "VcrcChecker", _AnyVerdict):
        block = p.add(receiver.Receiver(_SHAPE))
    window, freed, refused = p.fixed(Signal(3)), block.freed, block.refused
    p.given(window.matches(*range(1, 7)))
    p.m.d.comb += copy(block.status, **_ACTIVE, window=window)
    for lane in reversed(_SHAPE.lane):
        back = sum(
            Mux(each.valid & (each.p.lane == lane), each.p.further + 1, 0) for each in (freed, refused)
        )
        held = p.count(4, block.o.valid & (block.o.p.lane == lane), down=back)
        p.given(back <= held)
    return block, window, held


@proof(Break("link.ib.receiver", "Mux(same_lane, self._took, 0)", "0"), method="bounded", depth=14)
def credits_bound_the_buffer(p):
    """No VL overflows, whatever arrives."""
    block, window, held = _receiver(p)
    p.given(block.i.p.last, when=block.i.p.link_packet)
    p.holds(held <= window)
    p.reaches((held == 3) & (window == 3) & block.count.excessive_buffer_overrun_errors)


@proof(Break("link.ib.receiver", "m.d.sync += abr.eq(packet.fctbs)", "pass"), method="bounded", depth=17)
def credits_are_not_lost(p):
    """An honest sender is never refused, and one flow-control packet makes up for all that was lost.

    Its packets have one or two blocks. Its count starts anywhere, so that the counters can wrap at once.
    """
    block, window, held = _receiver(p)
    m, i = p.m, block.i
    tells, starts, long, lost, hears = (p.free(Signal()) for _ in range(5))
    second, second_lost, allowed = Signal(), Signal(), Signal(CREDIT_BITS)
    first_count, size = p.fixed(Signal(CREDIT_BITS)), 1 + long
    total = named(m, "total", (first_count + p.count(CREDIT_BITS, Mux(starts, size, 0)))[:CREDIT_BITS])
    told = block.limit.valid
    known = p.ever(p.past(told) & hears)
    with m.If((p.ever(told) | known) & hears):
        m.d.sync += allowed.eq(block.limits[0])
    p.given(~(tells & starts) & ~(second & (tells | starts)))
    p.given(known & ((allowed - total)[:CREDIT_BITS].as_signed() >= size), when=starts)

    m.d.sync += [second.eq(starts & long), second_lost.eq(lost)]
    data = Mux(tells, assemble(FLOW_CONTROL, fctbs=total), assemble(LRH, pkt_len=Mux(long, 31, 15)))
    keep = Mux(tells, (1 << LINK_PACKET_BYTES) - 1, Mux(i.p.last, (1 << 62) - 1, -1))
    m.d.comb += i.valid.eq(Mux(second, ~second_lost, (tells | starts) & ~lost))
    m.d.comb += copy(i.p, data=data, keep=keep, last=~(starts & long), link_packet=tells)

    p.holds(~block.count.excessive_buffer_overrun_errors)
    at_rest = p.lasted(~starts & ~second & (held == 0), 8) & p.past(told, 3)
    p.holds(block.limits[0] == (total + window)[:CREDIT_BITS], when=at_rest)
    p.reaches(at_rest & p.ever(starts & lost) & (total < first_count))
    p.reaches(Cat(held == window, window == 3, total < first_count).all())
