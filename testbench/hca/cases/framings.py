"""RoCE v1 and v2 over IPv4 and IPv6, each on a VLAN and not; and InfiniBand, with a GRH and without."""

from dataclasses import replace
from itertools import chain

from verbena.models.spec.codes import QpState, WrOpcode
from verbena.models.spec.headers import Framing
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.spec.presets import MAX_FRAME_BYTES, MAX_MTU, MIN_FRAME_BYTES
from verbena.models.wire import Packet, Verdict, inspect
from verbena.sim.verbs.addresses import gid_number, mac_number
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.frames import drops, in_transit, still_works
from verbena.testbench.hca.cases.services import (
    INLINE,
    IPV6,
    RC,
    UC,
    UD,
    V1,
    WAYS,
    every_operation,
    feed,
    message,
    speaking,
    ways,
)
from verbena.testbench.hca.cases.support import MTU, WIDE, counting, row
from verbena.testbench.hca.ends import QKEY

LONG_HEADED = [way for way in WAYS if way.framing is not Framing.ROCE_V2_IPV4]
"""Those with a header of 40 bytes."""
PATH = {"traffic_class": 0xA6, "hop_limit": 0x93, "udp_sport": 0xDEAD, "flow_label": 0x9BCDE, "pcp": 6}


def outgoing(peer, way, opcode, psn, **fields):
    """The frame that the peer's QP must send, if its path has the values of `PATH`."""
    node = peer.end.node
    source, destination = gid_number(node.query_gid(peer.path.sgid_index).address), gid_number(peer.ip)
    tclass, hops, flow = PATH["traffic_class"], PATH["hop_limit"], PATH["flow_label"]
    routed = {"dscp": tclass >> 2, "ecn": tclass & 3, "sport": PATH["udp_sport"]}
    fields |= {
        Framing.ROCE_V1: {
            "sgid": source,
            "dgid": destination,
            "tclass": tclass,
            "hop_limit": hops,
            "flow_label": flow,
        },
        Framing.ROCE_V2_IPV4: routed
        | {"ipv4_src": source & 0xFFFFFFFF, "ipv4_dst": destination & 0xFFFFFFFF, "ttl": hops},
        Framing.ROCE_V2_IPV6: routed
        | {"ipv6_src": source, "ipv6_dst": destination, "hop_limit": hops, "flow_label": flow},
    }[way.framing]
    if way.vlan is not None:
        fields |= {"vlan_vid": way.vlan, "vlan_pcp": PATH["pcp"]}
    fields |= {"eth_src": mac_number(node.mac), "eth_dst": mac_number(peer.MAC), "dest_qp": peer.QPN}
    return Packet.build(way.framing, opcode, psn=psn, **fields).encode().ljust(MIN_FRAME_BYTES, b"\0")


def requests_end_in_every_lane(rig, **attrs):
    """SENDs of every length up to a beat and a word: from a buffer, and then inline if they fit."""
    end, peer = rig.raw(qp_type=UC, depth=256, **WIDE | attrs)
    due = [bytes(end.data[size : 2 * size]) for size in range(rig.params.beat_bytes + 5)]
    inline = [data for data in due if len(data) <= end.qp.max_inline_data]
    end.qp.post_send([end.wr(WrOpcode.SEND, len(data), len(data)) for data in due])
    end.qp.post_send([end.listed(WrOpcode.SEND, [data], send_flags=INLINE) for data in inline])
    for data in due + inline:
        found = inspect(peer.wire.recv().data, peer.link)
        assert (found.verdict, found.packet.framing) == (Verdict.GOOD, peer.framing)
        assert (found.packet.payload, found.packet.padding) == (data, bytes(-len(data) % 4))
    end.succeed(len(due + inline))


def arrivals_end_in_every_lane(rig, **attrs):
    """WRITEs of those lengths, with pad bytes that are not 0 and, on Ethernet, bytes behind the ICRC."""
    end, peer = rig.raw(**attrs)
    written = [(100 * size, bytes(rig.noise(size))) for size in range(rig.params.beat_bytes + 5)]
    for psn, (at, data) in enumerate(written):
        packet = peer.writing(psn, data, at, ack_req=psn == len(written) - 1)
        padded = Packet(packet.headers, data, padding=b"\xee" * (-len(data) % 4))
        peer.wire.send(padded.encode() + b"\xdd" * (psn % 4) * ("eth" in packet))
    peer.hears(f"ACK {len(written) - 1}")
    end.holds(*written)


