"""How a case of the switch is declared, found and given its rig."""

import pkgutil
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module

from verbena.sim import Testbed
from verbena.testbench.switch.ethernet.rig import EthernetRig
from verbena.testbench.switch.rig import Rig

PRESETS = {
    f"{__package__}.cases": ("ib10", "ib100"),
    f"{__package__}.ethernet.cases": ("roce10", "roce100"),
}
"""The narrow and the wide one, for each package of cases."""


@dataclass(frozen=True)
class Case:
    function: Callable
    presets: tuple[str, ...]
    cocotb: bool

    @property
    def name(self):
        return self.function.__name__


def case(function=None, /, *, wide=False, cocotb=False):
    """Declares `function(rig)` a case, which pytest runs at its narrow preset on the model and on the RTL.

    wide     It runs at the wide preset too.
    cocotb   `make sim` runs it.
    """

    def declare(function):
        presets = PRESETS[function.__module__.rpartition(".")[0]]
        return Case(function, presets if wide else presets[:1], cocotb)

    return declare(function) if function else declare


def all_cases():
    found = {}
    for package in PRESETS:
        for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
            for value in vars(import_module(module.name)).values():
                if isinstance(value, Case) and found.setdefault(value.name, value) is not value:
                    raise ValueError(f"two cases are called {value.name}")
    return list(found.values())


@contextmanager
def rigged(engine, preset, **options):
    with Testbed(engine, preset, **options) as testbed:
        rig = (Rig if testbed.params.infiniband else EthernetRig)(testbed)
        yield rig
        rig.finish()
