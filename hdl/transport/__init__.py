"""The InfiniBand transport, which serves every link layer."""
