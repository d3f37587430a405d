"""`python -m verbena.testbench.runner` runs the regression."""

import sys

from verbena.testbench.runner.command import main

sys.exit(main())
