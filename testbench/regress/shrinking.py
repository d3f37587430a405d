"""Makes a short case of a run that has failed."""

import tempfile
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

from verbena.sim.errors import ToolError
from verbena.testbench.regress.plays import as_test
from verbena.testbench.regress.runs import signature

MOST_ATTEMPTS = 200
OTHER_SEEDS = 2
"""Any change draws other traffic, so one that passes is also tried with so many more seeds."""
CASE, FAILURE, WAVES, CAPTURE = "case.py", "failure.txt", "waves.fst", "capture.pcapng"


@dataclass(frozen=True)
class Shrunk:
    size: str
    files: dict[str, bytes]


def _failure(play, **files):
    try:
        play.play(**files)
    except ToolError:
        raise
    except Exception as error:
        return error
    return None


def smallest(play, fails):
    """Takes each simplification that still `fails`, until none does or the attempts run out."""
    attempts, place, changed = MOST_ATTEMPTS, 0, False
    while attempts > 0:
        if place >= len(simpler := list(play.simpler())):
            if not changed:
                break
            place, changed = 0, False
            continue
        for step in range(1 + OTHER_SEEDS):
            attempts -= 1
            if fails(candidate := replace(simpler[place], seed=play.seed + step)):
                play, changed = candidate, True
                break
        else:
            place += 1
    return play


def shrink(play, wanted):
    """The files of the simplest play that fails with the signature `wanted`.

    They are returned and not written, since a worker may be on another machine.
    """
    play = smallest(play, lambda each: (error := _failure(each)) and signature(error) == wanted)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if error := _failure(play, waves=folder / WAVES, capture=folder / CAPTURE):
            text = "".join(traceback.format_exception(error))
        else:
            text = "It passes on the build that writes waves, which powers up with other random contents.\n"
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return Shrunk(play.size, files | {CASE: as_test(play).encode(), FAILURE: text.encode()})
