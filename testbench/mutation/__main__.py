"""`python -m verbena.testbench.mutation` does a mutation run."""

import sys

from verbena.testbench.mutation.command import main

sys.exit(main())
