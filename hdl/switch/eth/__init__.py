"""The switch's Ethernet personality."""
