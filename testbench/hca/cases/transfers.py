"""Whole messages between two HCAs: sizes, alignments, PSN wrap and loss."""

from itertools import count as numbers
from itertools import product

from verbena.models.spec.opcodes import MTU_BYTES
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import MTU, PAGE, READ, SEND, WRITE, count, row
from verbena.testbench.hca.rig import PSNS


def transfer(a, b, messages):
    """Posts (opcode, size, offset at a, offset at b) back to back, and checks every byte of both regions."""
    sends = [(size, to) for opcode, size, _, to in messages if opcode is SEND]
    for size, to in sends:
        b.receive(size, to)
    a.qp.post_send([a.wr(*message) for message in messages])
    assert [wc.byte_len for wc in a.succeed(len(messages))] == [size for _, size, _, _ in messages]
    assert [wc.byte_len for wc in b.succeed(len(sends))] == [size for size, _ in sends]
    a.holds(*((at, b.data[to : to + size]) for opcode, size, at, to in messages if opcode is READ))
    b.holds(*((to, a.data[at : at + size]) for opcode, size, at, to in messages if opcode is not READ))


def spaced(shapes):
    """Gives each (opcode, size) a place of its own, with guard bytes."""
    messages, at = [], 1
    for opcode, size in shapes:
        messages.append((opcode, size, at, at + 2))
        at += size + 5
    return messages


def edges(mtu):
    return list(product((WRITE, READ, SEND), (0, mtu - 1, mtu, mtu + 1, 2 * mtu)))


@case
def every_mtu_cuts_messages_at_the_right_places(rig):
    for mtu in MTU_BYTES.values():
        a, b = rig.pair(size=16 * mtu, path_mtu=mtu)
        tap = rig.wire.tap()
        with row(f"MTU {mtu}"):
            transfer(a, b, spaced(edges(mtu)))
            sizes = sorted(len(packet.payload) for packet in tap.packets if packet.payload)
            assert sizes == [1] * 3 + [mtu - 1] * 3 + [mtu] * 12
        tap.close()


@case(cocotb=NARROW, sides="ab", tick=32, bus={"stall": 0.4})
def sizes_around_the_mtu_survive_stalls_and_loss(rig):
    a, b = rig.pair(path_mtu=MTU, timeout=4)
    losses = [rig.wire.drop(sender=node, skip=skip) for node in (rig.a, rig.b) for skip in (3, 9)]
    transfer(a, b, spaced(rig.random.sample(edges(MTU), 15)))
    assert all(loss.hits for loss in losses)


@case
def every_pair_of_byte_alignments_is_kept(rig):
    """The source's alignment meets only the frame's, and so does the sink's. So in a wide beat it is enough
    to cross each with every remainder of the length modulo 8, where a narrow one has every pair."""
    beat = rig.params.beat_bytes
    pitch = 4 * beat
    a, b = rig.pair(size=16 * beat * pitch, depth=8 * beat, max_rd_atomic=64, max_dest_rd_atomic=64)
    for end in (a, b):
        end.mr = verbs.MR(end.pd, end.data, addr=PAGE)
    places = numbers(0, pitch)
    for opcode in (WRITE, READ):
        messages = []
        for (lane, step), place in zip(product(range(beat), range(8)), places, strict=False):
            size = 8 * rig.random.randrange(beat // 4) + (lane + 3 * step) % 8 + 1
            messages.append((opcode, size, place + lane, place + (lane + 9 * step) % beat))
        transfer(a, b, messages)


@case(cocotb=NARROW, sides="ab", tick=32)
def psns_wrap_unnoticed_inside_a_write_and_inside_a_read(rig):
    """The packet with PSN 0 is then lost as well, so that the retry's arithmetic wraps too."""
    for opcode, lossy in product((WRITE, READ), (False, True)):
        a, b = rig.pair(size=2000, psn=PSNS - 2, path_mtu=MTU, timeout=0)
        loss = rig.wire.drop(lambda packet: packet.bth.psn == 0, count=int(lossy))
        transfer(a, b, spaced([(opcode, 4 * MTU + 1), (WRITE, 1)]))
        assert loss.hits == lossy
    assert count(rig.a, "packet_seq_err") == count(rig.a, "implied_nak_seq_err") == 1


@case(presets=["roce100"], watched=False)
def losing_one_packet_in_256_does_not_stop_4_mb_messages(rig):
    """Going back to the start of the message would never get past the first loss."""
    size = 4 << 20
    for opcode in (WRITE, READ):
        a, b = rig.pair(size=size, path_mtu=4096, timeout=4)
        seen = numbers(1)
        loss = rig.wire.drop(lambda packet, seen=seen: packet.payload and next(seen) % 256 == 0, count=None)
        transfer(a, b, [(opcode, size, 0, 0)])
        loss.remove()
        assert loss.hits >= 4
        assert next(seen) < 1.5 * size / 4096


@case(presets=NARROW)
def a_lost_ack_or_last_packet_is_made_good_by_the_timeout(rig):
    a, b = rig.pair(timeout=2)
    for at, (opcode, sender) in enumerate(product((WRITE, SEND, READ), (rig.a, rig.b))):
        rig.wire.drop(sender=sender)
        transfer(a, b, [(opcode, 9, 10 * at, 10 * at)])
    assert count(rig.a, "local_ack_timeout_err") == 6
    assert rig.b.counters("rx_send_requests", "duplicate_request") == {
        "rx_send_requests": 2,
        "duplicate_request": 3,
    }
