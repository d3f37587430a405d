"""What the driver adds to the HCA. The transport itself is tested under testbench/hca."""

import numpy as np
import pytest

from verbena.models.spec import registers, rings
from verbena.sim import DeviceError, Testbed, verbs
from verbena.sim.verbs import QpState, RecvWR, SendWR, VerbsError, WcOpcode, WcStatus, WrOpcode
from verbena.testbench.sim.pair import Pair, spy_on_writes


def test_completions_carry_the_callers_ids_and_immediate_data():
    p = Pair()
    p.b.qp.post_recv([RecvWR([p.b.mr.sge()], wr_id=2**63), RecvWR(wr_id=7)])
    p.a.qp.post_send(
        [SendWR(WrOpcode.SEND, [p.a.mr.sge(1, 3)], wr_id=5), SendWR(WrOpcode.SEND_WITH_IMM, imm_data=0)]
    )
    common = {"status": WcStatus.SUCCESS, "opcode": WcOpcode.RECV, "qp_num": p.b.qp.qp_num}
    assert p.b.cq.wait(2) == [
        verbs.WC(wr_id=2**63, byte_len=3, imm_data=None, **common),
        verbs.WC(wr_id=7, byte_len=0, imm_data=0, **common),
    ]
    assert [wc.wr_id for wc in p.a.cq.wait(2)] == [5, 0]
    assert list(p.b.mr.array[:4]) == [2, 3, 4, 0]


def test_a_list_takes_one_doorbell_and_a_command_rewrites_only_what_changed():
    p = Pair()
    p.a.qp.modify(QpState.RTS)
    writes = spy_on_writes(p.a.node)
    p.a.qp.post_send(p.write() for _ in range(5))
    assert [value >> 16 for _, value in writes] == [5]
    p.a.qp.modify(QpState.RTS, timeout=9)
    assert len(writes) == 3
    assert writes[-1] == (registers.COMMAND.offset, registers.Command.MODIFY_QP)


def test_a_slot_is_free_only_once_a_completion_at_or_after_it_is_polled():
    p = Pair()
    p.a.qp.post_send([p.write(send_flags=verbs.SendFlags.SIGNALED * (n == 9), wr_id=n) for n in range(16)])
    p.tb.run(10_000)
    with pytest.raises(VerbsError, match="room for 0 of its 16"):
        p.a.qp.post_send(p.write())
    assert [wc.wr_id for wc in p.a.cq.poll()] == [9]
    with pytest.raises(VerbsError, match="room for 10 of its 16 work requests, not 11"):
        p.a.qp.post_send([p.write()] * 11)
    p.a.qp.post_send([p.write()] * 10)


def test_sq_sig_all_signals_everything():
    p = Pair(qp_options={"sq_sig_all": True})
    p.a.qp.post_send([p.write(send_flags=0, wr_id=n) for n in range(3)])
    assert [wc.wr_id for wc in p.a.cq.wait(3)] == [0, 1, 2]


def test_ring_indices_wrap():
    p = Pair()
    cq = verbs.CQ(p.a.node, 4096)
    qp = verbs.QP(p.a.pd, cq, max_recv_wr=4096)
    qp.modify(QpState.INIT)
    qp.modify(QpState.ERR)
    for start in range(0, 68_000, 4000):
        qp.post_recv(RecvWR(wr_id=n) for n in range(start, start + 4000))
        assert [wc.wr_id for wc in cq.wait(4000)] == list(range(start, start + 4000))


def test_a_wait_may_be_for_more_than_the_cq_holds():
    p = Pair(qp_options={"max_send_wr": 64})
    p.a.qp.post_send([p.write(4096, wr_id=n) for n in range(40)])
    assert [wc.wr_id for wc in p.a.cq.wait(40)] == list(range(40))


def test_polling_lets_time_pass():
    p = Pair()
    p.a.qp.post_send([p.write(8192)] * 2)
    assert p.a.cq.pending == 0
    assert sum(len(p.a.cq.poll(1)) for _ in range(20)) == 2


