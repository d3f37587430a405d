"""Checks one Ethernet port's pauses from the wire and the registers alone. See docs/verification.md."""

from verbena.testbench.scoreboard.pauses.checker import PauseChecker

__all__ = ["PauseChecker"]
