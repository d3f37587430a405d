"""The driver's part in work requests, SRQs, addresses, contexts and events."""

import pytest

from verbena.models.spec import registers
from verbena.sim import Testbed, verbs
from verbena.sim.verbs import (
    AHAttr,
    AsyncEvent,
    EventType,
    QpState,
    QpType,
    RecvWR,
    SendFlags,
    SendWR,
    WcStatus,
    WrOpcode,
)
from verbena.testbench.sim.pair import ENGINES, SMALL, Pair, ready, spy_on_writes

SUCCESS = WcStatus.SUCCESS
INLINE = SendFlags.SIGNALED | SendFlags.INLINE


def results(wcs):
    return [(wc.wr_id, wc.status) for wc in wcs]


def test_inline_data_is_copied_when_it_is_posted():
    p = Pair(qp_options={"max_inline_data": 64})
    p.b.qp.post_recv(RecvWR([p.b.mr.sge(10, 2), p.b.mr.sge(0, 6)]))
    own = bytearray(b"abc")
    p.a.qp.post_send(SendWR(sg_list=[own, p.a.mr.sge(4, 3)], send_flags=INLINE))
    own[:], p.a.mr.array[:] = b"xyz", 0
    assert p.b.cq.wait()[0].byte_len == 6
    assert bytes(p.b.mr.array[:12]) == b"c\5\6\7" + bytes(6) + b"ab"


def test_an_empty_inline_message_needs_no_wide_ring():
    p = Pair()
    p.a.qp.post_send(SendWR(WrOpcode.RDMA_WRITE, send_flags=INLINE))
    assert p.a.cq.wait()[0].status == SUCCESS


def test_a_short_list_leaves_nothing_of_a_longer_one_in_its_entry():
    p = Pair(qp_options={"max_send_sge": 4})
    for sges in [4] * 16 + [2]:
        p.b.qp.post_recv(RecvWR([p.b.mr.sge(n, 1) for n in range(sges)]))
        p.a.qp.post_send(SendWR(sg_list=[p.a.mr.sge(2 * n, 1) for n in range(sges)]))
        assert (p.b.cq.wait()[0].byte_len, p.a.cq.wait()[0].status) == (sges, SUCCESS)
    assert not p.b.qp.rq.dma.array[32:64].any()
    assert list(p.b.mr.array[:5]) == [1, 3, 5, 7, 0]


def test_atomics_take_their_operands_as_in_libibverbs():
    p = Pair()
    remote = {"remote_addr": p.b.mr.addr, "rkey": p.b.mr.rkey}
    p.a.qp.post_send(SendWR(WrOpcode.ATOMIC_FETCH_AND_ADD, [p.a.mr.sge(0, 8)], compare_add=5, **remote))
    p.a.qp.post_send(SendWR(WrOpcode.ATOMIC_CMP_AND_SWP, [p.a.mr.sge(8, 8)], compare_add=5, swap=9, **remote))
    p.a.cq.wait(2)
    assert (list(p.a.mr.array[:16].view("<u8")), p.b.mr.array.view("<u8")[0]) == ([0, 5], 9)


@pytest.mark.parametrize("invalidated", [False, True])
def test_a_renewed_region_answers_to_its_new_key_alone(invalidated):
    p = Pair()
    p.b.mr = verbs.MR(p.b.pd, 8192, invalidatable=True)
    old = p.b.mr.rkey
    if invalidated:
        p.b.qp.post_recv(RecvWR())
        p.a.qp.post_send(SendWR(WrOpcode.SEND_WITH_INV, invalidate_rkey=old, send_flags=0))
        assert [(wc.invalidated_rkey, wc.imm_data) for wc in p.b.cq.wait()] == [(old, None)]
    p.b.mr.renew()
    p.transfer(100)
    p.a.qp.post_send(p.write(rkey=old))
    assert p.a.cq.wait()[0].status == WcStatus.REM_ACCESS_ERR
    p.b.mr.close()


def test_the_entry_of_qp1_is_chosen_last():
    node = Testbed(preset=SMALL).add_node()
    pd, cq = verbs.PD(node), verbs.CQ(node)
    others = [verbs.QP(pd, cq) for _ in range(63)]
    others.pop().close()
    verbs.QP(pd, cq)
    with verbs.QP(pd, cq, qp_type=QpType.UD, qp_num=1) as qp1:
        qp1.modify(QpState.RESET)
        assert qp1.query().qkey == 0x80010000
    assert verbs.QP(pd, cq).qp_num % 64 == 1


def test_a_qp_may_be_its_own_peer():
    p = Pair()
    verbs.connect(qp := p.a.another(), qp)
    qp.post_send(p.write(4, remote_addr=p.a.mr.addr + 4, rkey=p.a.mr.rkey))
    assert (p.a.cq.wait()[0].status, list(p.a.mr.array[:8])) == (SUCCESS, [1, 2, 3, 4] * 2)


