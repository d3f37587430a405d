"""Ethernet's ports and switch in a testbed."""

from verbena.sim.ethernet.port import EthernetPort
from verbena.sim.ethernet.switch import EthernetSwitch

__all__ = ["EthernetPort", "EthernetSwitch"]
