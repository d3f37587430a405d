"""From an access to its bursts on the bus."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Module, Value
from amaranth.lib import wiring
from amaranth.utils import exact_log2

from verbena.hdl.host.pages import PageCache
from verbena.hdl.host.regions import RegionCheck
from verbena.models.spec.presets import Parameters


def translator(
    m: Module, params: Parameters, tag: Mapping[str, Any], *, limited: bool = False
) -> tuple[RegionCheck, PageCache]:
    """Adds the two stages to `m`. Accesses go into the first, and pieces come from the second."""
    m.submodules.check = check = RegionCheck(params, tag)
    m.submodules.pages = pages = PageCache(params, tag, limited=limited)
    wiring.connect(m, check.o, pages.i)
    return check, pages


def beats_after_first(address: Value, length: Value, size: int) -> Value:
    """How many more beats than one hold `length` bytes from `address`, which is AXI's burst length."""
    bits = exact_log2(size)
    return (address[:bits] + length - 1)[bits : len(length) + 1]
