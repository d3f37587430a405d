"""The pauses that a port gets."""

import pytest

from verbena.models.spec import ethernet as e
from verbena.models.wire import pause_frame
from verbena.testbench.scoreboard.pauses.obeying import OUTPUT_QUEUE_BYTES, REACTION_CYCLES
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.ends import FOR_LONG
from verbena.testbench.switch.ethernet.frames import LARGEST, PRIORITY_OF_LANE

P0, P1 = PRIORITY_OF_LANE[:2]


def offer(rig, a, b):
    """Sends a frame in lane 1, once what `b` has just sent has taken effect."""
    rig.tb.run(2 * b.quanta_ns(2) + rig.cycles_ns(REACTION_CYCLES))
    a.stream(b, 1, 60, lane=1)


def check_release(rig, b, pause, quanta):
    """The one frame that waits leaves so many quanta after the `Frame` of a pause."""
    rig.tb.run(b.quanta_ns(quanta))
    rig.settle()
    (frame,) = b.take_frames()
    waited_ns = frame.time_ns - pause.time_ns - rig.wire_ns(len(pause.data), b.wire.gbps)
    assert b.quanta_ns(quanta - 1.5) <= waited_ns <= b.quanta_ns(quanta) + rig.cycles_ns(REACTION_CYCLES)


@case(wide=True, cocotb=True)
def a_pause_lasts_its_quanta_at_the_pace_of_its_wire(rig):
    a, *others = rig.plug(), rig.plug(), rig.plug(gbps=rig.params.link_gbps / 2)
    quanta = rig.params.width // 2
    for b in others:
        b.make_lossless(1)
        b.pause({P1: quanta})
        offer(rig, a, b)
        assert b.port.pauses()["paused"] == 0b10
        check_release(rig, b, b.sent[-1], quanta)
        counters = b.port.counters("rx_pause", "rx_pause_cycles")
        cycles = b.quanta_ns(quanta) / rig.cycles_ns(1) * rig.timed
        assert counters == {"rx_pause": 1, "rx_pause_cycles": pytest.approx(cycles, rel=0.04)}


@case
def a_new_time_replaces_the_old_and_only_where_it_is_enabled(rig):
    a, b = rig.plug_in(2)
    b.make_lossless(0, 1)
    for old, new in ((FOR_LONG, 30), (30, 100), (FOR_LONG, 0)):
        b.pause({P1: old})
        offer(rig, a, b)
        rig.tb.run(b.quanta_ns(10))
        b.pause({P0: 0})
        b.pause({P1: new})
        b.pause({P0: 0})
        rig.tb.run(b.quanta_ns(4))
        check_release(rig, b, b.sent[-2], new)


@case
def a_lane_waits_for_the_last_of_its_priorities(rig):
    a, b = rig.plug_in(2)
    b.map_lanes(dict.fromkeys(range(e.PRIORITIES), 1))
    b.port.write(e.PRIORITY, lossless=0xFF)
    for last in range(e.PRIORITIES):
        b.pause(dict.fromkeys(range(e.PRIORITIES), 20) | {last: 50})
        offer(rig, a, b)
        check_release(rig, b, b.sent[-1], 50)


@case
def after_a_lost_resume_the_pause_runs_out(rig):
    a, b = rig.plug_in(2)
    b.make_lossless(1)
    b.wire.drop(link_packets=True, skip=1, count=1)
    b.pause({P1: 200})
    offer(rig, a, b)
    b.pause({P1: 0})
    b.pause({P1: 0}, bad=True)
    check_release(rig, b, b.sent[0], 200)


@case
def only_a_true_pause_of_a_lossless_priority_is_obeyed(rig):
    a, b = rig.plug_in(2)
    b.make_lossless(1)
    pause = pause_frame(b.mac, {P1: FOR_LONG})
    others = [pause[:at] + bytes([pause[at] ^ 2]) + pause[at + 1 :] for at in (0, 5, 14, 15)]
    whole_link = pause[:14] + bytes([0, 1, 0xFF, 0xFF]).ljust(46, b"\xff")
    b.send(*others, whole_link, pause[:33], pause[:17] + b"\0" + pause[18:])
    b.send(pause, bad=True)
    b.pause({priority: FOR_LONG for priority in range(e.PRIORITIES) if priority != P1})
    rig.settle()
    sent = a.stream(b, 1) + a.stream(b, 1, lane=1)
    rig.settle()
    assert b.take() == sent
    for size in (34, 60, 65, 300):
        b.send(pause.ljust(size, b"\xff")[:size])
        rig.settle()
        assert b.port.pauses()["paused"] == 0b10, f"{size} bytes"
        b.go()
    assert b.port.counters("rx_pause") == {"rx_pause": 2 + 2 * 4}


@case
def a_priority_that_is_made_lossy_forgets_its_pause(rig):
    a, b = rig.plug_in(2)
    b.stop(1)
    sent = a.stream(b, 1, lane=1)
    rig.settle()
    b.make_lossless()
    b.make_lossless(1)
    sent += a.stream(b, 1, lane=1)
    rig.settle()
    assert b.take() == sent


@case(wide=True)
def no_more_than_the_output_queue_leaves_after_a_pause(rig):
    a, b = rig.plug(), rig.plug(gbps=rig.params.link_gbps / 4)
    b.make_lossless(1)
    for size in (65, 1000, LARGEST):
        sent = a.stream(b, 20_000 // size, size, lane=1)
        rig.tb.run(rig.wire_ns(size) * len(sent) * 0.8)
        b.pause({P1: FOR_LONG})
        rig.settle()
        early = b.take_frames()
        deadline_ns = b.sent[-1].time_ns + b.quanta_ns(2) + rig.cycles_ns(REACTION_CYCLES)
        assert sum(size for frame in early if frame.time_ns > deadline_ns) <= OUTPUT_QUEUE_BYTES
        assert len(early) < len(sent)
        b.go()
        assert [frame.data for frame in early] + b.take() == sent


@case(wide=True)
def a_paused_priority_slows_no_other(rig):
    """Nor does it slow itself on the way to another port."""
    a, b, c = rig.plug_in(3)
    b.stop(1)
    waiting = a.stream(b, 30, 1000, lane=1)
    sent = a.send(*(a.frame(end, 500, lane) for _ in range(40) for end, lane in ((b, 0), (b, 1), (c, 1))))
    rig.settle()
    sent_ns = {frame.data: frame.time_ns for frame in a.sent}
    for end, passing in ((b, sent[::3]), (c, sent[2::3])):
        latencies = [frame.time_ns - sent_ns[frame.data] for frame in end.arrived]
        assert end.take() == passing
        assert max(latencies) <= rig.wire_ns(500) + rig.cycles_ns(40)
    b.go()
    assert b.take() == waiting + sent[1::3]
