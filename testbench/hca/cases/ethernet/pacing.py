"""The reaction point: which packets a CNP slows, and what ends that."""

import math
from dataclasses import replace

import pytest

from verbena.models.spec import congestion as c
from verbena.models.spec import ethernet as e
from verbena.models.spec.codes import QpState, QpType, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.wire import decode
from verbena.sim.dcb import Dcqcn, set_dcqcn
from verbena.sim.verbs.addresses import mac_text
from verbena.testbench.hca.case import BOTH, NARROW
from verbena.testbench.hca.cases.ethernet.notifying import CNP, mark
from verbena.testbench.hca.cases.ethernet.support import (
    LAG_CYCLES,
    UC,
    cnp_for,
    cost,
    ethernet_case,
    frames_ns,
    is_as_fast,
    offer,
    packets_in,
    path,
    taken,
    transfer_ns,
)
from verbena.testbench.hca.cases.frames import drops
from verbena.testbench.hca.cases.support import FLUSHED, MTU, counting, payloads, row, train
from verbena.testbench.hca.ends import gist
from verbena.testbench.models.wire.outside import read, sample

STEADY = Dcqcn(alpha_timer_ns=5e7, rate_timer_ns=5e7, byte_counter=10**9, burst_bytes=4096)
"""Each CNP halves the rate, and within a case it never recovers."""


def rate(end):
    return end.qp.query().rate_gbps


def slow(rig, peer, halvings):
    """Returns the rate that a QP then has, if it had the line's."""
    for _ in range(halvings):
        offer(rig, peer.wire, [cnp_for(peer)])
    return rig.params.link_gbps / 2**halvings


def halvings_to(rig, gbps):
    """Those that bring the line's rate nearest to this one."""
    return round(math.log2(rig.params.link_gbps / gbps))


def wire_gbps(packets):
    """Of pairs of a time and a packet."""
    return 8 * sum(cost(packet) for _, packet in packets[:-1]) / (packets[-1][0] - packets[0][0])


def listen(peer, count):
    return packets_in([peer.wire.recv() for _ in range(count)])


@ethernet_case(presets=BOTH, cocotb=NARROW)
def a_cnp_cuts_the_rate_of_its_qp_alone(rig):
    set_dcqcn(rig.a, replace(STEADY, burst_bytes=1))
    (end, peer), (other, _) = rig.raw(path_mtu=MTU), rig.raw()
    assert rate(end) is None
    cnps = halvings_to(rig, 1.4)  # The gaps are then long beside host memory's jitter.
    with counting(rig.a, rp_cnp_handled=cnps, rp_cnp_ignored=0):
        gbps = slow(rig, peer, cnps)
    assert (rate(end), rate(other)) == (pytest.approx(gbps, rel=0.001), None)
    rig.a.port.write(c.PACER, burst=MTU)
    end.write(8 * MTU)
    assert wire_gbps(listen(peer, 8)[3:]) == pytest.approx(gbps, rel=0.1)


@ethernet_case
def a_real_connectx_4_cnp_cuts_the_rate(rig):
    (record,) = read(sample("roce2_v4_cx4_cnp"))
    real = decode(record.data)
    set_dcqcn(rig.a, STEADY)
    rig.a.port.write(e.MAC_LOW, address=real.eth.dst & 0xFFFF_FFFF)
    rig.a.port.write(e.MAC_HIGH, address=real.eth.dst >> 32)
    way = path(0, dgid="10.0.17.1", dmac=mac_text(real.eth.src), sgid_index=rig.a.add_gid("10.0.18.1"))
    end, peer = rig.raw(size=1 << 16, qp_num=real.bth.dest_qp, ah_attr=way, path_mtu=1024)
    with counting(rig.a, rp_cnp_handled=1):
        offer(rig, peer.wire, [record.data])
    assert rate(end) == pytest.approx(rig.params.link_gbps / 2, rel=0.001)
    end.write(1 << 16)
    assert wire_gbps(listen(peer, 64)[16:]) == pytest.approx(rate(end), rel=0.02)


