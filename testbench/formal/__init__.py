"""`make formal`: proofs by SymbiYosys, each with covers and with a broken block that it must refuse."""
