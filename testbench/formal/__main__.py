"""`python -m verbena.testbench.formal`."""

import sys

from verbena.testbench.formal.command import main

sys.exit(main())
