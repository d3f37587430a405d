"""Finds a file's blocks and multiplexers by reading it, so that one which no build has counts as missed."""

import ast
from typing import NamedTuple

_OPENERS = ("If", "Elif", "Else", "Case", "Default", "State", "step")


class Site(NamedTuple):
    is_block: bool
    lines: range


def sites(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.With):
            for opener in (item.context_expr for item in node.items):
                if isinstance(opener, ast.Call) and getattr(opener.func, "attr", None) in _OPENERS:
                    yield Site(True, range(node.lineno, opener.end_lineno + 1))
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Mux":
            yield Site(False, range(node.lineno, node.end_lineno + 1))
