"""The checks on a packet that arrives, each with its counter."""

from verbena.models.spec.headers import VCRC_BYTES
from verbena.models.spec.opcodes import MULTICAST_QPN, Operation
from verbena.models.spec.port import BLOCK_BYTES, MANAGEMENT_BLOCKS, MANAGEMENT_VL, PERMISSIVE_LID
from verbena.models.wire import Verdict, inspect
from verbena.testbench.hca.case import IB_BOTH, IB_NARROW, case
from verbena.testbench.hca.cases.frames import flipped, in_transit, still_works
from verbena.testbench.hca.cases.gids import flips
from verbena.testbench.hca.cases.infiniband.support import (
    Neighbour,
    hca_drops,
    link_drops,
    qp0,
    raw_datagram,
    shortened,
    smp,
)
from verbena.testbench.hca.cases.multicast import members, reaches, to_group
from verbena.testbench.hca.cases.services import GLOBAL, GRH, RC, UC, UD, datagram, speaking, ways
from verbena.testbench.hca.cases.support import row
from verbena.testbench.hca.cases.ud import delivers

LONGEST_WORDS = 1055


def by_hand(rig, **attrs):
    """A QP whose peer needs no credit for its bad packets."""
    return rig.raw(wire=Neighbour(rig, range(rig.params.lanes)), **attrs)


@case(presets=IB_BOTH)
def a_packet_needs_a_whole_lrh_with_version_0_a_vl_in_use_and_a_possible_length(rig):
    _, peer = by_hand(rig)
    good = peer.writing(0, b"data")
    frames = [good.encode()[:size] for size in (1, 2, 5, 7, 8)]
    frames += [good.replace(lver=1 << bit) for bit in range(4)]
    frames += [good.replace(vl=vl) for vl in range(rig.params.lanes, MANAGEMENT_VL)]
    frames += [good.replace(pkt_len=words) for words in (0, 1, 2, LONGEST_WORDS + 1, 2047)]
    frames += [shortened(good, 2), raw_datagram(rig, bytes(4 * LONGEST_WORDS - 4))]
    link_drops(rig, peer, "port_rcv_errors", frames)
    extremes = [raw_datagram(rig, bytes(size)) for size in (4, 4 * LONGEST_WORDS - 8)]
    hca_drops(rig, peer, "rx_not_rdma", extremes)
    still_works(peer)