@ethernet_case
def a_cnp_is_checked_like_any_packet_and_ignored_while_the_pacer_is_off(rig):
    (end, peer), (_, datagrams) = rig.raw(), rig.raw(qp_type=QpType.UD)
    with counting(rig.a, rp_cnp_handled=0, rp_cnp_ignored=1):
        slow(rig, peer, 1)
    set_dcqcn(rig.a, STEADY)
    with counting(rig.a, rp_cnp_handled=0, rp_cnp_ignored=0):
        for counter, frame in (
            ("rx_wrong_peer", cnp_for(peer, ipv4_src=1)),
            ("rx_pkey_error", cnp_for(peer, pkey=1)),
            ("rx_bad_header", cnp_for(peer, tver=1)),
            ("rx_bad_header", cnp_for(datagrams)),
            ("rx_unknown_qp", cnp_for(peer, dest_qp=end.qp.qp_num ^ 1 << 23)),
            ("rx_icrc_error", cnp_for(peer, icrc=1)),
        ):
            drops(rig, peer, counter, [frame])
    assert rate(end) is None


@ethernet_case(presets=["responder"])
def a_build_without_congestion_control_counts_marks_and_cnps_and_does_nothing(rig):
    end, peer = rig.raw()
    for register in (c.NOTIFY, c.PACER):
        rig.a.port.write(register, enabled=1)
        assert not any(rig.a.port.read(register).values())
    with counting(rig.a, np_ecn_marked_roce_packets=1, np_cnp_sent=0, rp_cnp_ignored=1, rp_cnp_handled=0):
        slow(rig, peer, 1)
        mark(peer, ack_req=1)
        peer.hears_only("ACK 0")
    assert rate(end) is None


