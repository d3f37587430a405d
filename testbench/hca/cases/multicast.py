"""UD multicast: attachments, copies, and the sender's own."""

from typing import NamedTuple

from verbena.models.spec.codes import QpState, WcStatus, WrOpcode
from verbena.models.spec.opcodes import MULTICAST_QPN
from verbena.sim import verbs
from verbena.sim.verbs.addresses import gid_number, mac_number
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.frames import drops
from verbena.testbench.hca.cases.services import (
    GLOBAL,
    GRH,
    IPV4,
    IPV6,
    OK,
    UD,
    V1,
    completes,
    datagram,
    feed,
    is_unharmed,
    placed,
    speaking,
    unanswered,
    ways,
)
from verbena.testbench.hca.cases.support import MTU, counting, raw_bystander
from verbena.testbench.hca.ends import QKEY


class Group(NamedTuple):
    gid: str
    mac: str | None = None
    lid: int | None = None


GROUP = Group("239.129.2.3", "01:00:5e:01:02:03")
GROUPS = {
    IPV4.framing: GROUP,
    IPV6.framing: Group("ff0e::a:b0c:d0e", "33:33:0b:0c:0d:0e"),
    V1.framing: Group("ff12:401b::7", "33:33:00:00:00:07"),
    GLOBAL.framing: Group("ff12:601b:ffff::1:2", lid=0xFFFE),
}


