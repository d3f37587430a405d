"""A stand-in with the HCA's ports, whose outputs a test sets through registers. It can break any bus rule."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.models.spec.trace import TRACE_BITS


def ports(prefix, flow, **widths):
    return {f"{prefix}_{name}": flow(width) for name, width in widths.items()}


def _request(channel):
    return ports(f"m_axi_{channel}", Out, id=3, addr=64, len=8, size=3, burst=2, valid=1).items()


REGISTER_PORTS = {
    **ports("s_axil", In, awaddr=20, awprot=3, awvalid=1, wdata=32, wstrb=4, wvalid=1, bready=1),
    **ports("s_axil", In, araddr=20, arprot=3, arvalid=1, rready=1),
    **ports("s_axil", Out, awready=1, wready=1, bresp=2, bvalid=1, arready=1, rdata=32, rresp=2, rvalid=1),
}
_MEMBERS = {
    **REGISTER_PORTS,
    **{name.replace("w_", "w").replace("r_", "r"): port for name, port in (*_request("aw"), *_request("ar"))},
    **ports("m_axi", Out, wdata=64, wstrb=8, wlast=1, wvalid=1, bready=1, rready=1),
    **ports("m_axi", In, awready=1, wready=1, bid=3, bresp=2, bvalid=1, arready=1),
    **ports("m_axi", In, rid=3, rdata=64, rresp=2, rlast=1, rvalid=1),
    **ports("s_axis_rx", In, tdata=64, tkeep=8, tlast=1, tuser=1, tvalid=1),
    **ports("m_axis_tx", Out, tdata=64, tkeep=8, tlast=1, tuser=1, tvalid=1),
    "m_axis_tx_tready": In(1),
    "irq": Out(1),
    "trace_events": Out(TRACE_BITS),
}

_OUTPUTS = [name for name, port in _MEMBERS.items() if port.flow == Out and name.startswith("m_axi_")]
_OWN = {"frames": 16, "frame_beats": 16, "last_keep": 8, "gap": 1, "unreset": 32}
_SEEN = {"read_cycles": 32, "read_data": 64, "read_resp": 2, "read_ids": 64, "write_resp": 2}
ADDRESSES = {name: 8 * place for place, name in enumerate((*_OUTPUTS, "irq", *_OWN, *_SEEN))}
"""Each has a low word and then a high word."""


class Puppet(wiring.Component):
    """A valid falls when its ready is seen. `frames` counts down as frames are sent back to back."""

    def __init__(self, params, *, trace):
        assert params.width == 64
        super().__init__(_MEMBERS)

    def elaborate(self, platform):
        m = Module()
        own = {
            name: Signal(width, name=name, reset_less=name == "unreset")
            for name, width in (_OWN | _SEEN).items()
        }
        for channel in ("aw", "w", "ar"):
            with m.If(getattr(self, f"m_axi_{channel}ready")):
                m.d.sync += getattr(self, f"m_axi_{channel}valid").eq(0)
        self._watch_memory(m, own)
        self._send_frames(m, own)
        signals = {at: own[name] if name in own else getattr(self, name) for name, at in ADDRESSES.items()}
        serve_registers(m, self, signals)
        return m

    def _watch_memory(self, m, own):
        waited = Signal(32)
        m.d.sync += waited.eq(Mux(self.m_axi_arvalid & self.m_axi_arready, 1, waited + 1))
        with m.If(self.m_axi_rvalid & self.m_axi_rready):
            m.d.sync += own["read_cycles"].eq(waited)
            m.d.sync += own["read_data"].eq(self.m_axi_rdata)
            m.d.sync += own["read_resp"].eq(self.m_axi_rresp)
            m.d.sync += own["read_ids"].eq(own["read_ids"] << 4 | self.m_axi_rid)
        with m.If(self.m_axi_bvalid):
            m.d.sync += own["write_resp"].eq(self.m_axi_bresp)

    def _send_frames(self, m, own):
        beat = Signal(16)
        m.d.comb += [
            self.m_axis_tx_tvalid.eq((own["frames"] != 0) & ~(own["gap"] & (beat == 1))),
            self.m_axis_tx_tdata.eq(beat + 1),
            self.m_axis_tx_tlast.eq(beat + 1 == own["frame_beats"]),
            self.m_axis_tx_tkeep.eq(Mux(self.m_axis_tx_tlast, own["last_keep"], 0xFF)),
        ]
        with m.If(self.m_axis_tx_tvalid & self.m_axis_tx_tready):
            m.d.sync += beat.eq(Mux(self.m_axis_tx_tlast, 0, beat + 1))
            m.d.sync += own["frames"].eq(own["frames"] - self.m_axis_tx_tlast)


def serve_registers(m, top, signals):
    """`signals` are by address. One of more than 32 bits goes on in the next word."""
    write = top.s_axil_awvalid & top.s_axil_wvalid & (~top.s_axil_bvalid | top.s_axil_bready)
    m.d.comb += [top.s_axil_awready.eq(write), top.s_axil_wready.eq(write), top.s_axil_arready.eq(1)]
    m.d.sync += top.s_axil_bvalid.eq(write | top.s_axil_bvalid & ~top.s_axil_bready)
    m.d.sync += top.s_axil_rvalid.eq(top.s_axil_arvalid | top.s_axil_rvalid & ~top.s_axil_rready)
    with m.If(top.s_axil_arvalid):
        m.d.sync += top.s_axil_rdata.eq(0)
    for first, signal in signals.items():
        for low in range(0, len(signal), 32):
            address, word = first + low // 8, signal[low : low + 32]
            with m.If(write & (top.s_axil_awaddr == address)):
                m.d.sync += word.eq(top.s_axil_wdata)
            with m.If(top.s_axil_arvalid & (top.s_axil_araddr == address)):
                m.d.sync += top.s_axil_rdata.eq(word)
