"""A constrained-random bench. It knows the verbs alone, and judges by what reaches the hosts."""

from verbena.testbench.traffic.bench import Bench
from verbena.testbench.traffic.capacity import check_capacity
from verbena.testbench.traffic.recipe import OPERATIONS, Recipe

__all__ = ["OPERATIONS", "Bench", "Recipe", "check_capacity"]
