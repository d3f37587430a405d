"""The host's side of an HCA: its memory and the driver."""
