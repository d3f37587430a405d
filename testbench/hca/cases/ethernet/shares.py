"""How lanes share the link: ETS."""

from itertools import groupby

from verbena.models.spec import ethernet as e
from verbena.models.wire import decode
from verbena.testbench.hca.case import BOTH
from verbena.testbench.hca.cases.ethernet.support import (
    FOR_EVER,
    UC,
    classify,
    ethernet_case,
    fill_transmit_buffers,
    frames_ns,
    pause,
    sender,
)
from verbena.testbench.hca.cases.support import hold, release, row

STRICT = None


def race(rig, weights, sizes, mtus=(1024,) * 3, paused=()):
    """Starts a message on every lane at once. Returns the lane and the size of each frame, in their order."""
    lanes = range(rig.params.lanes)
    classify(rig.a, {lane: lane for lane in lanes}, lossless=lanes)
    hold(rig.a, *lanes)
    for lane in lanes:
        rig.a.port.write(e.LANE_SHARE, lane, weight=weights[lane] or 0, strict=weights[lane] is STRICT)
        end, peer = sender(rig, lane, lane, size=sizes[lane], qp_type=UC, path_mtu=mtus[lane])
        end.write(sizes[lane])
    pause(peer, dict.fromkeys(paused, FOR_EVER))
    fill_transmit_buffers(rig, len(lanes))
    release(rig.a)
    quiet_ns = rig.quiet_ns + frames_ns(rig, bytes(max(mtus)))
    frames = peer.wire.drain(quiet_ns)
    if paused:
        pause(peer, dict.fromkeys(paused, 0))
        frames += peer.wire.drain(quiet_ns)
    return [(decode(frame.data).ipv4.dscp >> 3, len(frame.data)) for frame in frames]


def order(frames):
    return [lane for lane, _ in groupby(lane for lane, _ in frames)]


@ethernet_case(presets=BOTH)
def lanes_share_the_link_by_their_weights_in_bytes_whatever_the_size_of_their_frames(rig):
    lanes, window = range(rig.params.lanes), 100_000
    for weights, mtus in (((14, 6, 5), (1024, 4096, 2048)), ((4, 16, 10), (4096, 512, 1024))):
        due = [window * weights[lane] // sum(weights[: len(lanes)]) for lane in lanes]
        sent = [0] * len(lanes)
        for lane, size in race(rig, weights, [size + 8192 for size in due], mtus):
            sent[lane] += size * (sum(sent) < window)
        with row(weights):
            assert all(abs(sent[lane] - due[lane]) < 5000 for lane in lanes), f"{sent} are sent, not {due}"


@ethernet_case(presets=BOTH)
def strict_lanes_go_first_the_highest_before_the_others_and_weight_0_goes_last(rig):
    lanes, sizes = range(rig.params.lanes), [8192] * 3
    for weights, due in (
        ((STRICT, STRICT, STRICT), (2, 1, 0)),
        ((STRICT, 100, 0), (0, 1, 2)),
        ((0, 1, STRICT), (2, 1, 0)),
        ((1, 0, STRICT), (2, 0, 1)),
    ):
        with row(weights):
            assert order(race(rig, weights, sizes)) == [lane for lane in due if lane in lanes]


@ethernet_case
def a_strict_lane_that_is_paused_leaves_the_link_to_one_of_weight_0(rig):
    assert order(race(rig, (0, STRICT), [8192] * 2, paused=[1])) == [0, 1]
