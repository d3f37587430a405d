"""The parts of `models.spec` that a driver needs, found by looking, so that a new one cannot be forgotten."""

import ast
import inspect
import re
from enum import IntEnum, IntFlag
from itertools import pairwise
from types import ModuleType

from verbena.models.spec.record import Record

Codes = type[IntEnum] | type[IntFlag]


def records(module: ModuleType) -> list[Record]:
    return [value for value in vars(module).values() if isinstance(value, Record)]


def enumerations(*modules: ModuleType) -> list[Codes]:
    return [
        value
        for module in modules
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, IntEnum | IntFlag) and value.__members__
    ]


def constants(*modules: ModuleType) -> list[tuple[str, int, str]]:
    """Each one's name, value and description."""
    found = []
    for module in modules:
        body = ast.parse(inspect.getsource(module)).body
        docs = _attribute_docs(body)
        imported = {alias.name for line in body if isinstance(line, ast.ImportFrom) for alias in line.names}
        found += [
            (name, value, docs.get(name, ""))
            for name, value in vars(module).items()
            if type(value) is int and name not in imported
        ]
    return found


def members(enumeration: Codes) -> list[tuple[str, int, str]]:
    """Each one's name, value and description."""
    docs = _attribute_docs(_definition(enumeration).body)
    return [(name, member.value, docs.get(name, "")) for name, member in enumeration.__members__.items()]


def description(enumeration: Codes) -> str:
    return ast.get_docstring(_definition(enumeration)) or ""


def number(value: int) -> str:
    return hex(value) if value >> 16 else str(value)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


def _definition(enumeration: Codes) -> ast.ClassDef:
    definition = ast.parse(inspect.getsource(enumeration)).body[0]
    assert isinstance(definition, ast.ClassDef)
    return definition


def _attribute_docs(body: list[ast.stmt]) -> dict[str, str]:
    """Python discards a string that follows an assignment, so it is read from the source."""
    docs = {}
    for pair in pairwise(body):
        match pair:
            case ast.Assign(targets=[ast.Name(id=name)]), ast.Expr(value=ast.Constant(value=str(text))):
                docs[name] = " ".join(text.split())
    return docs
