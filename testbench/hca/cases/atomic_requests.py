"""Atomics at the requester and the completer, and between two HCAs."""

from verbena.models.spec.codes import Cause, WcOpcode, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import BOTH, NARROW, TINY, case
from verbena.testbench.hca.cases.responses import completed
from verbena.testbench.hca.cases.support import (
    ADD,
    FLUSHED,
    PAGE,
    READ,
    WRITE,
    count,
    counting,
    has_failed,
    raw_bystander,
    respond,
    row,
    word,
)
from verbena.testbench.hca.rig import PSNS

ADDRESS, KEY, COMPARE, OPERAND = 0x01020304_05060708, 0x11121314, 0x21222324_25262728, 0xF1F2F3F4_F5F6F7F8
THERE = {"remote_addr": ADDRESS, "rkey": KEY}


@case(cocotb=NARROW)
def an_atomic_carries_its_operands_and_stores_its_result_little_endian(rig):
    """The syndrome is not examined, and a second acknowledgement is not stored."""
    end, peer = rig.raw()
    end.compare_swap(COMPARE, OPERAND, at=3, **THERE)
    end.fetch_add(OPERAND, at=21, **THERE)
    swap, add = peer.hears_only("COMPARE_SWAP 0", "FETCH_ADD 1")
    assert bytes(swap.atomic_eth).hex() == f"{ADDRESS:016x}{KEY:x}{OPERAND:x}{COMPARE:x}"
    assert bytes(add.atomic_eth).hex() == f"{ADDRESS:016x}{KEY:x}{OPERAND:x}{0:016x}"
    assert swap.payload == add.payload == b""
    with counting(rig.a, unexpected_response=1):
        peer.atomic_ack(0, int.from_bytes(b"87654321"))
        peer.atomic_ack(0, 0)
        peer.atomic_ack(1, int.from_bytes(b"hgfedcba"), syndrome=0x62)
        done = [(wc.opcode, wc.byte_len) for wc in end.succeed(2)]
    assert done == [(WcOpcode.COMP_SWAP, 8), (WcOpcode.FETCH_ADD, 8)]
    end.holds((3, b"12345678"), (21, b"abcdefgh"))


@case
def an_atomic_result_may_be_unaligned_and_cross_a_beat_or_a_page(rig):
    end, peer = rig.raw(size=10 * PAGE, max_rd_atomic=64)
    end.mr = verbs.MR(end.pd, end.data, addr=PAGE)
    places = [(skew + 1) * PAGE - before - skew for skew in range(9) for before in (0, 64)]
    values = [rig.random.getrandbits(64) for _ in places]
    end.qp.post_send([end.wr(ADD, 8, at) for at in places])
    peer.hears(*(f"FETCH_ADD {psn}" for psn in range(len(places))))
    for psn, value in enumerate(values):
        peer.atomic_ack(psn, value)
    end.succeed(len(places))
    end.holds(*zip(places, map(word, values), strict=True))


@case
def atomics_share_max_rd_atomic_with_reads(rig):
    end, peer = rig.raw(max_rd_atomic=2)
    end.qp.post_send([end.wr(opcode, 8) for opcode in (READ, ADD, WRITE, ADD, READ, WRITE)])
    peer.hears_only("READ_REQUEST 0", "FETCH_ADD 1", "WRITE_ONLY 2")
    respond(peer, 0, bytes(8))
    peer.hears_only("FETCH_ADD 3")
    peer.atomic_ack(1, 0)
    peer.hears_only("READ_REQUEST 4", "WRITE_ONLY 5")
    end.succeed(2)


