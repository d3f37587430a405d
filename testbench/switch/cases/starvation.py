"""No packet waits for long behind traffic that never lets up."""

from verbena.testbench.switch.case import case
from verbena.testbench.switch.cases.arbitration import AHEAD_BYTES, SIZE
from verbena.testbench.switch.cases.lifetime import expiries, set_life
from verbena.testbench.switch.frames import SMALLEST


@case(wide=True)
def an_input_that_is_busy_with_other_outputs_is_not_starved(rig):
    """A rival that is always free must not take every turn that comes while this input is being read."""
    busy, hot, cool, *rivals = rig.plug_in(min(rig.params.ports, 6))
    rig.settle()
    for rival in rivals:
        rival.stream(hot, 500 // len(rivals) + 100, SIZE)
    wanted = []
    for _ in range(12):
        busy.stream(cool, 2, 4122)
        wanted += busy.stream(hot, 1, SIZE)
    rig.settle()
    assert len(cool.take()) == 24
    came = {frame.data: frame.time_ns for frame in busy.sent}
    left = {frame.data: frame.time_ns for frame in hot.take_frames()}
    assert max(left[packet] - came[packet] for packet in wanted) < rig.wire_ns(AHEAD_BYTES + 2 * 4122)


def wait_behind_a_standing_backlog(rig, other, rival_vl=None):
    """The packet times that one for `other` takes, while its input's backlog is fed as fast as it goes."""
    a, busy = rig.plug(), rig.plug(credits=False)
    sent = a.stream(busy, 24, SIZE)
    rig.settle()
    if rival_vl is not None:
        rig.plug().stream(other, 200, SIZE, rival_vl)
    busy.grant()
    sent += a.stream(busy, 8, SIZE)
    [wanted] = a.stream(other, 1, SIZE)
    sent += a.stream(busy, 190, SIZE)
    rig.settle()
    assert busy.take() == sent
    left_ns = other.arrived[other.take().index(wanted)].time_ns
    return (left_ns - a.sent[32].time_ns) / rig.wire_ns(SIZE)


@case(wide=True)
def a_standing_backlog_starves_no_idle_output(rig):
    assert wait_behind_a_standing_backlog(rig, rig.plug()) < 8


@case(wide=True)
def a_standing_backlog_starves_no_output_that_a_rival_keeps_busy(rig):
    assert wait_behind_a_standing_backlog(rig, rig.plug(), 0) < 64


@case(wide=True)
def a_standing_backlog_starves_no_output_that_another_vl_keeps_busy(rig):
    assert wait_behind_a_standing_backlog(rig, rig.plug(), 1) < 64


@case
def a_packet_on_a_vl_in_neither_table_shuts_out_no_busy_input(rig):
    other, rival = rig.plug_in(2)
    other.port.arbitrate(low=[(0, 64)])
    parked = rival.stream(other, 1, vl=1)
    assert wait_behind_a_standing_backlog(rig, other) < 8
    other.port.arbitrate(low=[(1, 64)])
    rig.settle()
    assert other.take() == parked


@case(wide=True)
def a_flood_of_packets_over_the_mtu_starves_no_other_vl(rig):
    dest, a, *floods = rig.plug_in(4)
    dest.port.configure(mtu=1)
    rig.settle()
    for flood in floods:
        flood.stream(dest, 60, 1022)
    rig.tb.run(10 * rig.wire_ns(1022))
    sent = a.stream(dest, 4, SIZE, vl=1)
    rig.tb.run(120 * rig.wire_ns(1022))  # Discards show on no wire.
    rig.settle()
    assert (dest.take(), dest.drops()) == (sent, {"discards": 120})
    assert dest.arrived[-1].time_ns - a.sent[-1].time_ns < 8 * rig.wire_ns(1022)


@case(wide=True)
def a_flood_on_a_stalled_vl_starves_no_other(rig):
    dest, a, *floods = rig.plug(credits=False), *rig.plug_in(3)
    dest.grant(1)
    life_ns = set_life(rig, dest, 1, stall_count=1)
    a.stream(dest, 1, SMALLEST)
    expiries(rig, dest, 1, life_ns)
    dest.port.configure(hoq_life=6)
    for flood in floods:
        flood.stream(dest, 60, 1022)
    rig.tb.run(10 * rig.wire_ns(1022))
    sent = a.stream(dest, 4, vl=1)
    rig.tb.run(120 * rig.wire_ns(1022))  # Discards show on no wire.
    rig.settle()
    assert (dest.take(), dest.drops()) == (sent, {"discards": 121})
    assert dest.arrived[-1].time_ns - a.sent[-1].time_ns < 20 * rig.wire_ns(1022)


@case(wide=True)
def a_flood_without_a_route_starves_nothing_at_its_input(rig):
    """Its packets come faster than they can be thrown away."""
    a, b = rig.plug_in(2)
    rig.settle()
    size = max(SMALLEST, rig.params.beat_bytes - 2)  # Any shorter, and they would queue in the PHY.
    a.stream(99, 100, size)
    sent = a.stream(b, 1, vl=1) + a.smps(b, 1)
    a.stream(99, 600, size)
    rig.settle()
    rig.tb.run(rig.cycles_ns(5 * a.window))
    assert (sorted(b.take()), a.drops()) == (sent, {"relay": 700})
    came = {frame.data: frame.time_ns for frame in a.sent}
    assert max(frame.time_ns - came[frame.data] for frame in b.arrived) < rig.cycles_ns(100)
