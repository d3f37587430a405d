"""Clock-domain crossings between a port and its MAC or PHY."""

from typing import Any

from amaranth.hdl import Cat, ClockDomain, ClockSignal, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.fifo import AsyncFIFO
from amaranth.lib.wiring import In, Out

from verbena.hdl.host import axi
from verbena.hdl.stream.beats import beat_layout
from verbena.models.spec.presets import MIN_FRAME_BYTES

TX_BEATS = 16
"""Few, because a pause cannot hold back what is here."""
TX_LEAD_BEATS = 6
TX_WAIT_CYCLES = 8
RX_BEATS = 512

_RX_SPARE_BEATS = 3
"""The level is a cycle late, and a frame that is cut takes one more beat."""


class Crossing(wiring.Component):
    """Moves a beat a cycle each way, between `clk` and the MAC's `tx_clk` and `rx_clk`.

    A frame leaves once `TX_LEAD_BEATS` beats are stored, or after `TX_WAIT_CYCLES`, so that it has no gaps.
    One that arrives at a full queue is dropped or ended as bad, and `rx_overflow` pulses.

    No reset touches a queue, whose two sides could then disagree. A reset only ends the frame under way.
    """

    def __init__(self, width: int, infiniband: bool) -> None:
        self._infiniband, user = infiniband, 1 + infiniband
        self._beat = beat_layout(width, user=user)
        tx, rx = (axi.stream_master(width, stallable=stallable, user=user) for stallable in (True, False))
        link = {"link_up": Out(1), "link_enable": In(1), "mac_link_up": In(1), "mac_link_enable": Out(1)}
        super().__init__(
            {
                **dict.fromkeys(("tx_clk", "tx_rst", "rx_clk", "rx_rst"), In(1)),
                **axi.pins("s_axis_tx", tx.flip()),
                **axi.pins("m_axis_rx", rx),
                **axi.pins("m_axis_mac_tx", tx),
                **axi.pins("s_axis_mac_rx", rx.flip()),
                "rx_overflow": Out(1),
                **(link if infiniband else {}),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for name, clock in {"core": ClockSignal(), "mac_tx": self.tx_clk, "mac_rx": self.rx_clk}.items():
            m.domains += (domain := ClockDomain(name, reset_less=True, local=True))
            m.d.comb += domain.clk.eq(clock)
        bits = self._beat.size
        m.submodules.tx = tx = AsyncFIFO(width=bits, depth=TX_BEATS, w_domain="core", r_domain="mac_tx")
        m.submodules.rx = rx = AsyncFIFO(width=bits, depth=RX_BEATS, w_domain="mac_rx", r_domain="core")
        self._take_from_port(m, tx)
        self._give_to_mac(m, tx)
        self._take_from_mac(m, rx)
        m.d.comb += rx.r_en.eq(1)
        m.d.core += [self._pins("m_axis_rx").eq(rx.r_data), self.m_axis_rx_tvalid.eq(rx.r_rdy)]
        if self._infiniband:
            m.submodules.up_cdc = FFSynchronizer(self.mac_link_up, self.link_up, o_domain="core")
            m.submodules.enable_cdc = FFSynchronizer(
                self.link_enable, self.mac_link_enable, o_domain="mac_tx"
            )
        return m

    def _pins(self, prefix: str) -> Value:
        return Cat(getattr(self, f"{prefix}_t{name}") for name in self._beat.members)

    def _write(self, m: Module, queue: AsyncFIFO, prefix: str, *, cut: Value) -> data.View:
        """Offers the beat on the pins or, if `cut`, ends the frame as bad."""
        beat = self._beat(queue.w_data)
        m.d.comb += beat.eq(self._pins(prefix))
        with m.If(cut):
            m.d.comb += [beat.keep.eq(-1), beat.last.eq(1), beat.user.eq(1)]
        return beat

    def _take_from_port(self, m: Module, queue: AsyncFIFO) -> None:
        within, orphaned, cut = Signal(name="port_within"), Signal(), Signal(name="port_cut")
        beat = self._write(m, queue, "s_axis_tx", cut=cut)
        m.d.comb += [
            cut.eq(within & (ResetSignal() | orphaned)),
            queue.w_en.eq(cut | self.s_axis_tx_tvalid & ~ResetSignal()),
            self.s_axis_tx_tready.eq(queue.w_rdy & ~cut),
        ]
        m.d.core += orphaned.eq(cut & ~queue.w_rdy)
        with m.If(queue.w_en & queue.w_rdy):
            m.d.core += within.eq(~beat.last)

        # Some MACs of this width do not pad. A short frame is a single beat, so it costs little here.
        if not self._infiniband and len(beat.keep) >= MIN_FRAME_BYTES:
            with m.If(~within):
                for byte in range(1, MIN_FRAME_BYTES):
                    given = Mux(self.s_axis_tx_tkeep[byte], self.s_axis_tx_tdata.word_select(byte, 8), 0)
                    m.d.comb += [beat.data.word_select(byte, 8).eq(given), beat.keep[byte].eq(1)]

    def _give_to_mac(self, m: Module, queue: AsyncFIFO) -> None:
        within, flushing = Signal(name="tx_within"), Signal(name="tx_flushing")
        waited, stocked = Signal(range(TX_WAIT_CYCLES + 1)), Signal()
        m.d.mac_tx += stocked.eq(queue.r_level >= TX_LEAD_BEATS)
        due, last = within | stocked | (waited == TX_WAIT_CYCLES), self._beat(queue.r_data).last
        discards = self.tx_rst | flushing
        m.d.comb += [
            self._pins("m_axis_mac_tx").eq(queue.r_data),
            self.m_axis_mac_tx_tvalid.eq(queue.r_rdy & due & ~discards),
            queue.r_en.eq(discards | due & self.m_axis_mac_tx_tready),
        ]
        m.d.mac_tx += flushing.eq(discards & within)
        with m.If(queue.r_rdy & queue.r_en):
            m.d.mac_tx += [within.eq(~last), flushing.eq(discards & ~last), waited.eq(0)]
        with m.Elif(queue.r_rdy & (waited != TX_WAIT_CYCLES)):
            m.d.mac_tx += waited.eq(waited + 1)

    def _take_from_mac(self, m: Module, queue: AsyncFIFO) -> None:
        within, dropping = Signal(name="rx_within"), Signal(name="rx_dropping")
        offered = self.s_axis_mac_rx_tvalid & ~self.rx_rst & ~dropping
        full = queue.w_level >= RX_BEATS - _RX_SPARE_BEATS
        cut = within & (self.rx_rst | offered & full)
        beat = self._write(m, queue, "s_axis_mac_rx", cut=cut)
        m.d.comb += queue.w_en.eq(cut | offered & ~full)
        m.d.mac_rx += self.rx_overflow.eq(offered & full)
        with m.If(queue.w_en):
            m.d.mac_rx += within.eq(~beat.last)
        with m.If(self.rx_rst | self.s_axis_mac_rx_tvalid & self.s_axis_mac_rx_tlast):
            m.d.mac_rx += dropping.eq(0)
        with m.Elif(offered & full):
            m.d.mac_rx += dropping.eq(1)
