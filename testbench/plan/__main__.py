"""`python -m verbena.testbench.plan`."""

import sys

from verbena.testbench.plan.command import main

sys.exit(main())
