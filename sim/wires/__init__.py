"""Wires between ports, and what can be done to the frames on them."""

from verbena.sim.wires.frames import frame_bytes
from verbena.sim.wires.open import OpenWire
from verbena.sim.wires.rules import Rule
from verbena.sim.wires.tap import Tap
from verbena.sim.wires.wire import Wire

__all__ = ["OpenWire", "Rule", "Tap", "Wire", "frame_bytes"]
