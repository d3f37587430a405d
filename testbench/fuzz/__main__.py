"""`python -m verbena.testbench.fuzz`."""

import sys

from verbena.testbench.fuzz.command import main

sys.exit(main())
