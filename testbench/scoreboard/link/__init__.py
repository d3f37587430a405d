"""Checks one InfiniBand port, of an HCA or a switch, by what crosses its wire."""

from verbena.testbench.scoreboard.link.checker import LinkChecker

__all__ = ["LinkChecker"]
