"""`python -m verbena.testbench.plan`."""

import signal
import sys

from verbena.testbench.plan.command import main

signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly when the reader leaves, as `head` does.
sys.exit(main())
