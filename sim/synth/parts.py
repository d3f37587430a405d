"""What is measured, and its budgets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verbena.sim.errors import InputError
from verbena.sim.synth.limits import Figures, Limits

MAX_GROWTH = 0.10
_NONE = Limits()


@dataclass(frozen=True)
class Part:
    name: str
    preset: str | None
    command: str
    """The arguments of `verbena`."""
    limits: Limits = _NONE
    larger: str | None = None
    """The command for the same design with larger tables, which must add less than `MAX_GROWTH` logic."""

    @property
    def commands(self) -> list[str]:
        return [self.command, *([self.larger] if self.larger else [])]

    def judge(self, results: Mapping[str, Figures]) -> dict[str, Any]:
        """Its figures, with its `budget` and `misses` in words. `results` are by command."""
        own = results[self.command]
        budget = f"under {MAX_GROWTH:.0%} more logic" if self.larger else str(self.limits)
        verdict = {**own, "command": f"verbena {self.command}", "budget": budget}
        if errors := [results[each]["error"] for each in self.commands if "error" in results[each]]:
            return verdict | {"misses": errors}
        misses = [*own["misses"], *self.limits.misses(own)]
        if self.larger:
            growth = verdict["growth"] = _logic(results[self.larger]) / _logic(own) - 1
            if growth >= MAX_GROWTH:
                misses.append(f"{growth:.1%} more logic, and it must be under {MAX_GROWTH:.0%}")
        return verdict | {"misses": misses}


def _logic(figures: Figures) -> float:
    return float(figures["luts"] - figures["ram_luts"])


def _synthesis(name: str, design: str, preset: str, target: str, limits: Limits = _NONE) -> Part:
    return Part(name, preset, f"synth {design} --preset {preset} --target {target}", limits)


_AREA = Limits(luts=55_000, ffs=60_000, bram=200, lut_levels=8)
_ROUTED = Limits(fmax_mhz=100)
_ROCE100 = _synthesis("roce100", "hca", "roce100", "xcup", _AREA)

PARTS = (
    _ROCE100,
    _synthesis("ib100", "hca", "ib100", "xcup", _AREA),
    Part("qps", "roce100", f"{_ROCE100.command} --set qps=64", larger=_ROCE100.command),
    _synthesis("xc7", "hca", "roce100", "xc7"),
    _synthesis("switch-roce100", "switch", "roce100", "xcup"),
    _synthesis("switch-ib100", "switch", "ib100", "xcup"),
    _synthesis("streamer-roce100", "streamer", "roce100", "xcup"),
    Part("netlist", None, "board simulate --netlist"),
    _synthesis("switch-ib10", "switch", "ib10", "ecp5", _ROUTED),
    _synthesis("streamer-roce10", "streamer", "roce10", "ecp5", _ROUTED),
    _synthesis("ib10", "hca", "ib10", "ecp5", _ROUTED),
    _synthesis("roce10", "hca", "roce10", "ecp5", _ROUTED),
)
"""The slowest are last."""


def choose(parts: Sequence[Part], names: Sequence[str], preset: str | None) -> list[Part]:
    """Those that are named, if any are, and of those the ones of `preset`, if it is given."""
    known = [part.name for part in parts]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"there is no part {unknown[0]!r}; choose from {', '.join(known)}")
    named = [part for part in parts if not names or part.name in names]
    if chosen := [part for part in named if preset in (None, part.preset)]:
        return chosen
    presets = ", ".join(dict.fromkeys(part.preset for part in named if part.preset))
    raise InputError(f"no part to be run is of the preset {preset!r}; theirs are: {presets or 'none'}")
