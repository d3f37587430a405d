"""Random traffic with everything at once. The scoreboard judges each frame, and the cases the totals."""

from verbena.models.spec import ethernet as e
from verbena.models.spec import ethernet_switch as s
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.cases.marking import set_marking
from verbena.testbench.switch.ethernet.frames import BROADCAST, LARGEST, PRIORITY_OF_LANE, lane_of

_TAIL = slice(-8, None)
"""Random bytes, which no rewriting touches."""


def mix(rig, count, most):
    """Lane 1 is lossless, and must bring each frame to its end. The others may flood, stray and drop."""
    draw = rig.random
    peers = [rig.plug(gbps=rig.params.link_gbps / (1, 1, 4)[n % 3]) for n in range(rig.params.ports)]
    for peer in peers:
        rig.switch.route(f"10.0.{peer.number}.0/24", [peer.hop])
        rig.switch.route(f"fd00:{peer.number}::/32", [peer.hop])
        peer.make_lossless(1)
        peer.port.write(e.BUFFER, shared=most // 32, resume=4)
        peer.port.write(e.PAUSE_TIME, refresh=draw.randint(50, 500))
        for lane in rig.lanes:
            peer.limit(lane, 4, e.ALPHA_ONE + draw.randint(-1, 1))
            peer.port.write(e.LANE_SHARE, lane, weight=draw.randint(1, 50))
            set_marking(peer, lane, 4, most // 16, 0.5)
    rig.switch.route("10.1.0.0/16", [peer.hop for peer in peers])

    hot = [min(peers, key=lambda peer: peer.wire.gbps)] * 3
    supplies, owed = {peer: [] for peer in peers}, {peer: [] for peer in peers}
    for source in peers * count:
        dest, lane = (
            draw.choice([peer for peer in (*peers, *hot) if peer is not source]),
            draw.choice(rig.lanes),
        )
        ways = [dest, f"10.0.{dest.number}.1", f"fd00:{dest.number}::1"]
        if lane != 1:
            ways += [BROADCAST, s.LINK_LOCAL, f"10.1.0.{draw.randrange(256)}", "10.2.0.1"]
        size, pcp = draw.randint(70, draw.choice((130, most))), draw.choice((None, 0))
        supplies[source].append(
            frame := source.frame(draw.choice(ways), size, lane, pcp=pcp, ecn=draw.randrange(4))
        )
        owed[dest] += [frame[_TAIL]] * (lane == 1)
    for part in range(4):
        for peer in peers:
            peer.pause({PRIORITY_OF_LANE[1]: draw.randrange(60)})
        rig.pour({peer: frames[part::4] for peer, frames in supplies.items()})
    rig.tb.run(max(peer.quanta_ns(60) for peer in peers))
    rig.settle()

    rig.host.take()
    for peer in peers:
        assert sorted(frame[_TAIL] for frame in peer.take() if lane_of(frame) == 1) == sorted(owed[peer])
        drops = peer.drops()
        assert set(drops) <= {"lossy", "no_route"}
        assert sum(drops.values()) + peer.port.counters()["rx_forwarded"] == count
    for name in ("tx_pause", "tx_ecn_marks", "rx_lossy_drops"):
        assert any(peer.port.counters(name)[name] for peer in peers), f"the traffic has caused no {name}"


@case(wide=True)
def random_frames(rig):
    mix(rig, 40, LARGEST)


@case(wide=True)
def random_short_frames(rig):
    mix(rig, 100, 200)
