"""A stand-in with a switch's ports, which passes each beat from one port to the next. It can misbehave."""

from amaranth import Cat, Module, Signal
from amaranth.lib import fifo, wiring
from amaranth.lib.wiring import In, Out

from verbena.testbench.sim.engines.puppet import REGISTER_PORTS, ports, serve_registers

_KNOBS = {"gap": 8, "flip_tuser": 2, "disabled": 1}
ADDRESSES = {name: 4 * place for place, name in enumerate((*_KNOBS, "links"))}
_BEAT = {"tdata": 64, "tkeep": 8, "tlast": 1, "tuser": 2}
DELAY_CYCLES = 1


class Relay(wiring.Component):
    """Port 0 is a loop, with `tdest` as `tid`. The others are a ring. `gap` cycles follow each first beat."""

    def __init__(self, params):
        assert params.width == 64
        self._count, self._trained = params.ports, range(1, params.ports + 1) if params.infiniband else ()
        members = {**REGISTER_PORTS, "s_axis_rx0_tdest": In(5), "m_axis_tx0_tid": Out(5)}
        members |= {"irq": Out(1)} if params.infiniband else {}
        for n in range(params.ports + 1):
            members |= ports(f"s_axis_rx{n}", In, tvalid=1, **_BEAT)
            members |= ports(f"m_axis_tx{n}", Out, tvalid=1, **_BEAT) | {f"m_axis_tx{n}_tready": In(1)}
            members |= {f"link_up{n}": In(1), f"link_enable{n}": Out(1)} if n in self._trained else {}
        super().__init__(members)

    def elaborate(self, platform):
        m = Module()
        knobs = {name: Signal(width, name=name) for name, width in _KNOBS.items()}
        links = Signal(32)
        m.d.sync += links.eq(Cat(getattr(self, f"link_up{n}") for n in self._trained))
        for n in self._trained:
            m.d.comb += getattr(self, f"link_enable{n}").eq(~knobs["disabled"])
        for n in range(1, self._count + 1):
            self._pass_on(m, n, n % self._count + 1, knobs)
        self._pass_on(m, 0, 0, knobs)
        serve_registers(m, self, {ADDRESSES[name]: each for name, each in (knobs | {"links": links}).items()})
        return m

    def _pass_on(self, m, source, sink, knobs):
        def rx(name):
            return getattr(self, f"s_axis_rx{source}_{name}")

        def tx(name):
            return getattr(self, f"m_axis_tx{sink}_{name}")

        given = Cat(*map(rx, ("tdata", "tkeep", "tlast")), rx("tuser") ^ knobs["flip_tuser"])
        taken = Cat(*map(tx, _BEAT))
        if not source:
            given, taken = Cat(given, rx("tdest")), Cat(taken, tx("tid"))
        m.submodules[f"queue{source}"] = queue = fifo.SyncFIFO(width=len(given), depth=64)
        inside, rest = Signal(name=f"inside{source}"), Signal(8, name=f"rest{source}")
        m.d.comb += [
            queue.w_data.eq(given),
            queue.w_en.eq(rx("tvalid")),
            taken.eq(queue.r_data),
            tx("tvalid").eq(queue.r_rdy & (rest == 0)),
            queue.r_en.eq(tx("tvalid") & tx("tready")),
        ]
        m.d.sync += rest.eq(rest - (rest != 0))
        with m.If(queue.r_en):
            m.d.sync += inside.eq(~tx("tlast"))
            with m.If(~inside & ~tx("tlast")):
                m.d.sync += rest.eq(knobs["gap"])
