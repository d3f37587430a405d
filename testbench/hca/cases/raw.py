"""The raw QP, which carries every frame that is not RDMA."""

from itertools import chain

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause, QpState, WcOpcode, WcStatus, WrOpcode
from verbena.models.spec.headers import ETH, EtherType
from verbena.models.spec.presets import MAX_FRAME_BYTES, MAX_MTU, MIN_FRAME_BYTES
from verbena.sim import verbs
from verbena.sim.verbs.addresses import mac_number
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.frames import drops, with_ip_options
from verbena.testbench.hca.cases.services import (
    INLINE,
    IPV4,
    IPV6,
    OK,
    RAW,
    SPANS,
    UD,
    completes,
    every_operation,
    feed,
    gathered,
    is_in_sqe,
    is_unharmed,
    message,
    scatter,
    speaking,
    spread,
    unanswered,
)
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    WIDE,
    counting,
    has_failed,
    row,
)
from verbena.testbench.hca.ends import RawPeer

EXPERIMENTAL, ARP = 0x88B5, 0x0806
BROADCAST, MULTICAST, STRANGER = "ff:ff:ff:ff:ff:ff", "01:80:c2:00:00:0e", "02:00:00:00:00:77"


def ethernet(rig, length, to=None):
    """A frame of no known protocol, by default for node `a`."""
    header = ETH.pack(dst=mac_number(to or rig.a.mac), src=mac_number(RawPeer.MAC), ethertype=EXPERIMENTAL)
    return (header + bytes(rig.noise(length)))[:length]


def steered(rig, **attrs):
    end, peer = rig.raw(qp_type=RAW, **attrs)
    rig.a.steer_raw(end.qp)
    return end, peer


def takes(peer, frames):
    """The frames come back to back, and each fills a receive of just its size."""
    end, at, changes = peer.end, 1, []
    for frame in frames:
        end.receive(len(frame), at)
        changes.append((at, frame))
        at += len(frame) + 1
    with counting(end.node, rcvd_pkts=len(frames), rx_not_rdma=0):
        feed(peer, frames)
        found = [(wc.opcode, wc.byte_len, wc.imm_data, wc.src_qp) for wc in end.succeed(len(frames))]
    assert found == [(WcOpcode.RECV, len(frame), None, None) for frame in frames]
    end.holds(*changes)


def leaves(peer, data):
    assert peer.wire.recv().data == bytes(data).ljust(MIN_FRAME_BYTES, b"\0")


@case(cocotb=NARROW, infiniband=False)
def a_raw_frame_is_one_message_each_way(rig):
    end, peer = steered(rig)
    takes(peer, [ethernet(rig, length) for length in (ETH.size, 60, 61, 203)])
    with counting(rig.a, sent_pkts=3):
        for length in (ETH.size, 63, 202):
            end.send(length, 1001)
            leaves(peer, end.data[1001 : 1001 + length])
        assert [wc.opcode for wc in end.succeed(3)] == [WcOpcode.SEND] * 3


@case(infiniband=False)
def raw_frames_end_in_every_byte_lane_up_to_the_longest(rig):
    end, peer = steered(rig)
    short = range(ETH.size, MIN_FRAME_BYTES + 2 * rig.params.beat_bytes + 2)
    batches = [short[start : start + 30] for start in range(0, len(short), 30)]
    for lengths in (*batches, (1514, MAX_MTU - 1, MAX_MTU)):
        takes(peer, [ethernet(rig, length) for length in lengths])
        end.qp.post_send([end.wr(WrOpcode.SEND, length, length) for length in lengths])
        for length in lengths:
            leaves(peer, end.data[length : 2 * length])
        end.succeed(len(lengths))


@case(infiniband=False)
def the_limits_on_an_arriving_raw_frame_are_fixed_whatever_the_mtu(rig):
    end, peer = steered(rig, path_mtu=1024)
    end.receive(wr_id=1)
    lengths = (1, ETH.size - 1, MAX_MTU + 1, MAX_FRAME_BYTES, MAX_FRAME_BYTES + 1, 9000)
    drops(rig, peer, "rx_not_rdma", [ethernet(rig, length) for length in lengths])
    drops(rig, peer, "rx_mac_error", [ethernet(rig, 60)], bad=True)
    feed(peer, [frame := ethernet(rig, MAX_MTU)])
    completes(end, (1, OK))
    end.holds((0, frame))


