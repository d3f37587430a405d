"""Two QPs of one port."""

from verbena.models.spec.codes import Cause, QpState, WcStatus, WrOpcode
from verbena.models.spec.headers import GRH as GRH_HEADER
from verbena.models.spec.headers import IPV4 as IPV4_HEADER
from verbena.models.wire import ip_checksum
from verbena.sim import verbs
from verbena.sim.verbs.addresses import gid_number
from verbena.testbench.hca.case import NARROW, TINY, case
from verbena.testbench.hca.cases.services import (
    GRH,
    IPV4,
    IPV4_IN_GRH,
    IPV6,
    OK,
    RC,
    UC,
    UD,
    UNTAGGED,
    V1,
    completes,
    every_operation,
    neighbours,
    speaking,
    ways,
)
from verbena.testbench.hca.cases.support import (
    MTU,
    bystander,
    count,
    counting,
    hold,
    release,
    row,
)
from verbena.testbench.hca.ends import QKEY

OFF_THE_WIRE = {"sent_pkts": 0, "rcvd_pkts": 0}


def mtu_for(kind):
    return 1024 if kind is UD else MTU


@case(cocotb=NARROW)
def a_looped_packet_counts_once_and_never_reaches_the_wire(rig):
    wire = rig.tb.open_wire(rig.a)
    a, b = neighbours(rig, path_mtu=MTU)
    with counting(rig.a, loopback_pkts=7, rx_write_requests=1, rx_read_requests=1, **OFF_THE_WIRE):
        a.write(2 * MTU + 1, to=1000)
        a.succeed()
        b.read(MTU + 1, at=3000)
        b.succeed()
    b.holds((1000, a.data[: 2 * MTU + 1]), (3000, a.data[: MTU + 1]))
    assert not wire.drain(rig.quiet_ns)


@case
def every_operation_of_every_service_loops_back_in_every_framing(rig):
    for way in ways(rig):
        with speaking(way, rig.a) as index, counting(rig.a, retransmitted_pkts=0, **OFF_THE_WIRE):
            for kind in (RC, UC, UD):
                with row(kind.name):
                    every_operation(*neighbours(rig, qp_type=kind, sgid_index=index, path_mtu=mtu_for(kind)))


@case
def a_qp_may_be_its_own_peer(rig):
    for kind in (RC, UC, UD):
        end = rig.end(rig.a, qp_type=kind)
        path, room = rig.path(rig.a), GRH * (kind is UD)
        if kind is UD:
            end.bring_up(QpState.RTS, qkey=QKEY)
            end.aim(path, end.qp.qp_num, QKEY)
        else:
            end.bring_up(QpState.RTS, ah_attr=path, dest_qp_num=end.qp.qp_num, path_mtu=MTU)
        end.receive(at=2000 - room)
        end.send(1000)
        with row(kind.name):
            assert room + 1000 in [wc.byte_len for wc in end.succeed(2)]
            assert bytes(end.data[2000:3000]) == bytes(end.data[:1000])


@case(infiniband=False)
def a_looped_datagram_has_a_whole_network_header(rig):
    for way in UNTAGGED:
        with speaking(way, rig.a) as index:
            a, b = neighbours(rig, qp_type=UD, sgid_index=index)
            b.receive()
            a.send(8)
            (wc,) = b.succeed()
            own = gid_number(rig.a.query_gid(index).address)
            assert (wc.src_qp, wc.framing) == (a.qp.qp_num, way.framing)
            if way is IPV4:
                header = bytes(b.data[IPV4_IN_GRH:GRH])
                ip = IPV4_HEADER.unpack(header)
                assert (ip["src"], ip["dst"], ip["length"]) == (own & 0xFFFFFFFF, own & 0xFFFFFFFF, 60)
                assert not ip_checksum(header)
            else:
                grh = GRH_HEADER.unpack(bytes(b.data))
                assert (grh["sgid"], grh["dgid"], grh["length"]) == (own, own, 32 if way is V1 else 40)


@case
def a_looped_packet_is_checked_from_its_qp_on(rig):
    if rig.params.infiniband:
        rig.a.set_lid(rig.a.lid, lmc=1)
        rig.a.set_pkeys([0xFFFF, 0x8001])
        framed, stray = rig.path(rig.a, 0), verbs.AHAttr(dlid=rig.a.lid + 1)
    else:
        framed = verbs.AHAttr(dgid="fd00::9", dmac=rig.a.mac, sgid_index=IPV6.add_to(rig.a))
        stray = verbs.AHAttr(dgid="10.0.0.99", dmac=rig.a.mac)
    a, b = neighbours(rig, qp_type=UC)
    usual = {"ah_attr": a.qp.query().ah_attr, "dest_qp_num": b.qp.qp_num, "pkey": 0xFFFF}
    datagrams, _ = neighbours(rig, qp_type=UD)
    for counter, fault in (
        ("rx_unknown_qp", {"dest_qp_num": b.qp.qp_num ^ 1 << 23}),
        ("rx_bad_header", {"dest_qp_num": datagrams.qp.qp_num}),
        ("rx_pkey_error", {"pkey": 0x8001}),
        ("rx_qp_wrong_version", {"ah_attr": framed}),
        ("rx_wrong_peer", {"ah_attr": stray}),
    ):
        a.qp.modify(QpState.RESET)
        a.bring_up(QpState.RTS, **usual | fault)
        with row(counter), counting(rig.a, loopback_pkts=1, rx_wrong_address=0, **{counter: 1}):
            a.write(8)
            a.succeed()
            rig.tb.run(rig.quiet_ns)
    b.untouched()


