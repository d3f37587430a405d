"""How a proof is declared."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Literal, NamedTuple

from verbena.testbench.formal import properties


class Break(NamedTuple):
    """A fault, as a change to the source of a module below `verbena.hdl`."""

    module: str
    old: str
    new: str


@dataclass(frozen=True)
class Proof:
    name: str
    build: Callable
    """Takes a `Harness`, and gives it a block and its properties."""
    method: Literal["pdr", "bounded"]
    depth: int
    """The cycles within which the covers are reached and the fault shows. A bounded proof has no more."""
    fault: Break


_PROOFS: dict[str, Proof] = {}


def proof(fault, *, method="pdr", depth=20, **variants):
    """Each of `variants` names a proof of its own, and has its arguments. Those may hold another `fault`."""

    def declare(function):
        for variant, arguments in (variants or {"": {}}).items():
            name, given = "_".join(filter(None, (function.__name__, variant))), dict(arguments)
            options = given.pop("method", method), given.pop("depth", depth), given.pop("fault", fault)
            _PROOFS[name] = Proof(name, partial(function, **given), *options)
        return function

    return declare


def all_proofs():
    for each in pkgutil.iter_modules(properties.__path__):
        import_module(f"{properties.__name__}.{each.name}")
    return _PROOFS
