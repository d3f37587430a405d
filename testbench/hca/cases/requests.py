"""The requester: what it sends, when it waits, and work requests that are at fault."""

from functools import partial

from verbena.models.spec import rings
from verbena.models.spec.codes import Access, Cause, QpState, WcOpcode, WcStatus, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.refusals import PSN, victim, wrong_buffers
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    HUGE_PAGE,
    MTU,
    counting,
    has_failed,
    post,
    raw_bystander,
    respond,
    row,
    train,
)


def fails_in_its_turn(rig, peer, post_faulty, status, *, slowly=False):
    """A faulty WQE between two good ones sends nothing, and completes only after the first."""
    end = peer.end
    with counting(rig.a, req_cqe_error=1, req_cqe_flush_error=1, sent_pkts=1):
        end.write(4, wr_id=1)
        post_faulty()
        end.write(4, wr_id=3)
        peer.hears(f"WRITE_ONLY {PSN}")
        if slowly:
            peer.hears_nothing()
        assert not end.cq.pending
        peer.ack(PSN)
        assert [(wc.wr_id, wc.status) for wc in end.cq.wait(3)] == [(1, 0), (2, status), (3, FLUSHED)]
        has_failed(rig, end, Cause.SEND_ERROR)
    end.untouched()


@case(cocotb=NARROW)
def garbage_in_a_wqe_fails_only_its_qp(rig):
    with raw_bystander(rig):
        for garbage in (b"\xff" * rings.SLOT_BYTES, b"\x77" + bytes(rig.noise(rings.SLOT_BYTES - 1))):
            end, peer = victim(rig)
            fails_in_its_turn(
                rig, peer, partial(end.qp.sq.push, garbage, wr_id=2), WcStatus.LOC_QP_OP_ERR, slowly=True
            )


@case
def a_faulty_wqe_completes_with_its_first_fault(rig):
    too_long = (1 << 31) + 1
    with raw_bystander(rig):
        for fields, status in (
            ({"opcode": len(WrOpcode)}, WcStatus.LOC_QP_OP_ERR),
            ({"opcode": 0x80, "length": too_long}, WcStatus.LOC_QP_OP_ERR),
            ({"extensions": 1}, WcStatus.LOC_QP_OP_ERR),
            ({"opcode": WrOpcode.RDMA_READ}, WcStatus.LOC_QP_OP_ERR),
            ({"opcode": WrOpcode.RDMA_READ, "length": too_long}, WcStatus.LOC_QP_OP_ERR),
            ({"length": too_long}, WcStatus.LOC_LEN_ERR),
            ({"opcode": WrOpcode.SEND, "length": 0xFFFFFFFF}, WcStatus.LOC_LEN_ERR),
            ({"length": 1 << 31}, WcStatus.LOC_PROT_ERR),
        ):
            end, peer = victim(rig, max_rd_atomic=0)
            with row(fields):
                fails_in_its_turn(
                    rig, peer, partial(end.qp.sq.push, rings.SEND_WQE.pack(**fields), 2), status
                )


def with_wrong_buffers(rig, opcode, right):
    with raw_bystander(rig):
        for name, peer, address, key in wrong_buffers(rig, 3 * MTU, right):
            sge = verbs.SGE(address, 3 * MTU, key)
            with row(name):
                fails_in_its_turn(
                    rig, peer, partial(post, peer.end, opcode, sge, wr_id=2), WcStatus.LOC_PROT_ERR
                )


@case(presets=NARROW)
def a_send_from_a_bad_buffer_sends_nothing(rig):
    with_wrong_buffers(rig, WrOpcode.SEND, Access(0))


@case(presets=NARROW)
def a_read_into_a_bad_buffer_sends_nothing(rig):
    with_wrong_buffers(rig, WrOpcode.RDMA_READ, Access.LOCAL_WRITE)


