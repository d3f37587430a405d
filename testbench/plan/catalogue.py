"""Finds the tests that there are from their source, without importing or building anything."""

import ast
from pathlib import Path

TESTBENCH = Path(__file__).parents[1]

DECLARED = {
    "hca": ("hca/cases/**/*.py", ("case", "ethernet_case")),
    "switch": ("switch/**/cases/*.py", ("case",)),
    "streamer": ("streamer/*.py", ("case",)),
    "proof": ("formal/properties/*.py", ("proof",)),
}
"""The kinds that go by their names alone: where they are, and the decorators that declare them."""
KINDS = (*DECLARED, "cocotb", "pytest")

_NEVER_RUNS = {"pytest.mark.skip", "pytest.mark.xfail"}


class Catalogue:
    """Names are `KIND:NAME`, or for cocotb and pytest `KIND:FILE:NAME`. Only the files asked for are read."""

    def __init__(self, root=TESTBENCH):
        self._root, self._groups = root, {}

    def __contains__(self, test):
        return test in self.beside(test)

    def beside(self, test):
        """The tests of the same kind and, if it has one, the same file."""
        group = test.rpartition(":")[0]
        if group not in self._groups:
            self._groups[group] = {f"{group}:{name}" for name in self._names(*group.partition(":")[::2])}
        return self._groups[group]

    def _names(self, kind, file):
        if kind in DECLARED and not file:
            pattern, decorators = DECLARED[kind]
            functions = (each for path in self._root.glob(pattern) for each in _functions(path))
            return [name for name, own in functions if own & {*decorators}]
        path = self._root / file
        if kind == "cocotb" and path.match("tb_*.py"):
            return [name for name, own in _functions(path) if "cocotb.test" in own]
        if kind == "pytest" and path.match("test_*.py"):
            return [name for name, own in _functions(path) if name[:4] == "test" and not own & _NEVER_RUNS]
        return []


def _functions(path):
    """Those at a file's top level, each with the names of its decorators."""
    for node in ast.parse(path.read_bytes(), path).body if path.is_file() else ():
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name, {ast.unparse(getattr(each, "func", each)) for each in node.decorator_list}
