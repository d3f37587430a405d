"""Numbers and names as the page shows them."""

import re
import unicodedata
from collections.abc import Mapping

NOTHING = "\N{EN DASH}"
TIME_UNITS = {"ns": 1, "µs": 10**3, "ms": 10**6, "s": 10**9}
SIZE_UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
CELL_PX = 6.7
"""The width of a character in a drawing, whose type is monospaced so that room can be left for it."""

_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Controls, what would turn the text after it round, and what UTF-8 cannot hold."""


def unit_for(amount: float, units: Mapping[str, int]) -> str:
    smallest, *larger = units
    return next((unit for unit in reversed(larger) if amount >= units[unit]), smallest)


def time(ns: float | None) -> str:
    return _quantity(ns, TIME_UNITS)


def size(length: float | None) -> str:
    return _quantity(length, SIZE_UNITS)


def rate(gbps: float | None) -> str:
    if gbps is None:
        return NOTHING
    return f"{gbps:.2g}" if 0 < gbps < 0.1 else f"{gbps:,.2f}"


def share(fraction: float | None) -> str:
    return NOTHING if fraction is None else f"{fraction:.1%}"


def count(number: int | None) -> str:
    return NOTHING if number is None else f"{number:,}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def visible(name: str) -> str:
    return _UNSEEN.sub("\N{REPLACEMENT CHARACTER}", name)


def width_px(name: str) -> float:
    return CELL_PX * sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in name)


def clipped(name: str, cells: int) -> str:
    """Without its middle, since the names in a fabric mostly differ at the end."""
    short, kept = name, min(cells, len(name))
    while kept and width_px(short) > CELL_PX * cells:
        kept -= 1
        short = f"{name[: kept // 2]}…{name[len(name) - (kept + 1) // 2 :]}"
    return short


def _quantity(amount: float | None, units: Mapping[str, int]) -> str:
    if amount is None:
        return NOTHING
    unit = unit_for(amount, units)
    return f"{amount / units[unit]:.4g} {unit}"
