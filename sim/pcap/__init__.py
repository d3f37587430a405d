"""Checks captures, and replays them into an HCA."""