@ethernet_case(presets=BOTH)
def writes_and_read_responses_leave_at_the_rate_and_share_it(rig):
    set_dcqcn(rig.a, STEADY)
    size = 1 << 16
    for writes, reads, mtu in ((size, 0, 1024), (0, size, 1024), (size // 4, size // 4, MTU)):
        end, peer = rig.raw(size=size, path_mtu=mtu)
        gbps = slow(rig, peer, halvings_to(rig, 3))
        if writes:
            end.write(writes)
        if reads:
            peer.read(0, reads)
        packets = listen(peer, (writes + reads) // mtu)
        with row((writes, reads)):
            assert wire_gbps(packets[len(packets) // 4 :]) == pytest.approx(gbps, rel=0.02)
            for family, length in (("WRITE", writes), ("READ", reads)):
                found = payloads(packet for _, packet in packets if gist(packet).startswith(family))
                assert found == bytes(end.data[:length])


@ethernet_case
def a_qp_that_has_been_idle_may_send_its_burst_at_once_and_no_more(rig):
    burst, packet_cost = 10_000, 1024 + c.PACKET_OVERHEAD_BYTES
    set_dcqcn(rig.a, replace(STEADY, burst_bytes=burst))
    end, peer = rig.raw(qp_type=UC, path_mtu=1024)
    gap_ns = 8 * packet_cost / slow(rig, peer, 4)
    rig.tb.run(1.5 * burst / packet_cost * gap_ns)
    end.write(13 * 1024)
    times = [ns for ns, _ in listen(peer, 13)]
    assert times[9] - times[0] < gap_ns  # The tenth overdraws.
    assert (times[12] - times[0]) / gap_ns == pytest.approx(12 - burst / packet_cost, abs=0.3)


@ethernet_case
def a_qp_without_credit_still_sends_acks_and_cnps_but_not_past_read_responses(rig):
    set_dcqcn(rig.a, replace(STEADY, burst_bytes=1, cnp_interval_ns=0))
    end, peer = rig.raw(path_mtu=1024)
    slow(rig, peer, 7)
    end.write(1024)
    peer.hears("WRITE_ONLY 0")
    peer.write(0)
    peer.hears("ACK 0")
    peer.read(1, 4)
    peer.fetch_add(2, 1, end.word())
    mark(peer, 3, ack_req=1)
    peer.hears_only(CNP)
    answers = listen(peer, 3)
    assert [gist(packet) for _, packet in answers] == [
        "READ_RESPONSE_ONLY 1",
        "ATOMIC_ACKNOWLEDGE 2",
        "ACK 3",
    ]
    assert wire_gbps(answers[:2]) == pytest.approx(rate(end), rel=0.2)


@ethernet_case(presets=BOTH)
def a_throttled_qp_slows_no_other_in_its_lane(rig):
    set_dcqcn(rig.a, STEADY)
    size = 2048 * rig.params.tx_buffer_kib
    other, _ = rig.raw(size=size, qp_type=UC)
    alone_ns = transfer_ns(rig, other)
    throttled = [rig.raw(size=size, path_mtu=MTU) for _ in range(4)]
    for _, peer in throttled:
        slow(rig, peer, 10)
    for end, peer in throttled:
        end.write(size)
        peer.read(0, size)
    rig.tb.run(rig.quiet_ns)
    is_as_fast(rig, other, alone_ns)
    for end, _ in throttled:
        end.qp.modify(QpState.RESET)


@ethernet_case(presets=BOTH)
def a_flood_of_cnps_for_one_qp_leaves_another_its_rate(rig):
    set_dcqcn(rig.a, STEADY)
    (end, peer), (_, flooded) = rig.raw(qp_type=UC, path_mtu=MTU, size=1 << 15), rig.raw()
    gbps, packets, flood = (
        slow(rig, peer, halvings_to(rig, 3)),
        48,
        cnp_for(flooded).encode(),
    )
    end.write(packets * MTU + STEADY.burst_bytes)
    listen(peer, STEADY.burst_bytes // MTU)
    for _ in range(round(8 * packets * MTU / gbps / frames_ns(rig, flood))):
        peer.wire.send(flood)
    assert wire_gbps(listen(peer, packets)) == pytest.approx(gbps, rel=0.03)


def starved(rig):
    """A QP with so little credit that its WRITE and its READ responses have all but stopped."""
    set_dcqcn(rig.a, replace(STEADY, burst_bytes=1))
    end, peer = rig.raw(path_mtu=1024)
    slow(rig, peer, 10)
    end.write(8 * 1024)
    peer.hears("WRITE_FIRST 0")
    peer.read(0, 8 * 1024)
    peer.hears_nothing()
    return end, peer


@ethernet_case
def a_qp_that_is_reset_while_paced_starts_again_at_the_line_rate(rig):
    end, peer = starved(rig)
    end.qp.modify(QpState.RESET)
    assert rate(end) is None
    peer.connect(psn=500, path_mtu=1024)
    assert rate(end) is None
    end.write(8 * 1024)
    peer.read(500, 8 * 1024)
    assert sorted(map(gist, peer.drain())) == sorted(train("WRITE", 500, 8) + train("READ_RESPONSE", 500, 8))
    gbps = slow(rig, peer, 1)
    assert rate(end) == pytest.approx(gbps, rel=0.001)


@ethernet_case
def a_qp_that_fails_while_paced_flushes_without_waiting_for_credit(rig):
    for fail, first in (
        (lambda end, _: end.qp.modify(QpState.ERR), FLUSHED),
        (lambda _, peer: peer.nak(0, Nak.REMOTE_ACCESS), WcStatus.REM_ACCESS_ERR),
    ):
        end, peer = starved(rig)
        end.write(4)
        fail(end, peer)
        rig.tb.run(2 * rig.quiet_ns)
        assert end.cq.pending == 2
        assert end.statuses(2) == [first, FLUSHED]
        end.qp.close()
        assert not taken(peer.wire)


@ethernet_case
def turning_the_pacer_off_frees_the_qps_that_wait_for_credit(rig):
    end, peer = starved(rig)
    rig.a.port.write(c.PACER, enabled=0)
    assert sorted(map(gist, peer.drain())) == sorted(train("WRITE", 0, 8)[1:] + train("READ_RESPONSE", 0, 8))
    rig.a.port.write(c.PACER, enabled=1)
    rig.tb.run(rig.cycles_ns(LAG_CYCLES))
    assert rate(end) is None


@ethernet_case
def packets_that_are_sent_again_are_paced_too(rig):
    set_dcqcn(rig.a, STEADY)
    end, peer = rig.raw(size=1 << 16, path_mtu=1024)
    gbps = slow(rig, peer, 2)
    end.write(1 << 15)
    peer.hears(*train("WRITE", 0, 32))
    peer.nak(2, Nak.PSN_SEQUENCE)
    again = listen(peer, 30)
    assert payloads(packet for _, packet in again) == bytes(end.data[2048 : 1 << 15])
    assert wire_gbps(again[8:]) == pytest.approx(gbps, rel=0.03)
    peer.ack(31)
    end.succeed()
