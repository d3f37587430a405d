"""The lane that an arriving frame takes, and how much that lane may hold."""

from verbena.models.spec import ethernet as e
from verbena.models.spec.headers import ETH, VLAN, EtherType
from verbena.models.spec.port import BLOCK_BYTES
from verbena.sim import verbs
from verbena.sim.dcb import Classes, set_classes
from verbena.sim.dcb.thresholds import NS_PER_METRE
from verbena.testbench.hca.case import BOTH
from verbena.testbench.hca.cases.ethernet.support import (
    FILLER_BLOCKS,
    LANE,
    LOSSLESS,
    UC,
    Clog,
    blocks,
    classify,
    ethernet_case,
    frames_ns,
    limit,
    offer,
    pauses_in,
    quanta_ns,
    status,
)
from verbena.testbench.hca.cases.raw import EXPERIMENTAL, ethernet, steered
from verbena.testbench.hca.cases.services import IPV6, V1, message
from verbena.testbench.hca.cases.support import MTU, PAGE, count, counting, row

SWITCH_QUEUE_BYTES = 8192
RESPONSE_QUANTA = {10: 67, 100: 394}


def tagged(frame, pcp):
    tag = VLAN.pack(pcp=pcp, vid=1, ethertype=EXPERIMENTAL)
    return frame[: ETH.size - 2] + EtherType.VLAN.to_bytes(2) + tag + frame[ETH.size :]


def has_priority(rig, frame, priority):
    """With that priority alone in the last lane, the frame goes there."""
    lane = rig.params.lanes - 1
    classify(rig.a, {priority: lane}, lossless=())
    before = rig.a.port.held(lane)
    offer(rig, rig.a.wire, [frame])
    assert rig.a.port.held(lane) - before == blocks(frame), f"{frame} does not have priority {priority}"


@ethernet_case(presets=BOTH)
def a_frame_has_the_priority_of_its_dscp_or_else_its_pcp_or_else_the_default(rig):
    v4, v6, v1 = (rig.raw(qp_type=UC, sgid_index=way and way.add_to(rig.a))[1] for way in (None, IPV6, V1))
    steered(rig)
    clog, port, other = Clog(rig), rig.a.port, ethernet(rig, 65)

    def of_every_framing(dscp, **tag):
        return [
            *(peer.writing(0, dscp=dscp, ecn=1, **tag) for peer in (v4, v6)),
            v1.writing(0, tclass=dscp << 2 | 1, **tag),
        ]

    port.write(e.PRIORITY, other=2)
    for priority in range(e.PRIORITIES):
        for frame in of_every_framing(8 * priority + rig.random.randrange(8)):
            has_priority(rig, frame, priority)
        has_priority(rig, tagged(other, priority), priority)
    has_priority(rig, other, 2)

    port.write(e.DSCP_MAP, 5, priorities=0x5D55_5551 | 4 << 4)
    port.write(e.DSCP_MAP, 7, priorities=0x1777_7777)
    for dscp, priority in ((40, 1), (41, 5), (46, 5), (62, 7), (63, 1)):
        for frame in of_every_framing(dscp, vlan_vid=1, vlan_pcp=4):
            has_priority(rig, frame, priority)

    port.write(e.PRIORITY, by_pcp=1, other=7)
    for frame in of_every_framing(26, vlan_vid=1, vlan_pcp=4):
        has_priority(rig, frame, 4)
    for frame in (*of_every_framing(26), other):
        has_priority(rig, frame, 7)

    classify(rig.a, {7: rig.params.lanes}, lossless=())
    before = port.held(0)
    clog.offer(0, 1)
    assert port.held(0) - before == FILLER_BLOCKS, "a lane that is not built is not taken for lane 0"
    clog.clear()


@ethernet_case
def a_lossy_lane_takes_frames_until_it_is_at_its_limit(rig):
    classify(rig.a, lossless=())
    clog, port = Clog(rig), rig.a.port
    others, held = port.held(0), 0
    for reserved, alpha, shared in (
        (0, 0, 500),  # An empty lane takes one frame whatever its limit.
        (3 * FILLER_BLOCKS, 0, 500),
        (3 * FILLER_BLOCKS + 1, 0, 500),
        (10, e.ALPHA_ONE - 2, 500),
        (10, e.ALPHA_ONE, 400),
        (0, e.ALPHA_ONE + 3, 350),
        (400, e.ALPHA_ONE + 7, 100),  # Nothing is left of `shared`.
    ):
        port.write(e.BUFFER, shared=shared)
        limit(rig.a, LANE, reserved, alpha)
        share, fitting = 2 ** (alpha - e.ALPHA_ONE) * bool(alpha), 0
        while not held or held < reserved + int(share * max(shared - others - held, 0)):
            held, fitting = held + FILLER_BLOCKS, fitting + 1
        with row((reserved, alpha, shared)), counting(rig.a, rcvd_pkts=fitting, rx_buffer_overflow=2):
            clog.offer(LOSSLESS, fitting + 2)
            assert fitting
            assert port.held(LANE) == held
    with counting(rig.a, rcvd_pkts=1):
        clog.offer(0, 1)
    assert not status(rig.a, "pausing")
    clog.clear()
    assert not clog.wire.received


