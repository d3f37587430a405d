"""Quantities as a scenario writes them: a number and a unit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from verbena.sim.scenario.places import shown

MAX_BYTES = 2 << 30

_QUANTITY = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?(?:[eE][-+]?[0-9]{1,2})?)\s*+([^\s0-9.,]*)\s*")


@dataclass(frozen=True)
class Dimension:
    name: str
    units: Mapping[str, int | Decimal]
    example: str
    most: str

    def __call__(self, value: object) -> Decimal:
        """The amount, in the unit whose factor is 1. Raises ValueError."""
        amount = self._amount(value)
        if amount > self._amount(self.most):
            raise ValueError(f"{shown(value)} is above the limit of {self.most}")
        return amount

    def _amount(self, value: object) -> Decimal:
        match = _QUANTITY.fullmatch(str(value))
        if not match:
            raise ValueError(f'{shown(value)} is not a {self.name}; write one such as "{self.example}"')
        number, unit = match.groups()
        choice = f"use one of {', '.join(self.units)}"
        if not unit:
            raise ValueError(f'{shown(value)} has no unit; {choice}, as in "{self.example}"')
        # The micro sign and the Greek letter.
        factor = self.units.get(unit.replace("\u00b5", "u").replace("\u03bc", "u"))
        if factor is None:
            raise ValueError(f"{shown(unit)} is not a unit of {self.name}; {choice}")
        return Decimal(number) * factor


_TIME = Dimension("time", {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}, "20 us", "1000 s")
_LENGTH = Dimension("length", {"cm": Decimal("0.01"), "m": 1, "km": 1000}, "3 m", "100 km")
_SIZE = Dimension(
    "size",
    {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30},
    "64 KiB",
    f"{MAX_BYTES >> 30} GiB",
)
_RATE = Dimension("rate", {"Mb/s": Decimal("0.001"), "Gb/s": 1}, "100 Gb/s", "10000 Gb/s")
_SHARE = Dimension("probability", {"%": Decimal("0.01")}, "0.5%", "100%")


def nanoseconds(value: object) -> float:
    return float(_TIME(value))


def metres(value: object) -> float:
    return float(_LENGTH(value))


def gbps(value: object) -> float:
    return float(_RATE(value))


def size_bytes(value: object) -> int:
    if (amount := _SIZE(value)) % 1:
        raise ValueError(f"{shown(value)} is not a whole number of bytes")
    return int(amount)


def probability(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return float(_SHARE(value))
    if not 0 <= value <= 1:
        raise ValueError(f'{shown(value)} is not from 0 to 1; a percentage is written as "0.5%"')
    return float(value)


def time_text(ns: float) -> str:
    unit = next((unit for unit in ("s", "ms", "us") if ns >= _TIME.units[unit]), "ns")
    return f"{ns / float(_TIME.units[unit]):.4g} {unit}"
