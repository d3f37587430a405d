"""Which of the RTL's lines, branches and register bits a run has exercised."""
