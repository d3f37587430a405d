"""Turns each frame into one summary of its headers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.link.framing import (
    ETHERNET,
    INFINIBAND,
    OFFSET_BITS,
    chosen,
    marked_layout,
    network_offset,
    network_size,
    read,
)
from verbena.hdl.stream.beats import beat_index, beat_layout, delayed, top_byte
from verbena.hdl.stream.flow import copy
from verbena.models.spec import headers as h
from verbena.models.spec.headers import EtherType, Framing, LinkNextHeader
from verbena.models.spec.opcodes import OPCODES, Opcode
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.record import Record

_V4 = Framing.ROCE_V2_IPV4
_ETHERTYPES = {
    Framing.ROCE_V2_IPV4: EtherType.IPV4,
    Framing.ROCE_V2_IPV6: EtherType.IPV6,
    Framing.ROCE_V1: EtherType.ROCE_V1,
}
_LINK_NEXT_HEADERS = {Framing.IB_LOCAL: LinkNextHeader.BTH, Framing.IB_GLOBAL: LinkNextHeader.GRH}

_LENGTHS = {h.LRH: ("pkt_len", 4, 0), h.IPV4: ("length", 1, 0), h.IPV6: ("length", 1, h.IPV6.size)}
"""The field that leads to the ICRC's end, its unit in bytes, and how much of its header it leaves out."""

_EXTENSION_FIELDS: dict[str, tuple[Record, ...]] = {
    "va": (h.RETH, h.ATOMIC_ETH),
    "rkey": (h.RETH, h.ATOMIC_ETH),
    "dma_len": (h.RETH,),
    "imm": (h.IMMDT,),
    "syndrome": (h.AETH,),
    "msn": (h.AETH,),
    "qkey": (h.DETH,),
    "src_qp": (h.DETH,),
}
"""The fields that a summary takes from behind the BTH, and the headers that have them."""


def _big_endian_pair(beat: Value, at: int) -> Value:
    return Cat(beat.word_select(at + 1, 8), beat.word_select(at, 8))


def _extension_size(opcode: Opcode) -> int:
    return sum(header.size for header in opcode.headers)


_TRANSPORT_BYTES = h.BTH.size + max(map(_extension_size, OPCODES.values()))

_ROUTE_FIELDS = {
    "framing": Framing,
    "vlan": 1,
    "rdma": 1,
    "dst_mac": 48,
    "src_ipv4": 32,
    "dst_ipv4": 32,
    "dscp": 6,
    "ecn": 2,
    "sgid": 128,
    "dgid": 128,
    **{name: h.LRH[name].width for name in ("vl", "sl", "dlid", "slid")},
}

SUMMARY = data.StructLayout(
    {
        **_ROUTE_FIELDS,
        "malformed": 1,
        "ip_checksum_error": 1,
        **{field.name: field.width for field in h.BTH},
        **{name: headers[0][name].width for name, headers in _EXTENSION_FIELDS.items()},
        "payload_offset": 8,
        "payload_length": OFFSET_BITS,
    }
)
"""What a frame's headers say.

A field means something only if the frame is `rdma`, is not `malformed` and has that header; `sgid` and `dgid`
also serve IPv6. On InfiniBand `malformed` holds for raw datagrams too. `payload_offset` counts bytes from the
frame's start, and `payload_length` leaves out the pad and the ICRC.
"""


@dataclass(frozen=True)
class _Captured:
    """The first stage: the start of a frame, whole in the cycle after its last beat."""

    frame: Value
    network: Value
    """`frame` from the end of the link's header."""
    framing: Value
    known: Value
    """Whether the link's header names one of the framings."""
    vlan: Value
    end: Value
    """The offset of the frame's last byte. A giant's is only known to be too high."""
    icrc_end: Value


