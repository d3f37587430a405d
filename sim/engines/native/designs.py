"""Builds each design as a library of its own, which the harness calls through top.h."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from verbena.models.spec.presets import Parameters
from verbena.models.spec.streamer import StreamerParameters
from verbena.models.spec.switch import SwitchParameters
from verbena.sim.toolchain import Design, build

Builder = Callable[..., Path]
"""Takes what `build` takes."""

_SOURCES = [Path(__file__).with_name(name) for name in ("top.cpp", "top.h")]
_builders: list[Builder] = [build]


@contextmanager
def built_by(builder: Builder) -> Iterator[None]:
    """Meanwhile, testbeds run what `builder` makes of each design, such as one that counts its coverage."""
    _builders.append(builder)
    try:
        yield
    finally:
        _builders.pop()


def hca_design(params: Parameters, top: Any = None) -> Design:
    """The HCA, or another component `top` with its ports and arguments."""
    if top is None:
        from verbena.hdl.hca import Hca

        top = Hca
    return Design("verbena_hca", top, params, trace=True)


def switch_design(params: SwitchParameters, top: Any = None) -> Design:
    if top is None:
        from verbena.hdl.switch.top import Switch

        top = Switch
    return Design("verbena_switch", top, params)


def load_hca(params: Parameters, waves: bool, top: Any = None) -> int:
    """The address of its `Design` of top.h."""
    return _load(_builders[-1], waves, hca_design, params, top)


def load_switch(params: SwitchParameters, waves: bool, top: Any = None) -> int:
    return _load(_builders[-1], waves, switch_design, params, top)


def load_streamer(params: StreamerParameters, waves: bool) -> int:
    from verbena.sim.generate.streamer import streamer_design

    return _load(_builders[-1], waves, streamer_design, params)


@cache
def _load(builder: Builder, waves: bool, describe: Callable[..., Design], *arguments: Any) -> int:
    path = builder(describe(*arguments), _SOURCES, shared=True, waves=waves)
    return int(ctypes.CFUNCTYPE(ctypes.c_void_p)(("design", ctypes.CDLL(str(path))))())