@case
def a_response_that_jumps_over_an_atomic_has_it_sent_again_unchanged(rig):
    for name, jump in {
        "an ACK of the atomic itself": lambda peer: peer.ack(1),
        "a later atomic's result": lambda peer: peer.atomic_ack(2, 7),
        "a fatal NAK": lambda peer: peer.nak(2, Nak.REMOTE_ACCESS),
    }.items():
        end, peer = rig.raw()
        end.write(0, wr_id=0)
        end.compare_swap(COMPARE, OPERAND, wr_id=1, **THERE)
        end.fetch_add(1, at=8, wr_id=2)
        _, *atomics = peer.hears("WRITE_ONLY 0", "COMPARE_SWAP 1", "FETCH_ADD 2")
        with row(name), counting(rig.a, implied_nak_seq_err=1, retransmitted_pkts=2):
            jump(peer)
            assert peer.hears("COMPARE_SWAP 1", "FETCH_ADD 2") == atomics
            assert completed(end, peer) == [0]
            end.untouched()
            peer.atomic_ack(1, 11)
            peer.atomic_ack(2, 22)
            end.succeed(2)
            end.holds((0, word(11) + word(22)))


@case
def only_a_bare_atomic_acknowledgement_answers_an_atomic_and_it_answers_nothing_else(rig):
    with raw_bystander(rig):
        for name, (asked, opcode, size) in {
            "for a WRITE": (WRITE, Op.ATOMIC_ACKNOWLEDGE, 0),
            "for a READ of 8 bytes": (READ, Op.ATOMIC_ACKNOWLEDGE, 0),
            "with a payload": (ADD, Op.ATOMIC_ACKNOWLEDGE, 8),
            "READ data in its place": (ADD, Op.READ_RESPONSE_ONLY, 8),
        }.items():
            end, peer = rig.raw(size=64)
            end.qp.post_send([end.wr(WRITE, 0), end.wr(asked, 8), end.wr(ADD, 8)])
            assert [peer.recv().bth.psn for _ in range(3)] == [0, 1, 2]
            with row(name):
                peer.send(opcode, 1, payload=rig.noise(size))
                peer.atomic_ack(2, 7)
                assert end.statuses(3) == [WcStatus.SUCCESS, WcStatus.BAD_RESP_ERR, FLUSHED]
                has_failed(rig, end, Cause.SEND_ERROR)
                end.untouched()


@case
def an_atomics_buffer_is_checked_again_when_its_result_arrives(rig):
    end, peer = rig.raw()
    end.fetch_add(1)
    peer.hears("FETCH_ADD 0")
    end.mr.close()
    peer.atomic_ack(0, 7)
    assert end.statuses() == [WcStatus.LOC_PROT_ERR]
    end.untouched()


@case
def a_refused_atomic_completes_with_the_reason(rig):
    for skew, wrong_bits, status in ((4, 0, WcStatus.REM_INV_REQ_ERR), (0, 1 << 31, WcStatus.REM_ACCESS_ERR)):
        a, b = rig.pair()
        a.fetch_add(1, to=b.word() + skew, rkey=b.mr.rkey ^ wrong_bits)
        a.fetch_add(1, to=b.word())
        assert a.statuses(2) == [status, FLUSHED]
        a.untouched()
        b.untouched()


@case(presets=BOTH + TINY)
def each_add_happens_once_on_a_wire_that_loses_and_duplicates(rig):
    adds = 100
    a, b = rig.pair(depth=128, psn=PSNS - 50, timeout=3, max_rd_atomic=64, max_dest_rd_atomic=64)
    for sender, skip in ((rig.a, 70), (rig.b, 0), (rig.b, 48), (rig.b, 40)):
        rig.wire.drop(sender=sender, skip=skip)
    rig.wire.duplicate(sender=rig.a, skip=20, count=2)
    to = b.word()
    old = b.value(to)
    a.qp.post_send([a.wr(ADD, 8, 8 * n, to, compare_add=1, wr_id=n) for n in range(adds)])
    assert [wc.wr_id for wc in a.succeed(adds)] == list(range(adds))
    a.holds((0, b"".join(word(old + n) for n in range(adds))))
    b.holds((to, word(old + adds)))
    assert count(rig.b, "rx_atomic_requests") == adds
    assert count(rig.b, "duplicate_request") > 2
