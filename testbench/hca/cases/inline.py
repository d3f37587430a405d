"""Payloads that travel in the WQE."""

from verbena.models.spec import rings
from verbena.models.spec.codes import WrOpcode
from verbena.models.spec.opcodes import Nak
from verbena.sim import verbs
from verbena.testbench.hca.case import case
from verbena.testbench.hca.cases.support import READ, SEND, WIDE, WRITE, push

INLINE = {"send_flags": verbs.SendFlags.INLINE | verbs.SendFlags.SIGNALED}
LENGTHS = range(rings.MAX_INLINE_BYTES + 1)


@case(cocotb=["roce100"])
def inline_data_of_every_length_is_sent_and_nothing_that_lies_behind_it(rig):
    """The WQE's own address and key name no buffer."""
    end, peer = rig.raw(depth=128, **WIDE)
    kinds = [(SEND, "SEND_ONLY"), (WRITE, "WRITE_ONLY"), (WrOpcode.RDMA_WRITE_WITH_IMM, "WRITE_ONLY_IMM")]
    extensions = [bytes(rig.noise(rings.SLOT_BYTES)) for _ in LENGTHS]
    for length in LENGTHS:
        push(
            end,
            extensions[length],
            opcode=kinds[length % 3][0],
            inline=1,
            length=length,
            address=1,
            lkey=0xBAD,
        )
    for length in LENGTHS:
        (packet,) = peer.hears(f"{kinds[length % 3][1]} {length}")
        assert (packet.payload, packet.padding) == (extensions[length][:length], bytes(-length % 4))
        assert "reth" not in packet or packet.reth.dma_len == length
    peer.ack(LENGTHS[-1])
    assert [wc.byte_len for wc in end.succeed(len(LENGTHS))] == list(LENGTHS)


@case
def inline_data_is_copied_when_posted_and_sent_again_from_the_ring(rig):
    end, peer = rig.raw(**WIDE)
    data = bytes(end.data[3:40])
    end.send(37, at=3, imm_data=9, **INLINE)
    end.qp.post_send(end.listed(WrOpcode.SEND_WITH_INV, [b"two ", b"parts"], invalidate_rkey=7, **INLINE))
    end.data[:] = 0
    end.mr.close()
    for _ in range(2):
        first, second = peer.hears("SEND_ONLY_IMM 0", "SEND_ONLY_INVALIDATE 1")
        assert (first.payload, first.immdt.imm, second.payload, second.ieth.rkey) == (
            data,
            9,
            b"two parts",
            7,
        )
        peer.nak(0, Nak.PSN_SEQUENCE)
    peer.ack(1)
    end.succeed(2)


@case
def inline_listed_and_plain_wqes_share_a_wide_ring_as_it_wraps(rig):
    a, b = rig.pair(size=len(LENGTHS) * 400, depth=16, **WIDE)
    rig.wire.drop(sender=rig.a, skip=100)
    for lengths in (LENGTHS[first : first + 4] for first in LENGTHS[::4]):
        wrs, written, read = [], [], []
        for length in lengths:
            data, at = bytes(rig.noise(length)), 400 * length
            halves = [a.mr.sge(at + 50, length // 2), a.mr.sge(at, 7)]
            wrs += [a.listed(WRITE, [data], at, **INLINE), a.listed(WRITE, halves, at + 100)]
            wrs += [a.wr(READ, length, at + 300, at + 300), a.wr(WRITE, length, at, at + 200)]
            written += [(at, data), (at + 200, a.data[at : at + length])]
            written += [(at + 100, bytes(a.data[at + 50 :][: length // 2]) + bytes(a.data[at : at + 7]))]
            read += [(at + 300, b.data[at + 300 :][:length])]
        a.qp.post_send(wrs)
        a.succeed(len(wrs))
        a.holds(*read)
        b.holds(*written)