def test_a_reset_purges_only_that_qps_completions_and_returns_their_entries():
    p = Pair()
    other = verbs.QP(p.a.pd, p.a.cq)
    other.modify(QpState.INIT)
    for qp in (p.a.qp, other):
        qp.modify(QpState.ERR)
    for n in range(8):
        p.a.qp.post_recv(RecvWR(wr_id=99))
        other.post_recv(RecvWR(wr_id=n))
    p.a.qp.modify(QpState.RESET)
    other.post_recv(RecvWR(wr_id=n) for n in range(8, 16))
    assert [wc.wr_id for wc in p.a.cq.poll()] == list(range(16))
    p.b.qp.modify(QpState.RESET)
    verbs.connect(p.a.qp, p.b.qp)
    p.transfer(100)


def test_the_caller_may_choose_numbers_and_addresses():
    tb = Testbed()
    a, b = tb.add_node(), tb.add_node("far", mac="0c:42:a1:00:00:07", ip="192.0.2.9")
    tap = tb.connect(a, b).tap(sender=a)
    p = Pair(tb, {"qp_num": 0xFEDCBA}, psn=0xFFFFFF, lane=2)
    region = verbs.MR(p.b.pd, np.zeros(2, np.uint32), addr=2**64 - 8, key=0xFFFF0305)
    p.a.qp.post_send(p.write(8, remote_addr=region.addr, rkey=0xFFFF0305))
    p.a.cq.wait()
    (sent,) = tap.packets
    assert (sent.eth.dst, sent.ipv4.dst, sent.ipv4.dscp >> 3) == (0x0C42A1000007, 0xC0000209, 2)
    assert (sent.bth.dest_qp, sent.bth.psn, list(region.array)) == (0xFEDCBA, 0xFFFFFF, list(range(1, 9)))


def test_the_traffic_class_chooses_the_lane():
    p = Pair(traffic_class=1 << 5)
    p.a.node.driver.write(registers.LANE_PAUSE, lanes=0b010)
    p.a.qp.post_send(p.write())
    p.tb.run(10_000)
    assert p.a.node.counters("sent_pkts") == {"sent_pkts": 0}
    p.a.node.driver.write(registers.LANE_PAUSE, lanes=0b101)
    assert p.a.cq.wait()[0].status == WcStatus.SUCCESS


@pytest.mark.parametrize("page_size", [4096, 2 << 20])
def test_a_region_may_exceed_four_gibibytes(page_size):
    p = Pair()
    huge = verbs.MR(p.b.pd, 2**32 + 8, page_size=page_size)
    p.a.qp.post_send(p.write(8, remote_addr=huge.addr + 2**32, rkey=huge.rkey))
    p.a.cq.wait()
    assert (list(huge.array[-8:]), huge.array[:8].any()) == (list(range(1, 9)), False)


def test_closing_a_region_unmaps_it_and_a_stale_key_fails_with_an_event():
    p = Pair()
    stale, address = p.write(), p.b.mr.dma.bus_address()
    p.b.mr.close()
    assert p.b.node.memory.locate(address) is None
    p.a.qp.post_send(stale)
    assert p.a.cq.wait()[0].status == WcStatus.REM_ACCESS_ERR
    assert p.b.node.get_async_event() == verbs.AsyncEvent(
        event_type=verbs.EventType.QP_ACCESS_ERR, qp_num=p.b.qp.qp_num, cause=verbs.Cause.REMOTE_ACCESS
    )
    assert p.b.node.get_async_event() is None
    assert (p.a.qp.query().qp_state, p.a.qp.query().dest_qp_num) == (QpState.ERR, p.b.qp.qp_num)


def test_closed_objects_give_their_entries_back():
    node = Testbed(preset="roce10").add_node()
    for _ in range(node.params.qps + 1):
        with verbs.PD(node) as pd, verbs.CQ(node) as cq, verbs.MR(pd, 1), verbs.QP(pd, cq) as qp:
            qp.modify(QpState.INIT)
    with pytest.raises(VerbsError, match="is closed"):
        qp.post_recv(RecvWR())


def test_garbage_can_be_posted_under_the_verbs():
    p = Pair()
    p.a.qp.sq.push(rings.SEND_WQE.pack(opcode=99), wr_id=3)
    p.a.qp.sq.ring()
    assert [(wc.wr_id, wc.status) for wc in p.a.cq.wait()] == [(3, WcStatus.LOC_QP_OP_ERR)]


def test_a_completion_for_nothing_posted_is_a_device_error():
    p = Pair()
    p.a.node.memory.write(p.a.cq.ring.dma.bus_address(), rings.CQE.pack(qpn=p.a.qp.qp_num, phase=1))
    with pytest.raises(DeviceError, match="completion for index 0"):
        p.a.cq.poll()
