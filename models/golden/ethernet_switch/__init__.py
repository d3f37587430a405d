"""The reference Ethernet switch, to be read beside docs/ethernet-switch.md."""

from verbena.models.golden.ethernet_switch.top import EthernetSwitch

__all__ = ["EthernetSwitch"]
