"""Gather and scatter lists."""

from dataclasses import replace
from itertools import product

from verbena.models.spec.codes import Access, Cause, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import BOTH, NARROW, TINY, case
from verbena.testbench.hca.cases.refusals import PSN, refuses, victim
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    PAGE,
    READ,
    SEND,
    WIDE,
    WRITE,
    has_failed,
    listing,
    payloads,
    push,
    raw_bystander,
    respond,
    row,
    train,
)

NOWHERE = verbs.SGE((1 << 64) - 1, 0, 0xBAD)
SHAPES = (
    (1, 1, 1, 1),
    (0, 0, 0, 0),
    (0, 0, 0, 5),
    (3, 0, 0, 2),
    (61, 1, 70, 9),
    (MTU, MTU, 0, 1),
    (MTU - 1, 1, 1, MTU - 1),
    (MTU + 250, 2, 3, MTU + 2),
    (7, MTU + 100),
)
"""The lengths of some lists' buffers."""


class Buffers:
    """Parts of an end's region, by default last first. An empty one has a bad address and key."""

    def __init__(self, end, lengths, places=(1531, 1022, 509, 0)):
        self.end, self.parts, self.length = end, list(zip(places, lengths, strict=False)), sum(lengths)
        self.sges = [end.mr.sge(at, length) if length else NOWHERE for at, length in self.parts]

    @property
    def gathered(self):
        return b"".join(bytes(self.end.data[at : at + length]) for at, length in self.parts)

    def scattered(self, data):
        """The changes that `data` makes, for `End.holds`."""
        changes = []
        for at, length in self.parts:
            changes.append((at, data[:length]))
            data = data[length:]
        return changes

    def spoil(self, number):
        self.sges[number] = replace(self.sges[number], lkey=self.end.mr.lkey ^ 1 << 31)


