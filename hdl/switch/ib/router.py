"""Finds the output and the VL of each packet that a port admits."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.link.addresses import is_multicast
from verbena.hdl.link.framing import read
from verbena.hdl.link.ib.port import buffers
from verbena.hdl.records import layout_of, struct
from verbena.hdl.stream.beats import delayed
from verbena.hdl.stream.flow import channel, copy, feed, gather, lowest, named, outbox, post
from verbena.hdl.stream.ram import ram
from verbena.hdl.stream.table import writer
from verbena.hdl.switch.ib.shapes import core_shape, port_shape
from verbena.hdl.switch.input import sorter
from verbena.hdl.switch.layouts import packet
from verbena.models.spec.headers import LRH
from verbena.models.spec.port import FIRST_MULTICAST_LID, PERMISSIVE_LID
from verbena.models.spec.switch import MAX_PORTS, SwitchParameters

PORT_BITS = MAX_PORTS.bit_length()


def note(params: SwitchParameters) -> data.StructLayout:
    """What is kept with a packet: the lane that it came on, and the outputs that have yet to get a copy."""
    return struct(lane=range(params.lanes + 1), sl=4, outputs=params.ports + 1)


def table_ports(params: SwitchParameters) -> dict[str, wiring.Signature]:
    """A route is its port's number plus one, or 0."""
    return {
        "routes": writer(params.lids, struct(route=range(params.ports + 2))),
        "groups": writer(params.groups, struct(outputs=params.ports + 1)),
        "vls": writer(2 * (params.ports + 1), struct(vls=32)),
    }


