"""What the build parameters of an HCA and of a switch have in common: their checks, and `--set`."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

VL_COUNTS = (1, 2, 4, 8, 15)
"""The numbers of data VLs that an InfiniBand port may have."""

_Set = TypeVar("_Set", bound=Any)
_SWITCHES = {
    "1": True,
    "true": True,
    "on": True,
    "yes": True,
    "0": False,
    "false": False,
    "off": False,
    "no": False,
}


class ParameterError(ValueError):
    """Build parameters that no HCA or switch can have."""


def check_sizes(params: object, powers_of_two: Mapping[str, tuple[int, int]]) -> None:
    for name, (low, high) in powers_of_two.items():
        value = getattr(params, name)
        if not low <= value <= high or value & (value - 1):
            raise ParameterError(f"{name} is {value}; it must be a power of two from {low} to {high}")


def check_datapath(width: int, clock_mhz: float, link_gbps: float) -> None:
    if not 1 <= clock_mhz <= 2000:
        raise ParameterError(f"clock_mhz is {clock_mhz}; it must be from 1 to 2000")
    if not 0 < link_gbps * 1000 <= width * clock_mhz:
        raise ParameterError(
            f"link_gbps is {link_gbps}; it must be above 0 and at most the "
            f"{width * clock_mhz / 1000:g} that width and clock_mhz can carry"
        )


def check_lanes(lanes: int, infiniband: bool) -> None:
    if not infiniband and not 1 <= lanes <= 8:
        raise ParameterError(f"lanes is {lanes}; on Ethernet it must be from 1 to 8")
    if infiniband and lanes not in VL_COUNTS:
        raise ParameterError(f"lanes is {lanes}; on InfiniBand it must be 1, 2, 4, 8 or 15")


def chosen(presets: Mapping[str, _Set], name: str, overrides: Mapping[str, float | str]) -> _Set:
    if name not in presets:
        raise ParameterError(f"there is no preset {name!r}; choose from {', '.join(presets)}")
    kinds = {key: type(value) for key, value in asdict(presets[name]).items()}
    values = {}
    for key, value in overrides.items():
        if key not in kinds:
            raise ParameterError(f"there is no parameter {key!r}; choose from {', '.join(kinds)}")
        try:
            values[key] = _SWITCHES[str(value).lower()] if kinds[key] is bool else kinds[key](str(value))
        except (KeyError, ValueError):
            wanted = {bool: "1 or 0", int: "a whole number", float: "a number"}[kinds[key]]
            raise ParameterError(f"{key} is {value!r}; it must be {wanted}") from None
    return replace(presets[name], **values)
