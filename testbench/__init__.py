"""Every test, in a tree that mirrors the source."""
