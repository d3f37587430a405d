"""Synthesis scripts and the reading of their netlists."""
