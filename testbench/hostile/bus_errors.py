"""Host memory answers with errors, under traffic of every kind.

The scoreboard watches while the addresses whose reads fail stay the same for the life of the QPs, and any
write may fail. Then failures come and go, and any beat of a read may fail. The model reads at other moments
than the RTL, so it cannot say what that leads to, and only the monitors watch.
"""

import random
from collections import Counter

from verbena.testbench.hostile.arena import Arena
from verbena.testbench.hostile.engine import monitored
from verbena.testbench.hostile.mutations import Mutator

_FLOWS, _ROUNDS = 8, 10
_CHANCES = (0, 0, 0.003, 0.02)


def _spoil(arena, watched):
    """Makes some or all of one buffer fail."""
    choose = arena.choose
    flow = choose.choice(arena.flows)
    qp, mr = flow.qp, flow.plot.mr
    places = [mr.dma, mr.dma, mr.page_list, qp.sq.dma, qp.rq.dma, flow.cq.ring.dma, qp.reply_ring]
    mapping = choose.choice(places if watched else [*places, qp._rq_ring])
    size, grain = len(mapping.buffer), choose.choice([8, 64, 64, 1024, len(mapping.buffer)])
    if watched and mapping is mr.page_list:
        grain = size  # The model reads one entry where the RTL reads a line.
    reads, writes = choose.choice([(True, True), (True, False), (False, True)])
    mapping.fail(choose.randrange(0, size, grain), grain, reads=reads, writes=writes)


def _life(engine, choose, tally, count, watched, progress):
    with engine.rigged(choose.getrandbits(32), watched) as rig:
        arena, memory, monitor = Arena(engine, rig, choose, tally), rig.a.memory, engine.monitor
        mutate, before = Mutator(choose, arena.baits, arena.flows), tally["errors"]
        arena.garble_packet = lambda flow, draft: mutate(flow, draft) if choose.random() < 0.03 else None
        while tally["errors"] < count:
            reads, writes = 0 if watched else choose.choice(_CHANCES), choose.choice(_CHANCES)
            # The model keeps no copy of an SRQ's receive in host memory, so it has none that can fail.
            arena.populate(_FLOWS, sharing=not (watched and writes))
            for _ in range(choose.randint(1, 6)):
                _spoil(arena, watched)
            engine.device.flake(reads, writes)
            for _ in range(_ROUNDS):
                arena.play(packets=2)
                if not watched:
                    rig.tb.run(rig.cycles_ns(choose.randrange(300)))
                    _spoil(arena, watched) if choose.random() < 0.7 else memory.heal()
                arena.deliver()
            engine.device.flake(0, 0)
            arena.check()
            arena.depopulate()
            memory.heal()
            tally["errors"] = before + monitor.errors
            progress(min(tally["errors"], count))
        arena.check()
        counted = rig.a.counters("dma_error")["dma_error"]
        assert bool(counted) == bool(monitor.errors), f"dma_error is {counted} after {monitor.errors} errors"


def run(params, seed, count, progress, *, waves=None, capture=None):
    choose, tally = random.Random(f"{seed} hostile bus"), Counter()
    with monitored(params, choose, seed, waves, capture) as engine:
        _life(engine, choose, tally, count // 2, True, lambda done: progress(done / count))
        until = tally["errors"] + count - count // 2
        _life(engine, choose, tally, until, False, lambda done: progress(done / until))
        return (
            f"{tally['errors']:,} bus errors under {tally['valid'] + tally['hostile']:,} packets: "
            f"{tally['GENERAL_ERR']:,} general errors, {tally['REMOTE_OPERATION']:,} refusals, "
            f"{tally['CQ_ERROR']:,} CQ errors, {tally['RING_ERROR']:,} ring errors"
        ), engine.cycles