@case
def naks_loop_back_too(rig):
    a, b = neighbours(rig)
    a.send(4, wr_id=1)
    rig.tb.run(rig.quiet_ns)
    assert count(rig.a, "rnr_nak_retry_err")
    b.receive()
    b.succeed()
    a.write(4, rkey=b.mr.rkey ^ 1 << 31, wr_id=2)
    completes(a, (1, OK), (2, WcStatus.REM_ACCESS_ERR))
    rig.tb.run(rig.quiet_ns)
    found = {event.qp_num: event.cause for event in iter(rig.a.get_async_event, None)}
    assert found == {a.qp.qp_num: Cause.SEND_ERROR, b.qp.qp_num: Cause.REMOTE_ACCESS}
    b.holds((0, a.data[:4]))


@case(presets=("roce100", *TINY), bus={"write_latency_ns": 3000})
def loopback_at_full_rate_loses_nothing_beside_wire_traffic(rig):
    """Each flow is longer than the pool, and slow writes make the receive side the bottleneck."""
    size = 1024 * rig.params.rx_pool_kib + 5000
    reliable, unreliable = (neighbours(rig, 2 * size, qp_type=kind, timeout=0) for kind in (RC, UC))
    near, far = rig.pair(2 * size, timeout=8)
    unreliable[1].receive(size)
    unreliable[0].send(size)
    for a, b in (reliable, (near, far)):
        a.write(size)
        a.read(size, size, size)
        b.read(0)
    for a, b in (reliable, (near, far)):
        a.succeed(2)
        b.succeed()
        a.holds((size, b.data[size:]))
        b.holds((0, a.data[:size]))
    a, b = unreliable
    a.succeed()
    b.succeed()
    b.holds((0, a.data[:size]))
    assert count(rig.a, "rx_unreliable_drop") == 0


@case(presets=TINY)
def neighbours_that_read_and_write_each_other_on_tiny_buffers_do_not_deadlock(rig):
    part = 3000
    a, b = neighbours(rig, 32 * part, path_mtu=1024, timeout=0)
    for end, base in ((a, 0), (b, 16 * part)):
        opcodes = (WrOpcode.RDMA_READ, WrOpcode.RDMA_WRITE) * 8
        end.qp.post_send([end.wr(op, part, base + n * part, base + n * part) for n, op in enumerate(opcodes)])
    a.succeed(16)
    b.succeed(16)
    assert bytes(a.data) == bytes(b.data)
    assert count(rig.a, "retransmitted_pkts") == 0


@case(presets=TINY, bus={"write_latency_ns": 3000})
def a_burst_of_looped_datagrams_is_never_lost(rig):
    a, b = neighbours(rig, depth=256, qp_type=UD)
    b.qp.post_recv([verbs.RecvWR([b.mr.sge()])] * 256)
    with counting(rig.a, loopback_pkts=256, rx_buffer_overflow=0):
        a.qp.post_send([a.wr(WrOpcode.SEND_WITH_IMM, n % 3 * n, imm_data=n) for n in range(256)])
        assert [wc.imm_data for wc in b.succeed(256)] == list(range(256))
    a.succeed(256)


@case
def a_held_lane_holds_its_loopback_and_nobody_elses(rig):
    size = 1024 * rig.params.tx_buffer_kib + 5000
    held = [neighbours(rig, size, qp_type=kind, lane=1) for kind in (RC, UC)]
    hold(rig.a, 1)
    for a, _ in held:
        a.write(size)
    with bystander(rig):
        every_operation(*neighbours(rig, lane=0))
    for a, b in held:
        assert not a.cq.pending
        b.untouched()
    release(rig.a)
    for a, b in held:
        b.receive(0)
        a.send(0)
        a.succeed(2)
        b.succeed()
        b.holds((0, a.data))


@case
def either_neighbour_may_be_destroyed_in_mid_transfer(rig):
    """Closing unmaps its rings and its region, so the rig would report any later access as stray."""
    size = 1 << 17
    for first in (0, 1):
        ends = neighbours(rig, size, timeout=0)
        ends[0].write(size)
        ends[0].read(size)
        rig.tb.run(rig.quiet_ns)
        for end in (ends[first], ends[1 - first]):
            end.qp.close()
            end.mr.close()
        every_operation(*neighbours(rig))
