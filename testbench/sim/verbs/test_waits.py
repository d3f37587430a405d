"""A wait ends when it cannot finish, says why, and does not end before that."""

import pytest

from verbena.sim import Testbed, WaitError, verbs
from verbena.sim.verbs import QpState, QpType, RecvWR, SendFlags, SendWR, WcStatus, WrOpcode
from verbena.testbench.sim.pair import ENGINES, SMALL, Pair, ready

CHATTER = b"\xff" * 6 + b"\x02" + bytes(5) + b"\x88\xb5" + bytes(1000)
ARP_FOR_NODE0 = CHATTER[:12] + bytes.fromhex(
    "0806 0001 0800 0604 0001 020000000009 0a000009 000000000000 0a000001"
)


def test_a_wait_with_nothing_to_come_ends_at_once():
    p = Pair()
    with pytest.raises(
        WaitError, match="CQ 0 of node0 has had 0 of 1 completions, and nothing more can happen"
    ):
        p.a.cq.wait()


def test_the_report_has_the_busiest_qps_and_the_counters():
    p = Pair()
    for _ in range(5):
        idle, failed = p.another()
    failed.modify(QpState.ERR)
    idle.modify(QpState.RTS, timeout=0)
    idle.post_send([p.write()] * 3)
    with pytest.raises(WaitError) as caught:
        p.a.cq.wait()
    lines = str(caught.value).splitlines()
    assert lines[1:3] == [
        "node0: sent_pkts 3",
        f"  RC QP {idle.qp_num:#x} is in RTS, with 3 sends and 0 receives not known to be finished",
    ]
    assert lines[6:8] == ["  and 2 more QPs", "node1: rcvd_pkts 3, rx_unknown_qp 3"]
    assert f"QP {failed.qp_num:#x} is in ERR (DRIVER)" in lines[8]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("timeout", [5, 20])
def test_endless_rnr_retries_end_a_wait_whatever_the_ack_timeout(engine, timeout):
    with Testbed(engine, SMALL) as tb:
        p = Pair(tb, timeout=timeout)
        p.b.qp.post_recv(RecvWR())
        p.a.qp.post_send([SendWR(), SendWR()])
        with pytest.raises(WaitError, match=r"(?s)1 of 2 .*rnr_nak_retry_err \d+.*is in RTS, with 2 sends"):
            p.a.cq.wait(2)
        assert tb.now_ns < 2e6
        p.b.qp.post_recv(RecvWR())
        assert [wc.status for wc in p.a.cq.wait(2)] == [WcStatus.SUCCESS] * 2


def test_a_finished_qp_with_a_long_timeout_does_not_prolong_a_wait():
    p = Pair()
    slow, _ = p.another(timeout=20)
    slow.post_send(p.write())
    p.a.qp.post_send(SendWR())
    with pytest.raises(WaitError, match="no work has moved on"):
        p.a.cq.wait(2)
    assert p.tb.now_ns < 2e6


def test_one_qps_rnr_retries_do_not_cut_anothers_timeout_short():
    p = Pair(min_rnr_timer=7)
    slow, peer = p.another(timeout=11)
    peer.post_recv(RecvWR())
    p.wire.drop(lambda packet: packet.bth.dest_qp == peer.qp_num)
    slow.post_send(SendWR(wr_id=1))
    p.a.qp.post_send(SendWR())
    assert [(wc.wr_id, wc.status) for wc in p.a.cq.wait()] == [(1, WcStatus.SUCCESS)]
    assert p.tb.now_ns >= 4096 << 11


@pytest.mark.parametrize("opcode", [WrOpcode.RDMA_WRITE, WrOpcode.SEND])
def test_a_wait_outlasts_every_retry_unless_given_a_timeout(opcode):
    p = Pair(timeout=20)
    p.wire.loss = 1
    p.a.qp.post_send(SendWR(opcode))
    with pytest.raises(WaitError, match="after 5000 ns"):
        p.a.cq.wait(timeout_ns=5000)
    assert p.a.cq.wait()[0].status == WcStatus.RETRY_EXC_ERR
    assert p.tb.now_ns >= 8 * 4096 << 20


def test_a_wait_outlasts_the_longest_rnr_timer():
    p = Pair(min_rnr_timer=0, rnr_retry=6)
    p.a.qp.post_send(SendWR())
    assert p.a.cq.wait()[0].status == WcStatus.RNR_RETRY_EXC_ERR


@pytest.mark.parametrize("engine", ENGINES)
def test_the_netdevs_traffic_is_not_progress(engine):
    with Testbed(engine, SMALL) as tb:
        a, b = (node.netdev for node in tb.back_to_back())

        def chatter():
            tb.run(2000)
            a.received.clear()
            b.send(CHATTER)
            b.send(ARP_FOR_NODE0)
            assert tb.now_ns < 2e6

        with pytest.raises(WaitError, match=r"(?s)no work has moved on.*node0: rcvd_pkts \d{3}"):
            tb.run_until(chatter)


def test_the_netdevs_answers_on_an_open_wire_are_not_progress():
    tb = Testbed(preset=SMALL)
    wire = tb.open_wire(node := tb.add_node())
    node.start_netdev()

    def ask():
        tb.run(2000)
        wire.send(ARP_FOR_NODE0)
        assert tb.now_ns < 2e6

    with pytest.raises(WaitError, match="no work has moved on"):
        tb.run_until(ask)
    assert len(wire.received) > 100


LONG = 1 << 20
"""It takes four times as long as a wait's least patience."""


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("opcode", [WrOpcode.RDMA_WRITE, WrOpcode.RDMA_READ])
def test_a_long_transfer_is_waited_for(engine, opcode):
    with Testbed(engine, SMALL) as tb:
        p = Pair(tb, timeout=0)
        near, far = verbs.MR(p.a.pd, LONG), verbs.MR(p.b.pd, LONG)
        p.a.qp.post_send(SendWR(opcode, [near.sge()], remote_addr=far.addr, rkey=far.rkey))
        assert p.a.cq.wait()[0].status == WcStatus.SUCCESS


@pytest.mark.parametrize("engine", ENGINES)
def test_a_long_transfer_that_nobody_receives_is_waited_for(engine):
    with Testbed(engine, SMALL) as tb:
        p = Pair(tb, {"qp_type": QpType.UC})
        p.b.qp.modify(QpState.RESET)
        p.a.qp.post_send(SendWR(sg_list=[verbs.MR(p.a.pd, LONG).sge()]))
        assert p.a.cq.wait()[0].status == WcStatus.SUCCESS


def test_a_long_run_of_unsignalled_datagrams_is_waited_for():
    p = Pair(Testbed(preset=SMALL))
    qp = ready(p.a.another(QpType.UD, max_send_wr=256))
    to = {"sg_list": [p.a.mr.sge(0, 4096)], "ah": verbs.AH(p.a.pd, verbs.AHAttr(dgid="239.0.0.1"))}
    qp.post_send(SendWR(**to, send_flags=SendFlags.SIGNALED * (n == 255)) for n in range(256))
    assert p.a.cq.wait()[0].status == WcStatus.SUCCESS
