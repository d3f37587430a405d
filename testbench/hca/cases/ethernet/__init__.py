"""Cases for the rules of docs/lossless.md and docs/congestion.md."""
