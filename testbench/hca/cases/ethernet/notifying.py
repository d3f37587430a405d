"""The notification point: marked packets, and the CNPs that answer them."""

from itertools import pairwise

from verbena.models.spec import congestion as c
from verbena.models.spec.codes import QpState, QpType
from verbena.models.spec.opcodes import Operation
from verbena.models.wire import Verdict, inspect, is_cnp
from verbena.models.wire.control import CNP_OPCODE
from verbena.testbench.hca.case import BOTH, NARROW
from verbena.testbench.hca.cases.ethernet.support import (
    FOR_EVER,
    LAG_CYCLES,
    LOSSLESS,
    UC,
    classify,
    cnp_for,
    ethernet_case,
    frames_ns,
    packets_in,
    path,
    pause,
    sender,
)
from verbena.testbench.hca.cases.services import IPV6, V1, WAYS, datagram, speaking
from verbena.testbench.hca.cases.support import counting, hold, release, row

CNP = "CNP_ROCE 0"
CNP_PRIORITY = 6


def notifying(node, interval=0, **fields):
    node.port.write(c.NOTIFY_INTERVAL, cycles=interval)
    node.port.write(c.NOTIFY, enabled=1, **fields)


def mark(peer, psn=0, **fields):
    """A marked WRITE that asks for no ACK."""
    peer.write(psn, **{"ecn": c.CE, "ack_req": 0} | fields)


@ethernet_case(presets=BOTH, cocotb=NARROW)
def a_marked_packet_draws_a_cnp_on_the_path_of_its_qp(rig):
    notifying(rig.a)
    end, peer = rig.raw(ah_attr=path(LOSSLESS, hop_limit=9, udp_sport=0xDEAD), pkey=0x9234, psn=77)
    with counting(rig.a, np_ecn_marked_roce_packets=1, np_cnp_sent=1, sent_pkts=1):
        mark(peer, 77, payload=b"marked", pkey=0x9234)
        frame = peer.wire.recv().data
    due = (
        "0200000000fe 020000000001 0800",
        "45 c2 003c 0000 4000 09 11 5bf1 0a000001 0a0000fe",
        "dead 12b7 0028 0000",
        "81 00 9234 40 0abcde 00 000000",
    )
    assert frame[:-4] == bytes.fromhex("".join(due)) + bytes(16)
    assert inspect(frame).verdict is Verdict.GOOD
    peer.hears_nothing()
    end.holds((0, b"marked"))


@ethernet_case
def a_cnp_has_the_dscp_and_priority_that_are_set_in_each_framing_of_roce_v2(rig):
    notifying(rig.a, dscp=0x2D, priority=2)
    for way in WAYS:
        with speaking(way, rig.a) as index:
            end, peer = rig.raw(sgid_index=index, qp_type=UC)
            if way.framing is V1.framing:
                with counting(rig.a, np_ecn_marked_roce_packets=0, rx_bad_header=1):
                    peer.write(0, tclass=c.CE)
                    peer.send(CNP_OPCODE, 0)
                    peer.hears_nothing()
            else:
                mark(peer)
                (packet,) = peer.hears(CNP)
                ip = packet.ipv6 if way.framing is IPV6.framing else packet.ipv4
                assert (ip.dscp, ip.ecn) == (0x2D, c.ECT)
                assert not way.vlan or (packet.vlan.vid, packet.vlan.pcp) == (way.vlan, 2)
            end.qp.close()


@ethernet_case
def only_marked_requests_and_responses_that_pass_the_checks_of_rc_or_uc_draw_cnps(rig):
    (end, peer), (datagrams, stranger) = rig.raw(), rig.raw(qp_type=QpType.UD)
    with row("while it is off"), counting(rig.a, np_ecn_marked_roce_packets=1, np_cnp_sent=0):
        mark(peer, 0)
        peer.hears_nothing()
    notifying(rig.a)
    datagrams.receive(100)
    with counting(rig.a, np_ecn_marked_roce_packets=0, np_cnp_sent=0):
        for psn, ecn in enumerate((0, 1, 2), 1):
            mark(peer, psn, ecn=ecn)
        for fault in ({"pkey": 1}, {"ipv4_src": 1}, {"icrc": 1}, {"tver": 1}):
            mark(peer, 4, **fault)
        peer.wire.send(cnp_for(peer, ecn=c.CE))
        peer.wire.send(datagram(stranger, b"marked", ecn=c.CE))
        datagrams.succeed()
        looped = [rig.end(rig.a) for _ in range(2)]
        rig.join(*looped, traffic_class=c.CE)
        looped[0].write(4)
        looped[0].succeed()
        peer.hears_nothing()

    end.write(4)
    end.read(4)
    peer.hears("WRITE_ONLY 0", "READ_REQUEST 1")
    with counting(rig.a, np_ecn_marked_roce_packets=2, np_cnp_sent=2):
        peer.send(Operation.ACKNOWLEDGE, 0, ecn=c.CE)
        peer.hears(CNP)
        peer.send(Operation.READ_RESPONSE_ONLY, 1, payload=b"read", ecn=c.CE)
        peer.hears_only(CNP)
    end.succeed(2)


