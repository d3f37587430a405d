"""The Ethernet switch: its rig, its scoreboard and its cases."""
