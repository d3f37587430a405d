"""End-to-end credits: those that the responder gives, and how the requester spends them."""

from verbena.models.spec import rings
from verbena.models.spec.codes import QpState, WrOpcode
from verbena.models.spec.opcodes import CREDITS, NO_CREDIT_INFORMATION, Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.spec.registers import RECV_DOORBELL
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import MTU, SEND, count, counting, respond, row, stock, train


def codes(answers):
    return [answer.aeth.syndrome for answer in answers]


@case
def the_receives_posted_are_rounded_down_to_a_credit_code(rig):
    end, peer = rig.raw(depth=1 << rings.MAX_RING_LOG, cq=verbs.CQ(rig.a))
    steps = [(max(credits - 1, 0), max(code - 1, 0)) for code, credits in enumerate(CREDITS)]
    for psn, (posted, code) in enumerate(sorted({*steps, *zip(CREDITS, range(31), strict=True)})):
        rig.a.driver.ring(RECV_DOORBELL, end.qp.qp_num, posted)
        end.qp.query()
        peer.write(psn)
        with row(f"{posted} receives"):
            assert codes(peer.hears(f"ACK {psn}")) == [code]


@case
def every_answer_carries_the_receives_left_after_its_request(rig):
    end, peer = rig.raw(path_mtu=MTU)
    stock(end, 4, 2 * MTU)
    peer.send(Op.SEND_FIRST, 0, payload=bytes(MTU), ack_req=1)
    assert codes(peer.hears("ACK 0")) == [4]
    peer.send(Op.SEND_LAST, 1, payload=b"end")
    peer.read(2, MTU + 1)
    peer.send(Op.WRITE_ONLY_IMM, 4)
    peer.fetch_add(5, 1, end.word(100))
    peer.send(Op.SEND_ONLY, 6, ack_req=1)
    assert codes(peer.hears(*train("READ_RESPONSE", 2, 2), "ATOMIC_ACKNOWLEDGE 5", "ACK 6")) == [3, 3, 2, 1]
    stock(end, 5)
    peer.send(Op.SEND_ONLY, 6)
    assert codes(peer.hears("ACK 6")) == [5]
    peer.read(3, 1)
    peer.fetch_add(5, 1, end.word(100))
    assert codes(peer.hears("READ_RESPONSE_ONLY 3", "ATOMIC_ACKNOWLEDGE 5")) == [5, 5]


def limited(rig, code, **attrs):
    """A QP whose request 0 has been acknowledged with a credit code."""
    end, peer = rig.raw(path_mtu=MTU, **attrs)
    end.write(0)
    peer.hears("WRITE_ONLY 0")
    peer.ack(0, code)
    end.succeed()
    return end, peer


def post_sends(end, sends):
    end.qp.post_send([end.wr(SEND, 4)] * sends)


def sends(first, last):
    return [f"SEND_ONLY {psn}" for psn in range(first, last + 1)]


@case
def a_credit_code_covers_so_many_sends_and_one_probe_follows(rig):
    for code in (0, 1, 4, 5, 7, 10, 13):
        end, peer = limited(rig, code, depth=128)
        post_sends(end, CREDITS[code] + 3)
        with row(f"code {code}"):
            peer.hears_only(*sends(1, CREDITS[code] + 1))


@case(cocotb=NARROW)
def nothing_follows_a_probe_until_it_is_acknowledged(rig):
    """Credits that fall short of it do not end the wait. The responder still answers."""
    end, peer = limited(rig, 1)
    post_sends(end, 2)
    end.write(0)
    post_sends(end, 5)
    peer.hears_only(*sends(1, 2))
    peer.ack(1, 0)
    peer.write(0)
    peer.hears_only("ACK 0")
    peer.ack(2, 0)
    peer.hears_only("WRITE_ONLY 3", "SEND_ONLY 4")
    peer.ack(4, NO_CREDIT_INFORMATION)
    peer.hears_only(*sends(5, 8))


@case
def credits_that_cover_a_probe_end_the_wait_for_it(rig):
    end, peer = limited(rig, 1)
    post_sends(end, 4)
    end.send(2 * MTU)
    peer.hears_only(*sends(1, 2))
    peer.ack(1, 1)
    peer.hears_only("SEND_ONLY 3")
    peer.ack(2, 2)
    peer.hears_only("SEND_ONLY 4", "SEND_FIRST 5")
    peer.ack(3, 1)
    peer.hears_nothing()
    peer.ack(4, 1)
    peer.hears_only("SEND_LAST 6")


@case
def sends_that_are_not_yet_acknowledged_count_against_the_credits(rig):
    for code, covered in ((0, 0), (2, 0), (3, 0), (4, 1), (5, 3)):
        end, peer = rig.raw()
        post_sends(end, 4)
        peer.hears(*sends(0, 3))
        peer.ack(0, code)
        end.succeed()
        post_sends(end, 6)
        with row(f"code {code}"):
            peer.hears_only(*sends(4, 4 + covered))