@case
def every_operation_of_every_service_works_in_every_framing(rig):
    tap = rig.wire.tap()
    for way in ways(rig):
        with speaking(way, rig.a, rig.b) as index:
            for kind in (RC, UC, UD):
                mtu = 1024 if kind is UD else MTU
                with row(kind.name), counting(rig.a, retransmitted_pkts=0):
                    every_operation(*rig.pair(qp_type=kind, sgid_index=index, path_mtu=mtu, **WIDE))
            found = {
                (packet.framing, packet.vlan.vid if "vlan" in packet else None) for packet in tap.packets
            }
            assert found == {way}
            tap.frames.clear()


@case(cocotb=["roce100"], infiniband=False)
def requests_and_answers_carry_every_field_of_their_path_in_every_framing(rig):
    for way in WAYS:
        with speaking(way, rig.a) as index:
            end, peer = rig.raw(100, sgid_index=index, state=QpState.INIT)
            peer.path = replace(peer.path, **PATH)
            peer.connect()
            at, target = end.word(), {"va": 0x0102030405060708, "rkey": 0xF1F2F3F4}
            remote = {"remote_addr": target["va"], "rkey": target["rkey"]}
            end.write(5, imm_data=0xC1C2C3C4, **remote)
            end.compare_swap(1 << 63 | 1, 1 << 62 | 2, **remote)
            data = {"payload": end.data[:5]}
            for opcode, psn, fields in (
                (Op.WRITE_ONLY_IMM, 0, data | {"dma_len": 5, "imm": 0xC1C2C3C4}),
                (Op.COMPARE_SWAP, 1, {"compare": 1 << 63 | 1, "swap_add": 1 << 62 | 2}),
            ):
                assert peer.wire.recv().data == outgoing(peer, way, opcode, psn, ack_req=1, **target | fields)
            peer.read(0, 5)
            peer.fetch_add(1, 0, at)
            peer.write(2)
            for psn, (opcode, fields) in enumerate(
                (
                    (Op.READ_RESPONSE_ONLY, data),
                    (Op.ATOMIC_ACKNOWLEDGE, {"original": end.value(at)}),
                    (Op.ACKNOWLEDGE, {}),
                )
            ):
                assert peer.wire.recv().data == outgoing(peer, way, opcode, psn, msn=psn + 1, **fields)


@case(infiniband=False)
def datagrams_carry_every_field_of_their_handle_in_every_framing(rig):
    end, peer = rig.raw(qp_type=UD)
    for psn, way in enumerate(WAYS):
        with speaking(way, rig.a) as index:
            peer.use_gid(index)
            end.aim(replace(peer.path, **PATH), peer.QPN, QKEY)
            end.send(psn, imm_data=9)
            fields = {"qkey": QKEY, "src_qp": end.qp.qp_num, "imm": 9, "payload": end.data[:psn]}
            assert peer.wire.recv().data == outgoing(peer, way, 0x65, psn, **fields)
            end.succeed()


@case
def frames_end_in_every_byte_lane_in_every_framing(rig):
    for way in ways(rig):
        with speaking(way, rig.a) as index:
            requests_end_in_every_lane(rig, sgid_index=index)
            arrivals_end_in_every_lane(rig, sgid_index=index)


@case
def the_longest_frame_of_every_framing_passes_both_ways(rig):
    for way in ways(rig):
        with speaking(way, rig.a) as index:
            end, peer = rig.raw(sgid_index=index)
            data = rig.noise(MAX_MTU)
            end.receive(0)
            peer.send(Op.WRITE_ONLY_IMM, 0, payload=data, **peer.reth(MAX_MTU, at=1))
            end.succeed()
            end.holds((1, data))
            end.write(MAX_MTU, 1, imm_data=1)
            found = inspect(peer.wire.recv().data, peer.link)
            assert (found.verdict, found.packet.payload) == (Verdict.GOOD, bytes(data))