class Router(wiring.Component):
    """Takes a packet a cycle, and queues it five cycles after its first beat or, if it must, its last.

    It has its own copy of each table. A multicast packet is stored once and queued for one output after
    another. `fast` has the outputs to which a packet may cut through, and `dest` is port 0's `tdest`.
    """

    def __init__(self, params: SwitchParameters, number: int) -> None:
        self._params, self._number = params, number
        super().__init__(
            {
                "link": In(buffers(port_shape(params, number))),
                "dest": In(PORT_BITS),
                "core": Out(sorter(core_shape(params), note(params))),
                **{name: In(port) for name, port in table_ports(params).items()},
                "top": In(16),
                "fast": In(params.ports + 1),
                "unroutable": Out(1),
                "unmapped": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        link, core = self.link, self.core
        feed(m, link.beats, core.beats)
        m.d.comb += [link.freed.valid.eq(core.freed.valid), link.freed.p.lane.eq(core.freed.p.note.lane)]

        layout = struct(packet(core_shape(self._params)), note=note(self._params))
        arrival, again, entry = (channel(name, layout) for name in ("arrival", "again", "entry"))
        self._look_up(m, arrival)
        outbox(m, again)
        with m.If(core.started.valid & core.started.p.keeps):
            post(m, again, core.started.p)
        m.d.comb += [again.ready.eq(~arrival.valid), core.hold.eq(again.valid)]
        m.d.sync += [
            entry.valid.eq(arrival.valid | again.valid),
            entry.p.eq(Mux(arrival.valid, arrival.p, again.p)),
        ]
        self._map(m, entry)
        return m

    def _table(self, m: Module, name: str, slot: Any, *, registered: bool = True) -> data.View:
        source = getattr(self, name)
        write, entry = ram(m, name, source.data.shape(), 1 << len(source.slot), registered=registered)
        m.d.comb += [write.en.eq(source.en), write.addr.eq(source.slot), write.data.eq(source.data)]
        m.d.comb += entry.addr.eq(slot)
        return entry.data

    def _look_up(self, m: Module, arrival: stream.Interface) -> None:
        """Two stages. A packet with nowhere to go, or that is dropped, has no `outputs`."""
        params, beats, ports = self._params, self.link.beats, range(self._params.ports + 1)
        lrh = layout_of(LRH)(named(m, "lrh", read(LRH, beats.p.data).as_value()))
        management = beats.p.lane == params.lanes
        route, group = self._table(m, "routes", lrh.dlid).route, self._table(m, "groups", lrh.dlid).outputs
        marks = Signal(struct(first=1, last=1, bad=1), name="marks")
        kind = Signal(struct(unicast=1, multicast=1, permissive=1, dest=PORT_BITS), name="kind")
        found = Signal.like(arrival.p, name="found")
        m.d.sync += [
            *copy(marks, first=beats.valid & beats.p.first, last=beats.valid & beats.p.last, bad=beats.p.bad),
            *copy(found, page=self.core.page, words=lrh.pkt_len),
            *copy(found.note, lane=beats.p.lane, sl=lrh.sl),
            *copy(
                kind,
                unicast=lrh.dlid.any() & (lrh.dlid < params.lids) & (lrh.dlid <= self.top),
                multicast=is_multicast(lrh.dlid)
                & (lrh.dlid < FIRST_MULTICAST_LID + params.groups)
                & ~management,
                permissive=(lrh.dlid == PERMISSIVE_LID) & management,
                dest=self.dest,
            ),
        ]

        routed, outputs, several = Signal.like(arrival.p, name="routed"), Signal(len(ports)), Signal()
        with m.If(kind.dest.any()):
            m.d.comb += outputs.eq(Cat(kind.dest == port for port in ports))
        with m.Else():
            by_route = Cat(route == port + 1 for port in ports)
            m.d.comb += outputs.eq(
                gather((kind.unicast, kind.multicast, kind.permissive), (by_route, group, 1))
            )
        with m.If(marks.first):
            m.d.sync += [routed.eq(found), routed.note.outputs.eq(outputs & ~(1 << self._number))]
            m.d.sync += several.eq(kind.multicast)
        marks = delayed(m, marks, 1, name="marks")

        # `fast` may change, and a packet must be queued exactly once.
        queued, wanted = Signal(), routed.note.outputs
        cuts = named(m, "cuts", marks.first & ~several & (wanted & self.fast).any())
        stored = named(m, "stored", marks.last & ~cuts & (marks.first | ~queued))
        with m.If(marks.first):
            m.d.sync += queued.eq(cuts)
        m.d.comb += [arrival.valid.eq(cuts | stored), arrival.p.eq(routed)]
        with m.If(stored & marks.bad):
            m.d.comb += arrival.p.note.outputs.eq(0)
        m.d.sync += self.unroutable.eq(stored & ~marks.bad & ~wanted.any())

    def _map(self, m: Module, entry: stream.Interface) -> None:
        """Two stages, which take the next of a packet's outputs and find its VL there."""
        params, push = self._params, self.core.push
        first = named(m, "first_output", lowest(entry.p.note.outputs))
        picked, valid = Signal.like(entry.p, name="picked"), Signal()
        port, nowhere = Signal.like(push.p.port), Signal()
        m.d.sync += [
            valid.eq(entry.valid),
            picked.eq(entry.p),
            picked.note.outputs.eq(entry.p.note.outputs & ~first),
            port.eq(gather(first, range(params.ports + 1))),
            nowhere.eq(~entry.p.note.outputs.any()),
        ]

        sl, management = picked.note.sl, picked.note.lane == params.lanes
        eight = self._table(m, "vls", Cat(sl[3], port), registered=False).vls
        vl = named(m, "vl", eight.word_select(sl[:3], 4))
        mapped = ~management & port.any()
        unmapped = mapped & (vl >= params.lanes)
        with m.If(nowhere | unmapped):
            m.d.sync += copy(push.p, port=self._number, lane=0)
        with m.Else():
            m.d.sync += copy(push.p, port=port, lane=Mux(management, params.lanes, Mux(mapped, vl, 0)))
        m.d.sync += [
            push.valid.eq(valid),
            *copy(push.p, picked, keeps=picked.note.outputs.any()),
            self.unmapped.eq(valid & unmapped),
        ]
