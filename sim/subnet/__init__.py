"""Subnet management: each device's firmware, and in `manager` a subnet manager."""

from verbena.sim.subnet.mad import Mad, Peer

__all__ = ["Mad", "Peer"]
