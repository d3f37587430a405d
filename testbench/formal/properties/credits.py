"""InfiniBand's credits, whose counters have 12 bits and whose packets may be lost."""

from unittest.mock import patch

from amaranth.asserts import AnySeq
from amaranth.hdl import Cat, Const, Module, Mux, Signal

from verbena.hdl.crc.vcrc import VcrcChecker
from verbena.hdl.link.ib import receiver
from verbena.hdl.link.ib.credits import Credits
from verbena.hdl.link.ib.layouts import MAX_WORDS, PortShape, blocks_of
from verbena.hdl.records import assemble, layout_of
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
    method="induction",
    steps=3,
    depth=76,
)
def credits_spent(p):
    """A sender never passes the neighbour's limit, and never holds back with credit to spare.

    The limit moves on by any amount, as it does when flow-control packets are lost. The books here are kept
    as differences, which do not wrap.
    """
    block, inner = p.add_opened(Credits(_SHAPE))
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
    p.lemma(granted <= MAX_CREDITS)
    p.lemma(inner["fccl_0"] == (total + granted)[:CREDIT_BITS])
    p.lemma(inner["on_the_way_0"] == waiting + inner["sent_0_1"])
    flat_out = p.lasted((gone == p.past(chosen)) & (chosen + gone == 127) & (gained == gone), 66)
    p.reaches(flat_out & p.ever(total[-1]) & ~total[-1] & block.credit[0])
    p.reaches(block.credit[0] & waiting.any() & total.any() & (granted == MAX_CREDITS))
    p.reaches(~block.credit[0] & granted.any() & total.any() & ~waiting.any())


class _AnyVerdict(VcrcChecker):
    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.p.eq(AnySeq(1))
        return m


def _receiver(p):
    """With any window that its buffer has room for. Also returns the blocks that VL 0 has there."""
    with patch.object(receiver, "VcrcChecker", _AnyVerdict):
        block, inner = p.add_opened(receiver.Receiver(_SHAPE))
    window, freed, refused = p.fixed(Signal(range(_SHAPE.blocks))), block.freed, block.refused
    p.m.d.comb += copy(block.status, **_ACTIVE, window=window)
    for lane in reversed(_SHAPE.lane):
        back = sum(
            Mux(each.valid & (each.p.lane == lane), each.p.further + 1, 0) for each in (freed, refused)
        )
        stores = block.o.valid & (block.o.p.lane == lane)
        held = p.count(len(window) + 1, stores, down=back)
        p.given(back <= held)
        if lane < _SHAPE.lanes:
            p.lemma(held + stores + inner[f"given_back_{lane}"] == block._held[lane])
            p.lemma(block._held[lane] <= window)
    return block, inner, window, held


@proof(Break("link.ib.receiver", "Mux(same_lane, self._took, 0)", "0"), method="induction", steps=4, depth=14)
def credits_bound_the_buffer(p):
    """No VL overflows, whatever arrives."""
    block, inner, window, held = _receiver(p)
    p.given(block.i.p.last, when=block.i.p.link_packet)
    p.holds(held <= window)

    # A packet that is being stored has room for all that its LRH gives it. The last stage is 3 cycles on.
    index, lrh, lane = inner["beat_index"], layout_of(LRH)(inner["lrh"]), inner["lane"]
    p.lemma(inner["header"][: len(lane)] == _SHAPE.lane_of(p.past(lrh.vl, 2)), when=p.past(index, 2).any())
    stored, blocks = p.past(index, 3), p.past(blocks_of(lrh.pkt_len), 3)
    storing = inner["earlier"][-1] & stored.any()
    p.lemma((stored < blocks) & (p.past(lrh.pkt_len, 3) <= MAX_WORDS), when=storing)
    for vl in range(_SHAPE.lanes):
        p.lemma(block._held[vl] + blocks - stored <= window, when=storing & (lane == vl))
    p.reaches((held == 3) & (window == 3) & block.count.excessive_buffer_overrun_errors)


@proof(
    Break("link.ib.receiver", "m.d.sync += abr.eq(packet.fctbs)", "pass"),
    method="induction",
    steps=6,
    depth=17,
)
def credits_are_not_lost(p):
    """An honest sender is never refused, and one flow-control packet makes up for all that was lost.

    Its packets have one or two blocks. Its count starts anywhere, so that the counters can wrap at once.
    """
    block, inner, window, held = _receiver(p)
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
    at_rest = p.lasted(~starts & ~second & (held == 0), 5) & p.past(told)
    p.holds(block.limits[0] == (total + window)[:CREDIT_BITS], when=at_rest)

    # Counted from ABR, these are in order: what has arrived, is sent, is allowed, is offered, and would fit.
    abr, synced = block._abr[0], told | p.ever(told)
    arrived, sent, granted, offered = (
        named(m, "beyond_abr", (each - abr)[:CREDIT_BITS])
        for each in (p.past(total - second, 3), total, allowed, block.limits[0])
    )
    p.lemma((inner["beat_index"] == second & ~second_lost) & (block._held[1] == 0))
    p.lemma((total == first_count) & (block._held[0] == 0) & ~second, when=~known)
    p.lemma(abr == first_count, when=synced & ~known)
    p.lemma(p.past(p.ever(told)), when=known)
    p.lemma((arrived <= sent) & (sent <= granted) & (granted <= offered), when=known)
    p.lemma(offered + block._held[0] <= window, when=known)
    p.reaches(at_rest & p.ever(starts & lost) & (total < first_count))
    p.reaches(Cat(held == window, window == 3, total < first_count).all())
