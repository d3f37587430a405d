"""InfiniBand's variant CRC, which covers a whole packet for one hop. A link packet's LPCRC is the same."""

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.crc.algebra import VCRC
from verbena.hdl.crc.checker import CrcChecker
from verbena.hdl.crc.inserter import CrcInserter
from verbena.hdl.stream.beats import beat_index, beat_layout


def _covered(m: Module, beats: stream.Interface, data: Value) -> Value:
    index = beat_index(m, beats.valid & beats.ready, beats.p.last, up_to=1)
    return data ^ Mux(index == 0, VCRC.ones, 0)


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
            checker.i.p.data.eq(_covered(m, self.i, self.i.p.data)),
        ]
        wiring.connect(m, checker.o, wiring.flipped(self.o))
        return m


class VcrcInserter(wiring.Component):
    """Replaces the last two bytes of each frame of 4n + 2 by its VCRC, inverted if the last beat is `bad`.

    Timing is that of `CrcInserter`. Any `extra` fields stay with their beats.
    """

    def __init__(self, width: int, **extra: ShapeLike) -> None:
        self._width, self._extra = width, {"bad": 1, **extra}
        beats = stream.Signature(beat_layout(width, **self._extra))
        super().__init__({"i": In(beats), "o": Out(beats)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.inserter = inserter = CrcInserter(VCRC, self._width, phases=[0], **self._extra)
        beat, body = self.i.p, Signal(self._width)
        whole_words = enumerate(beat.keep[3::4])
        m.d.comb += body.eq(Cat(Mux(whole, beat.data.word_select(n, 32), 0) for n, whole in whole_words))
        inserter.feed(m, self.i, covered=_covered(m, self.i, body), data=body)
        wiring.connect(m, inserter.o, wiring.flipped(self.o))
        return m
