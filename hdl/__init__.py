"""The synthesisable design, in Amaranth."""
