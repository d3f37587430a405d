"""Running the HCA: driver, verbs, testbed and command line."""
