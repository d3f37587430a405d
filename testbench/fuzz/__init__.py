"""What must hold of the readers on any input, for the property tests and for `make fuzz`."""
