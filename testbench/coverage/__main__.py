"""`python -m verbena.testbench.coverage` measures coverage and writes its report."""

import sys

from verbena.testbench.coverage.command import main

if __name__ == "__main__":
    sys.exit(main())
