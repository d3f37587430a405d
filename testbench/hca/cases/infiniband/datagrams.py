"""Raw datagrams, with an RWH and with an IPv6 header."""

from itertools import product

from verbena.models.spec import rings
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.headers import IPV6
from verbena.models.spec.port import MANAGEMENT_VL, PERMISSIVE_LID
from verbena.models.spec.presets import MAX_MTU
from verbena.sim import verbs
from verbena.testbench.hca.case import IB_BOTH, IB_NARROW, case
from verbena.testbench.hca.cases.infiniband.support import hca_drops, kept_off_the_wire, raw_datagram
from verbena.testbench.hca.cases.raw import steered
from verbena.testbench.hca.cases.services import (
    INLINE,
    OK,
    RAW,
    SPANS,
    completes,
    feed,
    forge,
    gathered,
    is_in_sqe,
    is_unharmed,
    scatter,
    spread,
    unanswered,
)
from verbena.testbench.hca.cases.support import MTU, SEND, WIDE, counting, row

KINDS = (False, True)
"""Values of `ipv6`."""


def takes(peer, packets):
    """The packets come back to back, and each fills a receive of just its size."""
    end, at, changes = peer.end, 1, []
    for packet in packets:
        end.receive(len(packet.payload), at)
        changes.append((at, packet.payload))
        at += len(packet.payload) + 1
    feed(peer, packets)
    for packet, wc in zip(packets, end.succeed(len(packets)), strict=True):
        due = len(packet.payload), packet.lrh.lnh, packet.lrh.slid, packet.lrh.sl, None
        assert (wc.byte_len, wc.ipv6, wc.slid, wc.sl, wc.src_qp) == due
    end.holds(*changes)


def leaves(rig, peer, message, ipv6=False, **fields):
    due = raw_datagram(rig, message, ipv6, **{"dlid": peer.LID, "slid": rig.a.lid} | fields)
    assert peer.wire.recv().data == due.encode()


@case(presets=IB_BOTH, cocotb=IB_NARROW)
def a_raw_datagram_of_either_kind_is_one_message_each_way(rig):
    rig.a.set_lid(rig.a.lid, lmc=2)
    end, peer = steered(rig)
    end.aim(verbs.AHAttr(dlid=peer.LID, sl=5, src_path_bits=3), 0, 0)
    for ipv6 in KINDS:
        takes(peer, [raw_datagram(rig, rig.noise(size), ipv6, sl=size % 16, slid=size) for size in (40, 204)])
        for size in (41, 204):
            end.send(size, 1001, ipv6=ipv6)
            leaves(rig, peer, end.data[1001:][:size], ipv6, sl=5, vl=1, slid=rig.a.lid + 3)
        end.succeed(2)
    end.receive()
    feed(peer, [raw_datagram(rig, bytes(4), dlid=rig.a.lid + 2)])
    assert end.succeed()[0].dlid_path_bits == 2


@case(presets=IB_BOTH)
def raw_datagrams_end_in_every_byte_lane_and_are_padded_with_zeros(rig):
    end, peer = steered(rig, depth=256)
    sizes = [*range(4, 2 * rig.params.beat_bytes + 5), MAX_MTU - 1, MAX_MTU]
    takes(peer, [raw_datagram(rig, rig.noise(size)) for size in sizes if size % 4 == 0])
    end.qp.post_send([end.wr(SEND, size, size, ipv6=size % 3 == 0) for size in sizes])
    for size in sizes:
        leaves(rig, peer, end.data[size : 2 * size], size % 3 == 0)
    end.succeed(len(sizes))


@case(presets=IB_BOTH)
def raw_datagrams_may_be_inline_gathered_and_scattered(rig):
    end, peer = steered(rig, **WIDE)
    for size in (4, 61, 64):
        end.qp.post_send(end.listed(SEND, [message := bytes(rig.noise(size))], send_flags=INLINE))
        leaves(rig, peer, message)
    end.qp.post_send(end.listed(SEND, [end.mr.sge(*span) for span in SPANS], ipv6=True))
    leaves(rig, peer, gathered(end, SPANS), True)
    end.succeed(4)
    scatter(end, SPANS)
    feed(peer, [packet := raw_datagram(rig, rig.noise(2 * MTU + 4))])
    end.succeed()
    end.holds(*spread(SPANS, (0, packet.payload)))


