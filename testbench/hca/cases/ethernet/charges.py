"""What counts against a lane's share of the link, beside its frames on the wire."""

from verbena.models.spec import ethernet as e
from verbena.models.wire import is_cnp
from verbena.testbench.hca.cases.ethernet.notifying import mark, notifying
from verbena.testbench.hca.cases.ethernet.support import (
    LANE,
    LOSSLESS,
    UC,
    classify,
    ethernet_case,
    fill_transmit_buffers,
    sender,
)
from verbena.testbench.hca.cases.services import neighbours
from verbena.testbench.hca.cases.support import MTU, count, hold, release

PACKETS = 32


def start_together(rig, weights, *ends):
    """Each end writes `PACKETS`. They are on lane 0 and on `LANE`."""
    classify(rig.a)
    hold(rig.a, 0, LANE)
    for lane, weight, end in zip((0, LANE), weights, ends, strict=True):
        rig.a.port.write(e.LANE_SHARE, lane, weight=weight)
        end.write(PACKETS * MTU)
    fill_transmit_buffers(rig, 2)
    release(rig.a)


@ethernet_case
def looped_packets_count_against_their_lanes_share(rig):
    looping, _ = neighbours(rig, qp_type=UC, path_mtu=MTU)
    end, peer = sender(rig, qp_type=UC, path_mtu=MTU)
    start_together(rig, (4, 12), looping, end)
    for _ in range(PACKETS * 3 // 4):
        peer.recv()
    assert abs(count(rig.a, "loopback_pkts") - PACKETS // 4) <= 3


@ethernet_case
def cnps_take_nothing_from_their_lanes_share(rig):
    """They have lane 0's priority, and as many bytes as half of its data or more."""
    notifying(rig.a)
    (first, peer), (second, _) = (sender(rig, *way, qp_type=UC, path_mtu=MTU) for way in ((0, 0), ()))
    start_together(rig, (5, 5), first, second)
    for _ in range(8 * PACKETS):
        mark(peer)
    packets = peer.drain()
    last = max(at for at, packet in enumerate(packets) if packet.ipv4.dscp >> 3 == LOSSLESS)
    cnps, data = ([each for each in packets[:last] if is_cnp(each) == kind] for kind in (True, False))
    assert sum(len(each.encode()) for each in cnps) >= PACKETS * MTU // 2
    assert len(data) >= 2 * PACKETS - 4, "lane 0 is far from done when the other is"
