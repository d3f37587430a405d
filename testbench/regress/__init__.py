"""The runs that are too long for CI."""
