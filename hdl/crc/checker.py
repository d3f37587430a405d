"""Checks a CRC that ends anywhere in a beat."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.crc.algebra import Crc, CrcRegister
from verbena.hdl.stream.beats import beat_layout, delayed, top_byte


class CrcChecker(wiring.Component):
    """Tells whether the bytes under `keep` end in their right CRC, `LATENCY` cycles after a last beat.

    The message comes with its first `crc.bits` inverted, and is a multiple of `granule` bytes long. Unlike
    elsewhere, `keep` may run out before the last beat and is empty from then on.

    The other bytes count as zeros. A good message then leaves a residue that depends only on where it ended,
    so one CRC circuit and a table serve every length.
    """

    LATENCY = 3

    def __init__(self, crc: Crc, width: int, *, granule: int) -> None:
        self._crc, self._width, self._granule = crc, width, granule
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(width), always_ready=True)),
                "o": Out(stream.Signature(1, always_ready=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        crc, beat, step = self._crc, self.i.p, 8 * self._granule
        m.submodules.register = register = CrcRegister(crc, self._width)

        # Written as a choice of 0, the mask becomes the flip-flops' reset and needs no LUTs.
        masked = Signal(self._width, reset_less=True)
        for lane in range(self._width // step):
            kept = Mux(beat.keep[lane * self._granule], beat.data.word_select(lane, step), 0)
            m.d.sync += masked.word_select(lane, step).eq(kept)
        keep = delayed(m, beat.keep, 1, name="keep")
        valid = delayed(m, self.i.valid, 1, name="valid")
        last = delayed(m, beat.last, 1, name="last")

        first = Signal(init=1)
        top_lane = Signal(range(self._width // step))
        m.d.comb += [register.data.eq(masked), register.en.eq(valid & keep[0]), register.first.eq(first)]
        with m.If(valid):
            m.d.sync += first.eq(last)
        with m.If(register.en):
            m.d.sync += top_lane.eq(top_byte(keep)[exact_log2(self._granule) :])

        residue = Signal(crc.bits)
        with m.Switch(top_lane):
            for lane in range(self._width // step):
                with m.Case(lane):
                    m.d.comb += residue.eq(crc.residue(self._width - step * (lane + 1)))
        m.d.sync += [
            self.o.valid.eq(delayed(m, valid & last, 1, name="ended")),
            self.o.p.eq(register.state == residue),
        ]
        return m