def packets_in(length):
    return -(-length // MTU) or 1


def send(peer, psn, data):
    """Sends a whole SEND, and returns the PSN after it."""
    for number, due in enumerate(gists := train("SEND", psn, packets_in(len(data)))):
        peer.send(Op[due.split()[0]], psn + number, payload=data[number * MTU :][:MTU])
    return psn + len(gists)


@case(cocotb=NARROW, bus={"stall": 0.6})
def a_list_is_gathered_into_frames_without_gaps(rig):
    """Every engine's MAC fails the run at a gap."""
    end, peer = rig.raw(path_mtu=MTU, **WIDE)
    lists, psn = [Buffers(end, shape) for shape in SHAPES], 0
    end.qp.post_send([end.listed(SEND, buffers.sges) for buffers in lists])
    for buffers in lists:
        with row(buffers.parts):
            packets = peer.hears(*train("SEND", psn, packets_in(buffers.length)))
            assert payloads(packets) == buffers.gathered
        psn += len(packets)
    peer.ack(psn - 1)
    assert [wc.byte_len for wc in end.succeed(len(lists))] == list(map(sum, SHAPES))


@case
def a_send_is_scattered_over_as_much_of_its_receive_as_it_needs(rig):
    end, peer = rig.raw(path_mtu=MTU)
    psn = 0
    for shape, short in product(SHAPES, (0, 2)):
        buffers = Buffers(end, shape)
        data = bytes(rig.noise(max(buffers.length - short, 0)))
        end.qp.post_recv(verbs.RecvWR(buffers.sges))
        with row(f"{len(data)} bytes into {shape}"):
            psn = send(peer, psn, data)
            assert end.succeed()[0].byte_len == len(data)
            end.holds(*buffers.scattered(data))


@case
def read_data_is_scattered_over_a_list(rig):
    end, peer = rig.raw(path_mtu=MTU, **WIDE)
    psn = 0
    for shape in SHAPES:
        buffers = Buffers(end, shape)
        data = bytes(rig.noise(buffers.length))
        end.qp.post_send(end.listed(READ, buffers.sges))
        with row(shape):
            assert peer.hears(f"READ_REQUEST {psn}")[0].reth.dma_len == len(data)
            respond(peer, psn, data)
            assert end.succeed()[0].byte_len == len(data)
            end.holds(*buffers.scattered(data))
        psn += packets_in(len(data))


@case
def buffers_join_at_every_byte_of_a_beat(rig):
    """Each of a list's three joins takes every place in the frame's beat, and each buffer every alignment."""
    beat = rig.params.beat_bytes
    lanes = list(product(range(beat), range(8 if beat == 8 else 1)))
    pitch = 4 * beat
    a, b = rig.pair(size=8 * pitch * len(lanes), depth=2 * len(lanes), **WIDE)
    for end in (a, b):
        end.mr = verbs.MR(end.pd, end.data, addr=PAGE)
    wrs, sent, read = [], [], []
    for number, (lane, step) in enumerate(lanes):
        lengths = [lane + 1, 2 * (lane + step) % beat + 1, 2 * lane % beat + 2, (lane + step) % beat + 1]
        start = 8 * pitch * number
        places = [start + pitch * part + (lane * (2 * part + 3) + step) % beat for part in range(8)]
        source, sink = Buffers(a, lengths, places), Buffers(b, lengths[::-1], places)
        landing, there = Buffers(a, lengths, places[4:]), places[4]
        b.qp.post_recv(verbs.RecvWR(sink.sges))
        wrs += [a.listed(SEND, source.sges), a.listed(READ, landing.sges, there)]
        sent += sink.scattered(source.gathered)
        read += landing.scattered(b.data[there:])
    a.qp.post_send(wrs)
    a.succeed(len(wrs))
    a.holds(*read)
    b.holds(*sent)


@case(presets=BOTH + TINY)
def each_buffer_has_its_own_region_and_pages(rig):
    """One packet spans four regions and eight pages."""
    a, b = rig.pair(size=PAGE, path_mtu=4096, **WIDE)
    sizes = (1000, 1031, 2, 2063)
    near, far = (
        [
            verbs.MR(end.pd, rig.noise(size), addr=(part + 1 << 40) - size // 2)
            for part, size in enumerate(sizes)
        ]
        for end in (a, b)
    )
    data = b"".join(bytes(region.array) for region in near)
    b.qp.post_recv(verbs.RecvWR([region.sge() for region in far[::-1]]))
    a.qp.post_send(a.listed(SEND, [region.sge() for region in near]))
    a.succeed()
    assert b"".join(bytes(region.array) for region in far[::-1]) == data
    a.qp.post_send(a.listed(READ, [region.sge() for region in near]))
    a.succeed()
    assert b"".join(bytes(region.array) for region in near) == bytes(b.data)


@case
def a_retry_resumes_anywhere_in_a_list(rig):
    end, peer = rig.raw(path_mtu=MTU, **WIDE)
    buffers = Buffers(end, (MTU + 200, 56, MTU + 3, 2 * MTU - 4))
    end.qp.post_send(end.listed(WRITE, buffers.sges))
    for psn in range(5):
        assert payloads(peer.hears(*train("WRITE", 0, 5)[psn:])) == buffers.gathered[psn * MTU :]
        peer.nak(psn + 1, Nak.PSN_SEQUENCE) if psn < 4 else peer.ack(psn)
    end.succeed()


@case
def a_read_resumes_anywhere_in_a_list(rig):
    end, peer = rig.raw(path_mtu=MTU, **WIDE)
    buffers = Buffers(end, (MTU + 200, 56, MTU + 3, 2 * MTU - 4))
    data = bytes(rig.noise(buffers.length))
    end.qp.post_send(end.listed(READ, buffers.sges, remote_addr=5))
    for psn in range(5):
        reth = peer.hears(f"READ_REQUEST {psn}")[0].reth
        assert (reth.va, reth.dma_len) == (5 + psn * MTU, len(data) - psn * MTU)
        if psn < 4:
            peer.send(Op.READ_RESPONSE_FIRST, psn, payload=data[psn * MTU :][:MTU])
            peer.nak(psn + 1, Nak.PSN_SEQUENCE)
    respond(peer, 4, data[4 * MTU :])
    end.succeed()
    end.holds(*buffers.scattered(data))


@case
def a_packet_that_overruns_a_receives_list_places_nothing(rig):
    """That comes before a bad key."""
    with raw_bystander(rig):
        end, peer = victim(rig)
        buffers, data = Buffers(end, (MTU + 1, 2, 0, 4)), bytes(rig.noise(MTU + 8))
        buffers.spoil(3)
        end.qp.post_recv(verbs.RecvWR(buffers.sges))
        peer.send(Op.SEND_FIRST, PSN, payload=data[:MTU])
        last = peer.packet(Op.SEND_LAST, PSN + 1, payload=data[MTU:])
        refuses(rig, peer, Nak.INVALID_REQUEST, last, WcStatus.LOC_LEN_ERR, buffers.scattered(data[:MTU]))


@case
def a_receives_buffers_before_a_bad_one_are_filled_and_those_after_it_are_not(rig):
    with raw_bystander(rig):
        for bad in range(4):
            end, peer = victim(rig)
            buffers, data = Buffers(end, (9, 9, 9, 9)), bytes(rig.noise(36))
            buffers.spoil(bad)
            end.qp.post_recv(verbs.RecvWR(buffers.sges))
            packet, placed = peer.packet(Op.SEND_ONLY, PSN, payload=data), buffers.scattered(data[: 9 * bad])
            with row(f"buffer {bad}"):
                refuses(rig, peer, Nak.REMOTE_OPERATION, packet, WcStatus.LOC_PROT_ERR, placed)


@case
def a_list_is_checked_only_where_it_is_used_and_may_hold_more_than_4_gib(rig):
    end, peer = victim(rig, **WIDE)
    last = len(end.data) - 4
    sges = [end.mr.sge(0, 2), verbs.SGE(end.mr.addr + last, 0xFFFFFFFF, end.mr.lkey), verbs.SGE(0, 1, 0xBAD)]
    end.qp.post_recv(verbs.RecvWR(sges))
    send(peer, PSN, b"itfits")
    end.succeed()
    end.holds((0, b"it"), (last, b"fits"))
    push(end, listing(sges), opcode=SEND, listed=1, length=6)
    assert peer.hears(f"SEND_ONLY {PSN}")[0].payload == b"itfits"


@case
def a_gather_list_is_sent_up_to_the_packet_with_its_fault(rig):
    with raw_bystander(rig):
        for bad, excess, sent, status in (
            (0, 0, 0, WcStatus.LOC_PROT_ERR),
            (1, 0, 1, WcStatus.LOC_PROT_ERR),
            (2, 0, 1, WcStatus.LOC_PROT_ERR),
            (3, 0, 2, WcStatus.LOC_PROT_ERR),
            (3, 1, 2, WcStatus.LOC_LEN_ERR),
        ):
            end, peer = victim(rig, **WIDE)
            buffers = Buffers(end, (MTU + 5, 1, MTU, 9))
            buffers.spoil(bad)
            end.write(0)
            push(end, listing(buffers.sges), opcode=SEND, listed=1, length=buffers.length + excess)
            end.write(0)
            with row(f"buffer {bad}, {excess} bytes too many"):
                packets = peer.hears_only(f"WRITE_ONLY {PSN}", *train("SEND", PSN + 1, 3)[:sent])
                assert payloads(packets) == buffers.gathered[: sent * MTU]
                assert not end.cq.pending
                peer.ack(PSN)
                assert end.statuses(3) == [WcStatus.SUCCESS, status, FLUSHED]
                has_failed(rig, end, Cause.SEND_ERROR)


@case
def a_reads_list_is_checked_as_its_data_arrives(rig):
    with raw_bystander(rig):
        for bad, excess, placed, status in (
            (0, 0, 0, WcStatus.LOC_PROT_ERR),
            (2, 0, MTU + 6, WcStatus.LOC_PROT_ERR),
            (3, 1, 2 * MTU, WcStatus.LOC_LEN_ERR),
        ):
            end, peer = victim(rig, **WIDE)
            buffers = Buffers(end, (MTU + 5, 1, MTU, 9))
            buffers.sges[bad] = verbs.MR(end.pd, end.data, Access(0)).sge(*buffers.parts[bad])
            data = bytes(rig.noise(buffers.length + excess))
            push(end, listing(buffers.sges), opcode=READ, listed=1, length=len(data))
            end.read(4, at=400)
            with row(f"buffer {bad}, {excess} bytes too many"):
                peer.hears(f"READ_REQUEST {PSN}", f"READ_REQUEST {PSN + 3}")
                respond(peer, PSN, data)
                respond(peer, PSN + 3, b"late")
                assert end.statuses(2) == [status, FLUSHED]
                has_failed(rig, end, Cause.SEND_ERROR)
                end.holds(*buffers.scattered(data[:placed]))
