"""Finds the benches, and picks the cases that a command line asks for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

from cocotb.regression import Test, TestGenerator

from verbena.models.spec import presets
from verbena.sim.errors import InputError
from verbena.testbench.runner.bench import Bench, matches


@dataclass(frozen=True)
class Case:
    """One test on one build."""

    group: str
    """The bench's place in the tree: `hdl.link.parser` for hdl/link/tb_parser.py."""
    module: str
    test: Test
    bench: Bench

    @property
    def build(self) -> str:
        return self.bench.name or self.bench.preset

    @property
    def id(self) -> str:
        return f"{self.group}.{self.test.name}@{self.build}"


def discover(package: str, preset: str | None = None) -> list[Case]:
    """Every case under `package`.

    A `preset` moves the benches of its link layer to it. Those with overrides belong to their own preset, and
    are kept only if that is the one.
    """
    if preset:
        presets.preset(preset)
    root = Path(import_module(package).__path__[0])
    cases = {}
    for path in sorted(root.rglob("tb_*.py")):
        folders = path.relative_to(root).parts[:-1]
        module = import_module(".".join([package, *folders, path.stem]))
        group = ".".join([*folders, path.stem.removeprefix("tb_")])
        for case in _cases_in(module, group):
            if preset is None or case.bench.preset == preset:
                cases[case.id] = case
            elif case.bench.moves_to(preset):
                moved = replace(case, bench=replace(case.bench, preset=preset))
                cases.setdefault(moved.id, moved)
    return list(cases.values())


def _cases_in(module: ModuleType, group: str) -> Iterator[Case]:
    """Refuses every slip that would leave a test out without a word."""
    tests = []
    for value in vars(module).values():
        if isinstance(value, TestGenerator):
            tests += value.generate_tests()
        elif isinstance(value, Test):
            tests.append(value)
    benches = getattr(module, "BENCHES", ())
    if not tests or not benches:
        raise InputError(f"{module.__file__}: a bench needs cocotb tests and a list BENCHES")
    if len({bench.name or bench.preset for bench in benches}) < len(benches):
        raise InputError(f"{module.__file__}: two of BENCHES have the same name")
    for bench in benches:
        for pattern in (*bench.only, *bench.skip):
            if not any(matches(test.name, [pattern]) for test in tests):
                raise InputError(f"{module.__file__}: no test matches {pattern!r}")
    for test in tests:
        if not any(bench.runs(test.name) for bench in benches):
            raise InputError(f"{module.__file__}: none of BENCHES runs {test.name}")
    for bench in benches:
        yield from (Case(group, module.__name__, test, bench) for test in tests if bench.runs(test.name))


def select(cases: list[Case], wanted: str) -> list[Case]:
    """`wanted` is a list, with commas, of whole ids or parts of them. Empty means all."""
    if not cases:
        raise InputError("there is no test to run")
    ids = [case.id for case in cases]
    chosen = set()
    for part in wanted.split(","):
        found = [part] if part in ids else [name for name in ids if part in name]
        if not found:
            near = get_close_matches(part, [case.test.name for case in cases], n=1)
            hint = f"did you mean {near[0]}?" if near else "`make sim LIST=1` lists them"
            raise InputError(f"no test matches {part!r}; {hint}")
        chosen.update(found)
    return [case for case in cases if case.id in chosen]
