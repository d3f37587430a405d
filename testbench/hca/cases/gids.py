"""The port's GID entries: several at once, VLANs, and peers of the wrong version."""

from verbena.models.spec.codes import QpState, WcStatus
from verbena.sim import verbs
from verbena.testbench.hca.case import case
from verbena.testbench.hca.cases.frames import drops, still_works
from verbena.testbench.hca.cases.services import IPV6, RC, UC, UD, V1, WAYS, datagram, speaking
from verbena.testbench.hca.cases.support import counting, row
from verbena.testbench.hca.cases.ud import delivers

GID_BITS = (0, 31, 32, 63, 64, 95, 96, 127)


def flips(packet, name):
    """Copies with one bit of an address wrong."""
    return [packet.replace(**{name: packet.fields()[name] ^ 1 << bit}) for bit in GID_BITS]


@case(infiniband=False)
def every_entry_of_a_full_gid_table_serves_its_own_qp(rig):
    for index in range(1, rig.params.gids):
        address, version = ((f"fe80::{index}", 1), (f"fd00::{index}", 2), (f"10.0.{index}.1", 2))[index % 3]
        rig.a.add_gid(address, version=version, vlan=index if index % 2 else None)
    for index in range(rig.params.gids):
        end, peer = rig.raw(sgid_index=index)
        with row(index):
            peer.wire.send(request := peer.writing(0, b"data"))
            asked, answered = request.fields(), peer.hears("ACK 0")[0].fields()
            for ours, theirs in (
                ("ipv4_src", "ipv4_dst"),
                ("ipv6_src", "ipv6_dst"),
                ("grh_sgid", "grh_dgid"),
            ):
                assert (answered.get(ours), answered.get(theirs)) == (asked.get(theirs), asked.get(ours))
            assert answered.get("vlan_vid") == asked.get("vlan_vid")
            end.holds((0, b"data"))


@case(infiniband=False)
def all_128_bits_of_both_addresses_count(rig):
    for way, source, destination in ((IPV6, "ipv6_src", "ipv6_dst"), (V1, "grh_sgid", "grh_dgid")):
        with speaking(way, rig.a) as index:
            for kind in (UC, RC):
                _, peer = rig.raw(qp_type=kind, sgid_index=index)
                good = peer.writing(0, b"data")
                drops(rig, peer, "rx_wrong_address", flips(good, destination))
                drops(rig, peer, "rx_wrong_peer", flips(good, source))
            still_works(peer)


@case(infiniband=False)
def an_entry_on_a_vlan_needs_its_tag_and_any_other_takes_all(rig):
    for way in WAYS:
        with speaking(way._replace(vlan=None), rig.a) as index:
            _, bare = rig.raw(sgid_index=index)
        with speaking(way, rig.a):
            if way.vlan is None:
                for psn, vid in enumerate((0, 1, 0xFFF)):
                    bare.write(psn, vlan_vid=vid)
                    assert "vlan" not in bare.hears(f"ACK {psn}")[0]
                continue
            strays = [bare.writing(0, b"data", vlan_vid=vid) for vid in (0, way.vlan ^ 1, way.vlan ^ 0x800)]
            drops(rig, bare, "rx_wrong_address", [bare.writing(0, b"data"), *strays])
            bare.use_gid(index)
            still_works(bare)


@case(infiniband=False)
def a_frame_in_a_version_that_its_gid_lacks_is_counted_so(rig):
    for address in ("10.0.1.1", "fd00::1"):
        for ours, theirs in ((1, 2), (2, 1)):
            index = rig.a.add_gid(address, version=theirs)
            peers = [rig.raw(qp_type=kind, sgid_index=index)[1] for kind in (RC, UD)]
            rig.a.del_gid(index)
            frames = [datagram(peer, b"data") for peer in peers]
            with row((address, ours)):
                drops(rig, peers[0], "rx_wrong_address", frames)
                rig.a.add_gid(address, version=ours)
                drops(rig, peers[0], "rx_wrong_version", frames)
                elsewhere = rig.a.add_gid(address, version=theirs, vlan=5)
                drops(rig, peers[0], "rx_wrong_version", frames)
            rig.a.del_gid(elsewhere)
            rig.a.del_gid(index)


@case(infiniband=False)
def a_connected_qp_takes_only_its_own_framing_and_gid_and_ud_takes_all(rig):
    others = {
        rig.a.add_gid(rig.a.ip, version=1): "rx_qp_wrong_version",
        rig.a.add_gid("fd00::1"): "rx_qp_wrong_version",
        rig.a.add_gid("10.0.1.1"): "rx_wrong_peer",
    }
    _, datagrams = rig.raw(qp_type=UD)
    for index, counter in others.items():
        for kind in (UC, RC):
            _, peer = rig.raw(qp_type=kind)
            peer.use_gid(index)
            drops(rig, peer, counter, [peer.writing(0, b"data")])
            drops(rig, peer, "rx_pkey_error", [peer.writing(0, b"data", pkey=1)])
        peer.end.write(0)
        peer.hears("WRITE_ONLY 0")
        drops(rig, peer, counter, [peer.packet(0x11, 0)])
        assert not peer.end.cq.pending
        datagrams.use_gid(index)
        delivers(datagrams, datagram(datagrams, b"data"))

        _, peer = rig.raw(sgid_index=index)
        peer.use_gid(0)
        drops(rig, peer, counter, [peer.writing(0, b"data")])
        peer.use_gid(index)
        still_works(peer)


@case(tick=8, infiniband=False)
def nodes_of_mixed_versions_give_up_and_the_counter_says_why(rig):
    assert rig.wire
    v1 = rig.a.add_gid(rig.a.ip, version=1)
    for counter in ("rx_wrong_version", "rx_qp_wrong_version"):
        a, b = rig.end(rig.a), rig.end(rig.b)
        for end, peer, index in ((a, b, v1), (b, a, 0)):
            path = verbs.AHAttr(dgid=peer.node.ip, dmac=peer.node.mac, sgid_index=index)
            end.bring_up(QpState.RTS, ah_attr=path, dest_qp_num=peer.qp.qp_num, retry_cnt=2)
        b.receive()
        with counting(rig.b, sent_pkts=0, **{counter: 3}):
            a.send(4)
            assert a.statuses() == [WcStatus.RETRY_EXC_ERR]
        b.untouched()
        if not rig.b.query_gid(1):
            rig.b.add_gid(rig.b.ip, version=1)


@case(infiniband=False)
def a_gid_that_is_deleted_receives_nothing_until_it_is_back(rig):
    index = IPV6.add_to(rig.a)
    (_, peer), (_, other) = rig.raw(sgid_index=index), rig.raw()
    still_works(peer)
    rig.a.del_gid(index)
    drops(rig, peer, "rx_wrong_address", [peer.writing(1, b"data")])
    still_works(other)
    drops(rig, other, "rx_wrong_address", [other.writing(1, b"data", ipv4_dst=0)])
    assert IPV6.add_to(rig.a) == index
    still_works(peer, 1)
