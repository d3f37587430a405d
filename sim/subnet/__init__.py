"""Subnet management: each device's firmware, and in `manager` a subnet manager."""

from verbena.sim.subnet.firmware import Firmware, start_agents
from verbena.sim.subnet.mad import Mad, Peer

__all__ = ["Firmware", "Mad", "Peer", "start_agents"]