@case
def a_sends_probe_is_its_first_packet_and_it_needs_its_credit_until_its_last(rig):
    end, peer = limited(rig, 0)
    for _ in range(3):
        end.send(3 * MTU)
    assert peer.hears_only("SEND_FIRST 1")[0].bth.ack_req
    peer.ack(1, 2)
    packets = peer.hears_only("SEND_MIDDLE 2", "SEND_LAST 3", *train("SEND", 4, 3), "SEND_FIRST 7")
    assert [packet.bth.psn for packet in packets if packet.bth.ack_req] == [3, 6, 7]
    peer.ack(7, 0)
    peer.hears_only("SEND_MIDDLE 8", "SEND_LAST 9")


@case
def only_sends_and_immediate_data_need_credits_and_a_writes_probe_is_its_last_packet(rig):
    end, peer = limited(rig, 2)
    end.write(MTU + 1)
    end.write(1, imm_data=1)
    end.qp.post_send(end.wr(WrOpcode.SEND_WITH_INV, 1))
    end.read(1)
    end.fetch_add(1)
    end.write(2 * MTU + 1, imm_data=2)
    end.write(0)
    covered = (
        *train("WRITE", 1, 2),
        "WRITE_ONLY_IMM 3",
        "SEND_ONLY_INVALIDATE 4",
        "READ_REQUEST 5",
        "FETCH_ADD 6",
    )
    packets = peer.hears_only(*covered, "WRITE_FIRST 7", "WRITE_MIDDLE 8", "WRITE_LAST_IMM 9")
    assert [packet.bth.ack_req for packet in packets[-3:]] == [0, 0, 1]


@case
def an_ack_of_the_last_psn_acknowledged_only_gives_credits(rig):
    """One with no credit information, or of an older PSN, is unexpected and changes nothing."""
    end, peer = limited(rig, 0)
    with counting(rig.a, unexpected_response=2):
        peer.ack(0, 3)
        peer.ack(0, NO_CREDIT_INFORMATION)
        peer.ack(-1, 8)
        peer.hears_nothing()
    post_sends(end, 6)
    peer.hears_only(*sends(1, 4))
    assert not end.cq.pending


@case
def credits_may_come_before_the_first_request_and_a_reset_forgets_them(rig):
    end, peer = rig.raw()
    with counting(rig.a, unexpected_response=0):
        peer.ack(-1, 1)
        peer.hears_nothing()
    post_sends(end, 4)
    peer.hears_only(*sends(0, 1))
    end.qp.modify(QpState.RESET)
    peer.connect(psn=50)
    post_sends(end, 4)
    peer.hears_only(*sends(50, 53))


@case
def read_responses_and_atomic_acknowledgements_give_no_credits(rig):
    end, peer = limited(rig, 2)
    end.read(0)
    end.fetch_add(1)
    peer.hears("READ_REQUEST 1", "FETCH_ADD 2")
    peer.send(Op.READ_RESPONSE_ONLY, 1, syndrome=NO_CREDIT_INFORMATION)
    peer.atomic_ack(2, 0, syndrome=8)
    end.succeed(2)
    post_sends(end, 6)
    peer.hears_only(*sends(3, 5))


@case(presets=NARROW)
def a_retry_spends_the_same_credits_and_ends_at_the_same_probe(rig):
    end, peer = limited(rig, 2, timeout=4)
    post_sends(end, 2)
    end.send(2 * MTU)
    again = [*sends(1, 2), "SEND_FIRST 3"]
    with counting(rig.a, packet_seq_err=1, rnr_nak_retry_err=1, local_ack_timeout_err=1):
        peer.hears(*again)
        peer.nak(1, Nak.PSN_SEQUENCE)
        peer.hears(*again)
        peer.rnr(1, 1)
        peer.hears(*again * 2)
        peer.ack(3, 1)
        peer.hears("SEND_LAST 4")
        peer.ack(4, 0)
        end.succeed(3)


@case(tick=16)
def a_sender_that_outruns_the_receives_wastes_only_probes(rig):
    a, b = rig.pair(path_mtu=MTU, timeout=0)
    stock(b, 2, 1000)
    a.write(0)
    a.succeed()
    a.qp.post_send([a.wr(SEND, 1000)] * 8)
    for _ in range(3):
        a.succeed(2)
        refused = count(rig.b, "out_of_buffer")
        rig.tb.run_until(lambda refused=refused: count(rig.b, "out_of_buffer") > refused)
        b.qp.post_recv([verbs.RecvWR([b.mr.sge(0, 1000)])] * 2)
    a.succeed(2)
    b.succeed(8)
    b.holds((0, a.data[:1000]))
    assert count(rig.b, "out_of_sequence") == 0
    assert count(rig.a, "retransmitted_pkts") == count(rig.b, "out_of_buffer")


@case(presets=NARROW)
def sends_that_a_read_response_acknowledges_use_up_their_credits(rig):
    """No ACK gives new ones, so the old ones must be counted down."""
    end, peer = limited(rig, 3)
    post_sends(end, 2)
    end.read(4)
    peer.hears(*sends(1, 2), "READ_REQUEST 3")
    respond(peer, 3, b"data")
    end.succeed(3)
    post_sends(end, 5)
    peer.hears_only(*sends(4, 5))
