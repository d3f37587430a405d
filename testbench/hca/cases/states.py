"""QP states, flushes, resets, and the outcome of each command."""

from itertools import product

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause, QpState, QpType, WrOpcode
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.spec.registers import Command, Outcome
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    PAGE,
    bystander,
    counting,
    events,
    raw_bystander,
    refusal,
    respond,
    row,
    state,
    train,
)

RESET, INIT, RTR, RTS, SQD, _, ERR = QpState
QPN = 0x800003
LEGAL = {
    RESET: (RESET, INIT),
    INIT: (RESET, INIT, RTR, ERR),
    RTR: (RESET, RTS, ERR),
    RTS: (RESET, RTS, SQD, ERR),
    SQD: (RESET, RTS, SQD, ERR),
    ERR: (RESET, ERR),
}
WAY_TO = {
    RESET: (),
    INIT: (INIT,),
    RTR: (INIT, RTR),
    RTS: (INIT, RTR, RTS),
    SQD: (INIT, RTR, RTS, SQD),
    ERR: (INIT, ERR),
}


def modify(rig, target, **fields):
    """MODIFY_QP without the verbs' checks. Returns the outcome and the state."""
    usual = {"qpn": QPN, "state": target, "type": QpType.RC, "sq_log": 4, "rq_log": 4, "mtu": 1}
    status = rig.a.driver.command(Command.MODIFY_QP, registers.QP, **usual | fields)
    return status["outcome"], status["state"]


@case
def a_qp_makes_the_legal_transitions_and_no_others(rig):
    for start, way in WAY_TO.items():
        for target in range(8):
            for step in (RESET, *way):
                assert modify(rig, step) == (Outcome.OK, step)
            due = (Outcome.OK, target) if target in LEGAL[start] else (Outcome.BAD_TRANSITION, start)
            with row(f"{start.name} to {target}"):
                assert modify(rig, target) == due
    assert set(events(rig.a)) <= {(verbs.EventType.SQ_DRAINED, QPN)}


@case(cocotb=NARROW)
def a_refused_command_names_its_fault_and_changes_nothing(rig):
    driver, params = rig.a.driver, rig.params
    for number in (0, max(Command) + 1, 0x81):
        assert driver.command(number, registers.CQ)["outcome"] == Outcome.BAD_COMMAND
    for fields in ({"cqn": params.cqs, "size_log": 4}, {"size_log": 3}):
        assert (
            driver.command(Command.SET_CQ, registers.CQ, valid=1, **fields)["outcome"] == Outcome.BAD_ARGUMENT
        )
    out_of_range = {
        "send_cq": params.cqs,
        "recv_cq": params.cqs,
        **({} if params.infiniband else {"lane": params.lanes}),
        "sq_log": 3,
        "rq_log": 3,
    }
    for name, value in (out_of_range | {"max_rd_atomic": 65, "max_dest_rd_atomic": 65}).items():
        with row(name):
            assert modify(rig, INIT, **{name: value}) == (Outcome.BAD_ARGUMENT, RESET)
    assert modify(rig, INIT, mtu=0, max_rd_atomic=64, send_cq=params.cqs - 1) == (Outcome.OK, INIT)
    for code in (0, 6):
        assert modify(rig, RTR, mtu=code) == (Outcome.BAD_ARGUMENT, INIT)
    for twin in (QPN ^ 1 << 23, QPN ^ params.qps):
        assert modify(rig, RESET, qpn=twin)[0] == Outcome.WRONG_QP
        assert driver.command(Command.QUERY_QP, registers.QP, qpn=twin)["outcome"] == Outcome.WRONG_QP
    assert modify(rig, RTR) == (Outcome.OK, RTR)


@case
def the_mtu_is_fixed_from_rtr_and_the_lane_while_sends_may_be_under_way(rig):
    """A zeroed WQE is an empty WRITE, which nobody acknowledges. InfiniBand has no `lane` to set."""
    wire, ring = (
        rig.tb.open_wire(rig.a),
        {"sq_ring": rig.a.memory.allocate(PAGE).bus_address(), "pkey": 0xFFFF},
    )
    changes = [{"mtu": 2}] if rig.params.infiniband else [{"lane": 1}, {"mtu": 2}]
    for step in WAY_TO[RTS]:
        assert modify(rig, step, **ring) == (Outcome.OK, step)
    rig.a.driver.ring(registers.SEND_DOORBELL, QPN, 1)
    wire.recv()
    for start in (RTS, SQD):
        assert modify(rig, start, **ring) == (Outcome.OK, start)
        for target, change in product((RTS, SQD), changes):
            with row(f"{start.name} to {target.name}, {change}"):
                assert modify(rig, target, **ring | change) == (Outcome.BAD_ARGUMENT, start)


@case(cocotb=NARROW)
def init_takes_receives_rtr_responds_and_rts_sends(rig):
    end, peer = rig.raw(state=INIT)
    end.receive()
    peer.send(Op.SEND_ONLY, 5, payload=b"early", ack_req=1)
    peer.hears_nothing()
    end.qp.modify(RTR, rq_psn=5)
    peer.send(Op.SEND_ONLY, 5, payload=b"now", ack_req=1)
    peer.hears("ACK 5")
    end.succeed()
    end.holds((0, b"now"))
    peer.read(6, 3)
    peer.hears("READ_RESPONSE_ONLY 6")
    end.qp.modify(RTS, sq_psn=9)
    end.write(1)
    peer.hears("WRITE_ONLY 9")
    peer.write(7)
    peer.hears("ACK 7")


