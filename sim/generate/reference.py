"""The register reference, in Markdown. `python -m verbena.sim.generate.reference` prints it."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import ModuleType

from verbena.models.spec import codes, port, register, registers, rings, switch
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.record import Field, Record
from verbena.models.spec.register import Register
from verbena.sim.generate import catalog

_INDEX = ("offset", "name", "words", "access")
_ACCESS = {"ro": "read", "wo": "write", "rw": "read, write"}

_OPENING = """\
# Register reference

The HCA as a driver sees it: [registers](#registers), the [records](#mailbox-records) that commands take,
the [ring entries](#ring-entries) in host memory, [codes](#codes), [counters](#counters) and
[constants](#constants). The [switch's registers](#switch-registers) are here too. `verbena generate` writes
this page, with a C header of the same names, from the tables in `models/spec/`."""


def register_reference() -> str:
    sections = (_registers(), _records(), _switch(), _codes(), _counters(), _constants())
    return "\n\n".join([_OPENING, *(part for section in sections for part in section if part)]) + "\n"


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(map(_cell, cells)) + " |"

    return "\n".join([line(columns), "|---" * len(columns) + "|", *map(line, rows)])


def _cell(value: object) -> str:
    return str(value).replace("|", r"\|").replace("**", "^")


def _rules(module: ModuleType) -> str:
    """What a module's docstring says after its summary."""
    return (inspect.getdoc(module) or "").partition("\n\n")[2].replace("**", "^")


def _bits(low: int, width: int) -> str:
    return f"{low + width - 1}:{low}" if width > 1 else str(low)


def _registers() -> Iterator[str]:
    yield "## Registers"
    yield f"{_rules(registers)} A writable register resets to 0 unless its description says otherwise."
    only = dict.fromkeys(registers.ETHERNET_REGISTERS, "Ethernet")
    only |= dict.fromkeys(registers.INFINIBAND_REGISTERS, "InfiniBand")
    yield _table(
        [*_INDEX, "only on"], [(*_index_row(each), only.get(each, "")) for each in registers.REGISTERS]
    )
    yield (
        f"The doorbells, from `{registers.DOORBELL_PAGE:#07x}` on, repeat in a page for each of "
        f"{registers.CONTEXTS} user contexts. A doorbell names only what belongs to its page's context."
    )
    for each in registers.REGISTERS:
        paged = f" + `{registers.DOORBELL_PAGE_BYTES:#x}` * context" * (each in registers.DOORBELLS)
        yield from _register(each, paged)


def _switch() -> Iterator[str]:
    yield "## Switch registers"
    yield "They follow the same rules as the HCA's, and those that both have are described above."
    yield _table(_INDEX, map(_index_row, switch.REGISTERS))
    paged = f" + `{switch.PORT_PAGE_BYTES:#x}` * (port + 1)"
    yield f"These repeat for each port from 0 on, at their offset{paged}:"
    yield _table(_INDEX, map(_index_row, switch.PORT_REGISTERS))
    for each in (*switch.REGISTERS, *switch.PORT_REGISTERS):
        if each not in registers.REGISTERS:
            yield from _register(each, paged * (each in switch.PORT_REGISTERS))


def _title(each: Register) -> str:
    """The two maps have some names in common, and each register needs a heading of its own."""
    return each.name if each in registers.REGISTERS else f"Switch {each.name}"


def _index_row(each: Register) -> tuple[object, ...]:
    anchor = _title(each).lower().replace(" ", "-")
    return f"`{each.offset:#07x}`", f"[{each.name}](#{anchor})", each.count, _ACCESS[each.access]


def _register(each: Register, paged: str) -> Iterator[str]:
    yield f"### {_title(each)}"
    yield f"At `{each.offset:#07x}`{paged}. {each.doc}"
    rows = [(_bits(field.offset, field.width), f"`{field.name}`", field.doc) for field in each.record]
    yield _table(["bits", "field", "meaning"], rows)


def _records() -> Iterator[str]:
    yield "## Mailbox records"
    yield (
        "Records are little-endian, and a field's bits count from the byte given. Bits that are not listed "
        "are reserved and written as 0."
    )
    for record in catalog.records(registers):
        yield from _record(record)
    yield "## Ring entries"
    yield _rules(rings)
    for record in catalog.records(rings):
        yield from _record(record)


def _record(record: Record) -> Iterator[str]:
    def row(field: Field) -> tuple[object, ...]:
        return field.offset // 8, _bits(field.offset % 8, field.width), f"`{field.name}`", field.doc

    yield f"### {record.name}"
    yield f"{record.size} bytes. {record.doc}"
    yield _table(["byte", "bits", "field", "meaning"], map(row, record))


def _codes() -> Iterator[str]:
    yield "## Codes"
    yield "Where libibverbs has the same thing, the names and numbers are the same."
    for enumeration in catalog.enumerations(registers, codes, port):
        yield f"### {enumeration.__name__}"
        yield catalog.description(enumeration)
        rows = [(value, f"`{name}`", doc) for name, value, doc in catalog.members(enumeration)]
        columns = ["value", "name", "meaning"][: 3 if any(doc for *_, doc in rows) else 2]
        yield _table(columns, [row[: len(columns)] for row in rows])
    yield "### QP transitions"
    yield _table(["from", "MODIFY_QP may move to"], _allowed(codes.QP_TRANSITIONS.items()))
    yield "### Work requests by QP type"
    yield _table(["type", "takes"], _allowed(codes.WR_OPCODES.items()))


def _allowed(rows: Iterable[tuple[Enum, Iterable[Enum]]]) -> list[tuple[str, str]]:
    return [(key.name, ", ".join(value.name for value in values)) for key, values in rows]


def _counters() -> Iterator[str]:
    def table(first: Register, docs: Mapping[str, str]) -> str:
        rows = [
            (f"`{first.offset + 4 * index:#07x}`", f"`{name}`", doc)
            for index, (name, doc) in enumerate(docs.items())
        ]
        return _table(["offset", "name", "counts"], rows)

    yield "## Counters"
    yield "Names are those of Linux (mlx5 or rxe) where it has one."
    yield table(registers.COUNTER, COUNTERS)
    yield "### Port counters"
    yield "Each InfiniBand port has these, in an HCA or a switch."
    yield table(port.PORT_COUNTER, port.PORT_COUNTERS)


def _constants() -> Iterator[str]:
    def table(*modules: ModuleType) -> str:
        rows = [(f"`{name}`", catalog.number(value), doc) for name, value, doc in catalog.constants(*modules)]
        return _table(["name", "value", "note"], rows)

    yield "## Constants"
    yield table(register, registers, rings)
    yield "### Port constants"
    yield table(port)
    yield "### Switch constants"
    yield table(switch)


if __name__ == "__main__":
    print(register_reference(), end="")
