"""A port that has paused, or has been paused, for too long."""

from verbena.models.spec import ethernet as e
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.cases.pausing import NOTICE_CYCLES
from verbena.testbench.switch.ethernet.ends import FOR_LONG
from verbena.testbench.switch.ethernet.frames import LARGEST, PRIORITY_OF_LANE

P1 = PRIORITY_OF_LANE[1]
TICK_CYCLES, TICKS = 50, 20


def wait(rig, ticks):
    rig.tb.run(rig.cycles_ns(ticks * TICK_CYCLES))


def watched(rig, register):
    rig.switch.set_tick(TICK_CYCLES)
    a, b = rig.plug_in(2)
    a.make_lossless(1)
    a.port.write(register, ticks=TICKS)
    return a, b


@case
def a_port_that_pauses_for_too_long_is_muted_until_it_is_told(rig):
    a, b = watched(rig, e.MUTE_AFTER)
    a.limit(1, 1)
    b.stop(1)
    sent = a.stream(b, 1, lane=1)
    for storms in (1, 2):
        wait(rig, 3 * TICKS)
        assert a.hears() == [{P1: FOR_LONG}, {P1: 0}]
        lasted = (a.pauses[-1].time_ns - a.pauses[-2].time_ns) / rig.cycles_ns(1)
        assert -2 <= lasted - TICKS * TICK_CYCLES <= TICK_CYCLES + NOTICE_CYCLES
        assert a.port.pauses() == {"paused": 0, "pausing": 0b10, "storming": 0, "muted": 1}
        assert a.port.counters("tx_pause_storms") == {"tx_pause_storms": storms}
        b.go()
        b.stop(1)
        sent += a.stream(b, 1, lane=1)
        rig.settle()
        assert a.hears() == [], "an empty buffer does not end the muting"
        a.port.write(e.MUTE_AFTER, ticks=TICKS * (storms == 1))
    wait(rig, 2 * TICKS)
    b.go()
    assert (b.take(), a.hears()) == (sent, [{P1: FOR_LONG}, {P1: 0}])


@case
def a_break_starts_either_watchdog_again(rig):
    a, b = watched(rig, e.MUTE_AFTER)
    a.limit(1, 1)
    b.make_lossless(1)
    b.port.write(e.STORM_AFTER, ticks=TICKS)
    for _ in range(3):
        b.pause({P1: FOR_LONG})
        wait(rig, 1)
        sent = a.stream(b, 1, lane=1)
        wait(rig, TICKS - 3)
        b.go()
        assert (b.take(), a.hears()) == (sent, [{P1: FOR_LONG}, {P1: 0}])
    assert a.port.counters()["tx_pause_storms"] == b.port.counters()["rx_pause_storms"] == 0


@case(wide=True)
def a_storm_discards_its_lane_until_it_has_been_calm(rig):
    a, b = watched(rig, e.STORM_AFTER)
    a.port.write(e.STORM_CALM, ticks=TICKS)
    a.pause({P1: FOR_LONG})
    wait(rig, 1)
    b.stream(a, 5, 200, lane=1)
    wait(rig, TICKS - 2)
    assert (a.port.pauses()["storming"], b.port.held(1)) == (0, 20)
    wait(rig, 6)
    assert (a.port.pauses()["storming"], b.port.held(1), a.drops()) == (0b10, 0, {"storm": 5})

    b.stream(a, 2, LARGEST, lane=1)
    passing = b.stream(a, 2)
    rig.settle()
    assert (a.take(), a.drops()) == (passing, {"storm": 2})

    for _ in range(2):  # Each pause starts the calm again.
        a.pause({P1: FOR_LONG})
        wait(rig, 1)
        a.pause({P1: 0})
        wait(rig, TICKS - 3)
        b.stream(a, 1, lane=1)
        wait(rig, 1.5)
    wait(rig, 4)
    sent = b.stream(a, 1, lane=1)
    rig.settle()
    assert (a.take(), a.drops()) == (sent, {"storm": 2})
    assert a.port.counters("rx_pause_storms", "tx_frames") == {"rx_pause_storms": 1, "tx_frames": 3}


@case
def a_storm_frees_the_senders_and_ends_with_its_watchdog(rig):
    a, b = watched(rig, e.STORM_AFTER)
    a.port.write(e.STORM_CALM, ticks=1000)
    b.make_lossless(1)
    b.limit(1, 2)
    a.stop(1)
    b.stream(a, 3, lane=1)
    wait(rig, TICKS + 4)
    assert (b.hears(), a.drops()) == ([{P1: FOR_LONG}, {P1: 0}], {"storm": 3})
    a.port.write(e.STORM_AFTER, ticks=0)
    sent = b.stream(a, 1, lane=1)
    wait(rig, 2 * TICKS)
    assert (a.take(), a.port.pauses()["storming"]) == ([], 0)
    a.go()
    assert a.take() == sent
