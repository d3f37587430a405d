"""Frames that end at every place in a beat and a block, and those that are too short or too long."""

from verbena.models.spec.port import BLOCK_BYTES
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.cases.rewriting import (
    BOTH,
    as_scapy_sends,
    routed_to_b,
    through_a_deep_queue,
)
from verbena.testbench.switch.ethernet.frames import LARGEST, SMALLEST, padded

EDGES = [edge + step for edge in (256, 1024, 2048, 4096, LARGEST - 1) for step in (-1, 0, 1)]


@case(wide=True)
def frames_of_every_length_are_bridged(rig):
    a, b = rig.plug_in(2)
    sizes = [*range(SMALLEST, 3 * BLOCK_BYTES + 2), *EDGES]
    sent = a.send(*(a.frame(b, size, pcp=rig.random.choice((None, 5))) for size in sizes))
    rig.settle()
    assert b.take() == padded(sent)


@case(wide=True)
def packets_of_every_length_are_routed_and_marked(rig):
    a, b = routed_to_b(rig)
    sent = [
        a.frame(to, size, pcp=pcp, ecn=1)
        for to, whole in zip(BOTH, (34, 54), strict=True)
        for pcp, tag in ((None, 0), (5, 4))
        for size in (*range(whole + tag, 74), 127, 128, 129)
    ]
    wanted = [as_scapy_sends(frame, by=b, marked=True) for frame in sent]
    assert through_a_deep_queue(rig, a, b, sent) == padded(wanted)


@case(wide=True)
def runts_giants_and_bad_frames_leave_no_trace(rig):
    a, b = rig.plug_in(2)
    giants = [LARGEST + 1, LARGEST + BLOCK_BYTES, 8192 + 100, 9018, 16384 + 100]
    wrong = [(size, False) for size in (*range(1, SMALLEST), *giants)]
    wrong += [(size, True) for size in (1, SMALLEST, 63, 64, 65, LARGEST, LARGEST + 1)]
    good = []
    for size, bad in wrong:
        a.send(a.frame(b, size), bad=bad)
        good += a.stream(b, 1, rig.random.randint(60, 200))
    rig.settle()
    assert b.take() == good
    assert a.drops() == {"errors": len(wrong)}


@case(wide=True)
def a_frame_takes_a_block_for_every_64_bytes_or_part(rig):
    a, b = rig.plug_in(2)
    b.stop(1)
    sent, total = [], 0
    for size, blocks in ((20, 1), (63, 1), (64, 1), (65, 2), (68, 2), (128, 2), (129, 3), (LARGEST, 66)):
        sent += a.stream(b, 1, size, lane=1)
        total += blocks
        rig.settle()
        assert (a.port.held(1), b.port.queued(1), a.port.held(0), b.port.queued(0)) == (total, total, 0, 0)
    b.go()
    assert b.take() == padded(sent)