@ethernet_case
def at_its_limit_a_lane_drops_its_lossy_priority_and_keeps_its_lossless_one(rig):
    classify(rig.a, {LOSSLESS: LANE, 5: LANE})
    limit(rig.a, LANE, 2 * FILLER_BLOCKS)
    clog = Clog(rig)
    with counting(rig.a, rcvd_pkts=2, rx_buffer_overflow=1):
        clog.offer(5, 3)
    with counting(rig.a, rcvd_pkts=3, rx_buffer_overflow=0):
        clog.offer(LOSSLESS, 3)
    clog.clear()


@ethernet_case(presets=BOTH)
def headroom_filled_with_minimum_size_packets_drops_nothing(rig):
    """Each packet wastes most of a block. The neighbour is far away, and as slow to stop as it may be."""
    metres, payload = 100, b"8 bytes."
    most = rig.params.rx_pool_kib * 1024 // BLOCK_BYTES // 2
    end, peer = rig.raw(size=8 * most, depth=most, qp_type=UC, lane=LANE)
    thresholds = set_classes(rig.a, Classes(), mtu=1024, length_m=metres)
    end.qp.post_recv([verbs.RecvWR([end.mr.sge(8 * number, 8)]) for number in range(most)])
    clog, sent = Clog(rig), 0

    def send(packets):
        nonlocal sent
        frames = [message(peer, "SEND", sent + n, payload, dscp=LOSSLESS << 3)[0] for n in range(packets)]
        for frame in frames:
            peer.wire.send(frame)
        sent += packets
        return frames

    with counting(rig.a, rx_buffer_overflow=0):
        (first,) = send(1)
        assert blocks(first) == 2
        send(8)
        while not pauses_in(peer.wire.received):
            rig.tb.run(frames_ns(rig, *send(4)))
        held_at_pause = rig.a.port.held(LANE) * BLOCK_BYTES
        on_the_cable = round(2 * metres * NS_PER_METRE / frames_ns(rig, first))
        as_a_switch = SWITCH_QUEUE_BYTES // len(first.encode())
        as_ieee_allows = int(quanta_ns(rig, RESPONSE_QUANTA[rig.params.link_gbps]) / frames_ns(rig, first))
        rig.tb.run(frames_ns(rig, *send(on_the_cable + max(as_a_switch, as_ieee_allows))) + rig.quiet_ns)
    assert rig.a.port.held(LANE) == 2 * sent
    used = rig.a.port.held(LANE) * BLOCK_BYTES - held_at_pause
    assert used > 0.75 * thresholds.headroom, f"only {used} of {thresholds.headroom} bytes are tried"
    clog.clear()
    end.succeed(sent)
    end.holds((0, payload * sent))


@ethernet_case(model=False, bus={"latency_ns": 2000, "write_latency_ns": 100, "reorder": False})
def with_a_limit_on_misses_translations_are_fetched_one_after_another(rig):
    lines, line, times = 12, 8 * PAGE, {}
    for most in (1, 3, None):
        rig.a.limit_misses(most)
        end, peer = rig.raw(size=lines * line, path_mtu=MTU)
        misses, start = count(rig.a, "rx_page_miss"), rig.tb.now_ns
        for psn in range(lines):
            peer.write(psn, b"missed", at=psn * line, ack_req=psn == lines - 1)
        peer.hears(f"ACK {lines - 1}")
        times[most] = (rig.tb.now_ns - start) / rig.tb.bus.latency_ns
        end.holds(*((psn * line, b"missed") for psn in range(lines)))
        assert count(rig.a, "rx_page_miss") - misses >= lines
    assert lines <= times[1] < lines + 3, times
    assert lines / 3 <= times[3] < lines / 3 + 2, times
    assert times[None] < 3, times
