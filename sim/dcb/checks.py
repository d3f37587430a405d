"""Checks of the values that users give."""

from collections.abc import Iterable, Mapping
from numbers import Real

from verbena.sim.errors import InputError
from verbena.sim.page import whole


def real(name: str, value: float, low: float, high: float) -> float:
    if not isinstance(value, Real) or not low <= value <= high:
        raise InputError(f"{name} is {value!r}; it must be a number from {low:.8g} to {high:.8g}")
    return float(value)


def members(name: str, kind: str, values: Iterable[int], count: int) -> tuple[int, ...]:
    """A set of numbers below `count`, in order."""
    if not isinstance(values, Iterable) or isinstance(values, str | Mapping):
        raise InputError(f"{name} is {values!r}; it must be a list of numbers")
    return tuple(sorted({whole(f"a {kind} in {name}", value, 0, count - 1) for value in values}))


def table(name: str, kind: str, values: Mapping[int, int], count: int, high: int) -> dict[int, int]:
    """A copy of a map from numbers below `count` to numbers up to `high`."""
    if not isinstance(values, Mapping):
        raise InputError(
            f"{name} is {values!r}; it must be a dict with an entry for each {kind} that it sets"
        )
    return {
        key: whole(f"{name}[{key}]", values[key], 0, high) for key in members(name, kind, list(values), count)
    }
