"""Frames: which are accepted, which are dropped under which counter, and how those sent look."""

from verbena.models.spec.codes import QpState
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.headers import EtherType, Framing
from verbena.models.spec.opcodes import Operation
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.wire import Packet, Verdict, inspect, ip_checksum
from verbena.sim import verbs
from verbena.sim.verbs.addresses import gid_number, ip_number, mac_number
from verbena.testbench.hca.case import BOTH, NARROW, case
from verbena.testbench.hca.cases.support import MTU, admit, counting, payloads, row, train

DROPS = [name for name in COUNTERS if name.startswith("rx_") and not name.endswith(("_requests", "_miss"))]
IP_START, IP_END = 14, 34


def drops(rig, peer, counter, frames, *, bad=False):
    """Each frame raises that counter alone, and is neither answered nor written to memory."""
    with row(counter), counting(rig.a, **dict.fromkeys(DROPS, 0) | {counter: len(frames)}):
        for frame in frames:
            peer.wire.send(frame, bad=bad)
        peer.hears_nothing()
    peer.end.untouched()


def still_works(peer, psn=0):
    peer.write(psn, b"next", at=77)
    peer.hears(f"ACK {psn}")
    peer.end.holds((77, b"next"))


def in_transit(packet, **changes):
    """A packet changed after its ICRC was worked out."""
    return packet.replace(icrc=packet.fields()["icrc"], **changes)


def flipped(frame, bit):
    changed = bytearray(frame)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def with_ip_options(packet):
    frame = packet.replace(ihl=6, ipv4_length=packet.fields()["ipv4_length"] + 4, ipv4_checksum=0).encode()
    header = frame[IP_START:IP_END] + b"\1\1\1\1"
    return frame[:IP_START] + header[:10] + ip_checksum(header).to_bytes(2) + header[12:] + frame[IP_END:]


@case(cocotb=BOTH)
def payloads_end_in_every_byte_lane_and_no_pad_reaches_memory(rig):
    """This includes payloads of 1, 2, 3 and 5 bytes, and an ICRC that straddles two beats, both ways."""
    sizes = range(rig.params.beat_bytes + 6)
    end, peer = rig.raw(max_dest_rd_atomic=64)
    written = [(100 * size, bytes(rig.noise(size))) for size in sizes]
    for psn, (at, data) in enumerate(written):
        packet = peer.writing(psn, data, at, ack_req=psn == sizes[-1])
        peer.wire.send(Packet(packet.headers, data, padding=b"\xee" * (-len(data) % 4)))
    peer.hears(f"ACK {sizes[-1]}")
    end.holds(*written)
    for batch in (written[:40], written[40:]):
        for at, data in batch:
            peer.read(len(sizes) + len(data), len(data), at)
        for _, data in batch:
            found = inspect(peer.wire.recv().data, peer.link)
            assert found.verdict is Verdict.GOOD
            assert (found.packet.payload, found.packet.padding) == (data, bytes(-len(data) % 4))


@case(cocotb=NARROW, infiniband=False)
def fields_that_change_on_the_way_are_outside_the_icrc(rig):
    end, peer = rig.raw()
    changes = [{"ttl": 1}, {"dscp": 0x2E}, {"ecn": 3}, {"fecn": 1}, {"becn": 1}, {"eth_src": 0x020000000777}]
    for psn, change in enumerate(changes):
        peer.wire.send(in_transit(peer.writing(psn, b"routed", at=10 * psn), **change))
        peer.hears(f"ACK {psn}")
        end.holds((10 * psn, b"routed"))
    packet = peer.writing(len(changes), b"stale")
    stale = packet.replace(ttl=3, ipv4_checksum=packet.fields()["ipv4_checksum"])
    drops(rig, peer, "rx_ip_checksum_error", [stale])
    still_works(peer, len(changes))


@case(cocotb=NARROW)
def a_frame_that_the_mac_marks_bad_is_dropped(rig):
    _, peer = rig.raw()
    frames = [peer.writing(0, b"bad"), peer.writing(0, bytes(600)), b"\1", peer.writing(0, icrc=0)]
    drops(rig, peer, "rx_mac_error", frames, bad=True)
    still_works(peer)


@case(cocotb=NARROW, bus={"stall": 0.7})
def a_frame_has_no_gap_however_host_memory_stalls(rig):
    """Every engine's MAC fails the run at a gap."""
    end, peer = rig.raw(path_mtu=1024)
    end.write(2500, at=3)
    assert payloads(peer.hears(*train("WRITE", 0, 3))) == bytes(end.data[3:2503])


@case(cocotb=NARROW, infiniband=False)
def a_changed_ip_id_or_payload_bit_fails_the_icrc(rig):
    _, peer = rig.raw()
    packet = peer.writing(0, b"seven b")
    frame = packet.encode()
    payload_pad_and_icrc = range(8 * (len(frame) - 12), 8 * len(frame))
    changed = [in_transit(packet, **{name: 1}) for name in ("id", "sport", "psn", "se")]
    drops(rig, peer, "rx_icrc_error", changed + [flipped(frame, bit) for bit in payload_pad_and_icrc])
    still_works(peer)


