"""Checks an RTL HCA against the golden model, under either harness. See docs/verification.md."""

from verbena.testbench.scoreboard.board import Scoreboard
from verbena.testbench.scoreboard.mismatch import MismatchError

__all__ = ["MismatchError", "Scoreboard"]
