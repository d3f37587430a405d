"""A design with many faults in it, each behind one bit of a selector that is set when it powers up."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from amaranth.hdl import Fragment, Instance, Mux, Signal, Value

from verbena.sim.toolchain import Design, build
from verbena.sim.toolchain.cache import cached, digest
from verbena.sim.toolchain.sources import source_files
from verbena.testbench.mutation.rewriting import rewritten

_VARIABLE = "VERBENA_MUTANTS"
_SELECTOR = f"""\
module selector #(parameter COUNT = 1) (output reg [COUNT - 1:0] on);
  integer number;
  initial
    for (number = 0; number < COUNT; number = number + 1)
      on[number] = $c1("(std::getenv(\\"{_VARIABLE}\\")[", number, "] == '1')");
endmodule
"""


def _is_hardware(site, value):
    return site.constant or (isinstance(value, Value) and len(value) > 0)


def _sources(design):
    files = [*source_files(design.factory.__module__), *source_files(__name__)]
    return digest(*map(Path.read_bytes, files))


def mutants_in(design):
    """The names of the mutants that would change the design's hardware."""
    names = set()

    def note(site, *operands):
        value = site.function(*operands)
        if _is_hardware(site, value):
            names.update(mutant.name for mutant in site.mutants)
        return value

    def make(folder):
        with rewritten(design.factory.__module__, design.factory.__name__, note) as factory:
            Fragment.get(factory(*design.args, **design.kwargs), None)
        (folder / "names.json").write_text(json.dumps(sorted(names)))

    folder = cached("mutants", f"{design.name}-{digest(repr(design), _sources(design))}", make)
    return set(json.loads((folder / "names.json").read_text()))


def _mutated(module, name, args, kwargs, names, sources):
    """`sources` is there for the cache to see."""
    on = Signal(len(names), name="mutants")

    def plant(site, *operands):
        value = site.function(*operands)
        for mutant, wrong in site.mutants.items():
            if mutant.name in names and _is_hardware(site, value):
                either = Mux(on[names.index(mutant.name)], wrong(*operands), value)
                value = either if site.constant else _like(value, either)
        return value

    with rewritten(module, name, plant) as factory:
        component = factory(*args, **kwargs)
        fragment = Fragment.get(component, None)
    fragment.add_subfragment(Instance("selector", p_COUNT=len(names), o_on=on), "selector")
    # It is handed over as if it had yet to be elaborated, which will make it the fragment's origin again.
    fragment.origins, component.elaborate = fragment.origins[1:], lambda platform: fragment
    return component


def _like(model, value):
    value = value[: len(model)]
    return value.as_signed() if model.shape().signed else value


@dataclass(frozen=True)
class Mutator:
    """A builder for `built_by`. Whatever design it is given gets these mutants."""

    names: tuple[str, ...]

    def __call__(self, design, sources, **options):
        what = design.factory.__module__, design.factory.__name__, design.args, design.kwargs
        mutated = Design(design.name, _mutated, *what, self.names, _sources(design))
        return build(mutated, sources, generated={"selector.v": _SELECTOR}, **options)

    def select(self, chosen):
        """For the chips that this process makes from now on."""
        os.environ[_VARIABLE] = "".join("01"[name in chosen] for name in self.names)
