"""Puts faults in the RTL, and finds the first case that notices each. `make mutate` runs it."""
