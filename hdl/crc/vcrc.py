"""InfiniBand's variant CRC, which covers a whole packet for one hop. A link packet's LPCRC is the same."""

from amaranth.hdl import Module, Mux, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.crc.algebra import VCRC
from verbena.hdl.crc.checker import CrcChecker
from verbena.hdl.crc.inserter import CrcInserter
from verbena.hdl.stream.beats import beat_index, beat_layout


def _covered(m: Module, beats: stream.Interface) -> Value:
    index = beat_index(m, beats.valid & beats.ready, beats.p.last, up_to=1)
    return beats.p.data ^ Mux(index == 0, VCRC.ones, 0)


class VcrcChecker(wiring.Component):
    """Tells whether each frame ends in its right VCRC, `LATENCY` cycles after its last beat. Never stalls."""

    LATENCY = CrcChecker.LATENCY

    def __init__(self, width: int) -> None:
        self._width = width
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(width), always_ready=True)),
                "o": Out(stream.Signature(1, always_ready=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.checker = checker = CrcChecker(VCRC, self._width, granule=1)
        m.d.comb += [
            checker.i.valid.eq(self.i.valid),
            checker.i.p.eq(self.i.p),
            checker.i.p.data.eq(_covered(m, self.i)),
        ]
        wiring.connect(m, checker.o, wiring.flipped(self.o))
        return m


class VcrcInserter(wiring.Component):
    """Replaces the two zero bytes that end each frame of 4n + 2 by its VCRC.

    Bytes outside `keep` are 0. Timing is that of `CrcInserter`.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        beats = stream.Signature(beat_layout(width))
        super().__init__({"i": In(beats), "o": Out(beats)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.inserter = inserter = CrcInserter(VCRC, self._width, phases=[0])
        inserter.feed(m, self.i, covered=_covered(m, self.i))
        wiring.connect(m, inserter.o, wiring.flipped(self.o))
        return m
