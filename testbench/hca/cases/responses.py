"""The completer: what each response acknowledges, and those that it drops or fails on."""

from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    counting,
    has_failed,
    payloads,
    raw_bystander,
    respond,
    row,
    train,
)


def completed(end, peer):
    """The `wr_id`s of all that has succeeded, once the HCA is silent."""
    peer.hears_nothing()
    return [wc.wr_id for wc in end.succeed(end.cq.pending)]


@case
def an_ack_covers_all_before_it_and_a_read_response_all_before_its_read(rig):
    end, peer = rig.raw(path_mtu=MTU)
    for number, size in enumerate((1, 1, 3 * MTU)):
        end.write(size, wr_id=number)
    end.read(4, wr_id=3)
    peer.hears("WRITE_ONLY 0", "WRITE_ONLY 1", *train("WRITE", 2, 3), "READ_REQUEST 5")
    peer.ack(3, syndrome=0x05)
    assert completed(end, peer) == [0, 1]
    peer.send(Op.READ_RESPONSE_ONLY, 5, payload=b"data", syndrome=0x62)
    assert completed(end, peer) == [2, 3]
    end.holds((0, b"data"))


@case(cocotb=NARROW)
def an_ack_that_jumps_over_a_read_is_a_retry_from_the_read(rig):
    """WRITE 40, READ 41, WRITE 42, and only ACK 42 arrives."""
    end, peer = rig.raw(psn=40)
    end.write(8, wr_id=40)
    end.read(4, at=100, wr_id=41)
    end.write(8, wr_id=42)
    peer.hears("WRITE_ONLY 40", "READ_REQUEST 41", "WRITE_ONLY 42")
    with counting(rig.a, implied_nak_seq_err=1, retransmitted_pkts=2):
        peer.ack(42)
        peer.hears("READ_REQUEST 41", "WRITE_ONLY 42")
        assert completed(end, peer) == [40]
    respond(peer, 41, b"data")
    peer.ack(42)
    assert [wc.wr_id for wc in end.succeed(2)] == [41, 42]
    end.holds((100, b"data"))


@case
def any_response_that_jumps_over_read_data_is_only_a_retry(rig):
    for name, jump in {
        "an ACK of the READ itself": lambda peer: peer.ack(0),
        "a later READ's data": lambda peer: respond(peer, 1, b"late"),
        "an atomic acknowledgement": lambda peer: peer.atomic_ack(1, 7),
        "a sequence NAK": lambda peer: peer.nak(1, Nak.PSN_SEQUENCE),
        "an RNR NAK": lambda peer: peer.rnr(1, 0),
        "a fatal NAK": lambda peer: peer.nak(1, Nak.REMOTE_ACCESS),
    }.items():
        end, peer = rig.raw()
        end.read(4)
        end.read(4, at=4)
        peer.hears("READ_REQUEST 0", "READ_REQUEST 1")
        with row(name), counting(rig.a, implied_nak_seq_err=1):
            jump(peer)
            peer.hears("READ_REQUEST 0", "READ_REQUEST 1")
            respond(peer, 0, b"data")
            end.succeed()
            end.holds((0, b"data"))


@case(cocotb=NARROW, tick=16)
def a_read_whose_tail_is_lost_again_and_again_asks_only_for_the_rest(rig):
    """Its answers resume with First, with Middle as Linux's do, and with Only."""
    end, peer = rig.raw(psn=10, path_mtu=MTU, timeout=5)
    data = bytes(rig.noise(4 * MTU + 5))
    end.read(len(data), at=3, remote_addr=0xFFFFFE80, rkey=7)
    answers = [[Op.READ_RESPONSE_FIRST, Op.READ_RESPONSE_MIDDLE], [Op.READ_RESPONSE_FIRST]]
    answers += [[Op.READ_RESPONSE_MIDDLE], [Op.READ_RESPONSE_ONLY]]
    done = 0
    with counting(rig.a, local_ack_timeout_err=3):
        for opcodes in answers:
            reth = peer.hears(f"READ_REQUEST {10 + done}")[0].reth
            assert (reth.va, reth.dma_len, reth.rkey) == (0xFFFFFE80 + done * MTU, len(data) - done * MTU, 7)
            for opcode in opcodes:
                peer.send(opcode, 10 + done, payload=data[done * MTU :][:MTU])
                done += 1
        assert end.succeed()[0].byte_len == len(data)
    end.holds((3, data))


@case
def a_gap_in_read_responses_is_one_retry(rig):
    end, peer = rig.raw(path_mtu=MTU)
    data = bytes(rig.noise(6 * MTU))
    end.read(len(data))
    peer.hears("READ_REQUEST 0")
    with counting(rig.a, implied_nak_seq_err=1):
        peer.send(Op.READ_RESPONSE_FIRST, 0, payload=data[:MTU])
        for psn in (2, 3, 4):
            peer.send(Op.READ_RESPONSE_MIDDLE, psn, payload=bytes(MTU))
        assert peer.hears_only("READ_REQUEST 1")[0].reth.dma_len == 5 * MTU
    end.holds((0, data[:MTU]))
    respond(peer, 1, data[MTU:])
    end.succeed()
    end.holds((0, data))


