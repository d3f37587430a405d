"""Unreliable Connection: nothing is answered, a loss costs whole messages, and no peer can fail the QP."""

from verbena.models.spec.codes import Access, Cause, QpState, WcOpcode, WcStatus, WrOpcode
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.frames import drops
from verbena.testbench.hca.cases.services import (
    OK,
    SOLICITED,
    UC,
    completes,
    events,
    feed,
    is_unharmed,
    message,
    unanswered,
)
from verbena.testbench.hca.cases.support import FLUSHED, MTU, counting, has_failed, payloads, row, train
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
def uc_drops_what_rc_would_call_an_invalid_request_with_the_rest_of_its_message(rig):
    end, peer = uc(rig)
    data = rig.noise(THREE)
    send, write = message(peer, "SEND", 0, data), message(peer, "WRITE", 0, data)
    for name, packets, kept in (
        ("a short First", [send[0].replace(payload=data[: MTU - 4]), *send[1:]], 0),
        ("a long First", [send[0].replace(payload=data[: MTU + 4]), *send[1:]], 0),
        ("a long Only", [peer.packet(Op.SEND_ONLY, 0, payload=data[: MTU + 1])], 0),
        ("a DMA length that is too long", [peer.writing(0, b"four", dma_len=5)], 0),
        ("a DMA length that is too short", [peer.writing(0, b"four", dma_len=3)], 0),
        ("a DMA length above 2**31", [write[0].replace(dma_len=(1 << 31) + 1), *write[1:]], 0),
        ("a short Middle", [send[0], send[1].replace(payload=b"four"), *send[1:]], 1),
        ("a WRITE inside a SEND", [send[0], write[1], *send[1:]], 1),
        ("a SEND inside a WRITE", [write[0], send[1], *write[1:]], 1),
        ("a bad Only inside a SEND", [send[0], peer.writing(1, b"four", dma_len=5), *send[1:]], 1),
        ("an empty Last", [*send[:2], send[2].replace(payload=b""), send[2]], 2),
        ("a Last beyond the DMA length", [*write[:2], write[2].replace(payload=bytes(7))], 2),
    ):
        with row(name), counting(rig.a, rx_unreliable_drop=len(packets) - kept, resp_invalid_request=0):
            end.receive(wr_id=1)
            unanswered(peer, packets)
            end.holds((0, data[: kept * MTU]))
            takes_the_next_message(peer, 1)


@case
def uc_drops_a_write_that_the_qps_access_forbids(rig):
    end, peer = uc(rig, qp_access_flags=Access.REMOTE_READ)
    end.receive(wr_id=1)
    with counting(rig.a, rx_unreliable_drop=3, resp_remote_access_errors=0):
        unanswered(peer, message(peer, "WRITE", 0, rig.noise(THREE), imm=1))
    takes_the_next_message(peer, 1)


@case
def a_uc_message_with_no_receive_is_dropped_even_if_one_comes_in_the_middle(rig):
    end, peer = uc(rig)
    data = rig.noise(THREE)
    with counting(rig.a, out_of_buffer=2, rx_unreliable_drop=2, rx_send_requests=0, rx_write_requests=0):
        unanswered(peer, message(peer, "WRITE", 0, data, 1000, imm=1))
        first, *rest = message(peer, "SEND", 3, data)
        unanswered(peer, [first])
        end.receive(wr_id=1)
        unanswered(peer, rest)
    end.holds((1000, data[: 2 * MTU]))
    takes_the_next_message(peer, 1)


@case(cocotb=NARROW)
def a_uc_overrun_fails_its_receive_and_not_the_qp(rig):
    """The Last packet would fit behind the First, and must not be put there."""
    end, peer = uc(rig)
    data = rig.noise(THREE)
    end.receive(MTU + 100, wr_id=1)
    end.receive(4, 2000, wr_id=2)
    with counting(rig.a, resp_cqe_error=1, rx_unreliable_drop=0, resp_invalid_request=0):
        feed(peer, message(peer, "SEND", 0, data))
        completes(end, (1, WcStatus.LOC_LEN_ERR))
    end.holds((0, data[:MTU]))
    takes_the_next_message(peer, 2, 2000)


@case
def a_uc_overrun_whose_last_packet_is_lost_is_forgotten(rig):
    end, peer = uc(rig)
    end.receive(100, wr_id=1)
    with counting(rig.a, resp_cqe_error=0):
        feed(peer, message(peer, "SEND", 0, rig.noise(THREE))[:2])
        takes_the_next_message(peer, 1)