@case(cocotb=NARROW, infiniband=False)
def the_udp_checksum_on_ipv6_may_be_0_or_right_and_is_never_examined(rig):
    with speaking(IPV6, rig.a) as index:
        end, peer = rig.raw(sgid_index=index)
        right = Packet(peer.writing(1, b"right", 10, udp_checksum=1).headers, b"right")
        assert right.fields()["udp_checksum"] > 1
        for psn, packet in enumerate(
            (peer.writing(0, b"zero!"), right, peer.writing(2, b"wrong", 20, checksum=1))
        ):
            peer.wire.send(packet)
            assert peer.hears(f"ACK {psn}")[0].udp.checksum == 0
            end.holds((10 * psn, packet.payload))


@case(infiniband=False)
def only_the_variant_fields_of_a_grh_or_an_ipv6_header_may_change_on_the_way(rig):
    for way in LONG_HEADED:
        with speaking(way, rig.a) as index:
            end, peer = rig.raw(sgid_index=index)
            v1 = way.framing is Framing.ROCE_V1
            changes = [{"hop_limit": 1}, {"flow_label": 0xFFFFF}, {"fecn": 1, "becn": 1}, {"eth_src": 0x777}]
            changes += [{"tclass": 0xFF}] if v1 else [{"dscp": 0x3F}, {"ecn": 3}, {"udp_checksum": 0xBEEF}]
            changes += [{"vlan_pcp": 7, "vlan_dei": 1}]
            for psn, change in enumerate(changes):
                peer.wire.send(in_transit(peer.writing(psn, b"routed", 10 * psn), **change))
                peer.hears(f"ACK {psn}")
                end.holds((10 * psn, b"routed"))
            packet = peer.writing(len(changes), b"changed")
            invariant = ("sgid", "dgid", "next_header") if v1 else ("ipv6_src", "ipv6_dst", "sport")
            changed = [in_transit(packet, **{name: 1}) for name in (*invariant, "psn", "va")]
            drops(rig, peer, "rx_icrc_error", changed)
            still_works(peer, len(changes))


@case(infiniband=False)
def a_grh_or_an_ipv6_header_with_a_wrong_version_or_length_is_malformed(rig):
    for way in LONG_HEADED:
        with speaking(way, rig.a) as index:
            _, peer = rig.raw(sgid_index=index)
            good = peer.writing(0, b"data")
            names = ["grh_length"] if "grh" in good else ["ipv6_length", "udp_length"]
            frame, length = good.encode(), good.fields()[names[0]]
            frames = [good.replace(**dict.fromkeys(names, length + more)) for more in (4, -1, -8, 0x8000)]
            frames += [
                good.replace(**dict.fromkeys(names, 0)),
                good.replace(version=4),
                frame[:-1],
                frame[:66],
            ]
            frames += [peer.writing(0, pad=1), peer.writing(0, bytes(MAX_FRAME_BYTES))]
            if "udp" in good:
                frames += [good.replace(**{name: length - 4}) for name in names]
                drops(rig, peer, "rx_not_rdma", [good.replace(next_header=0), good.replace(dport=4790)])
            drops(rig, peer, "rx_malformed", frames)
            still_works(peer)


@case(infiniband=False)
def framings_alternate_back_to_back_both_ways(rig):
    others = [WAYS[3], IPV6, V1._replace(vlan=1)]
    links = [rig.raw(path_mtu=MTU, sgid_index=index) for index in (0, *(way.add_to(rig.a) for way in others))]
    data = [rig.noise(6 * MTU + number) for number in range(1, len(links) + 1)]
    for end, _ in links:
        end.write(4 * MTU, at=4000)
    trains = [message(peer, "WRITE", 0, its, ack_req=1) for (_, peer), its in zip(links, data, strict=True)]
    feed(links[0][1], chain(*zip(*trains, strict=True)))
    sent = links[0][1].drain()
    for (end, peer), its in zip(links, data, strict=True):
        vlan = rig.a.query_gid(peer.path.sgid_index).vlan
        own = [p for p in sent if (p.framing, p.vlan.vid if "vlan" in p else None) == (peer.framing, vlan)]
        assert [p.bth.psn for p in own if "aeth" in p] == [6]
        assert b"".join(p.payload for p in own) == bytes(end.data[4000 : 4000 + 4 * MTU])
        end.holds((0, its))
