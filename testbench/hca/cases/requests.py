"""The requester: what it sends, and when it waits."""

from verbena.models.spec.codes import QpState, WcOpcode, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    HUGE_PAGE,
    MTU,
    post,
    raw_bystander,
    respond,
    train,
)


@case
def ack_req_is_set_on_last_and_sixteenth_packets_reads_and_atomics(rig):
    end, peer = rig.raw(psn=3, path_mtu=MTU)
    end.write(35 * MTU)
    end.send(2 * MTU)
    end.read(MTU)
    end.fetch_add(1)
    packets = peer.hears(*train("WRITE", 3, 35), *train("SEND", 38, 2), "READ_REQUEST 40", "FETCH_ADD 41")
    assert [packet.bth.psn for packet in packets if packet.bth.ack_req] == [18, 34, 37, 39, 40, 41]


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
    end.fetch_add(1, **solicited)
    packets = peer.hears(
        *("SEND_FIRST 0", "SEND_LAST_IMM 1", "WRITE_FIRST 2", "WRITE_LAST_IMM 3"),
        *("SEND_ONLY 4", "WRITE_ONLY 5", "READ_REQUEST 6", "SEND_ONLY_IMM 7", "FETCH_ADD 8"),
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