@case(cocotb=NARROW, infiniband=False)
def padding_vlan_tags_source_ports_and_mig_req_make_no_difference(rig):
    end, peer = rig.raw()
    end.receive(0)
    peer.wire.send(peer.packet(Operation.SEND_ONLY, 0, ack_req=1).encode().ljust(60, b"\xff"))
    peer.hears("ACK 0")
    assert end.succeed()[0].byte_len == 0
    forms = [{"vlan_vid": 5, "vlan_pcp": 3}, {"sport": 0}, {"sport": 0xFFFF}, {"mig_req": 0}, {"df": 0}]
    forms += [{"id": 0x1234}, {"udp_checksum": 0xBEEF}]
    for psn, form in enumerate(forms, 1):
        peer.wire.send(peer.writing(psn, b"fine", at=9 * psn, **form).encode() + b"\xff" * (3 * psn))
        peer.hears(f"ACK {psn}")
        end.holds((9 * psn, b"fine"))


@case(infiniband=False)
def ipv6_needs_no_udp_checksum(rig):
    end, peer = rig.raw(sgid_index=rig.a.add_gid("fd00::1"))
    for psn, checksum in enumerate((0, 0xBEEF)):
        peer.write(psn, b"fine", at=9 * psn, udp_checksum=checksum)
        assert peer.hears(f"ACK {psn}")[0].udp.checksum == 0
        end.holds((9 * psn, b"fine"))


@case(infiniband=False)
def the_longest_frame_is_accepted(rig):
    end, peer = rig.raw()
    data = rig.noise(4096)
    end.receive(0)
    fields = {"payload": data, "ack_req": 1, "imm": 9, "vlan_vid": 1, **peer.reth(4096, at=1)}
    peer.send(Operation.WRITE_ONLY_IMM, 0, **fields)
    peer.hears("ACK 0")
    end.holds((1, data))


@case(cocotb=NARROW, infiniband=False)
def arp_and_other_chatter_is_dropped(rig):
    _, peer = rig.raw()
    good = peer.writing(0, b"data")
    arp = b"\xff" * 6 + good.encode()[6:12] + b"\x08\x06" + bytes.fromhex("0001080006040001") + bytes(38)
    others = [good.replace(protocol=6), good.replace(dport=4790), good.replace(ethertype=0x88CC)]
    drops(rig, peer, "rx_not_rdma", [arp, *others, b"\1", good.encode()[:13], arp + bytes(9000)])
    still_works(peer)


@case(cocotb=NARROW, infiniband=False)
def runts_fragments_options_and_wrong_lengths_are_malformed(rig):
    _, peer = rig.raw()
    good = peer.writing(0, b"data")
    frame, ip, udp = good.encode(), good.fields()["ipv4_length"], good.fields()["udp_length"]
    frames = [frame[:size] for size in (42, 53, 54, 60, len(frame) - 1)]
    frames += [good.replace(**change) for change in ({"version": 6}, {"mf": 1}, {"fragment": 1})]
    frames += [with_ip_options(good), good.replace(ipv4_length=ip - 4), good.replace(udp_length=udp - 4)]
    frames += [good.replace(ipv4_length=ip + more, udp_length=udp + more) for more in (4, -1, -8, 0x8000)]
    frames += [peer.writing(0, pad=1), peer.writing(0, bytes(MAX_FRAME_BYTES))]
    drops(rig, peer, "rx_malformed", frames)
    still_works(peer)


@case(infiniband=False)
def frames_for_another_address_or_roce_version_are_dropped(rig):
    _, peer = rig.raw()
    good = peer.writing(0, b"data")
    frames = [good.replace(eth_dst=good.eth.dst ^ 1 << bit) for bit in (0, 31, 32, 47)]
    frames += [good.replace(ipv4_dst=good.ipv4.dst ^ 1 << bit) for bit in (0, 31)]
    frames += [good.replace(eth_dst=(1 << 48) - 1)]
    frames += [
        Packet.build(framing, Operation.WRITE_ONLY, eth_dst=good.eth.dst, dest_qp=good.bth.dest_qp)
        for framing in (Framing.ROCE_V1, Framing.ROCE_V2_IPV6)
    ]
    drops(rig, peer, "rx_wrong_address", frames)
    drops(rig, peer, "rx_wrong_version", [frames[-2].replace(dgid=gid_number(rig.a.ip))])
    still_works(peer)


@case
def packets_for_a_qp_that_is_absent_or_not_receiving_are_dropped(rig):
    end, peer = rig.raw()
    waiting, failed = rig.raw(state=QpState.INIT)[0], rig.raw()[0]
    failed.qp.modify(QpState.ERR)
    numbers = [end.qp.qp_num ^ 1 << 23, end.qp.qp_num ^ rig.params.qps]
    numbers += [other.qp.qp_num for other in (rig.end(rig.a), waiting, failed)]
    drops(rig, peer, "rx_unknown_qp", [peer.writing(0, b"data", dest_qp=number) for number in numbers])
    still_works(peer)


