"""Mutated requests and responses, with good CRCs, for QPs that are alive and in the middle of things."""

import random
from collections import Counter

from verbena.models.spec.opcodes import Operation
from verbena.testbench.hostile import link
from verbena.testbench.hostile.arena import Arena
from verbena.testbench.hostile.engine import monitored
from verbena.testbench.hostile.mutations import Mutator

_OPENING = (Operation.SEND_FIRST, Operation.WRITE_FIRST, Operation.READ_RESPONSE_FIRST)
_FLOWS = 18
_CHECK_EVERY = 2_000


def attack(engine, choose, count, progress=lambda fraction: None):
    """Sends `count` mutants. Returns a tally, with where they ended and the HCA's counters."""
    tally = Counter()
    with engine.rigged(choose.getrandbits(32)) as rig:
        arena = Arena(engine, rig, choose, tally)
        if not rig.params.infiniband:
            link.vary_priorities(rig.a, choose)
        arena.populate(_FLOWS)
        mutate, share = Mutator(choose, arena.baits, arena.flows), choose.choice([0.75, 0.85, 0.95])

        def garble(flow, draft):
            """A message's first packet is spared more often, so that the rest find it under way."""
            chance = share / 2 if draft.fields["opcode"] % 32 in _OPENING else share
            return mutate(flow, draft) if tally["hostile"] < count and choose.random() < chance else None

        arena.garble_packet = garble
        while tally["hostile"] < count:
            if spoils_link := choose.random() < 0.1:
                arena.send_frame(link.mutant(rig.params, choose), hostile=True)
            arena.play()
            if spoils_link and not rig.params.infiniband:
                arena.send_frame(link.RESUME, hostile=False)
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


def run(params, seed, count, progress, *, waves=None, capture=None):
    choose = random.Random(f"{seed} hostile packets")
    with monitored(params, choose, seed, waves, capture) as engine:
        tally = attack(engine, choose, count, progress)
        return (
            f"{count:,} mutants among {tally['valid']:,} other packets: {tally['port']:,} ended at the port, "
            f"{tally['lookup']:,} at QP lookup and {tally['transport']:,} in the transport; "
            f"{tally['restarts']:,} QP restarts"
        ), engine.cycles
