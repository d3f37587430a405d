"""The wheel of events, uncompiled."""

import random
from types import SimpleNamespace

import numpy as np

from verbena.models.fabric import agenda, world
from verbena.models.fabric.compiled import NONE, Table, layout, record

LAP = agenda.SLOTS << agenda.SLOT_BITS


def test_events_come_in_order_of_their_nanoseconds_and_then_of_scheduling_however_many_laps_away():
    draw = random.Random(1)
    times = [draw.choice((0, LAP, 10**6 * LAP)) + draw.randrange(20_000) for _ in range(200)]
    w = SimpleNamespace(
        clock=record(world.Clock),
        wheel=Table(world.Chain, agenda.SLOTS),
        items=Table(world.Item, 200),
        threads=Table(world.Thread, 200),
    )
    for index, at in enumerate(times):
        agenda.schedule(w, index, agenda.WAKE, at)
    order = list(iter(lambda: agenda.next_due(w, 1 << 50), NONE))
    assert order == sorted(range(200), key=lambda index: times[index] >> agenda.SLOT_BITS)
    assert (w.clock.pending, w.clock.slot) == (0, 1 << 50)


def test_no_field_has_a_name_that_numpy_would_answer_for():
    rows = [
        each for each in vars(world).values() if isinstance(each, type) and each.__module__ == world.__name__
    ]
    names = {name for row in rows if row is not world.World for name in layout(row).names}
    assert len(names) > 100
    assert not [name for name in names if hasattr(np.recarray, name) or hasattr(np.record, name)]
