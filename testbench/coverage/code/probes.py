"""Gives each way through a design's source, and each of its registers, a point for Verilator to count.

The Verilog has a copy of a block for each signal that the block assigns, and Amaranth gives those copies no
`src`. So each module gains a probe: one process with the module's own conditions, which sets a bit for each
way that is taken at a clock edge. Those bits and the module's registers go to ports whose toggles count.
"""

from typing import NamedTuple

from amaranth.hdl import Const, Fragment, Instance, Signal, Value, _ast

from verbena.testbench.coverage.code.places import Call, Place

MODULE = "coverage_probe"
PORT_BITS = 64
"""Verilator 5.052 counts a toggle in one word of a wider signal for the words above it as well."""

BLOCK, SKIPPED, TRUE, FALSE = "block", "skipped", "true", "false"


class Way(NamedTuple):
    """A BLOCK that is entered, an `If` without an `Else` that is SKIPPED, or a side of a `Mux`."""

    calls: tuple[Call, ...]
    kind: str


class Probes:
    """Adds them to the fragment `top`. `lines` is the Verilog that they need.

    Each of `ways` and `registers` has under "ports" the numbers of the lines, from 1, that declare its bits.
    """

    def __init__(self, top, pins, places):
        self.lines, self.ways, self.registers = [], [], []
        self._places, self._watched, self._muxes = places, _ast.SignalSet(), {}
        self._add(top, (), pins)

    def _add(self, fragment, path, pins=()):
        if type(fragment) is not Fragment:
            return
        for number, (child, name, _) in enumerate(fragment.subfragments):
            self._add(child, (*path, name or f"U${number}"))
        marks = {}
        mirror = [each for body in fragment.statements.values() for each in self._mirror(body, marks)]
        clocked = fragment.statements["sync"]._lhs_signals() if "sync" in fragment.statements else ()
        signals = _ast.SignalSet(each for each in (*pins, *clocked) if len(each)) - self._watched
        self._watched |= signals
        if not (marks or signals):
            return
        name, taken, ports = f"{MODULE}_{len(self.lines)}", Signal(len(marks), name="taken"), {}
        self.lines.append(f"module {name}(")
        self.ways.append({"ways": list(marks), "ports": self._declare(taken, ports)})
        for signal in signals:
            file, line = signal.src_loc
            known_by = {"module": ".".join(path), "name": signal.name}
            place = {"file": self._places.name(file), "line": line}
            self.registers.append(known_by | place | {"ports": self._declare(signal, ports)})
        self.lines[-1] = self.lines[-1].removesuffix(",")
        self.lines.append("); endmodule")
        probe = Fragment()
        probe.add_statements("sync", list(_statements(mirror, taken)))
        probe.add_subfragment(Instance(name, **ports))
        fragment.add_subfragment(probe, MODULE)

    def _declare(self, signal, ports):
        first = len(self.lines) + 1
        for low in range(0, len(signal), PORT_BITS):
            bits, name = signal[low : low + PORT_BITS], f"p{len(ports)}"
            ports[f"i_{name}"] = bits
            self.lines.append(f"  input [{len(bits) - 1}:0] {name},")
        return list(range(first, len(self.lines) + 1))

    def _mirror(self, statements, marks):
        """The same conditions, as a tree. A leaf is the number of a way, and a node (test, cases)."""
        for statement in statements:
            if isinstance(statement, _ast.Assign):
                yield from self._choices(statement.lhs, marks)
                yield from self._choices(statement.rhs, marks)
            elif isinstance(statement, _ast.Switch) and statement.cases:
                yield from self._choices(statement.test, marks)
                cases = [
                    (patterns, [*_mark(marks, place, BLOCK), *self._mirror(body, marks)])
                    for patterns, body, place in statement.cases
                ]
                if getattr(last := statement.cases[-1][2], "may_skip", False):
                    cases.append((None, _mark(marks, last, SKIPPED)))
                yield statement.test, cases

    def _choices(self, value, marks):
        """A side of a `Mux` counts only while its statement is active, and any `Mux` around it chooses it."""
        for mux in self._outermost(value):
            yield from self._choices(mux.test, marks)
            place = None if isinstance(mux.test, Const) else mux.src_loc  # That choice is the build's.
            cases = [
                (patterns, [*_mark(marks, place, FALSE if patterns else TRUE), *self._choices(side, marks)])
                for patterns, side in mux.cases
            ]
            yield mux.test, cases

    def _outermost(self, value):
        if isinstance(value.src_loc, Place):
            return (value,)
        if id(value) not in self._muxes:
            found = {id(mux): mux for part in _parts(value) for mux in self._outermost(part)}
            self._muxes[id(value)] = tuple(found.values())
        return self._muxes[id(value)]


def _mark(marks, place, kind):
    return [marks.setdefault(Way(place.calls, kind), len(marks))] if isinstance(place, Place) else []


def _statements(mirror, taken):
    for node in mirror:
        if isinstance(node, int):
            yield taken[node].eq(1)
        else:
            test, cases = node
            yield _ast.Switch(test, [(match, list(_statements(body, taken)), None) for match, body in cases])


def _parts(value):
    match value:
        case _ast.Operator():
            return value.operands
        case _ast.Concat():
            return value.parts
        case _ast.Slice():
            return (value.value,)
        case _ast.Part():
            return value.value, value.offset
        case _ast.SwitchValue():
            return value.test, *(side for _, side in value.cases)
    return ()


def pins_of(component):
    values = (Value.cast(value) for _, _, value in component.signature.flatten(component))
    return [value for value in values if isinstance(value, Signal)]
