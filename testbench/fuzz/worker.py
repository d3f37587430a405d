"""Fuzzes one target under Atheris, which takes over the process. The arguments after two are libFuzzer's."""

import gc
import random
import sys
from pathlib import Path
from types import FunctionType

import atheris

from verbena.models import wire
from verbena.sim import pcap, scenario
from verbena.testbench.fuzz.targets import TARGETS


def _instrument():
    """Only the readers' edges count. Atheris's import hook could take no less than all of Verbena."""
    folders, done = tuple(package.__path__[0] for package in (wire, pcap, scenario)), {}
    for each in gc.get_objects():
        if type(each) is FunctionType and (code := each.__code__).co_filename.startswith(folders):
            if code not in done:
                done[code] = atheris.instrument_func(each).__code__
            each.__code__ = done[code]


def main(name, folder, *options):
    target, folder = TARGETS[name], Path(folder)
    others = target.seeds()
    _instrument()

    def mutate(data, most, seed):
        """libFuzzer's own changes are those that learn from the reader's comparisons."""
        rng = random.Random(seed)
        return atheris.Mutate(data, most) if rng.random() < 0.4 else target.mutate(data, rng, others)[:most]

    def examine(data):
        target.examine(data, folder)

    atheris.Setup([sys.argv[0], *options], examine, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
