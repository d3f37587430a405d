"""Where in a user's input something stands, so that an error can say so."""

from __future__ import annotations

import difflib
import json
import tomllib
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from verbena.sim.errors import InputError

Keys = tuple[str | int, ...]

MAX_LINES = 1 << 21
"""A line that has been read takes hundreds of bytes, however short it is."""

_LOCATED_CHARACTERS = 1 << 16
"""In a longer file, finding a key's line would take seconds."""
_PARSED_CHARACTERS = 1 << 21
"""In all, to find one line. A value of thousands of lines would take more."""
_SHOWN_CHARACTERS = 80
_LISTED = 16
_NAMED = 3


@dataclass(frozen=True)
class Place:
    """A line of a file, or a key of a TOML file, whose line is found only if it is needed."""

    file: str
    line: int | None = None
    keys: Keys = ()
    toml: str = field(default="", repr=False)
    settings: Mapping[Keys, str] = field(default_factory=dict, repr=False)
    """The options that have replaced keys of the file."""

    def at(self, *keys: str | int) -> Place:
        return replace(self, keys=(*self.keys, *keys))

    def error(self, cause: str) -> InputError:
        return InputError(f"{self}: {cause}")

    def __str__(self) -> str:
        for keys, option in self.settings.items():
            if self.keys[: len(keys)] == keys:
                return f"{self.file}: {option}"
        line = self.line or _line(self.toml, self.keys)
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{_bare(key)}" for key in self.keys)
        return self.file + (f":{line}" if line else "") + (f": {path[1:]}" if path else "")


texts_read: ContextVar[list[str] | None] = ContextVar("texts_read", default=None)
"""Whoever needs to know all that a scenario was made from puts a list here."""


def read_text(path: Path, most_bytes: int, errors: str = "strict") -> str:
    with path.open(encoding="utf-8-sig", errors=errors) as file:
        try:
            text = file.read(most_bytes + 1)
        except UnicodeDecodeError:
            raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    if len(text) > most_bytes:
        raise InputError(f"{path}: it is above the limit of {most_bytes >> 20} MiB")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path}: it is above the limit of {MAX_LINES:,} lines")
    if "\0" in text:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8")
    if (texts := texts_read.get()) is not None:
        texts.append(text)
    return text


def unreadable(path: Path, error: Exception) -> str:
    return f"cannot read {printable(str(path))}: {getattr(error, 'strerror', error)}"


def shown(value: object) -> str:
    """A user's value, much as TOML would write it, and safe to print."""
    text = printable(json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)


def some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def unknown(what: str, name: object, known: Collection[str]) -> str:
    """Says that there is no such thing, and what may have been meant."""
    by_lower_case = {each.lower(): each for each in known}
    if close := difflib.get_close_matches(str(name).lower()[:_SHOWN_CHARACTERS], by_lower_case, 1):
        return f"there is no {what} {shown(name)}; did you mean {shown(by_lower_case[close[0]])}?"
    listed = printable(", ".join(list(known)[:_LISTED])) + (", ..." if len(known) > _LISTED else "")
    return f"there is no {what} {shown(name)}" + (f"; choose from {listed}" if known else "")


def _bare(key: str) -> str:
    return key if key.isidentifier() and len(key) <= _SHOWN_CHARACTERS else shown(key)


def _line(toml: str, keys: Keys) -> int | None:
    """tomllib keeps no positions, so this looks for the shortest start of the file that has the keys."""
    if not toml or len(toml) > _LOCATED_CHARACTERS:
        return None
    lines, left = toml.split("\n"), _PARSED_CHARACTERS

    def depth(count: int) -> int:
        nonlocal left
        for end in range(count, len(lines) + 1):
            start = "\n".join(lines[:end])
            for closing in ("", "\n]"):  # The start may end inside a list.
                if (left := left - len(start)) < 0:
                    return 0
                try:
                    return _depth(tomllib.loads(start + closing), keys)
                except tomllib.TOMLDecodeError:
                    continue
        return 0

    # A key that is missing gets the line of its table.
    line = bisect_left(range(len(lines) + 1), depth(len(lines)), key=depth)
    return line if line and left >= 0 else None


def _depth(data: Any, keys: Keys) -> int:
    for count, key in enumerate(keys):
        try:
            data = data[key]
        except (LookupError, TypeError):
            return count
    return len(keys)
