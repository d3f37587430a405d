"""Checks each access against its memory region and cuts it into AXI bursts."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.contexts import Fault
from verbena.hdl.descriptors import ACCESS, INVALIDATE, PIECE
from verbena.hdl.host import axi
from verbena.hdl.records import flow, struct
from verbena.hdl.stream.flow import advance, channel, copy, fire
from verbena.hdl.stream.table import look_up, reader
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import REGION
from verbena.models.spec.rings import PAGE_ENTRY_BYTES, PAGE_LINE_BYTES, PAGE_SHIFTS

SMALL_PAGE, HUGE_PAGE = PAGE_SHIFTS
SIZE_BITS = REGION["length"].width
LINE_BITS = 64 - exact_log2(PAGE_LINE_BYTES)
ENTRY_BITS = exact_log2(PAGE_LINE_BYTES // PAGE_ENTRY_BYTES)

UNTRANSLATED = {
    **{name: shape for name, shape in PIECE.items() if name != "address"},
    "line": LINE_BITS,  # the bus address of the page list's line
    "entry": ENTRY_BITS,
    "huge": 1,
    "within": HUGE_PAGE,  # the virtual address's low bits
    "barrier": 1,
}


VALIDITY = {"valid": 1}
"""A table apart from the rest, since invalidations write it too."""


def region_table(params: Parameters) -> dict[str, Any]:
    return {
        "key_high": 32 - exact_log2(params.regions),
        "pd": 16,
        "access": ACCESS["needs"],
        "huge": 1,
        "start": 64,
        "size": SIZE_BITS,
        "page_list": LINE_BITS,
    }


def region_port(params: Parameters) -> wiring.Signature:
    return reader(params.regions, struct(VALIDITY, region_table(params)))


class RegionCheck(wiring.Component):
    """Takes an access every other cycle, and yields its first piece five cycles later, with its `tag`.

    An access that fails the check, or has a fault already, or moves no bytes, yields one empty piece.
    """

    def __init__(self, params: Parameters, tag: Mapping[str, Any]) -> None:
        self._params, self._tag = params, tag
        super().__init__(
            {
                "i": In(flow(ACCESS, tag)),
                "o": Out(flow(UNTRANSLATED, tag)),
                "region": Out(region_port(params)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        region, o = self.region.data, self.o
        held = look_up(m, "held", self.i, self.region, key="key")
        access = held.p
        common = {
            **self._tag,
            **{name: ACCESS[name] for name in ("length", "fault", "barrier", "continues", "more")},
            "huge": 1,
            "page_list": LINE_BITS,
            "position": SIZE_BITS + 1,  # from the start of the region's first page
        }

        # Compare.
        compared = channel("compared", struct(common, allowed=1, keyed=1, offset=65, span=32, size=SIZE_BITS))
        with advance(m, held, compared):
            start = region.start
            first_page = Cat(
                Const(0, SMALL_PAGE), Mux(region.huge, 0, start[SMALL_PAGE:HUGE_PAGE]), start[HUGE_PAGE:]
            )
            m.d.sync += copy(
                compared.p,
                access,
                region,
                allowed=region.valid
                & (region.key_high == access.key[len(self.region.slot) :])
                & (region.pd == access.pd)
                & ~(access.needs & ~region.access).any(),
                keyed=(access.needs & INVALIDATE).any(),
                offset=access.address - start,
                position=access.address - first_page,
            )

        # Judge, then cut at every boundary that a burst may not cross.
        c = compared.p
        inside = ~c.offset[SIZE_BITS:].any() & (c.offset[:SIZE_BITS] + c.span <= c.size)
        cutting = channel("cutting", struct(common, first=1, denied=1))
        p = cutting.p
        boundary = min(axi.BOUNDARY_BYTES, axi.MAX_BURST_BEATS * self._params.beat_bytes)
        low = exact_log2(boundary)
        room = Signal(range(boundary + 1))
        idle, last = Signal(), Signal()
        m.d.comb += [
            room.eq(boundary - p.position[:low]),
            idle.eq(p.denied | (p.fault != Fault.NONE)),
            last.eq(idle | (p.position[:low] + p.length <= boundary)),
            compared.ready.eq(~cutting.valid),
        ]
        with m.If(~cutting.valid):
            m.d.sync += cutting.valid.eq(compared.valid)
            m.d.sync += copy(
                p,
                c,
                first=~c.continues,
                denied=Mux(c.span.any(), ~(c.allowed & inside), c.keyed & ~c.allowed),
            )
        with m.Elif(fire(cutting)):
            m.d.sync += [
                cutting.valid.eq(~last),
                p.first.eq(0),
                p.length.eq(p.length - room),
                p.position.eq(Cat(Const(0, low), p.position[low:] + 1)),
            ]

        # Find the page's entry.
        with advance(m, cutting, o):
            page = Mux(p.huge, p.position[HUGE_PAGE:], p.position[SMALL_PAGE:])
            m.d.sync += copy(
                o.p,
                p,
                line=p.page_list + page[ENTRY_BITS:],
                entry=page[:ENTRY_BITS],
                within=p.position[:HUGE_PAGE],
                length=Mux(idle, 0, Mux(last, p.length, room)),
                last=last & ~p.more,
            )
            with m.If(p.denied & (p.fault == Fault.NONE)):
                m.d.sync += o.p.fault.eq(Fault.KEY)
        return m
