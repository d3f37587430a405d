"""The pauses that a port sends."""

from itertools import pairwise

import pytest

from verbena.models.spec import ethernet as e
from verbena.models.spec.port import BLOCK_BYTES
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.ends import FOR_LONG
from verbena.testbench.switch.ethernet.frames import LARGEST, PRIORITY_OF_LANE

P0, P1 = PRIORITY_OF_LANE[:2]
NOTICE_CYCLES = 32
"""From a frame's last beat to the start of the pause that it causes, as headroom is reckoned."""


def add(rig, a, b, blocks, lane=1):
    sent = a.stream(b, 1, blocks * BLOCK_BYTES, lane)
    rig.settle()
    return sent


@case(wide=True, cocotb=True)
def a_lane_pauses_at_its_limit_and_resumes_well_below(rig):
    a, b, c, d = rig.plug_in(4)
    a.make_lossless(1)
    a.limit(1, 10)
    a.port.write(e.BUFFER, resume=4)
    for end in (b, c, d):
        end.stop(1)
    sent = {b: add(rig, a, b, 3), d: add(rig, a, d, 6)}
    assert a.hears() == []
    sent[c] = add(rig, a, c, 1)
    assert (a.hears(), a.port.pauses()["pausing"]) == ([{P1: FOR_LONG}], 0b10)
    took_ns = a.pauses[0].time_ns - a.sent[-1].time_ns
    assert took_ns <= rig.wire_ns(BLOCK_BYTES) + rig.cycles_ns(NOTICE_CYCLES)
    for end, heard in ((b, []), (c, [{P1: 0}]), (d, [])):
        end.go()
        assert (end.take(), a.hears()) == (sent[end], heard)
    assert a.port.counters("tx_pause", "tx_frames") == {"tx_pause": 2, "tx_frames": 0}
    assert (a.port.counters()["tx_pause_cycles"] > 0) == rig.timed


@case
def an_empty_lane_resumes_whatever_its_limit(rig):
    a, b = rig.plug_in(2)
    a.make_lossless(1)
    a.limit(1, 0)
    a.port.write(e.BUFFER, resume=100)
    b.stop(1)
    assert a.hears() == []
    sent = add(rig, a, b, 1)
    b.go()
    assert (b.take(), a.hears()) == (sent, [{P1: FOR_LONG}, {P1: 0}])


@case
def a_pause_lists_the_lossless_priorities_of_all_full_lanes(rig):
    a, b, c = rig.plug_in(3)
    a.map_lanes({P1: 1, 1: 1, 7: 1})
    a.port.write(e.PRIORITY, lossless=1 << P0 | 1 << P1 | 1 << 7)
    a.port.write(e.PAUSE_TIME, quanta=0x1234)
    for lane, end in enumerate((b, c)):
        a.limit(lane, 1)
        end.stop(lane)
    sent = add(rig, a, c, 1) + add(rig, a, b, 1, lane=0)
    c.go()
    b.go()
    assert c.take() + b.take() == sent
    on = 0x1234
    assert a.hears() == [{P1: on, 7: on}, {P0: on, P1: on, 7: on}, {P0: on, P1: 0, 7: 0}, {P0: 0}]


@case
def another_lane_or_a_new_setting_can_cause_a_pause_and_end_it(rig):
    a, b, c = rig.plug_in(3)
    a.make_lossless(1)
    a.port.write(e.BUFFER, shared=30, resume=1)
    a.limit(1, 0, e.ALPHA_ONE)
    b.stop(1)
    c.stop(0)
    sent = add(rig, a, b, 10) + add(rig, a, c, 9, lane=0)
    assert a.hears() == []
    sent += add(rig, a, c, 1, lane=0)
    c.go()
    a.limit(1, 10)
    rig.settle()
    a.make_lossless()
    rig.settle()
    assert a.hears() == [{P1: FOR_LONG}, {P1: 0}] * 2
    b.go()
    assert b.take() + c.take() == sent


@case(wide=True)
def a_pause_is_refreshed_at_the_pace_of_its_wire(rig):
    fast, slow, dest = rig.plug(), rig.plug(gbps=rig.params.link_gbps / 4), rig.plug()
    dest.stop(1)
    for end in (fast, slow):
        end.make_lossless(1)
        end.limit(1, 1)
        end.port.write(e.PAUSE_TIME, quanta=200, refresh=100)
        end.stream(dest, 1, lane=1)
    rig.tb.run(slow.quanta_ns(350))
    for end in (fast, slow):
        gaps = [later.time_ns - earlier.time_ns for earlier, later in pairwise(end.pauses)]
        assert gaps == pytest.approx([end.quanta_ns(100)] * max(len(gaps), 3), rel=0.03)
    dest.go()
    assert len(dest.take()) == 2
    for end in (fast, slow):
        *refreshes, last = end.hears()
        assert (refreshes, last) == ([{P1: 200}] * len(refreshes), {P1: 0})


@case(wide=True)
def a_pause_goes_before_all_that_waits_and_is_itself_never_paused(rig):
    a, b, c, d = rig.plug_in(4)
    a.limit(1, 1)
    a.stop(1)
    b.stop(1)
    for end in (c, d):
        end.stream(a, 4, LARGEST)
    rig.tb.run(2.5 * rig.wire_ns(LARGEST))
    add(rig, a, b, 1)
    (pause,) = a.pauses
    before = [frame for frame in a.take_frames() if frame.time_ns < pause.time_ns]
    assert before[-1].time_ns < a.sent[-1].time_ns, "only the frame under way goes first"
    assert len(a.arrived) - len(before) == 6
    b.go()
    assert len(b.take()) == 1


@case(wide=True)
def an_incast_of_senders_that_obey_loses_nothing_and_keeps_the_link_busy(rig):
    dest, *sources = rig.plug_in(4)
    for end in sources:
        end.make_lossless(1)
        end.limit(1, 128)
        end.port.write(e.BUFFER, resume=32)
    sent = {end: [end.frame(dest, 1024, lane=1) for _ in range(40)] for end in sources}
    rig.pour(sent)
    got = dest.take()
    for end in sources:
        assert [frame for frame in got if frame in sent[end]] == sent[end]
        assert len(end.hears()) >= 4
    took_ns = dest.arrived[-1].time_ns - dest.arrived[0].time_ns
    assert took_ns == pytest.approx((len(got) - 1) * rig.wire_ns(1024), rel=0.01)
