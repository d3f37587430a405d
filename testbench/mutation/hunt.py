"""Finds out which mutants one case catches.

Most cases catch none, so a case first runs with all of them switched on. Only if it fails are they halved,
down to each that fails it alone. Mutants that hide each other can be missed, but none is caught wrongly.
"""

import math
import multiprocessing
import os
import resource
import signal
import time
from dataclasses import dataclass
from functools import cache, partial

from verbena.sim.engines.native.designs import built_by
from verbena.testbench.mutation.designs import Mutator

FIRST_PATIENCE_S = 6
SLOWDOWN, SLACK_S = 3, 3
"""A case hangs if it takes so many times the CPU time that it takes with no mutant, and so much more."""
HANGS = "it hangs"

_LONGEST_S = 900
_SYMPTOM_CHARACTERS = 200


class SoundDesignError(Exception):
    """A case fails with no mutant switched on, so its failures would mean nothing."""


@dataclass(frozen=True)
class Outcome:
    symptom: str | None
    """None if the case passed."""
    seconds: float = 0


def _in_child(action, patience_s, pipe):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (patience_s, patience_s + 1))
    try:
        action()
    except BaseException as error:
        line = next(iter(str(error).splitlines()), "")
        pipe.send(Outcome(f"{type(error).__name__}: {line}".removesuffix(": ")[:_SYMPTOM_CHARACTERS]))
    else:
        pipe.send(Outcome(None, time.process_time()))


def apart(action, patience_s):
    """Calls it in a process of its own, since a mutant can keep a case busy for ever or end the simulator."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            _in_child(action, math.ceil(patience_s), theirs)
        finally:
            os._exit(0)
    theirs.close()
    with ours:
        ending = -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            return ours.recv()
        except EOFError:
            return Outcome(HANGS if ending == signal.SIGXCPU else f"the simulator ends with status {-ending}")


def sift(attempt, suspects):
    """The symptom of each suspect that fails alone. `attempt(names, patience_s)` gives an `Outcome`."""
    first = attempt(suspects, FIRST_PATIENCE_S)
    if not first.symptom:
        return {}
    sound = attempt((), _LONGEST_S)
    if sound.symptom:
        raise SoundDesignError(sound.symptom)
    patience_s = SLOWDOWN * sound.seconds + SLACK_S

    def among(names, outcome=None):
        outcome = outcome or attempt(names, patience_s)
        if not outcome.symptom:
            return {}
        if len(names) == 1:
            return {names[0]: outcome.symptom}
        return among(names[: len(names) // 2]) | among(names[len(names) // 2 :])

    return among(suspects, None if first.symptom == HANGS else first)


@cache
def _attempt(target, built, trial, names, patience_s):
    Mutator(built).select(names)
    return apart(target.trials()[trial].run, patience_s)


def hunt(target, built, trial, suspects):
    """`sift` for a trial of a target that has the mutants `built`."""
    with built_by(Mutator(built)):
        target.load()
        return sift(partial(_attempt, target, built, trial), suspects)
