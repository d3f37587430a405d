"""What a UC responder refuses, and the few faults that fail it."""

from verbena.models.spec.codes import Access, Cause, WcStatus
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.frames import drops
from verbena.testbench.hca.cases.services import (
    completes,
    feed,
    is_unharmed,
    message,
    unanswered,
)
from verbena.testbench.hca.cases.support import FLUSHED, MTU, counting, has_failed, row
from verbena.testbench.hca.cases.uc import THREE, takes_the_next_message, uc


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
    drops(rig, peer, "rx_wrong_peer", [peer.writing(0, b"data", **peer.posing(1))])
    drops(rig, peer, "rx_pkey_error", [peer.writing(0, b"data", pkey=0x8001)])
    takes_the_next_message(peer, 1)
