"""InfiniBand's link layer. `Port` is shared by the HCA and the switch."""
