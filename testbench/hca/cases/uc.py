"""Unreliable Connection: nothing is answered, and a loss costs whole messages."""

from verbena.models.spec.codes import QpState, WcOpcode, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.services import (
    OK,
    SOLICITED,
    UC,
    completes,
    feed,
    is_unharmed,
    message,
    unanswered,
)
from verbena.testbench.hca.cases.support import MTU, counting, events, payloads, row, train
from verbena.testbench.hca.rig import PSNS

SIZES = (0, 1, MTU, MTU + 1, 2 * MTU + 6)
THREE = 2 * MTU + 6
"""Bytes in a message of three packets."""

DISORDERS = (
    # arrivals (First, Middle, Last), packets placed, packets dropped
    ("ML", 0, 2),
    ("FL", 1, 1),
    ("FM", 2, 0),
    ("F", 1, 0),
    ("L", 0, 1),
    ("MFL", 1, 2),
    ("FLM", 1, 2),
    ("FLML", 1, 3),
    ("LFM", 2, 1),
    ("FMML", 2, 2),
    ("FFML", 3, 0),
    ("FMFML", 3, 0),
    ("FMLL", 3, 1),
    ("FLFML", 3, 1),
)


def uc(rig, **attrs):
    return rig.raw(qp_type=UC, **{"path_mtu": MTU} | attrs)


def takes_the_next_message(peer, wr_id, at=0):
    """A SEND at any PSN completes this receive."""
    feed(peer, message(peer, "SEND", 0x777, b"next"))
    assert completes(peer.end, (wr_id, OK))[0].byte_len == 4
    peer.end.holds((at, b"next"))
    is_unharmed(peer.end)


