"""A run's results as one page that needs nothing else."""

from verbena.sim.report.page import render

__all__ = ["render"]
