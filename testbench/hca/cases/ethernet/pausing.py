"""The pauses that a port sends, and the watchdog on them."""

from itertools import pairwise

from verbena.models.spec import ethernet as e
from verbena.models.spec.port import BLOCK_BYTES
from verbena.models.wire import pause_times
from verbena.sim.dcb import Classes, set_classes
from verbena.sim.verbs.addresses import mac_number
from verbena.testbench.hca.case import BOTH, NARROW
from verbena.testbench.hca.cases.ethernet.support import (
    FILLER_BLOCKS,
    FOR_EVER,
    LAG_CYCLES,
    LANE,
    LOSSLESS,
    UC,
    Clog,
    classify,
    ethernet_case,
    frames_ns,
    limit,
    pauses_in,
    quanta_in,
    quanta_ns,
    sender,
    status,
    taken,
)
from verbena.testbench.hca.cases.support import count, counting


def tells(rig, *pauses):
    """The port has sent just these pause frames lately, each given as its times."""
    rig.tb.run(rig.cycles_ns(LAG_CYCLES))
    assert [pause_times(frame.data) for frame in taken(rig.a.wire)] == list(pauses)


@ethernet_case(presets=BOTH, cocotb=NARROW)
def a_lossless_lane_pauses_at_its_limit_and_resumes_well_below_it(rig):
    classify(rig.a)
    port, held, resume = rig.a.port, 2 * FILLER_BLOCKS, 10
    port.write(e.PAUSE_TIME, quanta=0xABCD)
    port.write(e.BUFFER, resume=resume)
    limit(rig.a, LANE, held)
    clog = Clog(rig)
    clog.offer(LOSSLESS, 1)
    tells(rig)
    with counting(port, tx_pause=1, tx_frames=0):
        clog.offer(LOSSLESS, 1)
    due = f"0180c2000001 {mac_number(rig.a.mac):012x} 8808 0101 0008 0000 0000 0000 abcd"
    assert [frame.data for frame in taken(clog.wire)] == [bytes.fromhex(due).ljust(60, b"\0")]
    assert status(rig.a, "pausing") == 1 << LANE

    for reserved, pauses in (
        (held + resume - 1, []),
        (held + resume, [{LOSSLESS: 0}]),
        (held + 1, []),
        (1, [{LOSSLESS: 0xABCD}]),
    ):
        limit(rig.a, LANE, reserved)
        tells(rig, *pauses)
    clog.clear()  # No lane can be `resume` below a limit of 1, but it can be empty.
    tells(rig, {LOSSLESS: 0})
    assert not status(rig.a, "pausing")


@ethernet_case(presets=BOTH)
def a_pause_is_repeated_until_the_lane_is_resumed(rig):
    classify(rig.a)
    limit(rig.a, LANE, 1)
    rig.a.port.write(e.PAUSE_TIME, quanta=700, refresh=300)
    clog = Clog(rig)
    clog.offer(LOSSLESS, 1)
    rig.tb.run(quanta_ns(rig, 5.5 * 300))
    frames = taken(clog.wire)
    assert [pause_times(frame.data) for frame in frames] == [{LOSSLESS: 700}] * 6
    for earlier, later in pairwise(frames):
        assert abs(quanta_in(rig, later.time_ns - earlier.time_ns) - 300) <= 6
    clog.clear()
    assert pause_times(taken(clog.wire)[-1].data) == {LOSSLESS: 0}
    rig.tb.run(quanta_ns(rig, 3 * 300))
    tells(rig)
    assert bool(count(rig.a.port, "tx_pause_cycles")) == (rig.a.engine == "rtl")


@ethernet_case
def a_pause_names_the_lossless_priorities_of_the_pausing_lanes_and_those_just_resumed(rig):
    classify(rig.a, {1: LANE, 3: LANE, 7: LANE}, lossless=(2, 3, 7))
    limit(rig.a, LANE, 1)
    clog = Clog(rig)
    clog.offer(1, 1)
    tells(rig, {3: FOR_EVER, 7: FOR_EVER})
    limit(rig.a, 0, 1)
    tells(rig, {2: FOR_EVER, 3: FOR_EVER, 7: FOR_EVER})
    limit(rig.a, LANE, FOR_EVER)
    tells(rig, {2: FOR_EVER, 3: 0, 7: 0})
    rig.a.port.write(e.PRIORITY, lossless=1 << 4)
    tells(rig, {2: 0, 4: FOR_EVER})
    clog.clear()
    tells(rig, {4: 0})