@case(cocotb=NARROW)
def old_unsent_and_reserved_responses_are_dropped(rig):
    end, peer = rig.raw(psn=100)
    end.write(4)
    end.write(4)
    peer.hears("WRITE_ONLY 100", "WRITE_ONLY 101")
    peer.ack(100)
    end.succeed()
    with counting(rig.a, unexpected_response=15, retransmitted_pkts=0):
        for psn in (100, 102, 101 + (1 << 23)):
            peer.ack(psn)
            peer.nak(psn, Nak.REMOTE_ACCESS)
            respond(peer, psn, b"data")
            peer.atomic_ack(psn, 1)
        for syndrome in (0x40, 0x64, 0x7F):
            peer.ack(101, syndrome)
        assert completed(end, peer) == []
    peer.ack(101)
    end.succeed()
    end.untouched()


@case
def responses_do_not_count_in_rtr(rig):
    end, peer = rig.raw(state=QpState.RTR)
    with counting(rig.a, unexpected_response=2):
        peer.nak(0, Nak.REMOTE_ACCESS)
        respond(peer, 0, b"data")
        peer.write(0)
        peer.hears_only("ACK 0")
    end.untouched()


@case
def a_read_response_of_the_wrong_shape_is_a_bad_response(rig):
    with raw_bystander(rig):
        for name, (asked, opcode, size) in {
            "for a WRITE": (None, Op.READ_RESPONSE_ONLY, 8),
            "Only too short": (8, Op.READ_RESPONSE_ONLY, 7),
            "Only too long": (8, Op.READ_RESPONSE_ONLY, 9),
            "data for an empty READ": (0, Op.READ_RESPONSE_ONLY, 1),
            "First at the end": (MTU, Op.READ_RESPONSE_FIRST, MTU),
            "Last before the end": (2 * MTU, Op.READ_RESPONSE_LAST, MTU),
            "First below the MTU": (2 * MTU, Op.READ_RESPONSE_FIRST, MTU - 4),
        }.items():
            end, peer = rig.raw(size=1024, path_mtu=MTU)
            end.write(8) if asked is None else end.read(asked)
            end.read(4)
            peer.recv()
            behind = peer.recv().bth.psn
            with row(name):
                peer.send(opcode, 0, payload=rig.noise(size))
                respond(peer, 0, bytes(asked or 0))
                respond(peer, behind, b"late")
                assert end.statuses(2) == [WcStatus.BAD_RESP_ERR, FLUSHED]
                has_failed(rig, end, Cause.SEND_ERROR)
                end.untouched()


@case(cocotb=NARROW)
def a_fatal_nak_fails_the_request_that_holds_its_psn(rig):
    with raw_bystander(rig):
        for nak, status in (
            (Nak.INVALID_REQUEST, WcStatus.REM_INV_REQ_ERR),
            (Nak.REMOTE_ACCESS, WcStatus.REM_ACCESS_ERR),
            (Nak.REMOTE_OPERATION, WcStatus.REM_OP_ERR),
        ):
            end, peer = rig.raw(size=1024, path_mtu=MTU)
            end.write(1)
            end.send(MTU + 1, send_flags=0)
            end.write(1, send_flags=0)
            peer.hears("WRITE_ONLY 0", *train("SEND", 1, 2), "WRITE_ONLY 3")
            peer.nak(2, nak)
            peer.ack(3)
            assert end.statuses(3) == [WcStatus.SUCCESS, status, FLUSHED]
            has_failed(rig, end, Cause.SEND_ERROR)


@case(cocotb=NARROW)
def a_sequence_nak_resends_from_inside_a_message_once(rig):
    end, peer = rig.raw(path_mtu=MTU)
    end.write(1, wr_id=1)
    end.write(3 * MTU + 1, at=7, wr_id=2)
    peer.hears("WRITE_ONLY 0", *train("WRITE", 1, 4))
    with counting(rig.a, packet_seq_err=2, retransmitted_pkts=3):
        peer.nak(3, Nak.PSN_SEQUENCE)
        again = peer.hears("WRITE_MIDDLE 3", "WRITE_LAST 4")
        assert payloads(again) == bytes(end.data[7 + 2 * MTU : 8 + 3 * MTU])
        peer.nak(3, Nak.PSN_SEQUENCE)
        assert completed(end, peer) == [1]
        peer.nak(4, Nak.PSN_SEQUENCE)
        peer.hears("WRITE_LAST 4")
    peer.ack(4)
    end.succeed()