class Parser(wiring.Component):
    """Gives one `SUMMARY` on `o` for each frame, `LATENCY` cycles after its last beat. Never stalls.

    `framings` are those of one link layer; frames of any other kind are not `rdma`. The fields of extension
    headers are found only for `opcodes`. Both save area when narrowed. An unknown opcode has no extension
    headers.

    `marked` repeats the beats one cycle late, each with as much as the ICRC's check needs to know by then.
    """

    LATENCY = 3

    def __init__(
        self, width: int, *, framings: Collection[Framing] = ETHERNET, opcodes: Collection[int] = range(256)
    ) -> None:
        self._width, self._framings, self._opcodes = width, chosen(framings), opcodes
        self._infiniband = self._framings[0] in INFINIBAND
        if any((framing in INFINIBAND) != self._infiniband for framing in self._framings):
            raise ValueError("framings mixes Ethernet and InfiniBand; a parser serves one link layer")
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(width), always_ready=True)),
                "o": Out(stream.Signature(SUMMARY, always_ready=True)),
                "marked": Out(stream.Signature(marked_layout(width), always_ready=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        captured = self._capture(m)
        self._mark(m, captured)
        self._take_route(m, captured)
        self._check_ip_sum(m, captured)
        flawed = (self._check_infiniband if self._infiniband else self._check_roce)(m, captured)
        self._take_transport(m, captured, flawed | (captured.end >= MAX_FRAME_BYTES))
        m.d.comb += self.o.valid.eq(delayed(m, self.i.valid & self.i.p.last, self.LATENCY, name="ended"))
        return m

    def _by_framing(self, framing: Value, choice: Callable[[Framing], Value | int]) -> Value:
        value = Value.cast(choice(self._framings[-1]))
        for other in self._framings[:-1]:
            value = Mux(framing == other, choice(other), value)
        return value

    def _capture(self, m: Module) -> _Captured:
        """Collects the headers from however many beats they take."""
        beat, size = self.i.p, self._width // 8
        link = network_offset(self._framings[0], False)
        longest = link + h.VLAN.size + max(map(network_size, Framing)) + _TRANSPORT_BYTES
        index = beat_index(m, self.i.valid, beat.last, up_to=(1 << OFFSET_BITS - exact_log2(size)) - 1)
        words = [Signal(self._width, name=f"header_{n}", reset_less=True) for n in range(-(-longest // size))]
        for number, word in enumerate(words):
            with m.If(self.i.valid & (index == number)):
                m.d.sync += word.eq(beat.data)
        end = Signal(OFFSET_BITS, name="frame_end")
        m.d.sync += end.eq(Cat(top_byte(beat.keep), index))

        framing, known, vlan = self._classify(m, index)
        frame = Cat(words)[: 8 * longest]
        network = Signal(8 * (longest - link - h.VLAN.size))
        m.d.comb += network.eq(Mux(vlan, frame[8 * (link + h.VLAN.size) :], frame[8 * link :]))
        return _Captured(frame, network, framing, known, vlan, end, self._find_icrc(m, index, framing, vlan))

    def _classify(self, m: Module, index: Value) -> tuple[Value, Value, Value]:
        """Learns the framing from the very beat that tells it. Returns `framing`, `known` and `vlan`."""
        beat, size = self.i.p, self._width // 8
        framing = Signal(Framing, init=self._framings[0])
        known = Signal()
        vlan = Signal()

        def choose(code: Value, codes: Mapping[Framing, int]) -> None:
            m.d.sync += known.eq(0)
            for candidate in self._framings:
                with m.If(code == codes[candidate]):
                    m.d.sync += [framing.eq(candidate), known.eq(1)]

        if self._infiniband:
            with m.If(self.i.valid & (index == 0)):
                choose(read(h.LRH, beat.data).lnh, _LINK_NEXT_HEADERS)
            return framing, known, vlan

        outer, inner = h.ETH.size - 2, h.ETH.size + h.VLAN.size - 2
        ethertype = _big_endian_pair(beat.data, outer % size)
        with m.If(self.i.valid & (index == outer // size)):
            m.d.sync += vlan.eq(ethertype == EtherType.VLAN)
            choose(ethertype, _ETHERTYPES)
        tagged = ethertype == EtherType.VLAN if inner // size == outer // size else vlan
        with m.If(self.i.valid & (index == inner // size) & tagged):
            choose(_big_endian_pair(beat.data, inner % size), _ETHERTYPES)
        return framing, known, vlan

    def _find_icrc(self, m: Module, index: Value, framing: Value, vlan: Value) -> Value:
        """The offset of the ICRC's last byte, wide enough for any length field.

        Every place where the length could be is added up as it arrives, which leaves only a choice to make.
        """
        size = self._width // 8

        @cache
        def by_length(header: Record, start: int) -> Value:
            name, unit, uncounted = _LENGTHS[header]
            at = start + (header.bits - header[name].offset - header[name].width) // 8
            length = _big_endian_pair(self.i.p.data, at % size)[: header[name].width]
            words, top = divmod(start + uncounted - 1, 4)
            last_word = Signal(15, name=f"icrc_word_by_{header.name.lower()}_at_{start}")
            with m.If(self.i.valid & (index == at // size)):
                m.d.sync += last_word.eq(length[exact_log2(4 // unit) :] + words)
            with m.Elif(self.i.valid & (index == 0)):
                m.d.sync += last_word.eq(-1)  # Until the length is known, the ICRC is still to come.
            return Cat(Const(top, 2), last_word)

        def of(kind: Framing) -> Value:
            if kind in INFINIBAND:
                return by_length(h.LRH, 0)
            header = h.IPV4 if kind == _V4 else h.IPV6  # A GRH has its length where IPv6 does.
            return Mux(vlan, *(by_length(header, network_offset(kind, tagged)) for tagged in (True, False)))

        icrc_end = Signal(17)
        m.d.comb += icrc_end.eq(self._by_framing(framing, of))
        return icrc_end

    def _mark(self, m: Module, captured: _Captured) -> None:
        marked = self.marked
        m.d.sync += marked.valid.eq(self.i.valid)
        m.d.comb += copy(
            marked.p,
            delayed(m, self.i.p, 1, name="beat"),
            index=captured.end[exact_log2(self._width // 8) :],
            framing=self._by_framing(captured.framing, int),
            vlan=captured.vlan,
            icrc_end=captured.icrc_end,
        )

    def _take_route(self, m: Module, captured: _Captured) -> None:
        """Copies the fields in front of the BTH."""
        ipv4, ipv6 = read(h.IPV4, captured.network), read(h.IPV6, captured.network)
        fields = {"framing": self._by_framing(captured.framing, int), "sgid": ipv6.src, "dgid": ipv6.dst}
        fields |= {
            name: self._by_framing(
                captured.framing, {**dict.fromkeys(Framing, ipv6[name]), _V4: ipv4[name]}.__getitem__
            )
            for name in ("dscp", "ecn")
        }
        if self._infiniband:
            lrh = read(h.LRH, captured.frame)
            fields |= {name: lrh[name] for name in ("vl", "sl", "dlid", "slid")}
        else:
            eth = read(h.ETH, captured.frame)
            fields |= {"vlan": captured.vlan, "dst_mac": eth.dst, "src_ipv4": ipv4.src, "dst_ipv4": ipv4.dst}
        for name, value in fields.items():
            self._report(m, name, value, cycles=2)

    def _report(self, m: Module, name: str, value: Value, *, cycles: int) -> None:
        # A register for each field, rather than one for the summary, lets simulators drop the unused.
        m.d.comb += self.o.p[name].eq(delayed(m, value, cycles, name=name))

    def _check_ip_sum(self, m: Module, captured: _Captured) -> None:
        words = [captured.network.word_select(n, 16) for n in range(h.IPV4.size // 2)]
        halves = [
            delayed(m, Value.cast(sum(half[1:], half[0]))[:19], 1, name=f"ip_sum_{n}")
            for n, half in enumerate((words[:5], words[5:]))
        ]
        total = halves[0] + halves[1]
        # Adding the carries back in gives all ones only if they are the complement of the rest.
        wrong = ~total[:16] != total[16:]
        is_ipv4 = delayed(m, self._by_framing(captured.framing, lambda f: f == _V4), 1, name="is_ipv4")
        self._report(m, "ip_checksum_error", is_ipv4 & wrong, cycles=1)

    def _check_roce(self, m: Module, captured: _Captured) -> Value:
        """Reports whether the frame is RoCE. Returns whether its network headers are malformed."""
        ipv4, ipv6 = read(h.IPV4, captured.network), read(h.IPV6, captured.network)
        udp4, udp6 = read(h.UDP, captured.network, h.IPV4.size), read(h.UDP, captured.network, h.IPV6.size)

        def holds(size: int) -> Value:
            """Whether that many bytes of `network` are this frame's."""
            end = h.ETH.size + size - 1
            return Mux(captured.vlan, captured.end >= end + h.VLAN.size, captured.end >= end)

        port_hidden = (ipv4.ihl != h.IPV4.size // 4) | (ipv4.fragment != 0)
        rdma = {
            Framing.ROCE_V1: holds(0),
            Framing.ROCE_V2_IPV4: (ipv4.protocol == h.IP_PROTOCOL_UDP)
            & (holds(10) & port_hidden | holds(h.IPV4.size + 4) & (udp4.dport == h.ROCE_UDP_PORT)),
            Framing.ROCE_V2_IPV6: (ipv6.next_header == h.IP_PROTOCOL_UDP)
            & holds(h.IPV6.size + 4)
            & (udp6.dport == h.ROCE_UDP_PORT),
        }
        self._report(
            m, "rdma", captured.known & self._by_framing(captured.framing, rdma.__getitem__), cycles=2
        )

        global_flaw = (ipv6.version != 6) | (ipv6.length[:2] != 0)
        flaws = {
            Framing.ROCE_V1: global_flaw,
            Framing.ROCE_V2_IPV4: (ipv4.version != 4)
            | port_hidden
            | ipv4.mf
            | (ipv4.length[:2] != 0)
            | (udp4.length + h.IPV4.size != ipv4.length),
            Framing.ROCE_V2_IPV6: global_flaw | (udp6.length != ipv6.length),
        }
        return self._by_framing(captured.framing, flaws.__getitem__) | (captured.icrc_end > captured.end)

    def _check_infiniband(self, m: Module, captured: _Captured) -> Value:
        """Reports whether the packet has a BTH. Returns whether its routing headers are malformed."""
        lrh, grh = read(h.LRH, captured.frame), read(h.GRH, captured.network)
        self._report(m, "rdma", captured.known, cycles=2)
        routing = h.LRH.size + h.GRH.size
        flaw = Signal()
        with m.Switch(lrh.lnh):
            with m.Case(LinkNextHeader.RAW):
                m.d.comb += flaw.eq(lrh.pkt_len < (h.LRH.size + h.RWH.size) // 4)
            with m.Case(LinkNextHeader.IPV6):
                m.d.comb += flaw.eq(lrh.pkt_len < (h.LRH.size + h.IPV6.size) // 4)
            with m.Case(LinkNextHeader.GRH):
                m.d.comb += flaw.eq((grh.version != 6) | (grh.length + routing != lrh.pkt_len << 2))
        return flaw | (captured.icrc_end + h.VCRC_BYTES > captured.end)

    def _take_transport(self, m: Module, captured: _Captured, flawed: Value) -> None:
        """Brings the BTH to one place, then reads what its opcode says follows it."""

        def from_bth(framing: Framing) -> Value:
            return captured.network[8 * network_size(framing) :][: 8 * _TRANSPORT_BYTES]

        def bth_end(framing: Framing) -> Value:
            untagged, tagged = (
                network_offset(framing, v) + network_size(framing) + h.BTH.size for v in (False, True)
            )
            return Mux(captured.vlan, tagged, untagged)

        transport = delayed(m, self._by_framing(captured.framing, from_bth), 1, name="transport")
        after_bth = delayed(m, self._by_framing(captured.framing, bth_end), 1, name="after_bth")
        icrc_start = delayed(m, captured.icrc_end[:OFFSET_BITS] - (h.ICRC_BYTES - 1), 1, name="icrc_start")
        flawed = delayed(m, flawed, 1, name="flawed")
        has_bth = delayed(m, captured.known, 1, name="has_bth")

        bth = read(h.BTH, transport)
        for field in h.BTH:
            self._report(m, field.name, bth[field.name], cycles=1)
        for name, headers in _EXTENSION_FIELDS.items():
            self._report(m, name, self._extension_field(m, transport, name, headers), cycles=1)

        extensions = Signal(range(_TRANSPORT_BYTES))
        with m.Switch(bth.opcode):
            for size in sorted(set(map(_extension_size, OPCODES.values())) - {0}):
                with m.Case(*(code for code, opcode in OPCODES.items() if _extension_size(opcode) == size)):
                    m.d.comb += extensions.eq(size)
        length = (icrc_start - after_bth) - (extensions | bth.pad)
        self._report(m, "payload_offset", (after_bth + extensions)[:8], cycles=1)
        self._report(m, "payload_length", length[:OFFSET_BITS], cycles=1)
        self._report(m, "malformed", flawed | has_bth & length[-1], cycles=1)

    def _extension_field(self, m: Module, transport: Value, name: str, headers: tuple[Record, ...]) -> Value:
        places: dict[int, list[int]] = defaultdict(list)
        values = {}
        for code, opcode in OPCODES.items():
            offset = h.BTH.size
            for header in opcode.headers:
                if header in headers and code in self._opcodes:
                    place = 8 * offset + header.bits - header[name].offset
                    places[place].append(code)
                    values[place] = read(header, transport, offset)[name]
                offset += header.size
        field = Signal(SUMMARY[name].width, name=name)
        # An opcode without the field gets the bytes at its first place, which spares a choice.
        for number, place in enumerate(sorted(places)):
            with m.If(read(h.BTH, transport).opcode.matches(*places[place]) if number else 1):
                m.d.comb += field.eq(values[place])
        return field
