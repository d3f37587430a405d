"""Cases for the rules of docs/infiniband.md."""
