"""Questions about an RC opcode, answered from the opcode table."""

from collections.abc import Callable

from amaranth.hdl import Module, Value

from verbena.models.spec.opcodes import OPCODES, AethKind, Family, Opcode, Operation, Service
from verbena.models.spec.record import Record

RC = [opcode for opcode in OPCODES.values() if opcode.service == Service.RC]

SUPPORTED = [opcode for opcode in RC if opcode.code <= Operation.ACKNOWLEDGE]


def such_that(opcode: Value, test: Callable[[Opcode], bool]) -> Value:
    """Whether it is a supported opcode that passes `test`."""
    return opcode.matches(*(known.code for known in SUPPORTED if test(known)))


def is_a(opcode: Value, family: Family) -> Value:
    return such_that(opcode, lambda known: known.family == family)


def is_first(opcode: Value) -> Value:
    return such_that(opcode, lambda known: known.first)


def is_last(opcode: Value) -> Value:
    return such_that(opcode, lambda known: known.last)


def carries(opcode: Value, header: Record) -> Value:
    return such_that(opcode, lambda known: header in known.headers)


def is_response(opcode: Value) -> Value:
    return opcode.matches(*(known.code for known in RC if known.response))


def choose(
    m: Module, result: Value, family: Family, *, first: Value, last: Value, extra: Record | None = None
) -> None:
    """Drives `result` with the family's opcode for that place in a message. A last packet has `extra`."""
    for known in reversed([known for known in SUPPORTED if known.family == family]):
        if extra is None or not known.last or extra in known.headers:
            # Where a plain opcode and one with immediate data both fit, the plain one is earlier and wins.
            with m.If((first == known.first) & (last == known.last)):
                m.d.comb += result.eq(known.code)


def syndrome(kind: AethKind, code: int) -> int:
    return kind << 5 | code
