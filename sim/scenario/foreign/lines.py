"""The words of a file's lines, and the numbers among them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from verbena.sim.scenario.places import Place, read_text, shown

MAX_BYTES = 64 << 20

Units = Mapping[str, Decimal | int]

_NUMBER = re.compile(r"((?:[0-9]{1,24}\.?[0-9]{0,24}|\.[0-9]{1,24})(?:[eE][-+]?[0-9]{1,2})?)([A-Za-z/]*)")
_NO_UNIT = {"": 1}
_PREFIXES: Units = {
    "": Decimal("1e-9"),
    "k": Decimal("1e-6"),
    "K": Decimal("1e-6"),
    "M": Decimal("1e-3"),
    "G": 1,
    "T": 1000,
}

GBPS: Units = {"": _PREFIXES[""], **{p + unit: _PREFIXES[p] for p in _PREFIXES for unit in ("bps", "b/s")}}
NANOSECONDS: Units = {"": 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1, "ps": Decimal("0.001")}
"""As ns-3 writes them."""


@dataclass(frozen=True, slots=True)
class Line:
    words: list[str]
    place: Place

    @property
    def is_numeric(self) -> bool:
        """Whether it starts like a row, and not like the prose that often follows them."""
        return bool(_NUMBER.fullmatch(self.words[0]))

    def number(self, column: int, what: str, units: Units = _NO_UNIT) -> Decimal:
        if column >= len(self.words):
            raise self.place.error(f"{what} is missing")
        found = _NUMBER.fullmatch(word := self.words[column])
        if not found or found[2] not in units:
            unit = f", in one of {', '.join(filter(None, units))}" if len(units) > 1 else ""
            raise self.place.error(f"{what} is {shown(word)}; it must be a number{unit}")
        return Decimal(found[1]) * units[found[2]]

    def whole(self, column: int, what: str, most: int = 1 << 62) -> int:
        # In this order, since a Decimal of over 28 digits has no remainder.
        if (value := self.number(column, what)) > most or value % 1:
            raise self.place.error(
                f"{what} is {self.words[column]}; it must be a whole number up to {most:,}"
            )
        return int(value)


def lines(path: Path, text: str | None = None) -> Iterator[Line]:
    """Without comments and blank lines. Prose may be in any encoding."""
    text = read_text(path, MAX_BYTES, errors="replace") if text is None else text
    for number, line in enumerate(text.split("\n"), 1):
        if words := line.partition("#")[0].replace(",", " ").split():
            yield Line(words, Place(str(path), number))


def declared(rows: Iterator[Line], count: int, what: str, head: Line, notes: list[str]) -> list[Line]:
    """So many rows. HPCC reads no more than its first line declares, and its own samples rely on that."""
    taken = [row for _, row in zip(range(count), rows, strict=False)]
    found = next((nth for nth, row in enumerate(taken) if not row.is_numeric), len(taken))
    if found < count:
        raise head.place.error(f"it declares {count:,} {what}, and {found:,} follow; is the file cut short?")
    if more := sum(row.is_numeric for row in rows):
        notes.append(
            f"{head.place}: it declares {count:,} {what}, so the {more:,} rows after them are ignored"
        )
    return taken