@ethernet_case(presets=BOTH)
def each_qp_sends_one_cnp_an_interval_however_many_marks_come(rig):
    interval, rounds = 1500, 4
    notifying(rig.a, interval)
    peers = [rig.raw(qp_type=UC, dest_qp_num=0x100 + number)[1] for number in range(3)]
    start_ns = rig.tb.now_ns
    for _ in range(10 * rounds - 5):
        for peer in peers:
            mark(peer)
        rig.tb.run(rig.cycles_ns(interval / 10))
    cnps = packets_in(rig.a.wire.drain(rig.cycles_ns(2 * interval)))
    for number in range(3):
        times = [(ns - start_ns) / rig.cycles_ns(1) for ns, cnp in cnps if cnp.bth.dest_qp == 0x100 + number]
        assert len(times) == rounds + 1, "the marks after the last but one are not answered once"
        assert times[0] < 2 * LAG_CYCLES
        assert all(-30 < later - earlier - interval < LAG_CYCLES for earlier, later in pairwise(times)), times


@ethernet_case
def a_cnp_passes_a_paused_data_lane_and_waits_only_for_its_own(rig):
    classify(rig.a, lossless=(LOSSLESS, CNP_PRIORITY))
    notifying(rig.a)
    end, peer = sender(rig, size=2048 * rig.params.tx_buffer_kib)
    pause(peer, {LOSSLESS: FOR_EVER})
    peer.hears_nothing()
    end.write(len(end.data))
    mark(peer, 0, ack_req=1)
    peer.hears_only(CNP)
    for psn, stop, go in (
        (1, lambda: pause(peer, {CNP_PRIORITY: FOR_EVER}), lambda: pause(peer, {CNP_PRIORITY: 0})),
        (2, lambda: hold(rig.a, 0), lambda: release(rig.a)),
    ):
        stop()
        mark(peer, psn)
        peer.hears_nothing()
        go()
        peer.hears_only(CNP)


@ethernet_case
def a_cnp_passes_the_queue_of_its_own_lane(rig):
    notifying(rig.a)
    end, peer = rig.raw(size=2048 * rig.params.tx_buffer_kib, qp_type=UC)
    end.write(len(end.data))
    frame_ns = frames_ns(rig, peer.wire.recv().data)
    start_ns = rig.tb.now_ns
    mark(peer)
    packets = packets_in(peer.wire.drain(2 * frame_ns))
    (sent_ns,) = (ns for ns, packet in packets if is_cnp(packet))
    assert sent_ns - start_ns < 2 * frame_ns + rig.cycles_ns(LAG_CYCLES) < packets[-1][0] - start_ns


@ethernet_case
def a_cnp_that_is_owed_is_dropped_when_its_qp_fails_or_is_reset(rig):
    interval = 4000
    notifying(rig.a, interval)
    end, peer = rig.raw(qp_type=UC)
    for state in (QpState.ERR, QpState.RESET):
        with row(state), counting(rig.a, np_ecn_marked_roce_packets=2, np_cnp_sent=1):
            mark(peer)
            peer.hears(CNP)
            mark(peer)
            rig.tb.run(rig.cycles_ns(2 * LAG_CYCLES))
            end.qp.modify(state)
            if state is QpState.RESET:  # Its next life owes nothing.
                peer.connect()
            assert not peer.wire.drain(rig.cycles_ns(2 * interval))
            end.qp.modify(QpState.RESET)
            peer.connect()
