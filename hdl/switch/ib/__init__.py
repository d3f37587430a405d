"""The switch's InfiniBand personality."""