@ethernet_case
def what_one_lane_holds_lowers_the_limit_of_another(rig):
    classify(rig.a)
    clog = Clog(rig)
    rig.a.port.write(e.BUFFER, shared=rig.a.port.held(0) + 6 * FILLER_BLOCKS)
    limit(rig.a, LANE, 0, alpha=e.ALPHA_ONE)
    clog.offer(LOSSLESS, 2)
    clog.offer(0, 1)
    tells(rig)
    clog.offer(0, 1)
    tells(rig, {LOSSLESS: FOR_EVER})
    clog.clear()


@ethernet_case
def a_pause_goes_before_the_frames_that_wait(rig):
    classify(rig.a)
    limit(rig.a, LANE, 1)
    size = 2048 * rig.params.tx_buffer_kib
    end, _ = sender(rig, size=size, qp_type=UC)
    clog = Clog(rig)
    end.write(size)
    under_way = clog.wire.recv().data
    arrival_ns = rig.tb.now_ns + frames_ns(rig, clog.frame(LOSSLESS))
    clog.offer(LOSSLESS, 1)
    frames = clog.wire.drain(2 * frames_ns(rig, under_way))
    (first,) = pauses_in(frames)
    assert first.time_ns - arrival_ns < frames_ns(rig, under_way) + rig.cycles_ns(LAG_CYCLES)
    assert frames[-1] is not first
    clog.clear()
    end.succeed()


@ethernet_case
def when_the_resume_frame_is_lost_the_pause_expires_by_itself(rig):
    size, quanta = 2048 * rig.params.rx_pool_kib, 3000
    assert rig.wire
    for node in (rig.a, rig.b):
        set_classes(node, Classes())
    rig.b.port.write(e.PAUSE_TIME, quanta=quanta, refresh=quanta // 2)
    a, b = rig.pair(size=size, qp_type=UC, traffic_class=LOSSLESS << 5)
    told, sent = (rig.wire.tap(sender=node) for node in (rig.b, rig.a))
    rig.b.memory.freeze()
    a.write(size)
    rig.tb.run_until(lambda: len(told.frames) == 3)  # Without its repeats, the pause would be over.
    before = len(sent.frames)
    lost = rig.wire.drop(sender=rig.b, link_packets=True)
    rig.b.memory.thaw()
    a.succeed()
    rig.tb.run(4 * rig.quiet_ns)

    assert lost.hits == 1
    assert [pause_times(frame.data)[LOSSLESS] for frame in told.frames] == [quanta, quanta, quanta, 0]
    assert 0 <= quanta_in(rig, sent.frames[before].time_ns - told.frames[2].time_ns) - quanta < 100
    assert not count(rig.b, "rx_buffer_overflow")
    b.holds((0, a.data))


@ethernet_case(tick=100)
def a_port_that_pauses_for_too_long_is_muted_until_the_driver_forgives_it(rig):
    classify(rig.a)
    limit(rig.a, LANE, 1)
    port, ticks, tick_ns = rig.a.port, 30, rig.cycles_ns(100)
    port.write(e.MUTE_AFTER, ticks=ticks)
    clog = Clog(rig)
    clog.offer(LOSSLESS, 1)
    for _ in range(2):  # A break starts the time again.
        rig.tb.run(0.7 * ticks * tick_ns)
        limit(rig.a, LANE, FOR_EVER)
        tells(rig, {LOSSLESS: FOR_EVER}, {LOSSLESS: 0})
        limit(rig.a, LANE, 1)
    with counting(port, tx_pause_storms=1):
        paused, resumed = clog.wire.recv(), clog.wire.recv()
    assert pause_times(resumed.data) == {LOSSLESS: 0}
    assert ticks - 0.2 <= (resumed.time_ns - paused.time_ns) / tick_ns <= ticks + 1.2
    assert (status(rig.a, "muted"), status(rig.a, "pausing")) == (1, 1 << LANE)

    room = (rig.params.rx_pool_kib * 1024 // BLOCK_BYTES - port.held(0) - port.held(LANE)) // FILLER_BLOCKS
    clog.offer(LOSSLESS, room + 5)
    assert count(rig.a, "rx_buffer_overflow") in (5, 6)  # The RTL keeps a few blocks in hand.
    limit(rig.a, LANE, FOR_EVER)
    limit(rig.a, LANE, 1)
    tells(rig)

    port.write(e.MUTE_AFTER, ticks=0)
    rig.tb.run(2 * ticks * tick_ns)
    tells(rig, {LOSSLESS: FOR_EVER})
    assert not status(rig.a, "muted")
    clog.clear()
