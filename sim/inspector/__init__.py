"""The RTL's parser and CRC checkers under Verilator, as a function from frames to verdicts."""

from verbena.sim.inspector.batch import Inspector
from verbena.sim.inspector.judge import Finding

__all__ = ["Finding", "Inspector"]
