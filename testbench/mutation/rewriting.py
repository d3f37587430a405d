"""Imports a private copy of `verbena.hdl` in which every site goes through a function of the caller's."""

import ast
import sys
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path

import verbena
from verbena.testbench.mutation.sites import ROOT, sites

_PACKAGE = "verbena.hdl"


class _Rewriter(ast.NodeTransformer):
    """Turns site n into `_sites_[n](*operands)`."""

    def __init__(self, found):
        self._at = {}
        for number, site in enumerate(found):
            self._at.setdefault(site.node, []).append((number, site))

    def visit(self, node):
        if not self._at.get(node):
            return self.generic_visit(node)
        number, site = self._at[node].pop(0)
        function = ast.Subscript(ast.Name("_sites_", ast.Load()), ast.Constant(number), ast.Load())
        return ast.copy_location(ast.Call(function, list(map(self.visit, site.operands)), []), node)


class _Loader(SourceFileLoader):
    def __init__(self, name, path, evaluate):
        super().__init__(name, path)
        self._evaluate = evaluate

    def exec_module(self, module):
        path = Path(self.path)
        tree = ast.parse(path.read_text())
        found = sites(tree, path.relative_to(ROOT).as_posix())
        module._sites_ = [partial(self._evaluate, site) for site in found]
        tree = ast.fix_missing_locations(_Rewriter(found).visit(tree))
        exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))


class _Finder:
    def __init__(self, evaluate):
        self._evaluate = evaluate

    def find_spec(self, name, path, target=None):
        if not _is_rtl(name):
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if spec := next(filter(None, others), None):
            spec.loader = _Loader(name, spec.origin, self._evaluate)
        return spec


def _is_rtl(name):
    return name == _PACKAGE or name.startswith(f"{_PACKAGE}.")


def _unload():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_rtl(name)}


@contextmanager
def rewritten(module, name, evaluate):
    """The copy's `module.name`. Each site in it is `evaluate(site, *operands)`."""
    plain = _unload()
    sys.meta_path.insert(0, finder := _Finder(evaluate))
    try:
        yield getattr(import_module(module), name)
    finally:
        sys.meta_path.remove(finder)
        _unload()
        sys.modules.update(plain)
        verbena.hdl = plain[_PACKAGE]