@case(cocotb=NARROW)
def other_services_unknown_opcodes_and_versions_are_dropped(rig):
    _, peer = rig.raw()
    frames = [peer.packet(opcode, 0, payload=bytes(32)) for opcode in (0x24, 0x2A, 0x64, 0x80, 0xA4, 0xFF)]
    drops(rig, peer, "rx_bad_header", [*frames, peer.writing(0, tver=1), peer.writing(0, tver=8)])
    still_works(peer)


@case
def partition_keys_must_agree_and_one_be_a_full_member(rig):
    for ours, wrong, right in (
        (0x8123, [0x8122, 0xC123, 0xFFFF], [0x8123, 0x0123]),
        (0x0123, [0x0123], [0x8123]),
        (0x8000, [0x8000, 0], []),
    ):
        admit(rig.a, 0x8123, 0x8122, 0xC123)
        _, peer = rig.raw(pkey=ours)
        drops(rig, peer, "rx_pkey_error", [peer.writing(0, b"data", pkey=pkey) for pkey in wrong])
        for psn, pkey in enumerate(right):
            peer.write(psn, pkey=pkey)
            assert peer.hears(f"ACK {psn}")[0].bth.pkey == ours


@case(infiniband=False)
def only_the_peer_may_speak_to_a_qp(rig):
    end, peer = rig.raw()
    end.write(0)
    peer.hears("WRITE_ONLY 0")
    frames = [peer.writing(0, b"data", ipv4_src=ip_number(peer.ip) ^ 1 << bit) for bit in (0, 31)]
    drops(rig, peer, "rx_wrong_peer", [*frames, peer.packet(Operation.ACKNOWLEDGE, 0, ipv4_src=1)])
    assert not end.cq.pending
    still_works(peer)


@case(infiniband=False)
def a_frame_with_several_faults_is_counted_under_the_first(rig):
    _, peer = rig.raw()
    packet = peer.writing(0, b"data")
    for counter, fault in (
        ("rx_wrong_peer", {"ipv4_src": 1}),
        ("rx_pkey_error", {"pkey": 1}),
        ("rx_bad_header", {"tver": 1}),
        ("rx_unknown_qp", {"dest_qp": 1}),
        ("rx_wrong_address", {"ipv4_dst": 1}),
        ("rx_icrc_error", {"icrc": 1}),
        ("rx_ip_checksum_error", {"ipv4_checksum": 1}),
        ("rx_malformed", {"mf": 1}),
        ("rx_not_rdma", {"dport": 1}),
    ):
        packet = packet.replace(**fault)
        drops(rig, peer, counter, [packet])


@case(cocotb=["roce100"])
def acks_back_to_back_at_line_rate_are_all_taken(rig):
    end, peer = rig.raw(depth=128)
    end.qp.post_send([verbs.SendWR(wr_id=number) for number in range(128)])
    peer.hears(*(f"SEND_ONLY {psn}" for psn in range(128)))
    with counting(rig.a, rcvd_pkts=128, rx_buffer_overflow=0, unexpected_response=0):
        for psn in range(128):
            peer.ack(psn)
        assert [wc.wr_id for wc in end.succeed(128)] == list(range(128))


@case(cocotb=NARROW, infiniband=False)
def frames_sent_carry_the_path_and_the_fixed_fields(rig):
    path = verbs.AHAttr(
        dgid="10.0.0.254", dmac="0a:1b:2c:3d:4e:5f", traffic_class=0x1B, hop_limit=9, udp_sport=0xDEAD
    )
    end, peer = rig.raw(ah_attr=path, pkey=0x9234, path_mtu=MTU)
    due = {
        "eth_dst": 0x0A1B2C3D4E5F,
        "eth_src": mac_number(rig.a.mac),
        "eth_ethertype": EtherType.IPV4,
        "ipv4_dst": ip_number(peer.ip),
        "ipv4_src": ip_number(rig.a.ip),
        "ipv4_id": 0,
        "ipv4_df": 1,
        "ipv4_dscp": 6,
        "ipv4_ecn": 3,
        "ipv4_ttl": 9,
        "udp_sport": 0xDEAD,
        "udp_checksum": 0,
        "bth_mig_req": 1,
        "bth_tver": 0,
        "bth_pkey": 0x9234,
        "bth_dest_qp": peer.QPN,
    }
    end.write(5, remote_addr=0x0102030405060708, rkey=0xF1F2F3F4)
    (request,) = peer.hears("WRITE_ONLY 0")
    peer.write(0, pkey=0x9234)
    (ack,) = peer.hears("ACK 0")
    for fields in (request.fields(), ack.fields()):
        assert {name: fields[name] for name in due} == due
        assert not [name for name in fields if name.endswith("_reserved")]
    assert (request.reth.va, request.reth.rkey, request.reth.dma_len) == (0x0102030405060708, 0xF1F2F3F4, 5)
    assert (ack.aeth.syndrome, ack.aeth.msn) == (0, 1)
