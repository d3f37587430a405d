"""Builds the harness around an HCA, and declares its functions to ctypes."""

import ctypes
import re
from ctypes import c_char_p, c_uint64, c_void_p
from enum import IntEnum, auto
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from verbena.models.spec.presets import MAX_FRAME_BYTES, Parameters
from verbena.models.spec.trace import TRACE_EVENTS
from verbena.sim.host import memory
from verbena.sim.toolchain import Design, build

_ZERO_AT_START = re.compile(
    r"^(  reg [^=\n]*) = \d+'[hd]0+(?=;$)|^  initial begin : clear_.*?^  end$", re.MULTILINE | re.DOTALL
)


class Event(IntEnum):
    """The kinds of record in the log that the harness hands to Python."""

    SENT = auto()
    CARRIED = auto()
    STRAY_READ = auto()
    STRAY_WRITE = auto()
    REGISTER_WRITE = auto()
    REGISTER_READ = auto()
    FRAME_IN = auto()
    FRAME_OUT = auto()
    DMA_READ = auto()
    DMA_WRITE = auto()
    TRACE = auto()


class Settings(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64)
        for name in (
            *("seed", "read_latency", "write_latency", "reads_outstanding", "stall", "reorder"),
            *("random_start", "cycle_ticks", "byte_ticks", "cycle_ps"),
        )
    )


class Status(ctypes.Structure):
    _fields_ = (("cycle", c_uint64), ("log_size", c_uint64), ("log", c_void_p), ("error", c_char_p))


_P, _N = c_void_p, c_uint64
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "harness_open": (_P, _P),
    "harness_close": (None, _P),
    "harness_add": (_P, _P, _N, _N),
    "harness_record": (None, _P, c_char_p),
    "harness_run": (None, _P, _N),
    "harness_read": (_N, _P, _P, _N),
    "harness_status": (None, _P, _P),
    "node_write": (None, _P, _N, _N),
    "node_irq": (_N, _P),
    "node_writes": (_N, _P),
    "node_watched_writes": (_N, _P),
    "node_receive": (None, _P, c_char_p, _N, _N),
    "node_route": (None, _P, _P, _N, _N),
    "node_map": (None, _P, _N, _N, _N, _N, _P, _N, _N),
    "node_unmap": (None, _P, _N),
    "node_fail": (None, _P, _N, _N, _N, _N),
    "node_landed": (None, _P, _N, _P),
    "node_heal": (None, _P),
}
"""The result's type, then the arguments'."""


class _Uninitialised(Design):
    """Leaves what would start at 0 to Verilator, so that one build can start with zeros or with noise."""

    def verilog(self) -> str:
        return _ZERO_AT_START.sub(lambda match: match[1] or "", super().verilog())


def _config(params: Parameters) -> str:
    valid_bits = list(accumulate((event.bits for event in TRACE_EVENTS[:-1]), initial=0))
    return f"""#pragma once
enum class Event {{ {", ".join(f"{event.name} = {event.value}" for event in Event)} }};
constexpr unsigned BEAT = {params.beat_bytes}, MAX_FRAME = {MAX_FRAME_BYTES};
constexpr unsigned FILLER = {memory.FILLER}, SPACE_SHIFT = {memory.SPACE_SHIFT};
constexpr unsigned PAGE_SHIFTS[] = {{{", ".join(map(str, memory.SHIFTS))}}};
constexpr unsigned TRACE_VALID_BITS[] = {{{", ".join(map(str, valid_bits))}}};
"""


@cache
def load(params: Parameters, waves: bool, top: Any = None) -> ctypes.CDLL:
    """The harness around the HCA, or around another component `top` with its ports and arguments."""
    if top is None:
        from verbena.hdl.hca import Hca as top  # noqa: N813

    folder = Path(__file__).parent
    path = build(
        _Uninitialised("verbena_hca", top, params, trace=True),
        [folder / "harness.cpp", *sorted(folder.glob("*.h"))],
        generated={"config.h": _config(params)},
        shared=True,
        waves=waves,
        flags=["--x-initial", "unique"],
    )
    library = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