@case
def a_uc_write_that_fails_the_check_counts_once_and_fails_only_a_receive(rig):
    end, peer = uc(rig)
    foreign, local = verbs.MR(verbs.PD(rig.a), 1000), verbs.MR(end.pd, 1000, Access.LOCAL_WRITE)
    for name, fault in (
        ("key", {"rkey": end.mr.rkey ^ 1 << 31}),
        ("start", {"va": end.mr.addr - 1}),
        ("end", {"va": end.mr.addr + end.mr.length - THREE + 1}),
        ("PD", {"va": foreign.addr, "rkey": foreign.rkey}),
        ("right", {"va": local.addr, "rkey": local.rkey}),
    ):
        with row(name), counting(rig.a, resp_remote_access_errors=2, rx_unreliable_drop=0, resp_cqe_error=1):
            end.receive(wr_id=1)
            end.receive(wr_id=2)
            for imm in ({}, {"imm": 1}):
                first, *rest = message(peer, "WRITE", 0, rig.noise(THREE), **imm)
                unanswered(peer, [first.replace(**fault), *rest])
            completes(end, (1, WcStatus.LOC_ACCESS_ERR))
            takes_the_next_message(peer, 2)
    assert not foreign.array.any()
    assert not local.array.any()


@case
def a_uc_write_stays_stopped_though_its_key_comes_back(rig):
    end, peer = uc(rig)
    data, buffer = rig.noise(THREE), bytearray(THREE)
    region = verbs.MR(end.pd, buffer)
    first, middle, last = message(peer, "WRITE", 0, data)
    with counting(rig.a, resp_remote_access_errors=1):
        unanswered(peer, [first.replace(va=region.addr, rkey=region.rkey)])
        region.close()
        unanswered(peer, [middle])
        verbs.MR(end.pd, buffer, addr=region.addr, key=region.rkey)
        unanswered(peer, [last, peer.writing(3, b"next")])
    assert buffer == bytes(data[:MTU]).ljust(THREE, b"\0")
    end.holds((0, b"next"))
    is_unharmed(end)


@case
def the_hosts_own_faults_fail_a_uc_qp_with_no_nak(rig):
    def bad_key(end):
        end.qp.post_recv(verbs.RecvWR([verbs.SGE(end.mr.addr, 100, end.mr.lkey ^ 1 << 31)], wr_id=1))

    def unreadable_wqe(end):
        end.qp.rq.dma.fail()
        end.receive(wr_id=1)

    def unwritable_buffer(end):
        end.mr.dma.fail()
        end.receive(wr_id=1)

    for post, status in (
        (bad_key, WcStatus.LOC_PROT_ERR),
        (unreadable_wqe, WcStatus.GENERAL_ERR),
        (unwritable_buffer, WcStatus.GENERAL_ERR),
    ):
        end, peer = uc(rig)
        post(end)
        end.receive(wr_id=2)
        with row(post.__name__), counting(rig.a, resp_cqe_error=1, resp_cqe_flush_error=1, sent_pkts=0):
            unanswered(peer, message(peer, "SEND", 0, b"data", ack_req=1))
            completes(end, (1, status), (2, FLUSHED))
            has_failed(rig, end, Cause.REMOTE_OPERATION)
        end.untouched()


@case
def a_uc_packet_that_is_not_being_placed_meets_no_fault_of_the_hosts(rig):
    end, peer = uc(rig)
    end.receive(100, wr_id=1)
    first, *rest = message(peer, "SEND", 0, rig.noise(THREE))
    unanswered(peer, [first])
    end.qp.rq.dma.fail()
    feed(peer, rest)
    completes(end, (1, WcStatus.LOC_LEN_ERR))
    is_unharmed(end)


@case
def uc_takes_only_its_own_opcodes_from_its_own_peer(rig):
    end, peer = uc(rig)
    end.receive(wr_id=1)
    others = (0x04, 0x0A, 0x0C, 0x11, 0x2C, 0x30, 0x31, 0x33, 0x37, 0x3F, 0x44, 0x64)
    drops(rig, peer, "rx_bad_header", [peer.packet(code, 0, payload=bytes(32)) for code in others])
    drops(rig, peer, "rx_wrong_peer", [peer.writing(0, b"data", ipv4_src=1)])
    drops(rig, peer, "rx_pkey_error", [peer.writing(0, b"data", pkey=0x8001)])
    takes_the_next_message(peer, 1)


@case
def the_first_uc_request_in_rtr_raises_one_event(rig):
    end, peer = uc(rig, state=QpState.RTR)
    unanswered(peer, [peer.writing(0, b"one"), peer.writing(1, b"two", 3)])
    found = [(event.event_type, event.qp_num) for event in events(rig.a)]
    assert found == [(verbs.EventType.COMM_EST, end.qp.qp_num)]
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
