"""The invariant and variant CRCs, one beat a cycle."""