@case(infiniband=False)
def a_raw_send_must_hold_a_header_and_fit_the_mtu(rig):
    for mtu, length in ((MAX_MTU, 0), (MAX_MTU, ETH.size - 1), (MAX_MTU, MAX_MTU + 1), (MTU, MTU + 1)):
        end, peer = rig.raw(qp_type=RAW, path_mtu=mtu)
        with row(length), counting(rig.a, sent_pkts=1):
            end.send(mtu, wr_id=1)
            end.send(length, wr_id=2)
            completes(end, (1, OK), (2, WcStatus.LOC_LEN_ERR))
            leaves(peer, end.data[:mtu])
            is_in_sqe(end)


@case(infiniband=False)
def raw_frames_may_be_inline_gathered_and_scattered(rig):
    end, peer = steered(rig, **WIDE)
    for length in (ETH.size, 61, 64):
        end.qp.post_send(verbs.SendWR(WrOpcode.SEND, [frame := ethernet(rig, length)], send_flags=INLINE))
        leaves(peer, frame)
    end.qp.post_send(end.listed(WrOpcode.SEND, [end.mr.sge(*span) for span in SPANS]))
    leaves(peer, gathered(end, SPANS))
    end.succeed(4)
    scatter(end, SPANS)
    feed(peer, [frame := ethernet(rig, 2 * MTU + 4)])
    end.succeed()
    end.holds(*spread(SPANS, (0, frame)))


@case(infiniband=False)
def a_raw_send_goes_to_the_wire_as_it_is_whatever_it_holds(rig):
    """Neither a wrong ICRC is mended, nor a frame for the port itself looped back."""
    victim, speaker = rig.raw()
    end, peer = rig.raw(qp_type=RAW)
    with counting(rig.a, sent_pkts=3, loopback_pkts=0):
        for frame in (
            ethernet(rig, 70),
            *(speaker.writing(0, b"data", **f).encode() for f in ({}, {"icrc": 1})),
        ):
            end.data[: len(frame)] = list(frame)
            end.send(len(frame))
            leaves(peer, frame)
            end.succeed()
    victim.untouched()


@case(infiniband=False)
def the_raw_qp_takes_group_frames_and_those_of_others_only_if_promiscuous(rig):
    end, peer = steered(rig)
    near_misses = [(mac_number(rig.a.mac) ^ 1 << bit).to_bytes(6).hex(":") for bit in (0, 31, 32, 47)]
    foreign = [ethernet(rig, 60, to) for to in (STRANGER, *near_misses)]
    ours = [ethernet(rig, 60, to) for to in (rig.a.mac, BROADCAST, MULTICAST)]
    takes(peer, ours)
    drops(rig, peer, "rx_not_rdma", foreign)
    rig.a.steer_raw(end.qp, promiscuous=True)
    takes(peer, foreign + ours)
    rig.a.steer_raw(None)
    drops(rig, peer, "rx_not_rdma", foreign + ours)


@case(infiniband=False)
def the_raw_qp_takes_ip_that_is_not_visibly_roce_and_no_roce_however_bad(rig):
    end, peer = rig.raw(qp_type=RAW)
    rig.a.steer_raw(end.qp, promiscuous=True)
    _, speaker = rig.raw()
    good = speaker.writing(0, b"data")
    others = [{"protocol": 6}, {"dport": 53}, {"dport": 53, "vlan_vid": 7}, {"dport": 53, "mf": 1}]
    others += [{"dport": 53, "ipv4_checksum": 1}, {"fragment": 1}, {"fragment": 185, "mf": 1}]
    takes(peer, [*(good.replace(**change).encode() for change in others), with_ip_options(good)])
    with speaking(IPV6, rig.a) as index:
        speaker.use_gid(index)
        others = [{"next_header": 58}, {"next_header": 44}, {"dport": 547}]
        takes(peer, [speaker.writing(0, b"data", **change).encode() for change in others])

    end.receive()
    drops(rig, peer, "rx_malformed", [good.replace(mf=1), good.encode()[:-1]])
    drops(rig, peer, "rx_ip_checksum_error", [good.replace(ipv4_checksum=1)])
    drops(rig, peer, "rx_icrc_error", [good.replace(icrc=1)])
    drops(rig, peer, "rx_wrong_address", [good.replace(eth_dst=mac_number(STRANGER))])
    drops(rig, peer, "rx_bad_header", [good.replace(dest_qp=end.qp.qp_num)])
    speaker.end.untouched()


