"""The CRC gate: a frame's verdict stays with it, and the pool lets out only what was accepted."""

from unittest.mock import patch

from amaranth.hdl import Module, Signal

from verbena.hdl.crc.icrc import IcrcChecker
from verbena.hdl.link import fates
from verbena.hdl.link.eth.ingress import EthernetIngress
from verbena.hdl.link.pool import ReceivePool
from verbena.hdl.stream.beats import delayed
from verbena.models.spec.presets import preset
from verbena.testbench.formal.proof import Break, proof


class _Marked(IcrcChecker):
    """Takes a frame for sound if its last beat's first bit is set."""

    def elaborate(self, platform):
        m, latency = Module(), self.latency(self._width)
        m.d.comb += self.o.valid.eq(delayed(m, self.i.valid & self.i.p.last, latency, name="ended"))
        m.d.comb += self.o.p.eq(delayed(m, self.i.p.data[0], latency, name="sound"))
        return m


@proof(
    Break(
        "link.eth.ingress", '"rx_icrc_error": ~icrc.p', '"rx_icrc_error": ~delayed(m, icrc.p, 1, name="late")'
    ),
    narrow={"params": preset("roce10", rx_pool_kib=16, gids=2), "depth": 26},
    wide={"params": preset("roce100", rx_pool_kib=32, gids=2), "depth": 12},
)
def gate_verdict(p, params):
    """The pool is told to accept no frame that the MAC or the ICRC has found bad."""
    with patch.object(fates, "IcrcChecker", _Marked):
        ingress = p.add(EthernetIngress(params))
    stored = p.part(ingress, "pool").i
    p.m.d.comb += [ingress.raw.enabled.eq(0), ingress.i.p.bad.eq(~ingress.i.p.data[1])]
    ends = stored.valid & stored.p.last
    p.holds(stored.p.data[:2].all(), when=ends & stored.p.accept)
    p.reaches(ends & stored.p.accept)


@proof(
    Break(
        "link.pool", "self.committed.eq(ends & beat.accept & fits)", "self.committed.eq(ends & beat.accept)"
    ),
    method="bounded",
    depth=14,
)
def gate_pool(p):
    """No beat of a refused frame comes out, nor anything that the memory held before. It has four pages."""
    pool = p.add(ReceivePool(512, size=256, lanes=2))
    i, inside, was_sound = pool.i, Signal(), Signal()
    p.m.d.comb += [i.p.data.eq(i.p.accept), i.p.keep.eq(-1), i.p.lane[1:].eq(0)]
    with p.m.If(i.valid):
        p.m.d.sync += [inside.eq(~i.p.last), was_sound.eq(i.p.accept)]
    p.given(i.p.accept == was_sound, when=inside)
    p.holds(pool.o.p.data[0], when=pool.o.valid)
    p.holds(p.keeps_offer(pool.o.valid, pool.o.ready, (pool.o.p.data[0], pool.o.p.last, pool.o.p.lane)))
    p.reaches(pool.o.valid & ~pool.o.p.last & p.ever(i.valid & i.p.last & ~i.p.accept))
    p.reaches(i.valid & i.p.last & i.p.accept & ~pool.committed)