@case
def ack_req_is_set_on_last_and_sixteenth_packets_and_on_reads(rig):
    end, peer = rig.raw(psn=3, path_mtu=MTU)
    end.write(35 * MTU)
    end.send(2 * MTU)
    end.read(MTU)
    packets = peer.hears(*train("WRITE", 3, 35), *train("SEND", 38, 2), "READ_REQUEST 40")
    assert [packet.bth.psn for packet in packets if packet.bth.ack_req] == [18, 34, 37, 39, 40]


@case
def solicited_and_immediate_data_go_in_the_last_packet(rig):
    end, peer = rig.raw(path_mtu=MTU)
    solicited = {"send_flags": verbs.SendFlags.SOLICITED}
    end.send(MTU + 1, imm_data=0x01020304, **solicited)
    end.write(MTU + 1, imm_data=0xFFFFFFFF, **solicited)
    end.send(0, **solicited)
    end.write(1, **solicited)
    end.read(1, **solicited)
    end.send(1, imm_data=0)
    packets = peer.hears(
        *("SEND_FIRST 0", "SEND_LAST_IMM 1", "WRITE_FIRST 2", "WRITE_LAST_IMM 3"),
        *("SEND_ONLY 4", "WRITE_ONLY 5", "READ_REQUEST 6", "SEND_ONLY_IMM 7"),
    )
    assert [packet.bth.psn for packet in packets if packet.bth.se] == [1, 3, 4]
    assert [bytes(p.immdt) for p in packets if "immdt" in p] == [b"\1\2\3\4", b"\xff" * 4, bytes(4)]


@case(cocotb=NARROW)
def only_signalled_requests_complete_unless_they_fail(rig):
    end, peer = rig.raw()
    for number in range(6):
        end.send(number, wr_id=number, send_flags=verbs.SendFlags.SIGNALED if number == 2 else 0)
    peer.hears(*(f"SEND_ONLY {psn}" for psn in range(6)))
    peer.ack(3)
    peer.hears_nothing()
    assert [(wc.wr_id, wc.opcode, wc.byte_len) for wc in end.cq.poll()] == [(2, WcOpcode.SEND, 2)]
    end.qp.modify(QpState.ERR)
    assert [(wc.wr_id, wc.status) for wc in end.cq.wait(2)] == [(4, FLUSHED), (5, FLUSHED)]


@case
def a_read_waits_while_max_rd_atomic_are_outstanding(rig):
    for depth in (1, 3, 64):
        end, peer = rig.raw(depth=128, max_rd_atomic=depth)
        end.qp.post_send([end.wr(WrOpcode.RDMA_READ, 4, at=4 * number) for number in range(depth + 1)])
        end.write(0)
        peer.hears_only(*(f"READ_REQUEST {psn}" for psn in range(depth)))
        respond(peer, 0, b"data")
        peer.hears(f"READ_REQUEST {depth}", f"WRITE_ONLY {depth + 1}")
        end.succeed()


@case
def a_qp_that_waits_for_a_read_holds_up_no_other(rig):
    end, peer = rig.raw(depth=512, max_rd_atomic=1)
    end.qp.post_send([end.wr(WrOpcode.RDMA_READ, 4)] * 300)
    peer.hears_only("READ_REQUEST 0")
    with raw_bystander(rig):
        pass
    respond(peer, 0, b"data")
    peer.hears_only("READ_REQUEST 1")


@case
def no_more_than_half_of_all_psns_are_ever_outstanding(rig):
    """At the smallest MTU, the longest READ takes exactly half."""
    end, peer = rig.raw(path_mtu=MTU)
    region = verbs.MR(end.pd, 1 << 31, page_size=HUGE_PAGE)
    end.write(0)
    post(end, WrOpcode.RDMA_READ, region.sge())
    end.write(0)
    peer.hears_only("WRITE_ONLY 0")
    peer.ack(0)
    assert peer.hears_only("READ_REQUEST 1")[0].reth.dma_len == 1 << 31
    end.succeed()
    with raw_bystander(rig):
        pass
    end.qp.modify(QpState.RESET)
