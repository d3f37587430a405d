"""A hostile process: garbage in its rings, and garbage doorbells.

The scoreboard watches while each entry stays as it was announced. Then the process also rewrites entries
that the HCA is using, and what the HCA keeps for itself. No outcome is defined for that, so only the monitors
watch.
"""

import random
from collections import Counter

import numpy as np

from verbena.models.spec import rings
from verbena.testbench.hostile import doorbells, work
from verbena.testbench.hostile.arena import Arena
from verbena.testbench.hostile.engine import monitored
from verbena.testbench.hostile.values import awkward, trespass

_FLOWS, _ROUNDS = 8, 16
_EVENTS = ("entries", "doorbells", "rewrites")


def _rewrite(arena):
    choose = arena.choose
    flow = choose.choice(arena.flows)
    qp, kind = flow.qp, choose.randrange(4)
    if kind == 0:
        length = choose.choice([8, 300, awkward(choose, 8, 32)])
        key, address = trespass(choose, flow.plot, arena.baits, length)
        fields = {field.name: choose.getrandbits(field.width) for field in rings.REPLY}
        entry = rings.REPLY.pack(**fields | {"rkey": key, "va": address, "length": length})
        mapping, entry = qp.reply_ring, entry.ljust(rings.SLOT_BYTES, b"\0")
    else:
        is_send = kind > 1
        mapping = qp.sq.dma if is_send else choose.choice([qp.rq.dma, qp._rq_ring])
        entry = (work.send if is_send else work.receive)(flow, choose)
        entry = work.garbled(flow, choose, entry, is_send) if choose.random() < 0.5 else entry
    slots = mapping.array.reshape(-1, len(entry))
    slots[choose.choice([slice(None), choose.randrange(len(slots))])] = np.frombuffer(entry, np.uint8)


def _life(engine, choose, tally, count, watched, progress):
    def done():
        return sum(tally[name] for name in _EVENTS)

    def garble(flow, entry, is_send):
        if done() >= count or choose.random() > share * (1 if is_send else 0.4):
            return entry
        tally["entries"] += 1
        return work.garbled(flow, choose, entry, is_send)

    with engine.rigged(choose.getrandbits(32), watched) as rig:
        arena = Arena(engine, rig, choose, tally)
        arena.garble_entry, arena.honest = garble, watched
        engine.monitor.rings_keep_still = watched
        while done() < count:
            arena.populate(_FLOWS)
            share = choose.choice([0.1, 0.3, 0.5])
            for _ in range(_ROUNDS):
                arena.play(packets=1)
                for _ in range(min(choose.randrange(8), count - done())):
                    rig.tb.run(rig.cycles_ns(choose.randrange(30)))
                    if watched or choose.random() < 0.3:
                        (doorbells.ring_garbage if watched or choose.random() < 0.7 else doorbells.flood)(
                            arena
                        )
                        tally["doorbells"] += 1
                    else:
                        _rewrite(arena)
                        tally["rewrites"] += 1
                arena.deliver()
            arena.check()
            arena.depopulate()
            progress(done())
        arena.check()
        tally.update(rig.a.counters("bad_doorbell", "req_cqe_error", "resp_cqe_error"))


def run(params, seed, count, progress, *, waves=None, capture=None):
    choose, tally = random.Random(f"{seed} hostile rings"), Counter()
    with monitored(params, choose, seed, waves, capture) as engine:
        for until, watched in ((count // 2, True), (count, False)):
            _life(engine, choose, tally, until, watched, lambda done: progress(done / count))
        return (
            f"{tally['entries']:,} garbage entries, {tally['doorbells']:,} doorbells and "
            f"{tally['rewrites']:,} rewrites: {tally['req_cqe_error'] + tally['resp_cqe_error']:,} "
            f"completions in error, {tally['bad_doorbell']:,} doorbells ignored"
        ), engine.cycles
