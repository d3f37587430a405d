"""A queue for each lane, in one memory."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.stream.flow import copy, fields_of, round_robin, select
from verbena.hdl.stream.ram import ram


def per_lane(name: str, lanes: int, shape: Any) -> Array:
    return Array(Signal(shape, name=f"{name}_{lane}") for lane in range(lanes))


class LaneQueues(wiring.Component):
    """Offers the items of the `eligible` lanes in turn, one a cycle, running ahead of the reader's verdicts.

    An item stays queued until the reader, some stages later, names it in `judged` and asserts `pop`. With
    `put_back` instead it is offered again, and until then the items read after it are not `current` and
    must be ignored. So a lane that cannot move keeps its order and holds up no other.

    The writer makes sure of room. An item goes in at `position`, and is offered two cycles later.
    """

    def __init__(self, layout: data.StructLayout, lanes: int, depth: int) -> None:
        self._layout, self._lanes, self._bits = layout, lanes, exact_log2(depth)
        place = {"lane": range(lanes), "position": self._bits + 1}
        super().__init__(
            {
                "i": In(
                    stream.Signature(
                        data.StructLayout({**fields_of(layout), "lane": range(lanes)}), always_ready=True
                    )
                ),
                "o": Out(stream.Signature(data.StructLayout({**fields_of(layout), **place}))),
                "position": Out(self._bits + 1),
                "eligible": In(lanes),
                "judged": In(data.StructLayout(place)),
                "current": Out(1),
                "pop": In(1),
                "put_back": In(1),
                "occupied": Out(lanes),
                "several": Out(lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, bits, i, o, judged = self._lanes, self._bits, self.i, self.o, self.judged
        write, read = ram(m, "ram", self._layout, lanes << bits)
        tail, head, ahead = (per_lane(name, lanes, bits + 1) for name in ("tail", "head", "ahead"))

        m.d.comb += [
            write.en.eq(i.valid),
            self.position.eq(tail[i.p.lane]),
            write.addr.eq(Cat(self.position[:bits], i.p.lane)),
            *copy(write.data, i.p),
        ]

        unread = Cat(ahead[lane] != tail[lane] for lane in range(lanes)) & self.eligible
        free = ~o.valid | o.ready
        grant = round_robin(m, "lane", unread, free & unread.any())
        chosen, position = select(grant, range(lanes)), select(grant, list(ahead))
        m.d.comb += [read.en.eq(free), read.addr.eq(Cat(position[:bits], chosen))]
        offered = Signal(judged.shape())
        with m.If(free):
            m.d.sync += [o.valid.eq(unread.any()), *copy(offered, lane=chosen, position=position)]
        m.d.comb += copy(o.p, read.data, offered)

        # The verdicts take a cycle to land, which is within the two that any reader needs for an item.
        popped, returned = Signal(lanes), Signal(lanes)
        m.d.comb += self.current.eq(judged.position == Value.cast(head[judged.lane]))
        for lane in range(lanes):
            m.d.sync += [
                popped[lane].eq(self.pop & (judged.lane == lane)),
                returned[lane].eq(self.put_back & (judged.lane == lane)),
                head[lane].eq(head[lane] + popped[lane]),
                tail[lane].eq(tail[lane] + (i.valid & (i.p.lane == lane))),
            ]
            with m.If(returned[lane]):
                m.d.sync += ahead[lane].eq(head[lane])
            with m.Elif(free & grant[lane]):
                m.d.sync += ahead[lane].eq(ahead[lane] + 1)
            level = (tail[lane] - head[lane])[: bits + 1]
            m.d.sync += [self.occupied[lane].eq(level.any()), self.several[lane].eq(level[1:].any())]
        return m
