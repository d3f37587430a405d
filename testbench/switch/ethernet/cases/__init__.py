"""One module for each group of rules. A case is a function of an `EthernetRig`."""
