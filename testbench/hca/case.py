"""How a directed case is declared, and found."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module

from verbena.testbench.hca import cases

BOTH = ("roce100", "roce10")


@dataclass(frozen=True)
class Case:
    function: Callable
    cocotb: tuple[str, ...]
    sides: str
    presets: tuple[str, ...]
    model: bool
    tick: int | None
    bus: Mapping = field(default_factory=dict)

    @property
    def name(self):
        return self.function.__name__


def case(function=None, /, *, cocotb=(), sides="a", presets=BOTH, model=True, tick=None, bus=None):
    """Declares `function(rig)` a case.

    cocotb   The presets at which `make sim` runs it.
    sides    Which of the nodes "a" and "b" cocotb makes the RTL. With "ab" it runs the case twice.
    presets  Those at which pytest runs it, with every node the model and then with every node the RTL.
    model    False if it needs something that only the RTL has, such as a pool that can overflow.
    tick     A value for every node's TICK register.
    bus      Fields of `HostBus` that it depends on.
    """

    def declare(function):
        return Case(function, tuple(cocotb), sides, tuple(presets), model, tick, bus or {})

    return declare(function) if function else declare


def all_cases():
    found = {}
    for module in pkgutil.iter_modules(cases.__path__, f"{cases.__name__}."):
        for value in vars(import_module(module.name)).values():
            if isinstance(value, Case) and found.setdefault(value.name, value) is not value:
                raise ValueError(f"two cases are called {value.name}")
    return list(found.values())
