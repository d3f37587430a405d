"""Benches that give one RTL HCA, or a switch, hostile input. See docs/hostile.md.

Each is `bench(params, seed, count, progress, *, waves=None, capture=None)`, and returns a summary and the
cycles run.
"""

from verbena.testbench.hostile import bus_errors, packets, resets, rings, switches

BENCHES = {
    "packets": packets.run,
    "rings": rings.run,
    "bus-errors": bus_errors.run,
    "resets": resets.run,
    "switch": switches.run,
}
DEFAULT_COUNTS = {"packets": 20_000, "rings": 4_000, "bus-errors": 1_000, "resets": 40, "switch": 5_000}
