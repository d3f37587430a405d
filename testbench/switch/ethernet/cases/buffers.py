"""What each lane may hold, what is dropped, and that no page is lost."""

import math

from verbena.models.spec import ethernet as e
from verbena.models.spec.port import BLOCK_BYTES
from verbena.sim.dcb import Classes, set_classes
from verbena.testbench.scoreboard.pauses.obeying import OUTPUT_QUEUE_BYTES
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.frames import LARGEST, PRIORITY_OF_LANE

_STALE_CYCLES = 8
"""After so many, the comparison with a lane's limit knows of the frame before."""
_SPARE_BLOCKS = 8
_RESPONSE_QUANTA = {10: 67, 100: 394}
"""How long IEEE 802.3 lets a sender go on after a pause, by its rate."""


def trickle(rig, a, b, count, size=BLOCK_BYTES, lane=0, **fields):
    sent = []
    for _ in range(count):
        sent += a.stream(b, 1, size, lane, **fields)
        rig.tb.run(rig.wire_ns(size) + rig.cycles_ns(_STALE_CYCLES))
    rig.settle()
    return sent


@case(wide=True)
def a_lossy_lane_takes_frames_until_it_is_at_its_limit(rig):
    a, b = rig.plug_in(2)
    for reserved, kept in ((0, 1), (8, 2), (9, 3), (12, 3)):
        a.limit(1, reserved)
        b.stop(1)
        sent, others = trickle(rig, a, b, 5, 4 * BLOCK_BYTES, lane=1), trickle(rig, a, b, 1)
        assert (b.take(), a.drops(), a.hears()) == (others, {"lossy": 5 - kept}, [])
        b.go()
        assert b.take() == sent[:kept]


@case(wide=True)
def the_limit_is_a_multiple_of_what_is_free(rig):
    a, b = rig.plug_in(2)
    for alpha, shared in ((0, 50), (1, 1000), (5, 200), (8, 41), (9, 30), (15, 20)):
        a.port.write(e.BUFFER, shared=shared)
        a.limit(0, 3, alpha)
        share = 2 ** (alpha - e.ALPHA_ONE) if alpha else 0
        kept = next(held for held in range(30) if held >= 3 + math.floor(share * max(shared - held, 0)))
        b.stop(0)
        sent = trickle(rig, a, b, 30)
        b.go()
        assert (b.take(), a.drops()) == (sent[:kept], {"lossy": 30 - kept}), f"alpha {alpha}"


@case
def one_lane_lowers_the_limit_of_another_down_to_its_reserve(rig):
    a, b = rig.plug_in(2)
    a.port.write(e.BUFFER, shared=40)
    a.limit(0, 4, e.ALPHA_ONE)
    for rival, kept in ((0, 22), (20, 12), (60, 4)):
        b.stop(0, 1)
        trickle(rig, a, b, rival // 10, 10 * BLOCK_BYTES, lane=1)
        trickle(rig, a, b, 25)
        assert (a.port.held(0), a.port.held(1), a.drops()) == (kept, rival, {"lossy": 25 - kept})
        b.go()
        assert len(b.take()) == kept + rival // 10


@case
def a_lossy_priority_is_dropped_even_in_a_lossless_lane(rig):
    a, b = rig.plug_in(2)
    a.make_lossless(0)
    a.limit(0, 2)
    b.stop(0)
    sent = trickle(rig, a, b, 1, dscp=0) + trickle(rig, a, b, 4)
    trickle(rig, a, b, 3, dscp=0)
    b.go()
    assert (b.take(), a.drops()) == (sent, {"lossy": 3})


def blocks_that_fit(rig, a, b):
    """Fills a lossless lane until it overflows, first with large frames and then with small ones."""
    b.stop(1)
    large = LARGEST // BLOCK_BYTES
    sent = a.stream(b, rig.capacity // large + 1, LARGEST, lane=1) + a.stream(b, large, BLOCK_BYTES, lane=1)
    rig.settle()
    held = a.port.held(1)
    b.go()
    got = b.take()
    assert got == [frame for frame in sent if frame in got]
    assert sum(map(len, got)) == held * BLOCK_BYTES
    assert a.drops() == {"overflows": len(sent) - len(got)}
    return held


@case(wide=True)
def only_a_full_buffer_drops_lossless_frames_and_no_drop_leaks_a_page(rig):
    a, b = rig.plug_in(2)
    a.make_lossless(1)
    a.limit(1, 100)
    a.limit(0, 20)
    at_first = blocks_that_fit(rig, a, b)
    assert rig.capacity - _SPARE_BLOCKS <= at_first <= rig.capacity
    b.stop(0)
    for _ in range(20):
        size = rig.random.choice((60, 64, 65, 128, 129, 700))
        a.send(a.frame(b, size), a.frame(a, size), a.frame("10.0.0.1", size, ttl=1))
        a.send(a.frame(b, size), bad=True)
    a.stream(b, 1, LARGEST + 1)
    rig.settle()
    b.go()
    assert a.drops() == {"lossy": 20 - len(b.take()), "no_route": 20, "expired": 20, "errors": 21}
    assert blocks_that_fit(rig, a, b) == at_first


def fill_the_headroom(rig, size):
    """The largest frame crosses the limit, the pause waits for another, and the sender is slow to obey."""
    a, b, c = rig.plug_in(3)
    metres, priority = 100, PRIORITY_OF_LANE[1]
    classes = Classes(lossless=(priority,), lanes={priority: 1})
    thresholds = set_classes(a.port, classes, length_m=metres)
    most = thresholds.buffer - thresholds.headroom - 3 * LARGEST
    thresholds = set_classes(a.port, classes, length_m=metres, xoff=most)
    b.stop(0, 1)
    sent = a.stream(b, 1, LARGEST, dscp=0) + a.stream(b, most // LARGEST - 1, LARGEST, lane=1)
    rig.settle()
    sent += a.stream(b, most // BLOCK_BYTES - a.port.held(1) - 1, BLOCK_BYTES, lane=1)
    rig.settle()
    assert a.hears() == []

    in_the_way = c.stream(a, 1, LARGEST)
    rig.tb.run(rig.cycles_ns(40))
    sent += a.stream(b, 1, LARGEST, lane=1)
    rig.tb.run(rig.wire_ns(LARGEST))
    while not a.is_paused(priority):
        sent += a.stream(b, 4, size, lane=1)
        rig.tb.run(4 * rig.wire_ns(size))
    on_the_cable = 2 * 5 * metres / rig.wire_ns(size)
    responding = max(
        OUTPUT_QUEUE_BYTES / size, a.quanta_ns(_RESPONSE_QUANTA[a.wire.gbps]) / rig.wire_ns(size)
    )
    sent += a.stream(b, int(on_the_cable + responding), size, lane=1)
    rig.settle()
    used = a.port.held(1) * BLOCK_BYTES - most
    b.go()
    assert (sorted(b.take()), a.take()) == (sorted(sent), in_the_way)
    return used / thresholds.headroom


@case
def headroom_holds_frames_of_the_least_size(rig):
    assert 0.4 < fill_the_headroom(rig, 60) <= 1


@case(wide=True)
def headroom_holds_the_frames_that_waste_the_most(rig):
    assert 0.8 < fill_the_headroom(rig, BLOCK_BYTES + 1) <= 1
