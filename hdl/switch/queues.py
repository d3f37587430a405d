"""An input's virtual output queues."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.records import pulses, struct
from verbena.hdl.stream.flow import copy, named
from verbena.hdl.stream.ram import ram
from verbena.hdl.switch.layouts import CoreShape, packet, queue


class OutputQueues(wiring.Component):
    """A linked list of packets for each lane of each output. Any one of them can hold the whole buffer.

    It takes a `push` in every cycle, and a `pop` in every other. `head` is the popped packet, in that cycle.
    Both show in `backlog` a cycle later.
    """

    def __init__(self, shape: CoreShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "push": In(pulses(queue(shape), packet(shape))),
                "pop": In(pulses(queue(shape))),
                "head": Out(struct(packet(shape))),
                "backlog": Out(data.ArrayLayout(shape.lanes, shape.ports)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, push, pop, entry = self._shape, self.push, self.pop, self.head.shape()
        pushed = named(m, "pushed", Cat(push.p.lane, push.p.port))
        popped = named(m, "popped", Cat(pop.p.lane, pop.p.port))
        numbers = shape.ports << len(push.p.lane)

        # A head is written by a push to an empty queue or after a pop, perhaps in one cycle. So each has a
        # memory of its own, and `advanced` says which holds a queue's.
        write_first, read_first = ram(m, "firsts", entry, numbers, registered=False)
        write_later, read_later = ram(m, "laters", entry, numbers, registered=False)
        write_next, read_next = ram(m, "nexts", entry, shape.pages)
        write_tail, read_tail = ram(m, "tails", range(shape.pages), numbers, registered=False)
        write_last, read_last = ram(m, "tails_for_pop", range(shape.pages), numbers, registered=False)
        occupied, advanced = Signal(numbers), Signal(numbers)

        empties = named(m, "empties", pop.valid & (self.head.page == read_last.data))
        joins = occupied.bit_select(pushed, 1) & ~(empties & (pushed == popped))
        m.d.comb += [
            *(port.addr.eq(popped) for port in (read_first, read_later, read_last)),
            self.head.eq(Mux(advanced.bit_select(popped, 1), read_later.data, read_first.data)),
            read_next.addr.eq(self.head.page),
            *(port.addr.eq(pushed) for port in (write_first, write_tail, write_last, read_tail)),
            *(port.en.eq(push.valid) for port in (write_tail, write_last)),
            *(port.data.eq(push.p.page) for port in (write_tail, write_last)),
            write_first.en.eq(push.valid & ~joins),
            *copy(write_first.data, push.p),
            write_next.en.eq(push.valid & occupied.bit_select(pushed, 1)),
            write_next.addr.eq(read_tail.data),
            *copy(write_next.data, push.p),
            write_later.data.eq(read_next.data),
        ]
        m.d.sync += [write_later.en.eq(pop.valid), write_later.addr.eq(popped)]

        for port in range(shape.ports):
            for lane in range(shape.lanes):
                number = port << len(push.p.lane) | lane
                enters, leaves = push.valid & (pushed == number), pop.valid & (popped == number)
                stays = occupied[number] & ~(leaves & empties)
                m.d.sync += [
                    occupied[number].eq(stays | enters),
                    advanced[number].eq(stays & (advanced[number] | leaves)),
                ]
                m.d.comb += self.backlog[port][lane].eq(occupied[number])
        return m
