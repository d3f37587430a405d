"""The AXI4-Lite slave: decodes the register map."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from verbena.hdl.contexts import CONTEXT_BITS
from verbena.hdl.descriptors import EVENT
from verbena.hdl.host import axi
from verbena.hdl.host.completions import CQ_DOORBELL, Arm
from verbena.hdl.host.doorbells import QP_DOORBELL
from verbena.hdl.records import assemble, flow, layout_of, pulses, struct
from verbena.hdl.stream.flow import address, outbox, post
from verbena.models.spec import registers as regs
from verbena.models.spec.presets import FEATURES, Parameters
from verbena.models.spec.registers import Register
from verbena.models.spec.rings import INDEX_BITS

SETTINGS = [register for register in regs.REGISTERS if register.access == "rw"]
PAGE_BITS = exact_log2(regs.DOORBELL_PAGE_BYTES // 4)


def _decode(word: Value, register: Register) -> tuple[Value, Value]:
    """Whether a word address is one of the register's, and which."""
    if register in regs.DOORBELLS:
        word = Cat(word[:PAGE_BITS], Const(0, CONTEXT_BITS), word[PAGE_BITS + CONTEXT_BITS :])
    bits = ceil_log2(register.count)
    which = word[:bits]
    selected = word[bits:] == register.offset >> (bits + 2)
    return selected if register.count == 1 << bits else selected & (which < register.count), which


class Registers(wiring.Component):
    """Takes a write every other cycle, and answers a read in three.

    A doorbell waits for nothing outside the HCA, so a posted write never holds up a read's completion.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        super().__init__(
            {
                "bus": In(axi.lite_master()),
                "settings": Out(struct({r.name.lower(): layout_of(r.record) for r in SETTINGS})),
                "mailbox": Out(32 * regs.MAILBOX_WORDS),
                "command": Out(pulses(command=8)),
                "status": In(layout_of(regs.STATUS.record)),
                "events": In(flow(EVENT)),
                "counters": In(32).array(regs.COUNTER.count),
                "qp_doorbell": Out(flow(QP_DOORBELL)),
                "cq_doorbell": Out(flow(CQ_DOORBELL)),
                "srq_doorbell": Out(flow(number=16, index=INDEX_BITS, page=CONTEXT_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        tick = round(regs.TICK_NS * self._params.clock_mhz / 1000)
        stored = {
            r.name: Signal(32, name=r.name.lower(), init=tick if r is regs.TICK else 0) for r in SETTINGS
        }
        m.d.comb += [self.settings[name.lower()].eq(value) for name, value in stored.items()]
        self._write(m, stored)
        self._read(m, stored)
        return m

    def _write(self, m: Module, stored: dict[str, Signal]) -> None:
        bus, qp, cq, srq = self.bus, self.qp_doorbell, self.cq_doorbell, self.srq_doorbell
        word, value, whole = Signal(regs.ADDRESS_BITS - 2), Signal(32), Signal()
        has_address, has_value, writing = Signal(), Signal(), Signal()
        m.d.comb += [bus.awready.eq(~has_address), bus.wready.eq(~has_value)]
        with m.If(~has_address):
            m.d.sync += [has_address.eq(bus.awvalid), word.eq(bus.awaddr[2:])]
        with m.If(~has_value):
            m.d.sync += [has_value.eq(bus.wvalid), value.eq(bus.wdata), whole.eq(bus.wstrb.all())]
        with m.If(bus.bready):
            m.d.sync += bus.bvalid.eq(0)
        with m.If(has_address & has_value & ~bus.bvalid & ~qp.valid & ~cq.valid & ~srq.valid):
            m.d.comb += writing.eq(whole)
            m.d.sync += [
                has_address.eq(0),
                has_value.eq(0),
                bus.bvalid.eq(1),
                bus.bresp.eq(~whole * axi.SLVERR),
            ]

        def written(register: Register) -> Value:
            return writing & _decode(word, register)[0]

        for register in SETTINGS:
            with m.If(written(register)):
                m.d.sync += stored[register.name].eq(value & sum(f.mask << f.offset for f in register.record))
        idle = ~self.status.busy
        m.d.comb += [self.command.valid.eq(written(regs.COMMAND) & idle), self.command.p.command.eq(value)]
        for n in range(regs.MAILBOX_WORDS):
            with m.If(written(regs.MAILBOX) & idle & (_decode(word, regs.MAILBOX)[1] == n)):
                m.d.sync += self.mailbox.word_select(n, 32).eq(value)

        outbox(m, qp, cq, srq)
        page = word[PAGE_BITS:][:CONTEXT_BITS]
        ring = layout_of(regs.SEND_DOORBELL.record)(value)
        receive, qpn_high = _decode(word, regs.RECV_DOORBELL)
        address(m, qp, ring, qpn=Cat(ring.qpn_low, qpn_high), receive=receive, page=page)
        consumed, posted = (layout_of(each.record)(value) for each in (regs.CQ_DOORBELL, regs.SRQ_DOORBELL))
        every, solicited = (_decode(word, each)[0] for each in (regs.CQ_ARM, regs.CQ_ARM_SOLICITED))
        arm = Mux(every, Arm.ALL, Mux(solicited, Arm.SOLICITED, Arm.NONE))
        address(m, cq, consumed, number=consumed.cqn, page=page, arm=arm)
        address(m, srq, posted, number=posted.srqn, page=page)
        with m.If(written(regs.SEND_DOORBELL) | written(regs.RECV_DOORBELL)):
            post(m, qp)
        with m.If(written(regs.CQ_DOORBELL) | writing & (every | solicited)):
            post(m, cq)
        with m.If(written(regs.SRQ_DOORBELL)):
            post(m, srq)

    def _read(self, m: Module, stored: dict[str, Signal]) -> None:
        bus, params, events = self.bus, self._params, self.events

        def logs(*names: str) -> dict[str, int]:
            return {f"{name}_log": exact_log2(getattr(params, name)) for name in names}

        build = logs("qps", "cqs", "regions", "width")
        features = logs("srqs", "gids", "handles", "attachments") | {
            name: getattr(params, name) for name in FEATURES
        }
        event = assemble(regs.EVENT.record, **{name: events.p[name] for name in EVENT}, valid=1)
        values = {
            **stored,
            regs.ID.name: regs.MAGIC,
            regs.BUILD.name: regs.BUILD.record.encode(version=regs.MAP_VERSION, lanes=params.lanes, **build),
            regs.FEATURE.name: regs.FEATURE.record.encode(**features),
            regs.STATUS.name: self.status,
            regs.EVENT.name: event & events.valid.replicate(32),
        }
        word, counter = Signal(regs.ADDRESS_BITS - 2), Signal(32)
        is_counter, which = _decode(word, regs.COUNTER)
        m.d.sync += counter.eq(Array(self.counters)[which])
        with m.FSM(name="read"):
            with m.State("IDLE"):
                m.d.comb += bus.arready.eq(1)
                m.d.sync += word.eq(bus.araddr[2:])
                with m.If(bus.arvalid):
                    m.next = "SELECT"
            with m.State("SELECT"):
                m.next = "READ"
            with m.State("READ"):
                m.d.sync += bus.rdata.eq(counter & is_counter.replicate(32))
                for register in regs.REGISTERS:
                    if register.name in values:
                        with m.If(_decode(word, register)[0]):
                            m.d.sync += bus.rdata.eq(values[register.name])
                m.d.comb += events.ready.eq(_decode(word, regs.EVENT)[0])
                m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += bus.rvalid.eq(1)
                with m.If(bus.rready):
                    m.next = "IDLE"
