"""The HCA's side of an InfiniBand port's receiver: from beats to whole, checked packets in lanes."""

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.link.addresses import holders, identity, is_multicast, is_own_lid
from verbena.hdl.link.fates import announce, examine, ingress_ports, judged
from verbena.hdl.link.ib.layouts import PortShape
from verbena.hdl.link.ib.port import buffers
from verbena.hdl.link.pool import ReceivePool
from verbena.hdl.stream.beats import beat_layout, keep_through
from verbena.hdl.stream.flow import copy, feed
from verbena.models.spec.headers import LRH, VCRC_BYTES, Framing
from verbena.models.spec.opcodes import MULTICAST_QPN
from verbena.models.spec.port import MANAGEMENT_VL, PERMISSIVE_LID
from verbena.models.spec.presets import MAX_MTU, Parameters


def port_shape(params: Parameters) -> PortShape:
    return PortShape(params.width, params.lanes, params.rx_pool_kib, params.clock_mhz)


class InfinibandIngress(wiring.Component):
    """Stores what the port admits, and commits it to its lane only if it passes every check.

    It parses what the port has `heard` while the port checks the VCRC, so the link layer adds no latency.
    Timing is that of `EthernetIngress`. `erred` pulses for the faults that are also errors of the port.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                "heard": In(stream.Signature(beat_layout(params.width), always_ready=True)),
                "buffers": In(buffers(port_shape(params))),
                "own": In(identity(params)),
                **ingress_ports(params),
                "erred": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        params, link, beats = self._params, self.buffers, self.buffers.beats
        parser, icrc = examine(m, params, self.heard)
        m.submodules.pool = pool = ReceivePool(
            params.width, size=params.rx_pool_kib * 1024, lanes=params.all_lanes
        )
        wiring.connect(m, pool.o, wiring.flipped(self.o))

        headers = parser.o.p
        ours, raw = self._addressed(headers)
        raw = judged(m, "raw", raw)
        misplaced = (headers.vl == MANAGEMENT_VL) != (headers.dest_qp == 0)
        checks = {
            "rx_not_rdma": judged(m, "not_rdma", ~headers.rdma),
            "rx_malformed": judged(m, "malformed", headers.malformed | misplaced),
            "rx_icrc_error": ~icrc.p,
            "rx_wrong_address": judged(m, "wrong_address", ~ours),
        }
        faults = {"rx_buffer_overflow": link.overrun, "rx_mac_error": ~beats.valid | beats.p.bad}
        faults |= {name: fault & ~raw for name, fault in checks.items()}

        feed(m, beats, pool.i, keep=keep_through(beats.p.top), accept=~Cat(faults.values()).any())
        m.d.comb += [
            link.refused.eq(beats.valid & beats.p.last & ~pool.committed),
            link.freed.valid.eq(pool.released.valid),
            *copy(link.freed.p, pool.released.p),
            self.erred.eq(self.count.rx_malformed | self.count.rx_icrc_error | self.count.rx_wrong_address),
        ]
        announce(m, self, icrc.valid, faults, pool)
        return m

    def _addressed(self, headers: data.View) -> tuple[Value, Value]:
        """Whether a packet with a BTH is for the port, and whether one without is for the raw QP."""
        local, management = headers.framing == Framing.IB_LOCAL, headers.vl == MANAGEMENT_VL
        own, group = is_own_lid(self.own, headers.dlid), is_multicast(headers.dlid)
        unicast = own | management & (headers.dlid == PERMISSIVE_LID)
        named = (holders(self.gids, headers.dgid) & Cat(each.valid for each in self.gids)).any()
        multicast = group & ~local & (headers.dest_qp == MULTICAST_QPN)
        sound = ~headers.malformed & ~management & (headers.last_byte < LRH.size + MAX_MTU + VCRC_BYTES)
        raw = self.raw.enabled & ~headers.rdma & sound & (own | group | self.raw.promiscuous)
        return unicast & (local | named) | multicast, raw
