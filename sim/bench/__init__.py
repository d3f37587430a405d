"""Benchmarks of two HCAs back to back, after perftest."""
