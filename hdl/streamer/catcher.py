"""Picks out, from all that arrives, the frames that the streamer may have to answer."""

from enum import IntEnum
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from verbena.hdl.records import flow, pulses
from verbena.hdl.stream.beats import beat_index, beat_layout, delayed, top_byte
from verbena.hdl.stream.flow import address, copy, outbox, post
from verbena.hdl.stream.slices import lagged
from verbena.models.spec.headers import ETH, IP_PROTOCOL_UDP, IPV4, UDP, EtherType
from verbena.models.spec.neighbours import ARP, ECHO, ECHO_REQUEST, ETHERTYPE_ARP, IP_PROTOCOL_ICMP
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.record import Record
from verbena.models.spec.streamer import StreamerParameters

NETWORK, TRANSPORT = ETH.size, ETH.size + IPV4.size
"""Where those headers start."""
OFFSET_BITS = ceil_log2(MAX_FRAME_BYTES)


class Kind(IntEnum):
    ARP = 0
    PING = 1
    CALL = 2


def frame_rows(params: StreamerParameters) -> int:
    return MAX_FRAME_BYTES // params.beat_bytes


class Catcher(wiring.Component):
    """Stores each frame until one looks like ours, and offers the offset of its last byte.

    It misses those that begin before that is taken. The first looks are enough to pass over RDMA and the
    traffic of other hosts, so they never keep a request out.
    """

    def __init__(self, params: StreamerParameters) -> None:
        self._params = params
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(params.width, bad=1), always_ready=True)),
                "ip": In(32),
                "store": Out(pulses(row=range(frame_rows(params)), data=params.width)),
                "o": Out(flow(kind=Kind, top=OFFSET_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beats, o, rows = lagged(m, "heard", self.i, 1), self.o, frame_rows(self._params)
        self._beat, self._index = beats.p, beat_index(m, beats.valid, beats.p.last, up_to=rows)
        index, differ, ip = self._index, self._differ, delayed(m, self.ip, 1, name="own_ip")

        not_ours = differ(ETH, 0, ethertype=EtherType.IPV4) | differ(IPV4, NETWORK, dst=ip)
        unlike = {
            Kind.ARP: differ(ETH, 0, ethertype=ETHERTYPE_ARP) | differ(ARP, NETWORK, target=ip),
            Kind.PING: not_ours
            | differ(IPV4, NETWORK, protocol=IP_PROTOCOL_ICMP)
            | differ(ECHO, TRANSPORT, type=ECHO_REQUEST),
            Kind.CALL: not_ours
            | differ(IPV4, NETWORK, protocol=IP_PROTOCOL_UDP)
            | differ(UDP, TRANSPORT, dport=self._params.udp_port),
        }
        ruled_out, now = Signal(len(Kind)), Signal(len(Kind))
        m.d.comb += now.eq(
            ruled_out | Cat(unlike.values()) | (o.valid | (index == rows)).replicate(len(Kind))
        )
        with m.If(beats.valid):
            m.d.sync += ruled_out.eq(Mux(beats.p.last, 0, now))

        m.d.comb += self.store.valid.eq(beats.valid & ~o.valid & (index != rows))
        m.d.comb += copy(self.store.p, beats.p, row=index)
        outbox(m, o)
        kind = Mux(now[Kind.ARP], Mux(now[Kind.PING], Kind.CALL, Kind.PING), Kind.ARP)
        address(m, o, kind=kind, top=Cat(top_byte(beats.p.keep), index))
        with m.If(beats.valid & beats.p.last & ~beats.p.bad & ~now.all()):
            post(m, o)
        return m

    def _differ(self, header: Record, start: int, **field: Any) -> Value:
        """Whether this beat has a byte of the field that is not as given."""
        ((name, value),) = field.items()
        wanted, width = Cat(Value.cast(value), Const(0, header[name].width)), header[name].width
        last = start + (header.bits - header[name].offset) // 8 - 1
        places = (divmod(last - n, self._params.beat_bytes) for n in range(width // 8))
        return Cat(
            (self._index == row) & (self._beat.data.word_select(lane, 8) != wanted.word_select(n, 8))
            for n, (row, lane) in enumerate(places)
        ).any()
