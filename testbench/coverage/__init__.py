"""Functional, line and toggle coverage of the directed cases on the RTL. See docs/coverage.md."""
