"""Packets to bytes and back, their CRCs, and capture files."""
