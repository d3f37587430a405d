"""The runs that are drawn from a seed, as plain data that can be played, simplified and written out."""

import random
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from enum import Enum

from verbena.sim.host.bus import HostBus
from verbena.testbench import hostile
from verbena.testbench.hca.case import BUILDS
from verbena.testbench.hca.rig import rigged
from verbena.testbench.traffic import Bench, Recipe, check_capacity

_RETRIES = ("packet_seq_err", "implied_nak_seq_err", "local_ack_timeout_err")
_PLAIN_BUS = {"stall": 0, "reorder": False, "outstanding": None, "write_latency_ns": None, "latency_ns": 20}
_CHANCES = ("faults", "remakes", "pauses", "late", "shared", "loopback")


def cycles_of(rig):
    return round(rig.tb.now_ns / rig.cycles_ns(1))


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """The constrained-random bench on two HCAs."""

    preset: str
    seed: int
    recipe: Recipe
    bus: HostBus
    engine: str = "rtl"
    watched: bool = True
    """It is under the scoreboard."""
    capacity: bool = False
    """It ends with `check_capacity`."""

    @classmethod
    def drawn(cls, seed, fixed, **settings):
        """`fixed` are the fields of its recipe that are not left to the seed."""
        choose = random.Random(f"{seed} conditions")
        bus = HostBus(
            latency_ns=choose.choice([20, 200, 600]),
            write_latency_ns=choose.choice([None, None, 20, 1000]),
            outstanding=choose.choice([None, None, None, 8]),
            stall=choose.choice([0, 0.1, 0.1, 0.4]),
            reorder=choose.random() < 0.7,
        )
        return cls(seed=seed, recipe=Recipe.drawn(choose, **fixed), bus=bus, **settings)

    def play(self, progress=lambda fraction: None, *, waves=None, capture=None):
        """Returns what it did, and in how many cycles."""
        recipe, rtl = self.recipe, "ab" if self.engine == "rtl" else ""
        settings = {"seed": self.seed, "bus": self.bus, "waves": waves if rtl else None, "random_start": True}
        with rigged(self.engine, BUILDS[self.preset], rtl=rtl, watched=self.watched, **settings) as rig:
            if capture:
                rig.wire.tap(capture)
            tally = Bench(rig, recipe).run(lambda tally: progress(tally.messages / recipe.messages))
            if self.capacity:
                check_capacity(rig)
            retries = sum(tally.counters[name] for name in _RETRIES)
            return (
                f"{tally.messages:,} messages of {tally.bytes / tally.messages:,.0f} B on average, "
                f"{2 * recipe.connections:,} QPs, {retries:,} retries"
            ), cycles_of(rig)

    @property
    def size(self):
        return f"{self.recipe.messages:,} messages"

    def simpler(self):
        """Each has one thing less. What saves the most time comes first."""
        recipe = self.recipe
        changes = [
            *({"messages": count} for count in _fewer(recipe.messages)),
            *({"connections": count} for count in _fewer(recipe.connections)),
            *({name: 0} for name in _CHANCES if getattr(recipe, name)),
            *({"services": half} for half in _halves(recipe.services)),
            *({"operations": half} for half in _halves(recipe.operations)),
            *({"mtus": list(half)} for half in _halves(dict.fromkeys(recipe.mtus))),
            *({"typical": size} for size in _fewer(recipe.typical) if size >= 8),
        ]
        yield from (replace(self, recipe=replace(recipe, **change)) for change in changes)
        for name, value in _PLAIN_BUS.items():
            if getattr(self.bus, name) != value:
                yield replace(self, bus=replace(self.bus, **{name: value}))


@dataclass(frozen=True, kw_only=True)
class Hostile:
    """One of the benches in `testbench/hostile/`."""

    bench: str
    preset: str
    seed: int
    count: int

    def play(self, progress=lambda fraction: None, *, waves=None, capture=None):
        bench = hostile.BENCHES[self.bench]
        return bench(BUILDS[self.preset], self.seed, self.count, progress, waves=waves, capture=capture)

    @property
    def size(self):
        return f"{self.count:,} {self.bench}"

    def simpler(self):
        return (replace(self, count=count) for count in _fewer(self.count))


def _fewer(count):
    return sorted({count // 8, count // 2, count * 3 // 4} - {0, count})


def _halves(weights):
    items, middle = list(weights.items()), len(weights) // 2
    return [dict(items[:middle]), dict(items[middle:])] if middle else []


def as_test(play):
    """The text of a file for pytest that plays it."""
    classes = set()

    def spell(value, indent):
        if isinstance(value, Enum):
            classes.add(type(value))
            return f"{type(value).__name__}.{value.name}"
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{spell(key, indent)}: {each}" for key, each in value.items()) + "}"
        if not is_dataclass(value):
            return repr(value)
        classes.add(type(value))
        given = ((each.name, getattr(value, each.name), _default(each)) for each in fields(value))
        lines = (
            f"{indent}    {name}={spell(own, indent + '    ')},\n"
            for name, own, usual in given
            if own != usual
        )
        return f"{type(value).__name__}(\n{''.join(lines)}{indent})"

    body = spell(play, "    ")
    imports = sorted(f"from {each.__module__} import {each.__name__}\n" for each in classes)
    return f"{''.join(imports)}\n\ndef test_case():\n    {body}.play()\n"


def _default(field):
    return field.default if field.default_factory is MISSING else field.default_factory()
