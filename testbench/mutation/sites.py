"""The expressions of the RTL's source that can be got wrong, and how."""

import ast
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from amaranth.hdl import Mux

from verbena import hdl
from verbena.sim.toolchain.cache import digest

ROOT = Path(hdl.__file__).parent

_FUNCTIONS = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SLIPS = {ast.Add: ast.Sub, ast.Eq: ast.NotEq, ast.Lt: ast.LtE, ast.Gt: ast.GtE}
_SLIPS |= {wrong: right for right, wrong in _SLIPS.items()}
_ASSIGNING = ("eq", "copy", "post", "address")


@dataclass(frozen=True)
class Mutant:
    name: str
    """Comes from the file, the function and the two texts, so an edit elsewhere leaves it alone."""
    file: str
    line: int
    right: str
    wrong: str

    @property
    def place(self):
        return f"hdl/{self.file}:{self.line}"


@dataclass(frozen=True)
class Site:
    """An expression, as `function(*operands)`. Each mutant puts another function in its place."""

    node: ast.expr
    function: Callable
    operands: list[ast.expr]
    mutants: dict[Mutant, Callable]
    constant: bool
    """It is a 0 or a 1 that is assigned to a signal. Other sites are hardware only if they give a `Value`."""


def _called(node):
    if not isinstance(node, ast.Call):
        return None
    return getattr(node.func, "attr", None) or getattr(node.func, "id", None)


def _only(operands, index):
    return operands[index], lambda *values: values[index]


def _as_operation(node):
    """Its function, its operands, and each wrong expression with its function."""
    match node:
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as kind, right):
            return _FUNCTIONS[type(kind)], [left, right], [_only([left, right], index) for index in (0, 1)]
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]) if type(kind) in _SLIPS:
            slip = _SLIPS[type(kind)]
            is_sum = isinstance(node, ast.BinOp)
            wrong = ast.BinOp(left, slip(), right) if is_sum else ast.Compare(left, [slip()], [right])
            return _FUNCTIONS[type(kind)], [left, right], [(wrong, _FUNCTIONS[slip])]
        case ast.UnaryOp(ast.Invert(), operand):
            return operator.invert, [operand], [_only([operand], 0)]
        case ast.Call(ast.Name("Mux"), [_, _, _] as operands, []):
            return Mux, operands, [_only(operands, index) for index in (1, 2)]
    return None


def _always(number):
    return ast.Constant(number), lambda value: number


def _slips(node, parent):
    """What may go wrong with a node: as a condition, as a constant and as an operation."""
    if _called(parent) in ("If", "Elif") and node in parent.args:
        yield lambda value: value, [node], [_always(0), _always(1)], False
    elif _called(parent) in _ASSIGNING and isinstance(node, ast.Constant) and node.value in (0, 1):
        yield lambda value: value, [node], [_always(1 - node.value)], True
    if operation := _as_operation(node):
        yield *operation, False


def _walk(node, parent, scope):
    yield node, parent, scope
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        scope = f"{scope}.{node.name}"
    for child in ast.iter_child_nodes(node):
        yield from _walk(child, parent if isinstance(node, ast.keyword) else node, scope)


def sites(tree, file):
    """Those of a parsed file, outermost first. `file` is its path under hdl/."""
    found, seen = [], Counter()
    for node, parent, scope in _walk(tree, None, file):
        for function, operands, slips, constant in _slips(node, parent):
            # A bare constant would not say which signal is meant.
            text = ast.unparse(node)
            context = _context(node, parent) if constant else "{}"
            mutants = {}
            for wrong, wrong_function in slips:
                texts = (context.replace("{}", each, 1) for each in (text, ast.unparse(wrong)))
                seen[identity := (scope, *texts)] += 1
                name = digest(*identity, str(seen[identity]))[:8]
                mutants[Mutant(name, file, node.lineno, *identity[1:])] = wrong_function
            found.append(Site(node, function, operands, mutants, constant))
    return found


def _context(node, call):
    keyword = next((each.arg for each in call.keywords if each.value is node), None)
    return f"{keyword}={{}}" if keyword else f"{ast.unparse(call.func)}({{}})"


@cache
def all_mutants():
    """By name. Many are Python's own arithmetic, which only elaboration can tell from hardware."""
    return {
        mutant.name: mutant
        for path in sorted(ROOT.rglob("*.py"))
        for site in sites(ast.parse(path.read_text()), path.relative_to(ROOT).as_posix())
        for mutant in site.mutants
    }
