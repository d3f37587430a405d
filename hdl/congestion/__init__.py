"""Congestion control: the notification point, the pacer, and the algorithms that set its rates."""

from verbena.hdl.congestion.algorithm import Algorithm
from verbena.hdl.congestion.dcqcn import Dcqcn

ALGORITHMS: dict[str, type[Algorithm]] = {"dcqcn": Dcqcn}
"""By the name that the build parameter `congestion` gives."""
