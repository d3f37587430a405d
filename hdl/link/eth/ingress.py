"""The Ethernet receive port: from the MAC to whole, checked frames in their lanes."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.crc.icrc import IcrcChecker
from verbena.hdl.link.framing import ETHERNET
from verbena.hdl.link.parser import Parser
from verbena.hdl.link.pool import PAGE_BYTES, ReceivePool
from verbena.hdl.stream.beats import beat_layout, delayed
from verbena.hdl.stream.flow import copy
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.headers import Framing
from verbena.models.spec.presets import Parameters

FATES = tuple(COUNTERS)[: tuple(COUNTERS).index("rcvd_pkts") + 1]
"""The counters of which each frame raises exactly one."""

_VERDICT_LATENCY = 1 + IcrcChecker.LATENCY


class EthernetIngress(wiring.Component):
    """Stores each frame from the MAC, and commits it to its lane only if it passes every check.

    `i` never stalls and may have gaps; `bad` counts on a last beat. `count` and `decided` pulse once for each
    frame, 5 cycles after its last beat. `o` is the `ReceivePool`'s, and shows a frame's first beat `LATENCY`
    cycles after its last arrived, at the earliest. `occupancy` is the pool's too, and `crowded` says that a
    quarter of it is in use.
    """

    LATENCY = _VERDICT_LATENCY + ReceivePool.LATENCY

    def __init__(self, params: Parameters) -> None:
        self._params = params
        pages = params.rx_pool_kib * 1024 // PAGE_BYTES
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(params.width, bad=1), always_ready=True)),
                "mac": In(48),
                "ipv4": In(32),
                "lane_map": In(32),
                "o": Out(stream.Signature(beat_layout(params.width, lane=4))),
                "count": Out(data.StructLayout(dict.fromkeys(FATES, 1))),
                "decided": Out(data.StructLayout({"valid": 1, "committed": 1, "lane": 4})),
                "occupancy": Out(data.ArrayLayout(range(pages), params.lanes)),
                "crowded": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        width, lanes = self._params.width, self._params.lanes
        m.submodules.parser = parser = Parser(width, opcodes=())
        m.submodules.icrc = icrc = IcrcChecker(width, framings=ETHERNET)
        m.submodules.pool = pool = ReceivePool(width, size=self._params.rx_pool_kib * 1024, lanes=lanes)

        m.d.comb += [parser.i.valid.eq(self.i.valid), *copy(parser.i.p, self.i.p)]
        wiring.connect(m, parser.marked, icrc.i)
        wiring.connect(m, pool.o, wiring.flipped(self.o))

        def judged(name: str, value: Value) -> Value:
            """Something known from the summary, in the cycle of the ICRC's verdict."""
            return delayed(m, value, _VERDICT_LATENCY - Parser.LATENCY, name=name)

        headers = parser.o.p
        ours = (
            (headers.framing == Framing.ROCE_V2_IPV4)
            & (headers.dst_mac == self.mac)
            & (headers.dst_ipv4 == self.ipv4)
        )
        mapped = self.lane_map.word_select(headers.dscp[-3:], 4)
        lane = judged("lane", Mux(mapped < lanes, mapped, 0))
        faults = {
            "rx_mac_error": delayed(m, self.i.p.bad, _VERDICT_LATENCY, name="bad"),
            "rx_not_rdma": judged("not_rdma", ~headers.rdma),
            "rx_malformed": judged("malformed", headers.malformed),
            "rx_ip_checksum_error": judged("ip_checksum_error", headers.ip_checksum_error),
            "rx_icrc_error": ~icrc.o.p,
            "rx_wrong_address": judged("wrong_address", ~ours),
        }

        # The beats wait for their verdict, so that a frame is settled before the next one takes a page.
        marked = parser.marked
        m.d.comb += [
            pool.i.valid.eq(delayed(m, marked.valid, IcrcChecker.LATENCY, name="valid")),
            *(
                pool.i.p[name].eq(delayed(m, marked.p[name], IcrcChecker.LATENCY, name=name))
                for name in ("data", "keep", "last")
            ),
            pool.i.p.lane.eq(lane),
            pool.i.p.accept.eq(~Cat(faults.values()).any()),
            self.occupancy.eq(pool.occupancy),
        ]

        m.d.sync += self.crowded.eq(~pool.free[-2:].all())

        undecided = icrc.o.valid
        for name, fault in {
            **faults,
            "rx_buffer_overflow": ~pool.committed,
            "rcvd_pkts": pool.committed,
        }.items():
            m.d.sync += self.count[name].eq(undecided & fault)
            undecided &= ~fault
        m.d.sync += [
            self.decided.valid.eq(icrc.o.valid),
            self.decided.committed.eq(pool.committed),
            self.decided.lane.eq(lane),
        ]
        return m
