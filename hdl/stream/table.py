"""Tables in block RAM, each written by one stage and read by any.

A reader names the fields that it wants, from whichever tables, and gets a copy of just those.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.stream.flow import advance, channel, copy, fields_of, fire
from verbena.hdl.stream.ram import ram


def reader(entries: int, layout: data.Layout) -> wiring.Signature:
    """`data` is the entry that `slot` named in the cycle before."""
    return wiring.Signature({"slot": Out(range(entries)), "data": In(layout)})


def writer(entries: int, layout: data.Layout) -> wiring.Signature:
    return wiring.Signature({"en": Out(1), "slot": Out(range(entries)), "data": Out(layout)})


class Tables(wiring.Component):
    """The memories between some writers and readers of the same entries. No two writers share a field.

    The fields of `absent` writers read as 0.
    """

    def __init__(
        self, writers: Mapping[str, Any], readers: Mapping[str, Any], absent: Sequence[Any] = ()
    ) -> None:
        self._writers, self._readers = writers, readers
        written = [name for port in (*writers.values(), *absent) for name in fields_of(port.data.shape())]
        for label, port in readers.items():
            for name in fields_of(port.data.shape()):
                if written.count(name) != 1:
                    raise ValueError(f"{label} reads {name}, which {written.count(name)} tables hold")
        super().__init__({})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for table, source in self._writers.items():
            held = fields_of(source.data.shape())
            for label, sink in self._readers.items():
                names = [name for name in fields_of(sink.data.shape()) if name in held]
                word = Cat(source.data[name] for name in names)
                if not len(word):
                    continue
                write, read = ram(m, f"{table}_for_{label}", len(word), 1 << len(source.slot))
                m.d.comb += [
                    write.en.eq(source.en),
                    write.addr.eq(source.slot),
                    write.data.eq(word),
                    read.addr.eq(sink.slot),
                    Cat(sink.data[name] for name in names).eq(read.data),
                ]
        return m


def copy_of(m: Module, name: str, source: Any, slot: Value, *, registered: bool = True) -> data.View:
    """Adds a memory that takes the writes of a `writer`. Returns its entry at `slot`."""
    write, entry = ram(m, name, source.data.shape(), 1 << len(source.slot), registered=registered)
    m.d.comb += [write.en.eq(source.en), write.addr.eq(source.slot), write.data.eq(source.data)]
    m.d.comb += entry.addr.eq(slot)
    return entry.data


def look_up(m: Module, name: str, i: stream.Interface, port: Any, *, key: str = "slot") -> stream.Interface:
    """A register stage beside which `port.data` holds its item's entry, read anew every cycle."""
    held = channel(name, i.p.shape())
    with advance(m, i, held):
        m.d.sync += held.p.eq(i.p)
    m.d.comb += port.slot.eq(Mux(i.ready, i.p[key], held.p[key]))
    return held


class Visit:
    """The frame of a stage that reads, changes and writes back one entry for each event.

    The stage is a state machine that finds its event in `event` and the entry in `entry`, changes its own
    fields there, and ends with `m.next = "LOAD"`. That state writes them back while it takes the next event,
    whose entry was read meanwhile. If that is the same entry the register simply keeps the stage's own
    fields, which is all the forwarding needed. An event costs the stage's own states and one cycle more.
    """

    def __init__(self, m: Module, events: stream.Interface, context: Any, update: Any) -> None:
        self._m, self._context, self._update = m, context, update
        self.waiting = look_up(m, "waiting", events, context)
        """The next event."""
        self.event = Signal(events.p.shape(), name="event")
        self.entry = Signal(context.data.shape(), name="entry")
        self.own = list(fields_of(update.data.shape()))
        m.d.comb += [update.slot.eq(self.event.slot), *copy(update.data, self.entry)]

    def states(self, first: str, *, when: Any = 1, **by_source: Any) -> None:
        """Call this first inside the FSM. It takes an event only `when` that holds.

        An event starts in state `first`, or in the state named for its source.
        """
        m, waiting, event, entry = self._m, self.waiting, self.event, self.entry
        loaded = Signal()
        with m.State("CLEAR"):
            m.d.comb += self._update.en.eq(1)
            m.d.sync += event.slot.eq(event.slot + 1)
            with m.If(event.slot.all()):
                m.next = "LOAD"
        with m.State("LOAD"):
            m.d.comb += [self._update.en.eq(loaded), waiting.ready.eq(when)]
            m.d.sync += loaded.eq(fire(waiting))
            with m.If(fire(waiting)):
                m.d.sync += event.eq(waiting.p)
                for name in fields_of(entry.shape()):
                    if name not in self.own:
                        m.d.sync += entry[name].eq(self._context.data[name])
                with m.If(waiting.p.slot != event.slot):
                    m.d.sync += [entry[name].eq(self._context.data[name]) for name in self.own]
                m.next = first
                for state, source in by_source.items():
                    with m.If(waiting.p.source == source):
                        m.next = state

    def older_than(self, cycles: int) -> Value:
        """Whether the other tables' fields in `entry` were read more than so many cycles ago."""
        age = Signal(range(cycles + 1), name="entry_age")
        self._m.d.sync += age.eq(Mux(fire(self.waiting), 0, age + (age != cycles)))
        return age == cycles

    def clear(self, *, keep: tuple[str, ...] = ()) -> None:
        self._m.d.sync += [Value.cast(self.entry[name]).eq(0) for name in self.own if name not in keep]

    @contextmanager
    def step(self, state: str, then: str, *, when: Any = 1) -> Iterator[None]:
        """A state that waits for `when`, then does its body and, by default, goes on to `then`."""
        m = self._m
        with m.State(state), m.If(when):
            m.next = then
            yield
