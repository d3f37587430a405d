"""SEED and WAVES=1 in the environment, for the directed cases that pytest plays on the RTL."""

import os
from contextlib import contextmanager
from pathlib import Path

SEED = int(os.environ.get("SEED") or 1)
WAVES = os.environ.get("WAVES", "") not in ("", "0")


@contextmanager
def repeatable(request, name):
    """Gives the testbed's options, and adds to a failure the command that writes build/cases/NAME.fst."""
    options = {"seed": SEED}
    if WAVES:
        options["waves"] = Path("build/cases") / f"{name}.fst"
        options["waves"].parent.mkdir(parents=True, exist_ok=True)
    try:
        yield options
    except Exception as error:
        thorough = " THOROUGH=1" if request.node.get_closest_marker("thorough") else ""
        command = f"SEED={SEED} WAVES=1{thorough} .venv/bin/pytest '{request.node.nodeid}'"
        error.add_note(f"  seed   {SEED}\n  rerun  {command}")
        raise
