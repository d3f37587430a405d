"""Runs against other people's software."""
