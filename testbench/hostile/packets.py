"""Mutated requests and responses, with good CRCs, for QPs that are alive and in the middle of things."""

import random
from collections import Counter

from verbena.testbench.hostile.arena import Arena
from verbena.testbench.hostile.engine import monitored
from verbena.testbench.hostile.mutations import Mutator

_FLOWS = 18
_CHECK_EVERY = 2_000


def attack(engine, choose, count, progress=lambda fraction: None):
    """Sends `count` mutants. Returns a tally, with where they ended and the HCA's counters."""
    tally = Counter()
    with engine.rigged(choose.getrandbits(32)) as rig:
        arena = Arena(engine, rig, choose, tally)
        arena.populate(_FLOWS)
        mutate, share = Mutator(choose, arena.baits, arena.flows), choose.choice([0.6, 0.75, 0.9])

        def garble(flow, draft):
            return mutate(flow, draft) if tally["hostile"] < count and choose.random() < share else None

        arena.garble_packet = garble
        while tally["hostile"] < count:
            arena.play()
            arena.deliver()
            if tally["hostile"] // _CHECK_EVERY > tally["checks"]:
                arena.check()
            progress(tally["hostile"] / count)
        arena.check()
        arena.depopulate()
        rig.settle()
        tally.update(engine.depth.ends)
        tally.update(rig.a.counters())
    assert engine.depth.ends.total() == count, "not every mutant has reached the HCA"
    return tally


def run(params, seed, count, progress, *, waves=None):
    choose = random.Random(f"{seed} hostile packets")
    with monitored(params, choose, seed, waves) as engine:
        tally = attack(engine, choose, count, progress)
        return (
            f"{count:,} mutants among {tally['valid']:,} valid packets: {tally['port']:,} ended at the port, "
            f"{tally['lookup']:,} at QP lookup and {tally['transport']:,} in the transport; "
            f"{tally['restarts']:,} QP restarts"
        ), engine.cycles
