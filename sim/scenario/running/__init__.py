"""Runs a scenario on a testbed: on the golden model or the RTL."""
