"""The host's networking: ordinary Ethernet frames, ARP and IPv6 neighbour discovery, over the verbs."""
