"""Memories with one write port and one read port, the kind that every FPGA has."""

from typing import Any

from amaranth.hdl import Module, Shape, ShapeCastable, Signal, Value
from amaranth.lib import memory

BLOCK_RAM_DEPTH = 128
"""From this depth on, a memory asks for block RAM. Below it the synthesiser chooses."""


def ram(
    m: Module, name: str, shape: Any, depth: int, *, registered: bool = True
) -> tuple[memory.WritePort, memory.ReadPort]:
    """Adds a memory to `m`. A read in the cycle of a write sees the old word. No user relies on its start."""
    bulky = registered and depth >= BLOCK_RAM_DEPTH
    if not isinstance(shape, ShapeCastable):
        shape = Shape.cast(shape)
    storage = memory.Memory(shape=shape, depth=depth, init=[], attrs={"ram_style": "block"} if bulky else {})
    m.submodules[name] = storage
    ports = storage.write_port(), storage.read_port(domain="sync" if registered else "comb")
    for role, port in zip(("write", "read"), ports, strict=True):
        for member in ("addr", "data", "en"):
            if isinstance(signal := Value.cast(getattr(port, member)), Signal):
                signal.name = f"{name}_{role}_{member}"
    return ports
