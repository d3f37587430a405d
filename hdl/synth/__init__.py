"""Area and path length: the Yosys script for a target, and what its netlist means."""
