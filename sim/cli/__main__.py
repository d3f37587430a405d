"""`python -m verbena.sim.cli` is the `verbena` command."""

import sys

from verbena.sim.cli import main

sys.exit(main())
