"""Resets in mid-transfer. After each, a new host with new memory brings the HCA up under a new scoreboard."""

import random
from collections import Counter
from contextlib import suppress

from verbena.models.spec import registers
from verbena.models.spec.codes import QpState
from verbena.testbench.hostile.arena import Arena
from verbena.testbench.hostile.engine import monitored
from verbena.testbench.hostile.frames import sealed
from verbena.testbench.hostile.mutations import Mutator

_FLOWS = 6
_BUSY_CYCLES = 32
"""A reset counts as in mid-transfer if there was DMA so recently."""


class _CutShortError(Exception):
    """Leaves a rig without bringing it to rest."""


def _start_command(arena):
    """A move of a QP, which the reset will overtake."""
    driver, number = arena.node.driver, arena.choose.choice(arena.flows).qp.qp_num
    record = registers.QP.encode(qpn=number, state=arena.choose.choice([QpState.ERR, QpState.RESET]))
    driver.write(registers.MAILBOX, 0, word=record)
    driver.write(registers.COMMAND, command=registers.Command.MODIFY_QP)


def _life(engine, choose, tally, past, last):
    """`past` has the plots and some frames of the life before, which must now be unknown to the HCA."""
    with suppress(_CutShortError), engine.rigged(choose.getrandbits(32)) as rig:
        arena = Arena(engine, rig, choose, tally)
        arena.populate(_FLOWS)
        for frame in past["frames"]:
            arena.send_frame(frame, hostile=True)
        arena.check()
        mutate = Mutator(choose, arena.baits + past["plots"], arena.flows)
        arena.garble_packet = lambda flow, draft: mutate(flow, draft) if choose.random() < 0.1 else None
        for _ in range(choose.randint(1, 3)):
            arena.deliver()
            arena.play()
        if last:
            arena.check()
            arena.depopulate()
            return
        drafts = [next(flow.requests) for flow in arena.flows for _ in range(2)]
        past["frames"] = [sealed(draft.frame(), rig.params.infiniband) for draft in drafts]
        past["plots"] = [flow.plot for flow in arena.flows]
        arena.play()
        _await_the_moment(arena)
        for frame in () if rig.params.infiniband else past["frames"]:
            engine.device.receive(frame, False)
        if choose.random() < 0.3:
            _start_command(arena)
        rig.tb.run(rig.cycles_ns(choose.randrange(1, 24)))
        tally["busy"] += engine.cycles - engine.monitor.last_cycle <= _BUSY_CYCLES
        raise _CutShortError


def _await_the_moment(arena):
    rig, monitor = arena.rig, arena.engine.monitor
    accesses = monitor.accesses + arena.choose.randrange(1, 40)
    for _ in range(200):
        if monitor.accesses < accesses:
            rig.tb.run(rig.cycles_ns(10))


def run(params, seed, count, progress, *, waves=None, capture=None):
    choose, tally, past = random.Random(f"{seed} hostile resets"), Counter(), {"frames": [], "plots": []}
    with monitored(params, choose, seed, waves, capture) as engine:
        for number in range(count + 1):
            _life(engine, choose, tally, past, last=number == count)
            progress((number + 1) / (count + 1))
        return (
            f"{count:,} resets, {tally['busy']:,} of them within {_BUSY_CYCLES} cycles of a DMA",
            engine.cycles,
        )
