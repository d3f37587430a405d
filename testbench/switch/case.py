"""How a case of the switch is declared, and found."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module


@dataclass(frozen=True)
class Case:
    function: Callable
    presets: tuple[str, ...]
    cocotb: bool

    @property
    def name(self):
        return self.function.__name__


def case(function=None, /, *, wide=False, cocotb=False):
    """Declares `function(rig)` a case, which pytest runs at ib10 on the model and on the RTL.

    wide     It runs at ib100 too.
    cocotb   `make sim` runs it.
    """

    def declare(function):
        return Case(function, ("ib10", "ib100") if wide else ("ib10",), cocotb)

    return declare(function) if function else declare


def all_cases():
    cases, found = import_module(f"{__package__}.cases"), {}
    for module in pkgutil.iter_modules(cases.__path__, f"{cases.__name__}."):
        for value in vars(import_module(module.name)).values():
            if isinstance(value, Case) and found.setdefault(value.name, value) is not value:
                raise ValueError(f"two cases are called {value.name}")
    return list(found.values())