def groups(node):
    """Three groups of the usual framing. The first two have one MAC address, or one LID."""
    if node.params.infiniband:
        return [Group(f"ff12:401b::{number}", lid=0xC000 + number // 2) for number in range(3)]
    return GROUP, GROUP._replace(gid="239.1.2.3"), Group("239.0.0.9", "01:00:5e:00:00:09")


def group_ways(rig):
    return [way for way in ways(rig) if way.framing in GROUPS]


def to_group(peer, payload=b"", group=None, **fields):
    group = group or groups(peer.end.node)[0]
    packet, number = datagram(peer, payload, dest_qp=MULTICAST_QPN), gid_number(group.gid)
    if "ipv4" in packet:
        address = {"ipv4_dst": number & 0xFFFFFFFF}
    else:
        address = {"ipv6_dst" if "ipv6" in packet else "dgid": number}
    return packet.replace(**link_address(group) | address | fields)


def link_address(group):
    return {"lrh_dlid": group.lid} if group.lid else {"eth_dst": mac_number(group.mac)}


def members(rig, count, group=None, **attrs):
    """UD QPs on one CQ, attached in order, and a peer that can speak to a group."""
    cq, group, attrs = verbs.CQ(rig.a, 256), group or groups(rig.a)[0], {"sgid_index": 0} | attrs
    ends, peers = zip(*(rig.raw(qp_type=UD, cq=cq, **attrs) for _ in range(count)), strict=True)
    for end in ends:
        end.qp.attach_mcast(group.gid)
    return ends, peers[0]


def reaches(peer, packet, ends):
    """A packet is copied to these QPs, in this order, and to no other on their CQ."""
    for end in ends:
        end.receive(GRH + len(packet.payload))
    unanswered(peer, [packet])
    done = completes(peer.end, *[(0, OK)] * len(ends))
    assert [(wc.qp_num, wc.src_qp) for wc in done] == [(end.qp.qp_num, packet.deth.src_qp) for end in ends]
    for end in ends:
        end.holds(*placed(packet))


def aim_at(end, group=None, sgid_index=0):
    group = group or groups(end.node)[0]
    end.aim(verbs.AHAttr(dgid=group.gid, dlid=group.lid, sgid_index=sgid_index), MULTICAST_QPN, QKEY)


@case(cocotb=NARROW)
def each_attached_qp_gets_a_copy_until_it_detaches(rig):
    ends, peer = members(rig, 3)
    with counting(rig.a, rcvd_pkts=4, rx_send_requests=6, rx_no_group=1, out_of_buffer=0):
        reaches(peer, to_group(peer, rig.noise(70)), ends)
        for leaving, staying in ((1, ends[::2]), (0, ends[2:]), (2, [])):
            ends[leaving].qp.detach_mcast(groups(rig.a)[0].gid)
            reaches(peer, to_group(peer, rig.noise(9)), staying)


@case
def a_group_is_known_by_its_whole_gid_in_every_framing(rig):
    for way in group_ways(rig):
        group = GROUPS[way.framing]
        with speaking(way, rig.a) as index:
            ends, peer = members(rig, 2, group, sgid_index=index)
            packet = to_group(peer, rig.noise(33), group)
            name = next(name for name in ("ipv4_dst", "ipv6_dst", "grh_dgid") if name in packet.fields())
            bits = (0, 23) if way.framing is IPV4.framing else (0, 32, 64, 96, 112)
            strangers = [packet.replace(**{name: packet.fields()[name] ^ 1 << bit}) for bit in bits]
            drops(rig, peer, "rx_no_group", strangers)
            reaches(peer, packet, ends)
            for end in ends:
                end.qp.detach_mcast(group.gid)


@case(infiniband=False)
def multicast_skips_the_gid_checks_only_with_a_group_mac_address(rig):
    group = GROUPS[IPV6.framing]
    with speaking(IPV6, rig.a) as index:
        (end,), peer = members(rig, 1, group)
        peer.use_gid(index)
    packet = to_group(peer, b"no such GID", group, vlan_vid=9)
    reaches(peer, packet, [end])
    unicast = [packet.replace(eth_dst=mac_number(mac)) for mac in (rig.a.mac, "02:00:00:00:00:77")]
    drops(rig, peer, "rx_wrong_address", [*unicast, packet.replace(dest_qp=end.qp.qp_num)])
    peer.use_gid(0)
    drops(rig, peer, "rx_no_group", [datagram(peer, dest_qp=MULTICAST_QPN)])
    drops(rig, peer, "rx_icrc_error", [packet.replace(icrc=0)])


@case
def each_copy_is_checked_by_itself(rig):
    (first, keyed, parted, idle, narrow, empty, short, last), peer = members(rig, 8)
    keyed.qp.modify(QpState.RTS, qkey=1)
    parted.qp.modify(QpState.RTS, pkey=0x8001)
    idle.qp.modify(QpState.ERR)
    narrow.qp.modify(QpState.RESET)
    narrow.bring_up(QpState.RTR, qkey=QKEY, path_mtu=MTU)
    for number, end in enumerate((first, keyed, parted, narrow, last)):
        end.receive(wr_id=number)
    short.receive(GRH - 1, wr_id=9)
    faults = ("rx_qkey_error", "rx_pkey_error", "rx_unknown_qp", "rx_unreliable_drop", "out_of_buffer")
    with counting(rig.a, rcvd_pkts=1, rx_no_group=0, **dict.fromkeys(faults, 1)):
        unanswered(peer, [packet := to_group(peer, rig.noise(MTU + 1))])
    completes(first, (0, OK), (9, WcStatus.LOC_LEN_ERR), (4, OK))
    for end in (first, last):
        end.holds(*placed(packet))
    for end in (keyed, parted, idle, narrow, empty, short):
        end.untouched()
    with counting(rig.a, rx_bad_header=7, rx_unknown_qp=1):
        unanswered(peer, [packet.replace(opcode=0x04)])


@case
def packets_back_to_back_reach_the_members_of_their_own_groups(rig):
    (one, both), peer = members(rig, 2)
    other, _ = rig.raw(qp_type=UD)
    for end in (other, both):
        end.qp.attach_mcast(groups(rig.a)[1].gid)
    audiences = dict(zip(groups(rig.a), ((one, both), (other, both), ()), strict=True))
    packets, due = [], {one: [], both: [], other: []}
    for number in range(30):
        group, payload = rig.random.choice([*audiences, None]), rig.noise(rig.random.choice([0, 1, 90, 400]))
        packets.append(to_group(peer, payload, group) if group else datagram(peer, payload))
        packets[-1] = packets[-1].replace(src_qp=number)
        for end in audiences.get(group, [one]):
            end.receive(500, 500 * len(due[end]))
            due[end].append(packets[-1])
    with raw_bystander(rig):
        feed(peer, packets)
        done = one.succeed(len(due[one]) + len(due[both])) + other.succeed(len(due[other]))
    for end, its in due.items():
        assert [wc.src_qp for wc in done if wc.qp_num == end.qp.qp_num] == [p.deth.src_qp for p in its]
        end.holds(*(change for number, packet in enumerate(its) for change in placed(packet, 500 * number)))


@case(presets=NARROW)
def a_full_table_of_attachments_gets_the_longest_datagram(rig):
    ends, peer = members(rig, rig.params.attachments, size=5000)
    reaches(peer, to_group(peer, rig.noise(4096)), ends)


@case
def a_qp_may_detach_and_go_while_its_group_is_busy(rig):
    (leaver, stayer), peer = members(rig, 2)
    for number in range(30):
        for end in (leaver, stayer):
            end.receive(500, 500 * number, wr_id=number)
    feed(peer, [to_group(peer, bytes(400), src_qp=number) for number in range(30)])
    rig.tb.run_until(lambda: stayer.cq.pending)
    with counting(rig.a, rx_unknown_qp=0, rx_no_group=0):
        leaver.qp.detach_mcast(groups(rig.a)[0].gid)
        leaver.qp.close()
        leaver.mr.close()
        assert [(wc.qp_num, wc.src_qp) for wc in stayer.succeed(30)] == [
            (stayer.qp.qp_num, n) for n in range(30)
        ]


@case
def a_send_to_a_group_goes_to_the_wire_and_to_the_ports_own_members(rig):
    for way in group_ways(rig):
        group = GROUPS[way.framing]
        with speaking(way, rig.a) as index:
            sender, peer = rig.raw(qp_type=UD)
            member, _ = rig.raw(qp_type=UD)
            aim_at(sender, group, index)
            for end in (sender, member):
                end.qp.attach_mcast(group.gid)
                end.receive(at=1001, wr_id=1)
            with counting(rig.a, sent_pkts=1, loopback_pkts=1, rcvd_pkts=0, rx_send_requests=2):
                sender.send(77, imm_data=5, send_flags=0)
                (packet,) = peer.hears_only("UD_SEND_ONLY_IMM 0")
            assert packet == packet.replace(dest_qp=MULTICAST_QPN, **link_address(group))
            assert packet.payload == bytes(sender.data[:77])
            for end in (sender, member):
                (wc,) = completes(end, (1, OK))
                assert (wc.src_qp, wc.framing, wc.imm_data) == (sender.qp.qp_num, way.framing, 5)
                end.holds(*placed(packet, 1001))
                end.qp.detach_mcast(group.gid)


@case
def a_send_to_a_group_is_looped_back_only_while_something_is_attached(rig):
    end, peer = rig.raw(qp_type=UD)
    aim_at(end)
    for psn, (step, looped) in enumerate(((None, 0), (end.qp.attach_mcast, 1), (end.qp.detach_mcast, 0))):
        if step:
            step(groups(rig.a)[1].gid)
        with counting(rig.a, sent_pkts=1, loopback_pkts=looped, rx_no_group=looped):
            end.send(4)
            peer.hears_only(f"UD_SEND_ONLY {psn}")
        end.succeed()
    is_unharmed(end)


@case
def a_burst_to_a_group_reaches_members_on_both_nodes_in_order(rig):
    sender, far = rig.pair(qp_type=UD)
    near, _ = rig.pair(qp_type=UD)
    aim_at(sender)
    for end in (near, far):
        end.qp.attach_mcast(groups(rig.a)[0].gid)
        for number in range(24):
            end.receive(400, 400 * number)
    sender.qp.post_send([sender.wr(WrOpcode.SEND_WITH_IMM, 15 * n, n, imm_data=n) for n in range(24)])
    sender.succeed(24)
    for end in (near, far):
        assert [(wc.imm_data, wc.byte_len) for wc in end.succeed(24)] == [
            (n, GRH + 15 * n) for n in range(24)
        ]
        for n in range(24):
            assert bytes(end.data[400 * n + GRH :][: 15 * n]) == bytes(sender.data[n : 16 * n])
