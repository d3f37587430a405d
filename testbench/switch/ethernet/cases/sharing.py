"""How an output is shared among its lanes and among the inputs."""

from collections import Counter
from itertools import groupby

import pytest

from verbena.models.spec import ethernet as e
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.frames import lane_of


def contest(rig, dest, streams):
    """Lets streams of (source, count, size, lane) all start together, and returns the frames as they left."""
    dest.stop(*rig.lanes)
    sent = [
        frame for source, count, size, lane in streams for frame in source.stream(dest, count, size, lane)
    ]
    rig.settle()
    dest.go()
    got = dest.take()
    assert sorted(got) == sorted(sent)
    return got


def shares(frames, key=lane_of):
    """Of the bytes, for as long as none has run out."""
    end = min({key(frame): at for at, frame in enumerate(frames)}.values())
    totals = Counter()
    for frame in frames[:end]:
        totals[key(frame)] += len(frame)
    return [totals[each] / totals.total() for each in sorted({key(frame) for frame in frames})]


def check_weights(rig, dest, sources, weights, sizes, total_bytes):
    wanted = [weight / sum(weights[: len(rig.lanes)]) for weight in weights[: len(rig.lanes)]]
    for lane in rig.lanes:
        dest.port.write(e.LANE_SHARE, lane, weight=weights[lane])
    streams = [(sources[n], int(wanted[n] * total_bytes / sizes[n]), sizes[n], n) for n in rig.lanes]
    assert shares(contest(rig, dest, streams)) == pytest.approx(wanted, abs=0.02)


@case(wide=True)
def percentages_hold_within_two(rig):
    dest, *sources = rig.plug_in(1 + len(rig.lanes))
    check_weights(rig, dest, sources, (30, 50, 20), (1500, 700, 1000), 130_000)


@case(wide=True)
def weights_count_bytes_even_of_frames_that_overdraw_a_round(rig):
    dest, source = rig.plug_in(2)
    check_weights(rig, dest, [source] * 3, (3, 1, 2), (1400, 65, 300), 70_000)


@case(wide=True)
def strict_lanes_go_first_from_the_highest_and_weight_0_goes_last(rig):
    dest, *sources = rig.plug_in(1 + len(rig.lanes))
    strict, weighted, idle = (
        {"strict": 1, "weight": 0},
        {"strict": 0, "weight": 1},
        {"strict": 0, "weight": 0},
    )
    for settings, order in (
        ((strict, strict, strict), (2, 1, 0)),
        ((strict, weighted | {"weight": 127}, idle), (0, 1, 2)),
        ((idle, weighted, strict), (2, 1, 0)),
        ((weighted, idle, strict), (2, 0, 1)),
    ):
        for lane in rig.lanes:
            dest.port.write(e.LANE_SHARE, lane, **settings[lane])
        got = contest(rig, dest, [(sources[lane], 12, 300, lane) for lane in rig.lanes])
        assert list(map(lane_of, got)) == [lane for lane in order if lane in rig.lanes for _ in range(12)]


@case
def a_lane_has_the_whole_link_while_the_others_are_idle_or_paused(rig):
    dest, a, b = rig.plug_in(3)
    dest.port.write(e.LANE_SHARE, 1, strict=1)
    dest.stop(1)
    waiting = b.stream(dest, 3, lane=1)
    for weight in (0, 1):
        dest.port.write(e.LANE_SHARE, 0, weight=weight)
        a.stream(dest, 10, 1500)
        rig.settle()
        first, *_, last = dest.take_frames()
        assert last.time_ns - first.time_ns == pytest.approx(9 * rig.wire_ns(1500), rel=0.02)
    dest.go()
    assert dest.take() == waiting


@case
def an_idle_lane_saves_up_no_turns(rig):
    dest, a, b = rig.plug_in(3)
    contest(rig, dest, [(a, 30, 640, 0)])
    lanes = [lane_of(frame) for frame in contest(rig, dest, [(a, 20, 640, 0), (b, 20, 640, 1)])]
    assert 4 <= sum(lanes[:10]) <= 6


@case(wide=True)
def a_lane_that_fills_the_gaps_of_a_light_one_never_shuts_it_out(rig):
    """It is chosen while alone, but earns nothing while the other waits. That debt must not wrap."""
    dest, heavy, light = rig.plug_in(3)
    for lane in (0, 1):
        dest.port.write(e.LANE_SHARE, lane, weight=1)
    heavy.stream(dest, 3, 4000, 1)
    for _ in range(45):
        heavy.stream(dest, 1, 4000, 1)
        for _ in range(2):
            light.stream(dest, 1, 100, 0)
            rig.tb.run(rig.wire_ns(4000) / 2 + rig.wire_ns(100))
    rig.settle()
    assert max(len(list(run)) for lane, run in groupby(map(lane_of, dest.take())) if lane == 1) <= 4


@case(wide=True)
def inputs_take_equal_turns_in_a_lane(rig):
    dest, *sources = rig.plug_all()
    got = contest(rig, dest, [(source, 20, 200, 0) for source in sources])
    assert shares(got, lambda frame: frame[6:12]) == pytest.approx(
        [1 / len(sources)] * len(sources), abs=0.02
    )
