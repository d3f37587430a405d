"""The register reference, in Markdown. `python -m verbena.sim.generate.reference` prints it."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from types import ModuleType

from verbena.models.spec import codes, registers, rings
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.record import Field, Record
from verbena.sim.generate import catalog

_ACCESS = {"ro": "read", "wo": "write", "rw": "read, write"}

_OPENING = """\
# Register reference

The HCA as a driver sees it: [registers](#registers), the [records](#mailbox-records) that commands take,
the [ring entries](#ring-entries) in host memory, [codes](#codes), [counters](#counters) and
[constants](#constants). `verbena generate` writes this page, with a C header of the same names, from the
tables in `models/spec/`."""


def register_reference() -> str:
    sections = (_registers(), _records(), _codes(), _counters(), _constants())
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
    yield _table(
        ["offset", "name", "words", "access"],
        [
            (f"`{r.offset:#07x}`", f"[{r.name}](#{r.name.lower()})", r.count, _ACCESS[r.access])
            for r in registers.REGISTERS
        ],
    )
    yield (
        f"The doorbells, from `{registers.DOORBELL_PAGE:#07x}` on, repeat in a page for each of "
        f"{registers.CONTEXTS} user contexts. A doorbell names only what belongs to its page's context."
    )
    for register in registers.REGISTERS:
        paged = f" + `{registers.DOORBELL_PAGE_BYTES:#x}` * context" * (register in registers.DOORBELLS)
        yield f"### {register.name}"
        yield f"At `{register.offset:#07x}`{paged}. {register.doc}"
        rows = [(_bits(field.offset, field.width), f"`{field.name}`", field.doc) for field in register.record]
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
    for enumeration in catalog.enumerations():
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
    yield "## Counters"
    yield "Names are those of Linux (mlx5 or rxe) where it has one."
    rows = [
        (f"`{registers.COUNTER.offset + 4 * index:#07x}`", f"`{name}`", doc)
        for index, (name, doc) in enumerate(COUNTERS.items())
    ]
    yield _table(["offset", "name", "counts"], rows)


def _constants() -> Iterator[str]:
    yield "## Constants"
    rows = [(f"`{name}`", catalog.number(value), doc) for name, value, doc in catalog.constants()]
    yield _table(["name", "value", "note"], rows)


if __name__ == "__main__":
    print(register_reference(), end="")