@case(presets=IB_NARROW)
def a_raw_send_needs_four_bytes_room_in_the_mtu_and_a_handle_of_its_own_pd(rig):
    for length, foreign in ((0, False), (3, False), (MTU + 1, False), (4, True)):
        end, peer = rig.raw(qp_type=RAW, path_mtu=MTU)
        handle = verbs.AH(verbs.PD(rig.a) if foreign else end.pd, peer.path).handle
        with row(length), counting(rig.a, sent_pkts=1):
            end.send(MTU, wr_id=1)
            forge(end, length=length, wr_id=2, remote_address=rings.DESTINATION.encode(handle=handle))
            completes(end, (1, OK), (2, WcStatus.LOC_QP_OP_ERR if foreign else WcStatus.LOC_LEN_ERR))
            leaves(rig, peer, end.data[:MTU])
            is_in_sqe(end)


@case(presets=IB_NARROW)
def a_raw_send_has_no_p_key_no_grh_and_no_loopback(rig):
    rig.a.set_pkeys([])
    end, peer = steered(rig)
    end.receive()
    for path in (rig.path(rig.a), rig.path(rig.a, 0), verbs.AHAttr(dlid=0xC001)):
        end.aim(path, 0, 0)
        with row(path), counting(rig.a, loopback_pkts=0):
            end.send(8)
            leaves(rig, peer, end.data[:8], dlid=path.dlid)
            completes(end, (0, OK))
    rig.a.map_sls([MANAGEMENT_VL])
    with kept_off_the_wire(rig, peer):
        end.send(8)


@case(presets=IB_BOTH)
def a_raw_datagram_needs_a_data_vl_its_header_and_at_most_4096_bytes(rig):
    end, peer = steered(rig, path_mtu=MTU)
    takes(peer, [raw_datagram(rig, rig.noise(size), True) for size in (IPV6.size, MAX_MTU)])
    end.receive()
    packets = [raw_datagram(rig, bytes(size), True) for size in (4, IPV6.size - 4)]
    for ipv6 in KINDS:
        packets.append(raw_datagram(rig, bytes(MAX_MTU + 4), ipv6))
        packets.append(raw_datagram(rig, bytes(IPV6.size), ipv6, vl=MANAGEMENT_VL))
    hca_drops(rig, peer, "rx_not_rdma", packets)


@case(presets=IB_NARROW)
def the_raw_qp_takes_multicast_and_other_lids_only_if_promiscuous(rig):
    def addressed(*dlids):
        return [raw_datagram(rig, rig.noise(40), ipv6, dlid=dlid) for dlid, ipv6 in product(dlids, KINDS)]

    end, peer = steered(rig)
    ours, foreign = addressed(rig.a.lid, 0xC000, 0xFFFE), addressed(rig.a.lid + 1, 0, 0xBFFF, PERMISSIVE_LID)
    takes(peer, ours)
    hca_drops(rig, peer, "rx_not_rdma", foreign)
    rig.a.steer_raw(end.qp, promiscuous=True)
    takes(peer, foreign + ours)
    _, reliable = rig.raw()
    hca_drops(rig, reliable, "rx_wrong_address", [reliable.writing(0, b"data", dlid=1)])
    rig.a.steer_raw(None)
    hca_drops(rig, peer, "rx_not_rdma", foreign + ours)


@case(presets=IB_NARROW)
def a_raw_datagram_with_no_receive_or_too_short_a_one_costs_only_itself(rig):
    end, peer = steered(rig)
    packet = raw_datagram(rig, rig.noise(100))
    with counting(rig.a, out_of_buffer=3, resp_cqe_error=1):
        unanswered(peer, [packet] * 3)
        end.receive(99, wr_id=1)
        feed(peer, [packet])
        completes(end, (1, WcStatus.LOC_LEN_ERR))
    takes(peer, [packet])
    is_unharmed(end)
