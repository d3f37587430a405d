"""The C header."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict

from verbena.models.spec import registers, rings
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.presets import Parameters
from verbena.models.spec.record import Record
from verbena.sim.generate import catalog

_OPENING = """\
/* The Verbena HCA's programming interface. Written by `verbena generate`; registers.md explains it.
 *
 * A field F has F_SHIFT and F_WIDTH, which count bits from the start of its register or record. A register's
 * fields also have F_MASK, in place. Records are little-endian, and verbena_get and verbena_set reach their
 * fields on any host. A field wider than 64 bits comes in parts, F_0 being the lowest.
 */
#ifndef VERBENA_HCA_H
#define VERBENA_HCA_H

#include <stdint.h>

static inline uint64_t verbena_get_bits(const void *record, unsigned shift, unsigned width)
{
    const uint8_t *bytes = (const uint8_t *)record + shift / 8;
    uint64_t value = *bytes >> shift % 8;
    for (unsigned done = 8 - shift % 8; done < width; done += 8)
        value |= (uint64_t)*++bytes << done;
    return value & UINT64_MAX >> (64 - width);
}

static inline void verbena_set_bits(void *record, unsigned shift, unsigned width, uint64_t value)
{
    uint8_t *bytes = (uint8_t *)record + shift / 8;
    for (shift %= 8; width; shift = 0, bytes++) {
        unsigned count = width < 8 - shift ? width : 8 - shift;
        unsigned mask = ((1u << count) - 1) << shift;
        *bytes = (uint8_t)((*bytes & ~mask) | (value << shift & mask));
        value >>= count;
        width -= count;
    }
}

/* For example, verbena_set(wqe, VERBENA_SEND_WQE_OPCODE, VERBENA_WR_OPCODE_SEND). */
#define verbena_get(record, field) verbena_get_bits(record, field##_SHIFT, field##_WIDTH)
#define verbena_set(record, field, value) verbena_set_bits(record, field##_SHIFT, field##_WIDTH, value)"""


def c_header(params: Parameters) -> str:
    return "\n".join([_OPENING, *_definitions(params), "", "#endif", ""])


def _heading(text: str) -> str:
    return "\n/* " + "\n * ".join(textwrap.wrap(text.replace("`", ""), 100)) + " */"


def _remark(code: str, doc: str) -> str:
    return f"{code} /* {doc.replace('`', '')} */" if doc else code


def _define(name: str, value: object, doc: str = "") -> str:
    return _remark(f"#define {'VERBENA_' + name.upper():<48} {value}", doc)


def _definitions(params: Parameters) -> Iterator[str]:
    yield _heading("The parameters of this build.")
    for name, value in asdict(params).items():
        yield _define(f"PARAM_{name}", int(value) if isinstance(value, bool) else value)

    yield _heading("Constants.")
    for name, value, doc in catalog.constants():
        yield _define(name, catalog.number(value), doc)

    for register in registers.REGISTERS:
        name = f"REG_{register.name}"
        yield _heading(f"{register.name} ({register.access}). {register.doc}")
        yield _define(name, f"{register.offset:#07x}")
        if register.count > 1:
            yield _define(f"{name}_WORDS", register.count)
        yield from _fields(name, register.record, masks=True)

    yield _heading("A doorbell's offset in any context's page, from its offset in context 0's.")
    yield "#define VERBENA_IN_CONTEXT(offset, context) ((offset) + (context) * VERBENA_DOORBELL_PAGE_BYTES)"

    for record in (*catalog.records(registers), *catalog.records(rings)):
        yield _heading(f"{record.name}. {record.doc}")
        yield _define(f"{record.name}_BYTES", record.size)
        yield from _fields(record.name, record, masks=False)

    for codes in catalog.enumerations():
        yield _heading(f"{codes.__name__}. {catalog.description(codes)}")
        yield from _enum(catalog.snake_case(codes.__name__), catalog.members(codes))

    yield _heading("Counter N is the word at VERBENA_REG_COUNTER + 4 * N.")
    yield from _enum("counter", [(name, index, doc) for index, (name, doc) in enumerate(COUNTERS.items())])


def _fields(prefix: str, record: Record, *, masks: bool) -> Iterator[str]:
    for field in record:
        for start in range(0, field.width, 64):
            name = f"{prefix}_{field.name}" + (f"_{start // 64}" if field.width > 64 else "")
            yield _define(f"{name}_SHIFT", field.offset + start, "" if start else field.doc)
            yield _define(f"{name}_WIDTH", min(field.width - start, 64))
            if masks:
                yield _define(f"{name}_MASK", f"{field.mask << field.offset:#010x}u")


def _enum(name: str, members: list[tuple[str, int, str]]) -> Iterator[str]:
    yield f"enum verbena_{name} {{"
    for member, value, doc in members:
        yield _remark(f"    VERBENA_{name.upper()}_{member.upper()} = {value},", doc)
    yield "};"
