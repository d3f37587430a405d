"""Builds the harness, and declares its functions to ctypes."""

import ctypes
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from enum import IntEnum, auto
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.trace import TRACE_EVENTS
from verbena.sim.host import memory
from verbena.sim.toolchain import build_library

_FOLDER = Path(__file__).parent


class Event(IntEnum):
    """The kinds of record in the log that the harness hands to Python."""

    SENT = auto()
    CARRIED = auto()
    ENABLE = auto()
    LINK = auto()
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
    "harness_open": (_P, _P, _P),
    "harness_close": (None, _P),
    "harness_add_hca": (_P, _P, _P, _N, _N),
    "harness_add_switch": (_P, _P, _P, _N, _N),
    "harness_add_streamer": (_P, _P, _P),
    "harness_reset_hca": (None, _P, _P, _N, _N, _N),
    "harness_record": (None, _P, _P, c_char_p),
    "harness_run": (None, _P, _N),
    "harness_read": (_N, _P, _P, _N),
    "chip_write": (None, _P, _N, _N),
    "chip_irq": (_N, _P),
    "chip_phy": (_P, _P, _N),
    "chip_pin": (_N, _P, c_char_p),
    "chip_set_pin": (None, _P, c_char_p, _N),
    "streamer_offer": (None, _P, c_char_p, _N, _N),
    "streamer_backlog": (_N, _P),
    "phy_receive": (None, _P, c_char_p, _N, _N, _N),
    "phy_route": (None, _P, _P, _N, _N),
    "phy_set_link": (None, _P, _N),
    "phy_cut": (None, _P),
    "phy_set_rate": (None, _P, _N),
    "phy_pause": (None, _P, _N),
    "hca_memory": (_P, _P),
    "memory_writes": (_P, _P),
    "memory_map": (None, _P, _N, _N, _N, _N, _P, c_int, _N, _N),
    "memory_unmap": (None, _P, _N),
    "memory_fail": (None, _P, _N, _N, _N, _N),
    "memory_flake": (None, _P, _N, _N),
    "memory_landed": (None, _P, _N, _P),
    "memory_beats_read": (_N, _P),
    "memory_beats_written": (_N, _P),
    "memory_heal": (None, _P),
    "memory_freeze": (None, _P, _N),
}
"""The result's type, then the arguments'."""


@cache
def load_harness(beat_bytes: int, infiniband: bool) -> ctypes.CDLL:
    valid_bits = list(accumulate((event.bits for event in TRACE_EVENTS[:-1]), initial=0))
    config = f"""#pragma once
enum class Event {{ {", ".join(f"{event.name} = {event.value}" for event in Event)} }};
constexpr bool INFINIBAND = {infiniband:d};
constexpr unsigned BEAT = {beat_bytes}, MAX_FRAME = {MAX_FRAME_BYTES};
constexpr unsigned FILLER = {memory.FILLER}, SPACE_SHIFT = {memory.SPACE_SHIFT};
constexpr unsigned PAGE_SHIFTS[] = {{{", ".join(map(str, memory.SHIFTS))}}};
constexpr unsigned TRACE_VALID_BITS[] = {{{", ".join(map(str, valid_bits))}}};
"""
    sources = [_FOLDER / "harness.cpp", *sorted(_FOLDER.glob("*.h"))]
    library = ctypes.CDLL(str(build_library("harness", sources, {"config.h": config})))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
