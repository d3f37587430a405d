"""The parser's first stage: gathers a frame's headers and finds its framing and its ICRC."""

from collections.abc import Callable, Mapping

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.utils import exact_log2

from verbena.hdl.link.framing import ETHERTYPES, INFINIBAND, OFFSET_BITS, network_offset, read
from verbena.hdl.stream.beats import beat_index, top_byte
from verbena.models.spec import headers as h
from verbena.models.spec.headers import EtherType, Framing, LinkNextHeader
from verbena.models.spec.record import Record

_LINK_NEXT_HEADERS = {Framing.IB_LOCAL: LinkNextHeader.BTH, Framing.IB_GLOBAL: LinkNextHeader.GRH}

_LENGTHS = {h.LRH: ("pkt_len", 4, 0), h.IPV4: ("length", 1, 0), h.IPV6: ("length", 1, h.IPV6.size)}
"""The field that leads to the ICRC's end, its unit in bytes, and how much of its header it leaves out."""


class Capture:
    """Adds to `m` the registers that describe a frame in the cycle after its last beat.

    All but `end` follow the beats as they come, so each is right one cycle after the beat that tells it.
    Bytes that a short frame lacks are left over from earlier ones.
    """

    frame: Value
    """The link's header and the `depth` bytes after it."""
    network: Value
    """Those `depth` bytes, with or without a VLAN tag before them."""
    known: Signal
    """Whether the link's header names one of the `framings`."""
    vlan: Signal
    end: Signal
    """The offset of the frame's last byte. A giant's is only known to be too high."""
    icrc_end: Signal
    """The offset of the ICRC's last byte, wide enough for any length field."""

    def __init__(self, m: Module, beats: stream.Interface, framings: tuple[Framing, ...], depth: int) -> None:
        self._beats, self._framings, self._size = beats, framings, len(beats.p.keep)
        last_index = (1 << OFFSET_BITS) // self._size - 1
        self._index = beat_index(m, beats.valid, beats.p.last, up_to=last_index)
        self._classify(m)
        self._gather(m, depth)
        self._find_icrc(m)

    def by_framing(self, choices: Mapping[Framing, Value] | Callable[[Framing], Value | int]) -> Value:
        """The choice for the frame's framing."""
        choice = choices if callable(choices) else choices.__getitem__
        value = Value.cast(choice(self._framings[-1]))
        for other in self._framings[:-1]:
            value = Mux(self._framing == other, choice(other), value)
        return value

    def by_vlan(self, choice: Callable[[bool], Value | int]) -> Value:
        return Mux(self.vlan, choice(True), choice(False))

    def _arrives(self, offset: int) -> Value:
        return self._beats.valid & (self._index == offset // self._size)

    def _number_at(self, offset: int) -> Value:
        """The two bytes at an even `offset`, while they arrive."""
        return Cat(self._beats.p.data.word_select((offset + byte) % self._size, 8) for byte in (1, 0))

    def _classify(self, m: Module) -> None:
        self._framing = Signal(Framing, init=self._framings[0], name="framing")
        self.known = Signal()
        self.vlan = Signal()

        def choose(code: Value, codes: Mapping[Framing, int]) -> None:
            m.d.sync += self.known.eq(0)
            for framing in self._framings:
                with m.If(code == codes[framing]):
                    m.d.sync += [self._framing.eq(framing), self.known.eq(1)]

        if self._framings[0] in INFINIBAND:
            with m.If(self._arrives(0)):
                choose(read(h.LRH, self._beats.p.data).lnh, _LINK_NEXT_HEADERS)
            return

        outer, inner = h.ETH.size - 2, h.ETH.size + h.VLAN.size - 2
        tagged = self._number_at(outer) == EtherType.VLAN
        with m.If(self._arrives(outer)):
            m.d.sync += self.vlan.eq(tagged)
            choose(self._number_at(outer), ETHERTYPES)
        with m.If(self._arrives(inner) & (tagged if inner < self._size else self.vlan)):
            choose(self._number_at(inner), ETHERTYPES)

    def _gather(self, m: Module, depth: int) -> None:
        beat, framing = self._beats.p, self._framings[0]
        words = []
        for offset in range(0, network_offset(framing, True) + depth, self._size):
            words.append(Signal(len(beat.data), name=f"from_byte_{offset}", reset_less=True))
            with m.If(self._arrives(offset)):
                m.d.sync += words[-1].eq(beat.data)
        self.frame = Cat(words)
        self.network = Signal(8 * depth)
        self.end = Signal(OFFSET_BITS, name="frame_end")
        m.d.comb += self.network.eq(
            self.by_vlan(lambda vlan: self.frame[8 * network_offset(framing, vlan) :])
        )
        m.d.sync += self.end.eq(Cat(top_byte(beat.keep), self._index))

    def _find_icrc(self, m: Module) -> None:
        """Adds up every place where the length could be as it arrives, which leaves only a choice to make."""
        if self._framings[0] in INFINIBAND:
            found = self._end_by_length(m, h.LRH, 0)
        else:
            # A GRH has its length where IPv6 does.
            ipv4, ipv6 = (
                Mux(
                    self.vlan, *(self._end_by_length(m, header, h.ETH.size + tag) for tag in (h.VLAN.size, 0))
                )
                for header in (h.IPV4, h.IPV6)
            )
            found = self.by_framing(lambda framing: ipv4 if framing == Framing.ROCE_V2_IPV4 else ipv6)
        self.icrc_end = Signal(len(found))
        m.d.comb += self.icrc_end.eq(found)

    def _end_by_length(self, m: Module, header: Record, start: int) -> Value:
        name, unit, uncounted = _LENGTHS[header]
        field = header[name]
        at = start + (header.bits - field.offset - field.width) // 8
        words, top = divmod(start + uncounted - 1, 4)
        last_word = Signal(15, name=f"last_word_by_{header.name.lower()}_at_{start}")
        with m.If(self._arrives(at)):
            m.d.sync += last_word.eq(self._number_at(at)[exact_log2(4 // unit) : field.width] + words)
        with m.Elif(self._arrives(0)):
            m.d.sync += last_word.eq(-1)  # Until the length is known, the ICRC is still to come.
        return Cat(Const(top, 2), last_word)
