"""The shared tables as Amaranth layouts."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Cat, Const, Value
from amaranth.lib import data, stream

from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.record import Record
from verbena.models.spec.trace import TRACE_EVENTS


def layout_of(record: Record) -> data.FlexibleLayout:
    return data.FlexibleLayout(record.bits, {f.name: data.Field(f.width, f.offset) for f in record})


def struct(*parts: Mapping[str, Any], **fields: Any) -> data.StructLayout:
    return data.StructLayout({name: shape for part in (*parts, fields) for name, shape in part.items()})


def flow(*parts: Mapping[str, Any], **fields: Any) -> stream.Signature:
    """A stream of such structs."""
    return stream.Signature(struct(*parts, **fields))


def pulses(*parts: Mapping[str, Any], **fields: Any) -> stream.Signature:
    """A stream of such structs that cannot be held back."""
    return stream.Signature(struct(*parts, **fields), always_ready=True)


def assemble(record: Record, **values: Any) -> Value:
    """`record` with the given fields and zeros elsewhere, with its first byte in the lowest bits."""
    pieces, position = [], 0
    for field in sorted((record[name] for name in values), key=lambda field: field.offset):
        value = Cat(Value.cast(values[field.name]), Const(0, field.width))[: field.width]
        pieces += [Const(0, field.offset - position), value]
        position = field.offset + field.width
    word = Cat(*pieces, Const(0, record.bits - position))
    if record.order == "little":
        return word
    return Cat(word.word_select(n, 8) for n in reversed(range(record.size)))


def counts(*names: str) -> data.StructLayout:
    """A pulse for each of the counters named."""
    if unknown := set(names) - COUNTERS.keys():
        raise KeyError(f"no such counters: {', '.join(sorted(unknown))}")
    return data.StructLayout(dict.fromkeys(names, 1))


def traces(*names: str) -> data.StructLayout:
    """The named parts of the trace port."""
    events = {event.name: event for event in TRACE_EVENTS}
    return data.StructLayout({name: layout_of(events[name]) for name in names})
