"""How an output is shared among its VLs and among the inputs."""

from collections import Counter
from itertools import groupby

import pytest

from verbena.models.spec.port import BLOCK_BYTES, HIGH_LIMIT_BLOCKS, NO_HIGH_LIMIT
from verbena.testbench.switch.case import case
from verbena.testbench.switch.frames import SMALLEST, blocks, field

SIZE = 4 * BLOCK_BYTES - 2
AHEAD_BYTES = 8 * 1024
"""The most that an output chooses before its wire."""


def contest(rig, dest, streams):
    """Runs streams of (source, count, size, VL), and returns what left while each source still had more.

    The start is left out, when the queues had not yet built up.
    """
    rig.settle()
    sent = [source.stream(dest, count, size, vl) for source, count, size, vl in streams]
    rig.settle()
    got = dest.take()
    assert len(got) == sum(map(len, sent))
    end = min(got.index(packets[-1]) for packets in sent)
    return got[2 * AHEAD_BYTES * len(got) // sum(map(len, got)) : end]


def whole_rounds(packets):
    """From the first to the last time that VL0's turn starts."""
    vls = [field(packet, "vl") for packet in packets]
    starts = [at for at in range(1, len(vls)) if vls[at] == 0 != vls[at - 1]]
    assert len(starts) > 8
    return packets[starts[0] : starts[-1]]


def shares(packets, by):
    totals = Counter()
    for packet in packets:
        totals[field(packet, by)] += blocks(packet)
    return [totals[key] / totals.total() for key in sorted(totals)]


def turns(packets):
    """The VL and the length of each whole run of packets."""
    return [(vl, len(list(run))) for vl, run in groupby(field(packet, "vl") for packet in packets)][1:-1]


@case(wide=True)
def weights_hold_within_two_percent(rig):
    lanes = rig.params.lanes
    dest, *sources = rig.plug_in(1 + lanes)
    weights = [48, 16, 32, 8][:lanes]
    dest.port.arbitrate(low=list(enumerate(weights)))
    sizes = [4, 2, 8, 1]  # in blocks
    streams = [
        (sources[vl], 20 * weights[vl] // sizes[vl], sizes[vl] * BLOCK_BYTES - 2, vl) for vl in range(lanes)
    ]
    got = whole_rounds(contest(rig, dest, streams))
    assert shares(got, "vl") == pytest.approx([weight / sum(weights) for weight in weights], rel=0.02)


@case
def weights_hold_when_each_input_has_both_vls(rig):
    dest, *sources = rig.plug_in(3)
    dest.port.arbitrate(low=[(0, 24), (1, 8)])
    rig.settle()
    for source in sources:
        for vl in (0, 1) * 200:
            source.stream(dest, 1, SIZE, vl)
    rig.settle()
    assert shares(whole_rounds(dest.take()[200:500]), "vl") == pytest.approx([0.75, 0.25], rel=0.02)


@case
def the_vls_share_equally_after_reset(rig):
    dest, a, b, c = rig.plug_in(4)
    got = contest(rig, dest, [(a, 100, SIZE, 0), (b, 100, SIZE, 0), (c, 50, 1022, 1)])
    assert shares(whole_rounds(got), "vl") == pytest.approx([0.5, 0.5], rel=0.02)


@case(wide=True)
def weights_round_up_to_whole_packets_and_follow_the_table(rig):
    dest, a, b = rig.plug_in(3)
    dest.port.arbitrate(low=[(0, 9), (1, 1), (0, 0), (0, 4), (1, 8)])
    got = turns(contest(rig, dest, [(a, 120, SIZE, 0), (b, 90, SIZE, 1)]))
    got = got[got.index((0, 3)) :]
    assert len(got) > 40
    assert got == ([(0, 3), (1, 1), (0, 1), (1, 2)] * len(got))[: len(got)]


@case(wide=True)
def the_high_table_has_its_turn_and_then_yields_one_packet(rig):
    dest, low, *highs = rig.plug_in(4)
    dest.port.arbitrate(low=[(0, 200)], high=[(1, 8)])
    for limit in (0, 1, 2):
        dest.port.configure(high_limit=limit)
        turn = max(limit * HIGH_LIMIT_BLOCKS // 4, 1)
        got = contest(rig, dest, [(low, 60, SIZE, 0), *((high, 30 + 3 * turn, SIZE, 1) for high in highs)])
        assert set(turns(got)) == {(0, 1), (1, turn)}


@case
def without_a_limit_the_low_table_waits(rig):
    dest, low, *highs = rig.plug_in(4)
    dest.port.arbitrate(low=[(0, 200)], high=[(1, 1)])
    dest.port.configure(high_limit=NO_HIGH_LIMIT)
    got = contest(rig, dest, [(low, 40, SIZE, 0), *((high, 150, SIZE, 1) for high in highs)])
    assert len(got) > 200
    assert {field(packet, "vl") for packet in got} == {1}


@case(cocotb=True)
def a_vl_in_neither_table_never_sends(rig):
    a, b = rig.plug_in(2)
    b.port.arbitrate(low=[(0, 1), (1, 0)])
    waiting, moving = a.stream(b, 2, vl=1), a.stream(b, 2)
    rig.settle()
    assert b.take() == moving
    b.port.arbitrate(high=[(0, 0)] * 7 + [(1, 1)])
    rig.settle()
    assert b.take() == waiting


@case
def vl15_passes_a_backlog(rig):
    dest, a, b, c = rig.plug_in(4)
    dest.port.arbitrate(high=[(0, 255)])
    dest.port.configure(high_limit=NO_HIGH_LIMIT)
    for source in (a, b):
        source.stream(dest, 40, 1022)
    rig.tb.run(20 * rig.wire_ns(1022))
    [smp] = c.smps(dest, 1)
    rig.settle()
    left_ns = dest.arrived[dest.take().index(smp)].time_ns
    assert left_ns - c.sent[0].time_ns < rig.wire_ns(AHEAD_BYTES + 1022)


@case(wide=True)
def inputs_share_an_output_fairly_and_keep_it_busy(rig):
    dest, *sources = rig.plug_in(rig.params.ports)
    for size, count in ((SMALLEST, 200), (SIZE, 120)):
        rig.settle()
        before = len(dest.arrived)
        for source in sources:
            source.stream(dest, count, size)
        rig.settle()
        got = dest.take()
        steady = got[len(got) // 8 : -len(got) // 8]
        assert shares(steady, "slid") == pytest.approx([1 / len(sources)] * len(sources), rel=0.02)
    busy_ns = (len(got) - 1) * rig.wire_ns(SIZE)
    assert busy_ns >= 0.99 * (dest.arrived[-1].time_ns - dest.arrived[before].time_ns)
