"""The translation cache: from a place in a page list to a bus address."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.contexts import Fault
from verbena.hdl.descriptors import PIECE
from verbena.hdl.host.dma import read_port
from verbena.hdl.host.regions import ENTRY_BITS, HUGE_PAGE, LINE_BITS, SMALL_PAGE, UNTRANSLATED
from verbena.hdl.records import flow, struct
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import advance, advance_slowly, channel, copy, fire, outbox, post, tally
from verbena.hdl.stream.ram import ram
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import PAGE_LINE_BYTES

FRAME_BITS = 64 - SMALL_PAGE


class PageCache(wiring.Component):
    """Translates a piece every other cycle, in order, with up to `in_flight` misses outstanding.

    If it is `limited`, a `most_misses` other than 0 lowers that.

    Lines are allocated in a ring, at the moment of the miss, and a hashed directory points at them. Pieces
    then queue in order, so one that hits a line still on its way finds it there when its turn comes. Only the
    youngest lines may be hit: those that the misses ahead in the queue cannot reuse. Forgetting everything is
    therefore just setting their number to 0, and no memory here needs clearing.
    """

    def __init__(self, params: Parameters, tag: Mapping[str, Any], *, limited: bool = False) -> None:
        self._params, self._tag, self._limited = params, tag, limited
        super().__init__(
            {
                "i": In(flow(UNTRANSLATED, tag)),
                "o": Out(flow(PIECE, tag)),
                "dma": Out(read_port(params.width)),
                "miss": Out(1),
            }
            | ({"most_misses": In(8)} if limited else {})
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        kept = {name: shape for name, shape in UNTRANSLATED.items() if name not in ("line", "barrier")}
        layout = struct(kept, self._tag, way=range(self._params.page_lines), miss=1)
        m.submodules.queue = queue = Fifo(layout, self._params.in_flight)
        self._search(m, queue.i)
        self._translate(m, queue.o)
        return m

    def _search(self, m: Module, o: stream.Interface) -> None:
        lines, burst, beats = self._params.page_lines, self.dma.burst, self.dma.beats
        bits = exact_log2(lines)
        point, pointed = ram(m, "directory", bits, 2 * lines)
        label, labelled = ram(m, "labels", LINE_BITS, lines)
        oldest, young = Signal(bits), Signal(range(lines))

        def bucket(line: Any) -> Any:
            return line[: bits + 1] ^ line[bits + 1 : 2 * bits + 2][::-1] ^ line[2 * bits + 2 : 3 * bits + 3]

        hashed = channel("hashed", self.i.p.shape())
        with advance(m, self.i, hashed):
            m.d.sync += hashed.p.eq(self.i.p)
        m.d.comb += pointed.addr.eq(Mux(self.i.ready, bucket(self.i.p.line), bucket(hashed.p.line)))

        found = channel("found", self.i.p.shape())
        way, alive = Signal(bits), Signal()
        m.d.comb += [labelled.addr.eq(pointed.data), labelled.en.eq(hashed.ready)]
        with advance_slowly(m, hashed, found):
            m.d.sync += [found.p.eq(hashed.p), way.eq(pointed.data)]
            m.d.sync += alive.eq((oldest + ~pointed.data)[:bits] < young)

        piece = found.p
        miss = Signal()
        outbox(m, burst)
        enough = Signal()
        if self._limited:
            missing = tally(m, "missing", self._params.in_flight + 1, self.miss, beats.valid & beats.p.last)
            m.d.sync += enough.eq(self.most_misses.any() & (missing >= self.most_misses))
        m.d.comb += [
            miss.eq(piece.length.any() & ~(alive & (labelled.data == piece.line))),
            found.ready.eq(o.ready & ~burst.valid & ~enough),
            o.valid.eq(fire(found)),
            *copy(o.p, piece, way=Mux(miss, oldest, way), miss=miss),
            self.miss.eq(fire(found) & miss),
            point.en.eq(self.miss),
            point.addr.eq(bucket(piece.line)),
            point.data.eq(oldest),
            label.en.eq(self.miss),
            label.addr.eq(oldest),
            label.data.eq(piece.line),
        ]
        with m.If(~burst.valid):
            address = Cat(Const(0, 64 - LINE_BITS), piece.line)
            m.d.sync += copy(burst.p, address=address, len=PAGE_LINE_BYTES // self._params.beat_bytes - 1)
        with m.If(self.miss):
            post(m, burst)
            m.d.sync += [
                oldest.eq(oldest + 1),
                young.eq(young + (young != lines - self._params.in_flight - 4)),
            ]
        with m.If(fire(found) & piece.barrier | beats.valid & beats.p.error):
            m.d.sync += young.eq(0)

    def _translate(self, m: Module, queued: stream.Interface) -> None:
        beats, o = self.dma.beats, self.o
        per_word = self._params.width // 64
        word_bits = exact_log2(per_word)
        words = self._params.page_lines << (ENTRY_BITS - word_bits)
        fill, read = ram(m, "frames", FRAME_BITS * per_word + 1, words)
        frames = (beats.p.data.word_select(n, 64)[SMALL_PAGE:] for n in range(per_word))
        m.d.comb += [fill.en.eq(beats.valid), fill.data.eq(Cat(*frames, beats.p.error))]
        m.d.sync += fill.addr.eq(fill.addr + beats.valid)

        limit = self._params.in_flight + 1
        landed = tally(m, "landed", limit, beats.valid & beats.p.last, fire(queued) & queued.p.miss)
        looked = channel("looked", queued.p.shape())
        m.d.comb += [read.addr.eq(Cat(queued.p.entry[word_bits:], queued.p.way)), read.en.eq(fire(queued))]
        with advance(m, queued, looked, when=~queued.p.miss | landed.any()):
            m.d.sync += looked.p.eq(queued.p)

        piece = looked.p
        frame = Signal(FRAME_BITS)
        choices = Array(read.data.word_select(n, FRAME_BITS) for n in range(per_word))
        m.d.comb += frame.eq(choices[piece.entry[:word_bits]])
        middle = HUGE_PAGE - SMALL_PAGE
        with advance_slowly(m, looked, o):
            within = Mux(piece.huge, piece.within[SMALL_PAGE:], frame[:middle])
            m.d.sync += copy(o.p, piece, address=Cat(piece.within[:SMALL_PAGE], within, frame[middle:]))
            with m.If(piece.length.any() & read.data[-1]):
                m.d.sync += [o.p.length.eq(0), o.p.fault.eq(Fault.BUS)]