def test_a_drained_qp_may_change_its_lane_and_one_in_sqe_its_psn():
    p = Pair(qp_options={"qp_type": QpType.UC})
    p.a.qp.modify(QpState.SQD)
    p.tb.run_until(lambda: not p.a.qp.query().sq_draining)
    p.a.qp.modify(QpState.RTS, lane=1)
    p.a.qp.post_send(SendWR(sg_list=[verbs.SGE(0, 1, 0)]))
    assert (p.a.cq.wait()[0].status, p.a.qp.query().qp_state) == (WcStatus.LOC_PROT_ERR, QpState.SQE)
    with pytest.raises(verbs.VerbsError, match="cannot move from SQE to SQD"):
        p.a.qp.modify(QpState.SQD)
    p.a.qp.modify(QpState.RTS, sq_psn=77)
    tap = p.wire.tap()
    p.a.qp.post_send(p.write())
    p.a.cq.wait()
    assert [packet.bth.psn for packet in tap.packets] == [77]


def half_received(tb):
    """A pair, an SRQ with receives 0 to 15, and a QP that has taken the first and cannot finish it."""
    p = Pair(tb)
    srq = verbs.SRQ(p.b.pd, 16)
    srq.post_recv(RecvWR([p.b.mr.sge()], wr_id=n) for n in range(16))
    sender, holder = p.another(QpType.UC, srq, path_mtu=256)
    p.wire.drop(skip=1)
    sender.post_send(SendWR(sg_list=[p.a.mr.sge(0, 512)], send_flags=0))
    tb.run_until(lambda: p.b.mr.array[0])
    tb.run(5000)
    return p, srq, holder


@pytest.mark.parametrize("engine", ENGINES)
def test_an_srqs_receive_may_complete_after_its_entry_has_been_used_again(engine):
    with Testbed(engine, SMALL) as tb:
        p, srq, holder = half_received(tb)
        sender, _ = p.another(srq=srq)
        for n in range(1, 20):
            sender.post_send(SendWR(send_flags=0))
            assert results(p.b.cq.wait()) == [(n, SUCCESS)]
            srq.post_recv(RecvWR(wr_id=n + 15))
        holder.modify(QpState.ERR)
        assert results(p.b.cq.wait()) == [(0, WcStatus.WR_FLUSH_ERR)]
        assert srq.rq.room == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("end", [verbs.QP.close, lambda qp: qp.modify(QpState.RESET)], ids=["close", "reset"])
def test_an_srq_gets_back_the_receive_of_a_qp_that_ends(engine, end):
    with Testbed(engine, SMALL) as tb:
        p, srq, holder = half_received(tb)
        holder.post_send(SendWR(wr_id=99))
        tb.run_until(lambda: p.b.cq.pending)
        end(holder)
        assert results(p.b.cq.poll()) == [(0, WcStatus.WR_FLUSH_ERR)]
        assert (srq.rq.room, srq.rq.outstanding) == (1, 15)


FRAMINGS = {
    verbs.Framing.ROCE_V2_IPV4: ("10.1.0.{}", 2, "239.1.2.3"),
    verbs.Framing.ROCE_V2_IPV6: ("fd00::{}", 2, "ff0e::1:2"),
    verbs.Framing.ROCE_V1: ("fe80::{}", 1, "ff12::1:2"),
}


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("multicast", [False, True])
def test_a_datagram_can_be_answered_from_its_completion(framing, multicast):
    p, (address, version, group) = Pair(), FRAMINGS[framing]
    client, server = (ready(side.another(QpType.UD), qkey=7) for side in (p.a, p.b))
    for number, side, qp in ((1, p.a, client), (2, p.b, server)):
        side.node.add_gid(address.format(number), version=version, vlan=5)
        side.node.start_netdev()
        qp.post_recv(RecvWR([side.mr.sge()]))
    server.attach_mcast(group)
    path = AHAttr(
        dgid=group if multicast else address.format(2), sgid_index=1, traffic_class=0x22, flow_label=9
    )
    to = verbs.MULTICAST_QPN if multicast else server.qp_num
    client.post_send(SendWR(ah=verbs.AH(p.a.pd, path), remote_qpn=to, remote_qkey=7, send_flags=0))
    (wc,) = p.b.cq.wait()
    assert (wc.framing, wc.src_qp, wc.byte_len) == (framing, client.qp_num, 40)

    back = verbs.AH.from_wc(p.b.pd, wc, p.b.mr.array)
    flow_label = 0 if framing is verbs.Framing.ROCE_V2_IPV4 else 9
    assert back.attr == AHAttr(
        dgid=address.format(1), sgid_index=1, traffic_class=0x20, hop_limit=255, flow_label=flow_label
    )
    server.post_send(SendWR(ah=back, remote_qpn=wc.src_qp, remote_qkey=7))
    assert p.a.cq.wait()[0].src_qp == server.qp_num
    with pytest.raises(verbs.VerbsError, match="the first 40 bytes"):
        verbs.AH.from_wc(p.b.pd, wc, p.b.mr.array[:39])
    p.b.node.del_gid(1)
    p.b.node.del_gid(0)
    with pytest.raises(verbs.VerbsError, match=f"has no {framing.name} GID entry"):
        verbs.AH.from_wc(p.b.pd, wc, p.b.mr.array)


