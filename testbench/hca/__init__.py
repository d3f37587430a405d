"""The whole HCA: directed cases, and what runs them on each engine."""
