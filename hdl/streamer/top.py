"""The streamer: joins its blocks, and nothing else.

frames > cutter > poster > memory > HCA > link out
link in > HCA > memory > ledger
link in > catcher > clerk > doorman > driver > HCA
"""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect

from verbena.hdl.hca import Hca
from verbena.hdl.host import axi
from verbena.hdl.links import link_pins
from verbena.hdl.records import struct
from verbena.hdl.stream.beats import beat_layout, delayed
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import channel, copy, feed, fire
from verbena.hdl.stream.slices import decoupled, staged
from verbena.hdl.streamer.catcher import Catcher
from verbena.hdl.streamer.clerk import Clerk
from verbena.hdl.streamer.cutter import Cutter
from verbena.hdl.streamer.doorman import Doorman
from verbena.hdl.streamer.driver import Driver
from verbena.hdl.streamer.layouts import COUNTER_BITS, message
from verbena.hdl.streamer.ledger import Ledger
from verbena.hdl.streamer.memory import Memory
from verbena.hdl.streamer.poster import Poster
from verbena.hdl.streamer.script import Writes
from verbena.models.spec.streamer import COUNTERS, StreamerParameters


class Streamer(wiring.Component):
    """Takes frames at `s_axis` to the server that has connected. One clock, with a synchronous reset.

    `mac`, `ip` and `peer_ip` must not change while it is `connected`. `settings` are written to the HCA
    for each session, which is how DCQCN gets its numbers.
    """

    def __init__(self, params: StreamerParameters, settings: Writes = ()) -> None:
        self._params, self._settings = params, settings
        frames = axi.pins("s_axis", axi.stream_master(params.width, stallable=True).flip())
        del frames["s_axis_tuser"]
        super().__init__(
            {
                **frames,
                **link_pins(params.hca),
                "mac": In(48),
                "ip": In(32),
                "peer_ip": In(32),
                "push_back": In(1),
                "connected": Out(1),
                **dict.fromkeys(COUNTERS, Out(COUNTER_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, the = self._params, m.submodules
        the.cutter, the.poster, the.ledger = Cutter(params), Poster(params), Ledger(params)
        the.waiting = Fifo(struct(message(params)), params.messages)
        the.memory, the.driver, the.hca = Memory(params), Driver(params, self._settings), Hca(params.hca)
        the.catcher, the.clerk, the.doorman = Catcher(params), Clerk(params), Doorman(params)
        self._carry(m, the)
        self._host(m, the)
        self._answer(m, the)
        self._link(m, the)
        return m

    def _carry(self, m: Module, the: Any) -> None:
        cutter, poster, ledger, memory = the.cutter, the.poster, the.ledger, the.memory
        m.d.comb += [cutter.i.valid.eq(self.s_axis_tvalid), self.s_axis_tready.eq(cutter.i.ready)]
        m.d.comb += copy(cutter.i.p, data=self.s_axis_tdata, keep=self.s_axis_tkeep, last=self.s_axis_tlast)
        m.d.sync += cutter.push_back.eq(self.push_back)
        connect(m, cutter.store, memory.store)
        feed(m, cutter.o, the.waiting.i)
        feed(m, staged(m, "oldest", the.waiting.o, 1), poster.i)
        feed(m, poster.o, memory.post, slot=poster.posted)
        feed(m, poster.o, ledger.i)
        feed(m, memory.completion, ledger.completion)
        connect(m, memory.consumed, poster.consumed)
        m.d.comb += [
            ledger.stored.eq(cutter.o.valid),
            cutter.tail.eq(ledger.tail),
            cutter.unsettled.eq(ledger.unsettled),
            poster.answered.eq(ledger.answered),
        ]

    def _host(self, m: Module, the: Any) -> None:
        driver, poster, ledger = the.driver, the.poster, the.ledger
        axi.attach(m, the.hca, "s_axil", driver.bus)
        axi.attach(m, the.hca, "m_axi", the.memory.reads)
        axi.attach(m, the.hca, "m_axi", the.memory.writes)
        feed(m, the.memory.completion, driver.completion)
        m.d.comb += [
            *(part.terms.eq(driver.terms) for part in (the.cutter, poster, the.memory)),
            *(part.open.eq(driver.open) for part in (the.cutter, poster, the.doorman)),
            *(part.flushing.eq(driver.flushing) for part in (poster, ledger)),
            poster.restart.eq(driver.restart),
            driver.posted.eq(poster.posted),
            driver.settled.eq(delayed(m, (ledger.unsettled == 0) & ~poster.asking, 1, name="settled")),
            self.connected.eq(driver.open),
        ]

    def _answer(self, m: Module, the: Any) -> None:
        catcher, clerk, doorman, driver = the.catcher, the.clerk, the.doorman, the.driver
        connect(m, catcher.store, clerk.store)
        connect(m, catcher.o, clerk.i)
        connect(m, clerk.call, doorman.call)
        connect(m, doorman.order, driver.order)
        counts = {name: getattr(the.cutter, name) for name in ("frames", "dropped")}
        counts |= {name: getattr(the.ledger, name) for name in ("delivered", "lost")}
        m.d.comb += [
            catcher.ip.eq(self.ip),
            *copy(clerk.own, mac=self.mac, ip=self.ip),
            driver.own.eq(clerk.own),
            driver.call.eq(clerk.call.p),
            clerk.reply.eq(doorman.reply),
            doorman.peer_ip.eq(self.peer_ip),
            doorman.failure.eq(driver.failure),
            *copy(doorman.counts, **counts),
            *(getattr(self, name).eq(count) for name, count in counts.items()),
        ]

    def _link(self, m: Module, the: Any) -> None:
        """Both hear every frame. An answer goes out between two of the HCA's frames."""
        hca, answers = the.hca, the.clerk.o
        axi.attach_stream(m, self, "s_axis_rx", the.catcher.i, inward=True)
        for name in ("valid", "data", "keep", "last", "user"):
            m.d.comb += getattr(hca, f"s_axis_rx_t{name}").eq(getattr(self, f"s_axis_rx_t{name}"))

        layout = beat_layout(self._params.width, bad=1)
        packets, both = channel("packets", layout), channel("both", layout)
        axi.attach_stream(m, hca, "m_axis_tx", packets, inward=True)
        inside, was_answering, answering = Signal(), Signal(), Signal()
        m.d.comb += answering.eq(Mux(inside, was_answering, answers.valid))
        m.d.comb += hca.m_axis_tx_tready.eq(packets.ready)
        for source, chosen in ((packets, ~answering), (answers, answering)):
            with m.If(chosen):
                feed(m, source, both)
        with m.If(fire(both)):
            m.d.sync += [inside.eq(~both.p.last), was_answering.eq(answering)]
        axi.attach_stream(m, self, "m_axis_tx", decoupled(m, "leaving", both, 1), inward=False)