def test_a_path_to_a_group_or_to_the_port_itself_needs_no_netdev():
    p = Pair()
    p.a.node.add_gid("fd00::1", vlan=3)
    qp, tap = ready(p.a.another(QpType.UD)), p.wire.tap()
    for dgid, index in (("239.129.2.3", 0), ("ff02::1:ff00:9", 1), ("10.0.0.1", 0)):
        qp.post_send(SendWR(ah=verbs.AH(p.a.pd, AHAttr(dgid=dgid, sgid_index=index, traffic_class=0x60))))
    p.a.cq.wait(3)
    assert [packet.eth.dst for packet in tap.packets] == [0x01005E010203, 0x3333FF000009]
    assert (tap.packets[1].vlan.pcp, p.a.node.counters()["loopback_pkts"], p.a.node._netdev) == (3, 1, None)


def test_a_qp_can_be_moved_after_its_gid_has_gone():
    p = Pair()
    p.a.node.del_gid(0)
    assert p.a.node.query_gid(0) is None
    p.a.qp.modify(QpState.RTS, timeout=9)
    assert p.a.node.add_gid("10.0.0.1") == 0
    p.transfer(8)


def test_closing_a_qp_gives_up_its_groups_and_the_raw_frames():
    p = Pair()
    with p.a.another(QpType.UD) as ud, p.a.another(QpType.RAW_PACKET) as raw:
        for _ in range(2):
            ud.attach_mcast("239.0.0.1")
        p.a.node.steer_raw(raw)
    assert not p.a.node.driver.read(registers.RAW_QP)["enabled"]
    ah = verbs.AH(p.b.pd, AHAttr(dgid="239.0.0.1"))
    ready(p.b.another(QpType.UD)).post_send(SendWR(ah=ah, remote_qpn=verbs.MULTICAST_QPN))
    p.tb.run(5000)
    assert p.a.node.counters("rx_no_group") == {"rx_no_group": 1}


def test_a_context_rings_its_own_page():
    p = Pair()
    context = p.a.node.open_context()
    pd, cq = verbs.PD(context), verbs.CQ(context)
    srq = verbs.SRQ(pd)
    verbs.connect(qp := verbs.QP(pd, cq, srq=srq), p.b.another())
    writes = spy_on_writes(p.a.node)
    srq.post_recv(RecvWR())
    cq.req_notify()
    qp.post_send(SendWR(WrOpcode.RDMA_WRITE))
    assert cq.wait()[0].status == SUCCESS
    assert [address >> 12 for address, _ in writes] == [(registers.DOORBELL_PAGE >> 12) + context.index] * 4
    assert (context.index, p.a.node.get_cq_event(), p.a.node.counters()["bad_doorbell"]) == (1, cq, 0)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_sort_of_event_waits_while_the_other_is_read(engine):
    with Testbed(engine, SMALL) as tb:
        p = Pair(tb)
        node, srq = p.b.node, verbs.SRQ(p.b.pd)
        sender, receiver = p.another(srq=srq)
        srq.post_recv([RecvWR()] * 2)
        srq.modify(srq_limit=2)
        p.b.cq.req_notify()
        assert not node.irq
        sender.post_send(SendWR())
        p.a.cq.wait()
        assert node.irq
        assert [node.get_cq_event(), node.get_cq_event()] == [p.b.cq, None]
        receiver.modify(QpState.ERR)
        tb.run_until(lambda: node.irq)
        assert list(iter(node.get_async_event, None)) == [
            AsyncEvent(event_type=EventType.SRQ_LIMIT_REACHED, srq=srq),
            AsyncEvent(event_type=EventType.QP_LAST_WQE_REACHED, qp_num=receiver.qp_num),
        ]


@pytest.mark.parametrize("fetched", [False, True])
def test_the_events_of_closed_objects_are_dropped_though_their_numbers_are_used_again(fetched):
    p = Pair(Testbed(preset=SMALL))
    node, pd = p.b.node, p.b.pd
    with verbs.CQ(node) as cq, verbs.SRQ(pd) as srq, verbs.QP(pd, cq, srq=srq) as qp:
        verbs.connect(sender := p.a.another(), qp)
        srq.post_recv(RecvWR())
        srq.modify(srq_limit=1)
        cq.req_notify()
        sender.post_send(SendWR())
        p.a.cq.wait()
        p.b.qp.modify(QpState.SQD)
        if fetched:
            assert node.get_cq_event() is cq
    assert cq.handle in [verbs.CQ(node).handle for _ in range(63)]
    assert srq.handle in [verbs.SRQ(pd).handle for _ in range(16)]
    p.b.another(qp_num=qp.qp_num)
    p.tb.run(10_000)
    assert node.get_cq_event() is None
    assert list(iter(node.get_async_event, None)) == [
        AsyncEvent(event_type=EventType.SQ_DRAINED, qp_num=p.b.qp.qp_num)
    ]
