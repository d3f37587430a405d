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
    method="bounded",
    depth=10,
)
def access_check(p):
    """An access moves bytes only if all of it is allowed, and then only its own, in bursts that AXI allows.

    One access is followed, among any others. Its region is any that a driver may register.
    """
    block = p.add(RegionCheck(preset("roce100"), {"followed": 1}))
    i, piece, region = block.i, block.o.p, p.fixed(block.region.data)
    access = p.fixed(Signal(i.p.shape()))
    p.m.d.comb += block.region.stale.eq(0)
    p.given(p.keeps(i) & (access.length <= access.span) & (region.start + region.size <= 1 << 64))
    p.given((i.p == access) & ~p.ever(fire(i) & i.p.followed), when=i.valid & i.p.followed)

    moves = block.o.valid & piece.followed & ~piece.hint & piece.length.any()
    named = (
        region.valid & (access.key[len(block.region.slot) :] == region.key_high) & (access.pd == region.pd)
    )
    p.holds(named & ~(access.needs & ~region.access).any() & (access.fault == Fault.NONE), when=moves)
    offset = access.address - region.start
    p.holds((offset >= 0) & (offset + access.span <= region.size), when=moves)

    done = p.count(len(access.length) + 1, Mux(moves & block.o.ready, piece.length, 0))
    p.holds(done + piece.length <= access.length, when=moves)
    p.holds(piece.within[:SMALL_PAGE] == (access.address + done)[:SMALL_PAGE], when=moves)
    p.holds(piece.within[:SMALL_PAGE] + piece.length <= BOUNDARY_BYTES, when=moves)
    p.reaches(moves & done.any() & (offset + access.span == region.size))
    p.reaches(
        block.o.valid & piece.followed & named & (piece.fault == Fault.KEY) & (access.fault == Fault.NONE)
    )