@case
def uc_sends_every_opcode_and_completes_with_no_ack(rig):
    end, peer = uc(rig, timeout=1, retry_cnt=0)
    psn = 0
    for family, post, opcode in (
        ("SEND", end.send, WcOpcode.SEND),
        ("WRITE", end.write, WcOpcode.RDMA_WRITE),
    ):
        for imm in ({}, {"imm_data": 0xA1B2C3D4}):
            for size in (*SIZES, 17 * MTU):
                due = train(f"UC_{family}", psn, -(-size // MTU) or 1)
                due[-1] = due[-1].replace(" ", "_IMM " if imm else " ")
                post(size, 3, send_flags=SOLICITED, remote_addr=1 << 63, rkey=77, **imm)
                *others, last = packets = peer.hears(*due)
                assert end.succeed()[0].opcode is opcode
                assert payloads(packets) == bytes(end.data[3 : 3 + size])
                assert not any(packet.bth.ack_req for packet in packets)
                assert not any(packet.bth.se for packet in others)
                assert last.bth.se == (family == "SEND" or bool(imm))
                assert not imm or last.immdt.imm == imm["imm_data"]
                if family == "WRITE":
                    reth = packets[0].reth
                    assert (reth.va, reth.rkey, reth.dma_len) == (1 << 63, 77, size)
                psn += len(due)
    rig.tb.run(40_000)
    peer.hears_nothing()
    is_unharmed(end)


@case
def uc_takes_every_opcode_and_answers_none(rig):
    end, peer = uc(rig)
    with counting(rig.a, rx_send_requests=10, rx_write_requests=10, rx_unreliable_drop=0, sent_pkts=0):
        for family, opcode in (("SEND", WcOpcode.RECV), ("WRITE", WcOpcode.RECV_RDMA_WITH_IMM)):
            for imm in ({}, {"imm": 0xA1B2C3D4}):
                for size in SIZES:
                    data, psn = rig.noise(size), rig.random.randrange(PSNS)
                    if receives := family == "SEND" or imm:
                        end.receive(size, at=5 if family == "SEND" else 2000)
                    unanswered(peer, message(peer, family, psn, data, 5, ack_req=1, **imm))
                    if receives:
                        (wc,) = end.succeed()
                        found = (wc.opcode, wc.byte_len, wc.imm_data, wc.src_qp)
                        assert found == (opcode, size, imm.get("imm"), None)
                    end.holds((5, data))
    assert not end.cq.pending


@case(cocotb=NARROW)
def uc_psns_wrap_inside_a_message_both_ways(rig):
    end, peer = uc(rig, psn=PSNS - 1)
    data = rig.noise(THREE)
    end.receive(at=1000)
    end.write(THREE)
    peer.hears(f"UC_WRITE_FIRST {PSNS - 1}", "UC_WRITE_MIDDLE 0", "UC_WRITE_LAST 1")
    end.succeed()
    feed(peer, message(peer, "SEND", PSNS - 2, data))
    end.succeed()
    end.holds((1000, data))


@case
def uc_loss_and_disorder_cost_the_message_and_leave_its_receive_for_the_next(rig):
    end, peer = uc(rig)
    for family in ("SEND", "WRITE"):
        for order, kept, dropped in DISORDERS:
            data = rig.noise(THREE)
            packets = dict(zip("FML", message(peer, family, 50, data, imm=1), strict=True))
            quiet = {"out_of_sequence": 0, "duplicate_request": 0, "out_of_buffer": 0}
            with row(f"{family} {order}"), counting(rig.a, rx_unreliable_drop=dropped, **quiet):
                end.receive(wr_id=1)
                unanswered(peer, [packets[place] for place in order])
                end.holds((0, data[: kept * MTU]))
                if kept == len(packets):
                    assert completes(end, (1, OK))[0].byte_len == THREE
                else:
                    takes_the_next_message(peer, 1)


@case
def uc_never_splices_two_messages_or_notices_a_duplicate_one(rig):
    end, peer = uc(rig)
    first, second = rig.noise(THREE), rig.noise(THREE)
    for number in range(3):
        end.receive(THREE, 1000 * number, wr_id=number)
    with counting(rig.a, rx_unreliable_drop=2, rx_send_requests=2):
        feed(peer, message(peer, "SEND", 0, first)[:2] + message(peer, "SEND", 3, second)[1:])
        unanswered(peer, message(peer, "SEND", 6, b"twice") * 2)
    completes(end, (0, OK), (1, OK))
    end.holds((0, first[: 2 * MTU]), (0, b"twice"), (1000, b"twice"))


@case
def a_uc_send_cut_short_by_a_write_leaves_its_receive_for_the_next_that_needs_one(rig):
    end, peer = uc(rig)
    data = rig.noise(THREE)
    end.receive(THREE, wr_id=1)
    end.receive(THREE, 1000, wr_id=2)
    send = message(peer, "SEND", 0, data)
    with counting(rig.a, rx_unreliable_drop=2):
        unanswered(peer, [send[0], peer.writing(0, b"plain", 3000), *send[1:]])
    assert not end.cq.pending
    feed(peer, message(peer, "WRITE", 9, b"with imm", 4000, imm=5))
    (wc,) = completes(end, (1, OK))
    assert (wc.opcode, wc.byte_len, wc.imm_data) == (WcOpcode.RECV_RDMA_WITH_IMM, 8, 5)
    end.holds((0, data[:MTU]), (3000, b"plain"), (4000, b"with imm"))
    takes_the_next_message(peer, 2, 1000)


@case
def the_first_uc_request_in_rtr_raises_one_event(rig):
    end, peer = uc(rig, state=QpState.RTR)
    unanswered(peer, [peer.writing(0, b"one"), peer.writing(1, b"two", 3)])
    assert events(rig.a) == [(verbs.EventType.COMM_EST, end.qp.qp_num)]
    end.holds((0, b"onetwo"))


@case
def a_local_invalidation_on_uc_takes_no_psn_and_stops_later_writes(rig):
    end, peer = uc(rig)
    region = verbs.MR(end.pd, 8, invalidatable=True)
    end.send(1, wr_id=1)
    end.qp.post_send(verbs.SendWR(WrOpcode.LOCAL_INV, invalidate_rkey=region.rkey, wr_id=2))
    end.send(1, wr_id=3)
    peer.hears("UC_SEND_ONLY 0", "UC_SEND_ONLY 1")
    assert completes(end, (1, OK), (2, OK), (3, OK))[1].opcode is WcOpcode.LOCAL_INV
    with counting(rig.a, resp_remote_access_errors=1):
        unanswered(peer, [peer.writing(0, b"late", va=region.addr, rkey=region.rkey)])
    assert not region.array.any()


@case
def on_a_lossy_wire_uc_delivers_exactly_the_whole_messages_in_order(rig):
    a, b = rig.pair(size=24 * THREE, qp_type=UC, path_mtu=MTU, psn=0)
    lost = set(rig.random.sample(range(3 * 24), 10))
    rig.wire.drop(lambda packet: packet.bth.psn in lost, count=None)
    whole = sorted(set(range(24)) - {psn // 3 for psn in lost})
    for number in range(24):
        b.receive(THREE, number * THREE, wr_id=number)
    for number in range(24):
        a.send(THREE, number * THREE, imm_data=number)
    a.succeed(24)
    assert [(wc.wr_id, wc.imm_data) for wc in b.succeed(len(whole))] == list(enumerate(whole))
    assert bytes(b.data[: len(whole) * THREE]) == a.data.reshape(24, THREE)[whole].tobytes()
    is_unharmed(b)
