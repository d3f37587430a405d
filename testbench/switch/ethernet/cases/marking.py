"""Which packets get an ECN mark."""

import math

from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.congestion import CE
from verbena.models.spec.port import BLOCK_BYTES
from verbena.testbench.scoreboard.pauses.obeying import OUTPUT_QUEUE_BYTES
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.frames import LARGEST, PLAIN, ROCE_V1, V4, V6, ip_field, padded

CROSSED_BLOCKS = OUTPUT_QUEUE_BYTES // BLOCK_BYTES
"""The most by which the queue that decides a mark is shorter than all that is behind the packet."""


def set_marking(end, lane, low, high, pmax=0):
    end.port.write(s.ECN_SLOPE, lane, per_block=round(pmax * 2**s.SLOPE_BITS / max(high - low, 1)))
    end.port.write(s.ECN_LEVELS, lane, low=low, high=high)


def marks(end):
    return [ip_field(frame, "ecn") == CE for frame in end.take()]


@case(wide=True, cocotb=True)
def the_queue_that_marks_is_that_of_all_inputs(rig):
    """The first packet leaves as soon as it has crossed, so its queue is still nearly whole."""
    dest, a, b = rig.plug_in(3)
    for level, marked in ((32, False), (16, True)):
        set_marking(dest, 1, level, level)
        dest.stop(1)
        for source in (a, b):
            source.stream(dest, 8, 2 * BLOCK_BYTES, lane=1, ecn=2)
        rig.settle()
        assert dest.port.queued(1) == 32
        dest.go()
        assert marks(dest)[0] == marked


@case
def the_chance_of_a_mark_rises_with_the_queue(rig):
    dest, *sources = rig.plug_in(3)
    low, high, pmax, count = 200, 2200, 0.6, 2500
    set_marking(dest, 0, low, high, pmax)
    dest.stop(0)
    for source in sources:
        source.stream(dest, count // len(sources), BLOCK_BYTES, ecn=1)
    rig.settle()
    dest.go()
    by_depth = marks(dest)[::-1]
    assert dest.port.counters("tx_ecn_marks") == {"tx_ecn_marks": sum(by_depth)}
    assert not any(by_depth[:low])
    assert all(by_depth[high + CROSSED_BLOCKS :])
    quarters = [range(start, start + 500) for start in range(low, high, 500)]
    for depths in (*quarters, range(low, high)):
        least, most = (
            sum(max(depth - crossed - low, 0) * pmax / (high - low) for depth in depths)
            for crossed in (CROSSED_BLOCKS, 0)
        )
        noise = 3.5 * math.sqrt(most * (1 - most / len(depths)))
        assert least - noise <= sum(by_depth[depth] for depth in depths) <= most + noise, depths


@case(wide=True)
def each_lane_of_each_port_is_marked_by_its_own_queue(rig):
    a, b, c = rig.plug_in(3)
    for end in (b, c):
        for lane in rig.lanes:
            set_marking(end, lane, 20, 20)
    set_marking(b, 0, s.NO_MARKING, 0)
    for lane, marked in ((0, False), (1, True)):
        b.stop(lane)
        a.stream(b, 4, LARGEST, lane, ecn=1)
        a.stream(b, 4, 100, 1 - lane, ecn=1)
        a.stream(c, 4, 100, lane, ecn=1)
        rig.settle()
        assert marks(b) == marks(c) == [False] * 4
        b.go()
        assert marks(b)[0] == marked


@case
def a_frame_without_a_whole_ip_header_is_never_marked(rig):
    a, b = rig.plug_in(2)
    set_marking(b, 0, 0, 0)
    b.stop(0)
    kinds = [(33, V4, None), (37, V4, 5), (53, V6, None), (57, V6, 5), (100, ROCE_V1, None), (100, PLAIN, 5)]
    sent = a.send(*(a.frame(b, size, kind=kind, pcp=pcp, ecn=1) for size, kind, pcp in kinds))
    sent += a.stream(b, 3, LARGEST)
    rig.settle()
    b.go()
    assert b.take() == padded(sent)
