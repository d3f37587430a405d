"""`python -m verbena.testbench.regress` does the long runs."""

import sys

from verbena.testbench.regress.command import main

sys.exit(main())
