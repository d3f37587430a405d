"""Stands in for the HCA's driver."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.host import axi
from verbena.hdl.records import flow, layout_of, pulses, struct
from verbena.hdl.stream.flow import channel, copy, load
from verbena.hdl.streamer import script
from verbena.hdl.streamer.layouts import CALL, OWN, TERMS
from verbena.models.spec import registers
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.register import ADDRESS_BITS
from verbena.models.spec.rings import INDEX_BITS, MAX_RING_LOG
from verbena.models.spec.streamer import QPN, Mode, StreamerParameters


class Driver(wiring.Component):
    """Ends and starts sessions, and rings the doorbells while one is `open`.

    An `order` ends any session and, if it `starts` one, does so on the terms of `call`. It is taken when
    that is done. A completion in error ends the session too.
    """

    def __init__(self, params: StreamerParameters, settings: script.Writes) -> None:
        self._params, self._settings = params, settings
        super().__init__(
            {
                "bus": Out(axi.lite_master()),
                "order": In(flow(starts=1)),
                "call": In(CALL),
                "own": In(OWN),
                "posted": In(INDEX_BITS),
                "completion": In(pulses(status=8)),
                "settled": In(1),
                "terms": Out(TERMS),
                "open": Out(1),
                "flushing": Out(1),
                "restart": Out(1),
                "failure": Out(8),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        order, completion, request = self.order, self.completion, self.call.request
        stop = [*script.stopping()]
        steps = [*stop, *script.starting(self._params, self._settings, self.own, self.call)]
        access = channel("access", struct(address=ADDRESS_BITS, value=32, polls=1))
        self._carry_out(m, access)

        completed, rung, returned = (
            Signal(INDEX_BITS, name=name) for name in ("completed", "rung", "returned")
        )
        m.d.sync += completed.eq(completed + completion.valid)
        with m.If(self.open & completion.valid & (completion.p.status != WcStatus.SUCCESS)):
            m.d.sync += [self.open.eq(0), self.failure.eq(completion.p.status)]

        number, ordered = Signal(range(len(steps) + 1)), Signal()
        with m.FSM():
            with m.State("CLOSED"), m.If(order.valid):
                m.next = "STOP"
            with m.State("STOP"):
                m.d.sync += [number.eq(0), ordered.eq(order.valid), self.open.eq(0)]
                m.next = "AWAIT"
            with m.State("AWAIT"):
                load(m, access, address=registers.STATUS.offset, polls=1)
                m.d.sync += access.valid.eq(~access.ready)
                with m.If(access.ready):
                    m.next = "CHOOSE"
            with m.State("CHOOSE"):
                with m.If(number == len(stop)):
                    m.next = "FLUSH"
                with m.Elif(number == len(steps)):
                    m.d.comb += order.ready.eq(1)
                    m.d.sync += self.open.eq(1)
                    m.next = "OPEN"
                with m.Else():
                    m.next = "STEP"
            with m.State("STEP"):
                with m.Switch(number):
                    for n, step in enumerate(steps):
                        with m.Case(n):
                            load(m, access, **step._asdict())
                m.d.sync += access.valid.eq(~access.ready)
                with m.If(access.ready):
                    m.d.sync += number.eq(number + 1)
                    m.next = "AWAIT"
            with m.State("FLUSH"):
                m.d.sync += self.flushing.eq(~self.settled)
                with m.If(self.settled & ordered & order.p.starts):
                    m.next = "RESTART"
                with m.Elif(self.settled):
                    m.d.comb += order.ready.eq(ordered)
                    m.next = "CLOSED"
            with m.State("RESTART"):
                m.d.comb += self.restart.eq(1)
                m.d.sync += copy(self.terms, request, sends=request.mode[0] == Mode.SEND)
                m.d.sync += [completed.eq(0), rung.eq(0), returned.eq(0)]
                m.next = "STEP"
            with m.State("OPEN"):
                # The CQ is half as long as its index counts, so returning it by quarters is in good time.
                returns = completed[MAX_RING_LOG - 2] != returned[MAX_RING_LOG - 2]
                doorbells = (
                    script.write(registers.CQ_DOORBELL, index=completed),
                    script.write(registers.SEND_DOORBELL, qpn_low=QPN, index=self.posted),
                )
                address, value = (Mux(returns, *pair) for pair in zip(*doorbells, strict=True))
                load(m, access, address=address, value=value)
                with m.If(~self.open | order.valid):
                    with m.If(self.open):
                        m.d.sync += self.failure.eq(WcStatus.SUCCESS)
                    m.next = "STOP"
                with m.Elif(returns | (rung != self.posted)):
                    m.d.sync += access.valid.eq(1)
                    with m.If(returns):
                        m.d.sync += returned.eq(completed)
                    with m.Else():
                        m.d.sync += rung.eq(self.posted)
                    m.next = "RING"
            with m.State("RING"), m.If(access.ready):
                m.d.sync += access.valid.eq(0)
                m.next = "OPEN"
        return m

    def _carry_out(self, m: Module, access: stream.Interface) -> None:
        """Takes a write once it is answered. One that `polls` reads STATUS until no command is running."""
        bus, begun, it = self.bus, Signal(), access.p
        m.d.comb += [
            bus.awaddr.eq(it.address),
            bus.wdata.eq(it.value),
            bus.wstrb.eq(0b1111),
            bus.bready.eq(1),
        ]
        m.d.comb += [bus.araddr.eq(it.address), bus.rready.eq(1)]
        m.d.comb += access.ready.eq(
            bus.bvalid | bus.rvalid & ~layout_of(registers.STATUS.record)(bus.rdata).busy
        )
        m.d.sync += begun.eq(access.valid & ~bus.bvalid & ~bus.rvalid)
        for valid, ready, wanted in (
            (bus.awvalid, bus.awready, ~it.polls),
            (bus.wvalid, bus.wready, ~it.polls),
            (bus.arvalid, bus.arready, it.polls),
        ):
            m.d.sync += valid.eq(valid & ~ready | access.valid & ~begun & wanted)