@case
def rts_to_rts_changes_attributes_and_keeps_the_psns(rig):
    end, peer = rig.raw()
    end.write(1)
    peer.hears("WRITE_ONLY 0")
    peer.write(0)
    peer.hears("ACK 0")
    end.qp.modify(RTS, min_rnr_timer=21, dest_qp_num=0x123456)
    end.write(1)
    assert peer.hears("WRITE_ONLY 1")[0].bth.dest_qp == 0x123456
    peer.send(Op.SEND_ONLY, 1)
    assert peer.hears("RNR 1")[0].aeth.syndrome % 32 == 21
    peer.ack(1)
    end.succeed(2)


@case
def err_flushes_both_rings_in_order_and_whatever_is_posted_later(rig):
    sends, receives = verbs.CQ(rig.a), verbs.CQ(rig.a)
    with raw_bystander(rig):
        end, peer = rig.raw(state=INIT)
        end.qp = verbs.QP(end.pd, sends, receives)
        peer.connect(max_rd_atomic=2)
        with counting(rig.a, req_cqe_flush_error=105, resp_cqe_flush_error=105, req_cqe_error=0, sent_pkts=2):
            for numbers in (range(100), range(100, 105)):
                end.qp.post_recv([verbs.RecvWR(wr_id=number) for number in numbers])
                end.qp.post_send([verbs.SendWR(WrOpcode.RDMA_READ, wr_id=n, send_flags=0) for n in numbers])
                if not numbers.start:
                    peer.hears("READ_REQUEST 0", "READ_REQUEST 1")
                    end.qp.modify(ERR)
                for cq in (sends, receives):
                    flushed = [(wc.wr_id, wc.status) for wc in cq.wait(len(numbers))]
                    assert flushed == [(number, FLUSHED) for number in numbers]
    assert end.qp.query().cause is Cause.DRIVER
    assert rig.a.get_async_event() is None


@case(cocotb=NARROW)
def a_refusal_flushes_the_sends_too_and_a_reset_revives_the_qp(rig):
    end, peer = rig.raw(path_mtu=MTU)
    end.write(4)
    end.receive()
    peer.hears("WRITE_ONLY 0")
    with refusal(rig, peer, Nak.INVALID_REQUEST):
        peer.send(Op.SEND_FIRST, 0, payload=end.data[:MTU])
        peer.send(Op.WRITE_LAST, 1, payload=b"odd")
        peer.hears("NAK INVALID_REQUEST 1")
    assert end.statuses(2) == [FLUSHED, FLUSHED]
    end.qp.modify(RESET)
    assert end.qp.query().cause is Cause.NONE
    peer.connect(psn=900)
    end.receive()
    end.write(4)
    peer.hears("WRITE_ONLY 900")
    peer.ack(900)
    peer.send(Op.SEND_ONLY, 900, payload=b"alive", ack_req=1)
    assert peer.hears("ACK 900")[0].aeth.msn == 1
    end.succeed(2)
    end.holds((0, b"alive"))


@case
def nothing_survives_a_qp_destroyed_in_mid_transfer(rig):
    """Closing unmaps its rings and its region, so the rig would report any later access as stray."""
    size = 1 << 18
    end, peer = rig.raw(size=size, psn=100, path_mtu=MTU, timeout=2)
    end.receive()
    end.read(4)
    end.write(size)
    peer.read(100, size)
    peer.send(Op.SEND_FIRST, 100 + size // MTU, payload=bytes(MTU))
    for _ in range(40):
        peer.recv()
    end.qp.close()
    end.mr.close()
    closed_ns = rig.tb.now_ns

    end.mr = verbs.MR(end.pd, end.data)
    end.qp = verbs.QP(end.pd, end.cq, qp_num=end.qp.qp_num)
    peer.connect(psn=5000, path_mtu=MTU, timeout=1, retry_cnt=0)
    rig.tb.run(40_000)
    assert max((frame.time_ns for frame in peer.wire.drain(rig.quiet_ns)), default=0) < closed_ns + 1000
    with counting(rig.a, unexpected_response=2, local_ack_timeout_err=0):
        respond(peer, 100, b"late")
        peer.ack(101)
        peer.hears_nothing()
    assert not end.cq.pending
    end.receive()
    peer.send(Op.SEND_ONLY, 5000, payload=b"new")
    peer.read(5001, 3)
    assert peer.hears("READ_RESPONSE_ONLY 5001")[0].payload == b"new"
    end.write(MTU + 1)
    peer.hears(*train("WRITE", 5000, 2))
    peer.ack(5001)
    end.succeed(2)


@case(presets=NARROW)
def a_reset_ends_an_rnr_wait(rig):
    end, peer = rig.raw()
    end.send(1)
    peer.hears("SEND_ONLY 0")
    peer.rnr(0, 0)
    peer.hears_nothing()
    end.qp.modify(RESET)
    peer.connect(psn=7)
    end.send(1)
    peer.hears_only("SEND_ONLY 7")


@case
def qps_are_reset_and_failed_at_any_moment_of_a_transfer(rig):
    a, b = rig.pair()
    with bystander(rig):
        for _ in range(12):
            for end in (a, b):
                end.receive(3000, at=3000)
                end.read(3000, at=6000)
                end.send(3000)
                end.write(3000, to=9000)
            rig.tb.run(rig.random.randrange(6000))
            for end in rig.random.sample([a, b], 2):
                if rig.random.random() < 0.5:
                    end.qp.modify(ERR)
                    assert set(end.statuses(4)) <= {0, FLUSHED}
                end.qp.modify(RESET)
            rig.tb.run(2000)
            assert not a.cq.pending + b.cq.pending
            verbs.connect(a.qp, b.qp, path_mtu=rig.random.choice([MTU, 1024, 4096]))
    a.data[:] = rig.noise(len(a.data))
    a.write(3000)
    a.succeed()
    assert bytes(b.data[:3000]) == bytes(a.data[:3000])
    assert state(b) is RTS
