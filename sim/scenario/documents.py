"""Parses TOML, within bounds that make whatever it holds safe to print and to calculate with."""

import re
import tomllib
from typing import Any

MAX_DEPTH = 32

_INTEGERS = range(-(1 << 63), 1 << 63)
_TOO_DEEP = "its lists or tables are nested too deeply"
_TOO_LARGE = "it has a whole number of more than 64 bits"
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{2 * MAX_DEPTH}}}"""
)
"""It is looked for first, since tomllib's time and memory grow with the square of a dotted key's parts."""


def parsed(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    if _LONG_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    except ValueError:  # Python's own limit on digits.
        raise ValueError(_TOO_LARGE) from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check(data, 0)
    return data


def _check(value: object, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth == MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        for each in value.values() if isinstance(value, dict) else value:
            _check(each, depth + 1)
    elif isinstance(value, int) and value not in _INTEGERS:
        raise ValueError(_TOO_LARGE)
