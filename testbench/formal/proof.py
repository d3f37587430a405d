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
    method: Literal["pdr", "induction", "bounded"]
    depth: int
    """The cycles within which the covers are reached and the fault shows. A bounded proof has no more."""
    fault: Break
    steps: int
    """Induction shows that what has held for so many cycles, in any state, holds in the next."""


_PROOFS: dict[str, Proof] = {}


def proof(fault, *, method="pdr", depth=20, steps=1, **variants):
    """Each of `variants` names a proof of its own, and has its arguments. Those may hold another `fault`."""
    defaults = {"method": method, "depth": depth, "fault": fault, "steps": steps}

    def declare(function):
        for variant, arguments in (variants or {"": {}}).items():
            name, given = "_".join(filter(None, (function.__name__, variant))), dict(arguments)
            options = {key: given.pop(key, default) for key, default in defaults.items()}
            _PROOFS[name] = Proof(name, partial(function, **given), **options)
        return function

    return declare


def all_proofs():
    for each in pkgutil.iter_modules(properties.__path__):
        import_module(f"{properties.__name__}.{each.name}")
    return _PROOFS