@case(presets=IB_BOTH)
def a_packet_must_end_where_its_lrh_says(rig):
    _, peer = by_hand(rig)
    good, beat = peer.writing(0, bytes(200)), rig.params.beat_bytes
    frame, words = good.encode(), good.fields()["lrh_pkt_len"]
    frames = [frame[:-less] for less in (1, 2, 4, beat, 2 * beat, len(frame) - 9)]
    frames += [frame + bytes(more) for more in (1, 2, 4, beat, 5000)] + [frame + frame]
    frames += [good.replace(pkt_len=words + more) for more in (-1, 1, -beat // 4, beat // 4, 512)]
    link_drops(rig, peer, "port_rcv_errors", frames)
    still_works(peer)


@case(presets=IB_BOTH)
def a_change_to_any_bit_fails_the_vcrc(rig):
    _, peer = by_hand(rig)
    frame = peer.writing(0, b"data").encode()
    bits = range(8 * len(frame))
    for start in range(0, len(bits), 100):
        link_drops(rig, peer, "port_rcv_errors", [flipped(frame, bit) for bit in bits[start : start + 100]])
    still_works(peer)


@case(presets=IB_BOTH, cocotb=IB_NARROW)
def a_vcrc_that_is_alone_in_the_last_beat_is_sent_and_checked_rightly(rig):
    far, beat = Neighbour(rig, [0]), rig.params.beat_bytes
    for way in ways(rig):
        with speaking(way, rig.a) as index:
            end, peer = rig.raw(qp_type=UC, wire=far, sgid_index=index)
            least = (VCRC_BYTES - len(peer.writing(0).encode())) % beat or beat
            sizes = (least, least + beat - 3, least + 4, least + 2 * beat)
            packets = [peer.writing(0, rig.noise(size), 300 * number) for number, size in enumerate(sizes)]
            frame = packets[0].encode()
            assert len(frame) % beat == VCRC_BYTES
            spoilt = [flipped(frame, bit) for bit in range(8 * (len(frame) - VCRC_BYTES), 8 * len(frame))]
            link_drops(rig, peer, "port_rcv_errors", [*spoilt, frame[:-VCRC_BYTES]])
            link_drops(rig, peer, "port_rcv_remote_physical_errors", [frame], bad=True)
            for size, packet in zip(sizes, packets, strict=True):
                far.send(packet)
                end.write(size, 5000)
            for size, packet in zip(sizes, packets, strict=True):
                sent = far.recv().data
                found = inspect(sent, peer.link)
                assert (len(sent), found.verdict) == (len(packet.encode()), Verdict.GOOD)
                assert found.packet.payload == bytes(end.data[5000 : 5000 + size])
            peer.hears_nothing()
            end.holds(*((300 * number, packet.payload) for number, packet in enumerate(packets)))


@case(presets=IB_BOTH)
def vl15_has_room_for_20_blocks(rig):
    _, peer = qp0(rig)
    room = MANAGEMENT_BLOCKS * BLOCK_BYTES - len(smp(peer, b"").encode()) - VCRC_BYTES
    too_long = smp(peer, bytes(room + 4))
    for bad in (False, True):
        link_drops(rig, peer, "VL15_dropped", [too_long], "rx_buffer_overflow", bad=bad)
    for _ in range(3):
        delivers(peer, smp(peer, rig.noise(room)))


@case(presets=IB_BOTH)
def a_packet_must_hold_its_headers_and_a_grh_must_agree_with_its_lrh(rig):
    far = Neighbour(rig, [0])
    for way in ways(rig):
        with speaking(way, rig.a) as index:
            _, peer = rig.raw(wire=far, sgid_index=index)
            empty = peer.writing(0)
            frames = [peer.writing(0, pad=1)]
            for words in range(3, empty.fields()["lrh_pkt_len"]):
                lengths = {"grh_length": max(4 * words - 8 - GRH, 0)} if way is GLOBAL else {}
                frames.append(shortened(empty.replace(**lengths), words))
            if way is GLOBAL:
                length = empty.fields()["grh_length"]
                frames += [empty.replace(grh_length=length + more) for more in (4, -4, 1, 2, 0x2000, 0x8000)]
                frames += [empty.replace(version=version) for version in (4, 7, 14)]
            hca_drops(rig, peer, "rx_malformed", frames)
            still_works(peer)


@case(presets=IB_BOTH)
def the_icrc_leaves_out_the_vl_and_with_a_grh_the_whole_lrh(rig):
    anywhere = [{"vl": 1}, {"fecn": 1, "becn": 1}]
    routed = [{"sl": 9}, {"hop_limit": 1}, {"tclass": 0xFF}, {"flow_label": 0xFFFFF}]
    for way in ways(rig):
        with speaking(way, rig.a) as index:
            end, peer = rig.raw(sgid_index=index)
            changes = anywhere + routed * (way is GLOBAL)
            for psn, change in enumerate(changes):
                peer.wire.send(in_transit(peer.writing(psn, b"routed", 10 * psn), **change))
                peer.hears(f"ACK {psn}")
                end.holds((10 * psn, b"routed"))
            packet = peer.writing(len(changes), b"changed")
            names = ("sgid", "dgid", "next_header") if way is GLOBAL else ("sl", "slid", "dlid")
            changed = [in_transit(packet, **{name: 1}) for name in (*names, "psn", "va")]
            hca_drops(rig, peer, "rx_icrc_error", [*changed, in_transit(packet, payload=b"chanced")])
            if way is GLOBAL:
                hca_drops(rig, peer, "rx_wrong_address", [in_transit(packet, dlid=1)])
                hca_drops(rig, peer, "rx_wrong_peer", [in_transit(packet, slid=1)])
            still_works(peer, len(changes))


@case(presets=IB_BOTH)
def every_bit_of_both_lids_counts_and_with_a_grh_of_both_gids(rig):
    for way in ways(rig):
        with speaking(way, rig.a) as index:
            for kind in (UC, RC):
                _, peer = rig.raw(qp_type=kind, sgid_index=index)
                good = peer.writing(0, b"data")
                astray = [good.replace(dlid=good.lrh.dlid ^ 1 << bit) for bit in range(16)]
                astray += [good.replace(dlid=dlid) for dlid in (0, 0xC000, PERMISSIVE_LID)]
                strangers = [good.replace(slid=good.lrh.slid ^ 1 << bit) for bit in range(16)]
                if way is GLOBAL:
                    astray += flips(good, "grh_dgid")
                    strangers += [*flips(good, "grh_sgid"), good.replace(dgid=rig.a.query_gid(0).gid)]
                hca_drops(rig, peer, "rx_wrong_address", astray)
                hca_drops(rig, peer, "rx_wrong_peer", strangers)
            still_works(peer)
    hca_drops(rig, peer, "rx_wrong_address", [good])


@case(presets=IB_NARROW)
def a_connected_qp_takes_a_grh_exactly_if_it_sends_one_and_ud_takes_both(rig):
    for ours, theirs in ((None, 0), (0, None)):
        for kind in (UC, RC):
            end, peer = rig.raw(qp_type=kind, sgid_index=ours)
            peer.use_gid(theirs)
            hca_drops(rig, peer, "rx_qp_wrong_version", [peer.writing(0, b"data")])
        end.write(0)
        peer.hears("WRITE_ONLY 0")
        hca_drops(rig, peer, "rx_qp_wrong_version", [peer.packet(Operation.ACKNOWLEDGE, 0)])
        assert not end.cq.pending
        _, peer = rig.raw(qp_type=UD, sgid_index=ours)
        peer.use_gid(theirs)
        delivers(peer, datagram(peer, b"data"))


@case(presets=IB_BOTH)
def multicast_needs_a_multicast_lid_a_grh_and_qp_ffffff(rig):
    (end,), peer = members(rig, 1)
    packet = to_group(peer, b"data")
    for dlid in (0xC000, 0xD234, 0xFFFE):
        reaches(peer, packet.replace(dlid=dlid), [end])
    astray = [packet.replace(dlid=dlid) for dlid in (0xBFFF, 0x4000, rig.a.lid, PERMISSIVE_LID)]
    astray.append(packet.replace(dest_qp=end.qp.qp_num))
    hca_drops(rig, peer, "rx_no_group", [datagram(peer, dest_qp=MULTICAST_QPN)])
    peer.use_gid(None)
    hca_drops(rig, peer, "rx_unknown_qp", [datagram(peer, dest_qp=MULTICAST_QPN)])
    hca_drops(rig, peer, "rx_wrong_address", [*astray, datagram(peer, dest_qp=MULTICAST_QPN, dlid=0xC000)])


@case(presets=IB_BOTH)
def a_packet_with_several_faults_is_counted_under_the_first(rig):
    _, peer = by_hand(rig)
    packet = peer.writing(0, b"data", slid=1)
    hca_drops(rig, peer, "rx_wrong_peer", [packet])
    peer.use_gid(0)
    packet = peer.writing(0, b"data", slid=1)
    for counter, fault in (
        ("rx_qp_wrong_version", {}),
        ("rx_pkey_error", {"pkey": 1}),
        ("rx_bad_header", {"tver": 1}),
        ("rx_unknown_qp", {"dest_qp": 1}),
        ("rx_wrong_address", {"dlid": 1}),
        ("rx_icrc_error", {"icrc": 1}),
        ("rx_malformed", {"version": 4}),
        ("rx_not_rdma", {"lnh": 1}),
    ):
        packet = packet.replace(**fault)
        hca_drops(rig, peer, counter, [packet])
    for fate, fault, bad in (
        ("port_rcv_errors", {"vcrc": 1}, False),
        ("port_rcv_remote_physical_errors", {"pkt_len": 9}, True),
        ("port_rcv_errors", {"lver": 1}, True),
    ):
        packet = packet.replace(**fault)
        with row(fault):
            link_drops(rig, peer, fate, [packet], bad=bad)
