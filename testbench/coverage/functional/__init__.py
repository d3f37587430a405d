"""Which packets, completions, events and changes of state a run has put an HCA through."""
