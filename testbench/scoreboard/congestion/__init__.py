"""Checks an HCA's CNPs and its pacer. See docs/verification.md."""

from verbena.testbench.scoreboard.congestion.control import Congestion
from verbena.testbench.scoreboard.congestion.rates import RateFollower

__all__ = ["Congestion", "RateFollower"]
