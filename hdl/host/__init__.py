"""The host's side of the HCA: registers, commands, address translation and DMA."""