@case(infiniband=False)
def raw_frames_for_a_qp_that_is_not_a_receiving_raw_one_are_dropped(rig):
    end, peer = rig.raw(qp_type=RAW, state=QpState.INIT)
    others = [rig.raw()[0], rig.raw(qp_type=UD)[0], rig.raw(qp_type=RAW)[0]]
    for other in (end, *others):
        other.receive()
    for number in (*(other.qp.qp_num for other in (end, *others[:2])), others[2].qp.qp_num ^ 1 << 23):
        rig.a.driver.write(registers.RAW_QP, qpn=number, enabled=1)
        with counting(rig.a, rcvd_pkts=1):
            drops(rig, peer, "rx_unknown_qp", [ethernet(rig, 60)])
    for other in others:
        other.untouched()
    end.qp.modify(QpState.RTR)
    rig.a.steer_raw(end.qp)
    unanswered(peer, [ethernet(rig, 60)])
    end.succeed()
    assert rig.a.get_async_event() is None


@case(infiniband=False)
def a_raw_frame_with_no_receive_or_too_short_a_one_costs_only_itself(rig):
    end, peer = steered(rig)
    with counting(rig.a, out_of_buffer=40, rcvd_pkts=41, resp_cqe_error=1):
        unanswered(peer, [ethernet(rig, 100) for _ in range(40)])
        end.receive(99, wr_id=1)
        feed(peer, [ethernet(rig, 100)])
        completes(end, (1, WcStatus.LOC_LEN_ERR))
    takes(peer, [ethernet(rig, 100)])
    is_unharmed(end)


@case(infiniband=False)
def a_refused_buffer_fails_the_raw_qp(rig):
    end, peer = steered(rig)
    end.qp.post_recv(verbs.RecvWR([verbs.SGE(end.mr.addr - 1, 100, end.mr.lkey)], wr_id=1))
    end.receive(wr_id=2)
    unanswered(peer, [ethernet(rig, 60)])
    completes(end, (1, WcStatus.LOC_PROT_ERR), (2, FLUSHED))
    has_failed(rig, end, Cause.REMOTE_OPERATION)
    drops(rig, peer, "rx_unknown_qp", [ethernet(rig, 60)])


@case(infiniband=False)
def raw_frames_pass_between_the_packets_of_rdma_messages_both_ways(rig):
    end, peer = steered(rig)
    reliable, speaker = rig.raw(path_mtu=MTU)
    data, frames = rig.noise(12 * MTU), [ethernet(rig, 60 + 37 * number) for number in range(12)]
    for number in range(12):
        end.receive(500, 500 * number)
    reliable.write(12 * MTU, at=8000)
    end.qp.post_send([end.wr(WrOpcode.SEND, len(frame), 8000 + len(frame)) for frame in frames])
    feed(peer, chain(*zip(message(speaker, "WRITE", 0, data), frames, strict=True)))
    end.succeed(24)
    sent = [frame.data for frame in peer.wire.drain(rig.quiet_ns)]
    rdma = [frame for frame in sent if ETH.unpack(frame)["dst"] == mac_number(peer.MAC)]
    assert [frame for frame in sent if frame not in rdma] == [
        bytes(end.data[8000 + len(frame) :][: len(frame)]) for frame in frames
    ]
    assert len(rdma) == 12
    speaker.ack(11)
    reliable.succeed()
    reliable.holds((0, data))
    end.holds(*((500 * number, frame) for number, frame in enumerate(frames)))


def finds_its_peer(rig, way, ethertype):
    """Two RC QPs are given no MAC addresses, and the first frame asks a group for one."""
    tap = rig.wire.tap(sender=rig.a)
    with speaking(way, rig.a, rig.b) as index:
        assert rig.a.netdev
        assert rig.b.netdev
        a, b = (rig.end(node, **WIDE) for node in (rig.a, rig.b))
        a.peer, b.peer = b, a
        for end in (a, b):
            path = verbs.AHAttr(dgid=end.peer.node.query_gid(index).address, sgid_index=index)
            end.bring_up(QpState.RTS, ah_attr=path, dest_qp_num=end.peer.qp.qp_num, path_mtu=MTU)
        question = ETH.unpack(tap.frames[0].data)
        assert (question["ethertype"], question["dst"] >> 40 & 1) == (ethertype, 1)
        every_operation(a, b)
        assert {packet.eth.dst for packet in tap.packets} == {mac_number(rig.b.mac)}


@case(infiniband=False)
def an_rc_connection_finds_its_peers_mac_address_by_arp(rig):
    finds_its_peer(rig, IPV4, ARP)


@case(infiniband=False)
def an_rc_connection_finds_its_peers_mac_address_by_neighbour_discovery(rig):
    finds_its_peer(rig, IPV6, EtherType.IPV6)
