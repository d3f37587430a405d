"""The check that stands between a packet and host memory."""

from amaranth.hdl import Mux, Signal

from verbena.hdl.contexts import Fault
from verbena.hdl.host.axi import BOUNDARY_BYTES
from verbena.hdl.host.regions import SMALL_PAGE, RegionCheck
from verbena.hdl.stream.flow import fire
from verbena.models.spec.presets import preset
from verbena.testbench.formal.proof import Break, proof


@proof(
    Break("host.regions", "(c.span <= beyond)", "(c.span <= beyond + 1)"),
    method="induction",
    steps=2,
    depth=10,
)
def access_check(p):
    """An access moves bytes only if all of it is allowed, and then only its own, in bursts that AXI allows.

    One access is followed, among any others. Its region is any that a driver may register.
    """
    block, inner = p.add_opened(RegionCheck(preset("roce100"), {"followed": 1}))
    i, piece, region = block.i, block.o.p, p.fixed(block.region.data)
    access = p.fixed(Signal(i.p.shape()))
    p.m.d.comb += block.region.stale.eq(0)
    p.given(p.keeps(i) & (access.length <= access.span) & (region.start + region.size <= 1 << 64))
    taken = p.ever(fire(i) & i.p.followed)
    p.given((i.p == access) & ~taken, when=i.valid & i.p.followed)

    moves = block.o.valid & piece.followed & ~piece.hint & piece.length.any()
    named = (
        region.valid & (access.key[len(block.region.slot) :] == region.key_high) & (access.pd == region.pd)
    )
    allowed = named & ~(access.needs & ~region.access).any()
    p.holds(allowed & (access.fault == Fault.NONE), when=moves)
    offset = access.address - region.start
    fits = (offset >= 0) & (offset + access.span <= region.size)
    p.holds(fits, when=moves)

    done = p.count(len(access.length) + 1, Mux(moves & block.o.ready, piece.length, 0))
    p.holds(done + piece.length <= access.length, when=moves)
    p.holds(piece.within[:SMALL_PAGE] == (access.address + done)[:SMALL_PAGE], when=moves)
    p.holds(piece.within[:SMALL_PAGE] + piece.length <= BOUNDARY_BYTES, when=moves)

    # It is in one stage at a time, but for its pieces. Each stage has what follows from the access.
    held, compared, cutting = (inner[name] for name in ("held", "compared", "cutting"))
    is_held, is_compared, is_cut, is_out = (
        each.valid & each.p.followed for each in (held, compared, cutting, block.o)
    )
    p.lemma(is_held + is_compared + (is_cut | is_out) <= taken)
    p.lemma(done == 0, when=~taken | is_held | is_compared)
    p.lemma(held.p == access, when=is_held)
    c = compared.p
    p.lemma((c.offset == offset[: len(c.offset)]) & (c.size == region.size), when=is_compared)
    p.lemma((c.span == access.span) & (c.length == access.length), when=is_compared)
    p.lemma((c.allowed == allowed) & (c.fault == access.fault), when=is_compared)
    p.lemma(c.position[:SMALL_PAGE] == access.address[:SMALL_PAGE], when=is_compared)
    c, cut = cutting.p, done + Mux(moves, piece.length, 0)
    goes_on = is_cut & ~c.denied & (c.fault == Fault.NONE)
    p.lemma(allowed & fits & (access.fault == Fault.NONE), when=goes_on & c.length.any())
    p.lemma(cut + c.length == access.length, when=goes_on)
    p.lemma(c.position[:SMALL_PAGE] == (access.address + cut)[:SMALL_PAGE], when=goes_on)
    p.reaches(moves & done.any() & (offset + access.span == region.size))
    p.reaches(
        block.o.valid & piece.followed & named & (piece.fault == Fault.KEY) & (access.fault == Fault.NONE)
    )
