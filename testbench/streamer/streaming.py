"""Frames, the buffer and the ring."""

from itertools import pairwise

from verbena.models.spec.opcodes import AethKind, Operation
from verbena.models.spec.streamer import BLOCK_LOG, IMMEDIATE
from verbena.models.wire import Link, pause_frame
from verbena.sim.dcb import Dcqcn, set_dcqcn
from verbena.sim.wires.frames import packet_in
from verbena.testbench.streamer.rig import case

MESSAGE = 256


def edges(rig):
    beat = rig.streamer.params.beat_bytes
    return [0, 1, beat - 1, beat, beat + 1, 63, 64, 65, MESSAGE - 1, MESSAGE, MESSAGE + 1, 3 * MESSAGE, 1001]


@case(cocotb=True)
def writes(rig):
    """Each message lands at the ring's next block, and says which frame it is of."""
    rig.serve(ring_bytes=1024, message_bytes=MESSAGE)
    rig.take(rig.offer(*edges(rig)))
    rig.counts(delivered=len(rig.frames))
    due, place = [], 0
    for number, frame in enumerate(rig.frames):
        for start in range(0, len(frame) or 1, MESSAGE):
            piece = frame[start : start + MESSAGE]
            due.append((place % 1024, piece, {"number": number, "last": start + MESSAGE >= len(frame)}))
            place += -(-len(piece) >> BLOCK_LOG) << BLOCK_LOG
    packets = rig.data_packets()
    assert {each.bth.opcode for each in packets} == {Operation.WRITE_ONLY_IMM}
    ring = packets[0].reth.va
    assert [(each.reth.va - ring, each.payload, IMMEDIATE.decode(each.immdt.imm)) for each in packets] == due


@case(cocotb=True)
def sends(rig):
    """The same as SENDs, and an empty last beat ends a frame like any other."""
    rig.serve(ring_bytes=1024, message_bytes=MESSAGE, sends=True)
    rig.take(rig.offer(*edges(rig), null_end=True))
    assert {each.bth.opcode for each in rig.data_packets()} == {Operation.SEND_ONLY_IMM}
    rig.counts(delivered=len(rig.frames))


@case()
def every_length(rig):
    rig.serve(ring_bytes=4096, message_bytes=MESSAGE)
    for null_end in (False, True):
        rig.take(rig.offer(*range(2 * MESSAGE + 2), null_end=null_end))


@case()
def the_longest_messages(rig):
    """Half the buffer each, so some wrap in it. The MTU is the least."""
    half = rig.buffer_bytes // 2
    rig.serve(message_bytes=half, mtu=256)
    rig.take(rig.offer(100, half, half + 1, 2 * half, half - 1))
    assert max(len(each.payload) for each in rig.data_packets()) == 256


@case()
def indices_wrap(rig):
    """More messages than a ring's index counts, and than the CQ holds."""
    rig.serve()
    rig.tap.close()
    for _ in range(66):
        rig.take(rig.offer(*[1] * 1000))
    rig.counts(delivered=66_000)


@case(cocotb=True)
def the_ring_is_never_overrun(rig):
    rig.serve(ring_bytes=1024, message_bytes=MESSAGE)
    numbers = rig.offer(*[100] * 12)
    for taken in (0, 1, 2):
        rig.testbed.run(7000)
        assert len(rig.data_packets()) == 1024 // 128 + taken
        rig.take(numbers[taken : taken + 1])
    rig.take(numbers[3:])


@case()
def asking_for_room_holds_up_no_message(rig):
    """A second READ would wait for the first, and all that follows with it."""
    rig.serve(ring_bytes=1 << 14, message_bytes=1 << 13, delay_ns=8000)
    rig.offer(1 << 13)
    for _ in range(40):
        rig.testbed.run(2000)
        rig.offer(8)
    packets = ((frame.time_ns, packet_in(frame, Link.ETHERNET)) for frame in rig.tap.frames)
    sent = [(ns, packet.bth.opcode) for ns, packet in packets if packet]
    assert sum(opcode == Operation.READ_REQUEST for _, opcode in sent) >= 3
    times = [ns for ns, opcode in sent if opcode == Operation.WRITE_ONLY_IMM]
    assert max(later - earlier for earlier, later in pairwise(times)) < 4000


@case()
def a_slow_server_holds_the_source_back(rig):
    """First the bytes run out, and then the messages."""
    rig.serve(ring_bytes=8192)
    for size, held in ((4096, rig.buffer_bytes // 4096), (8, rig.streamer.params.messages)):
        numbers = rig.offer(*[size] * (2 * held + 200))
        rig.pass_time(wire_bytes=4 * rig.buffer_bytes)
        counts = rig.streamer.counters()
        assert held - 4 <= counts["frames"] - counts["delivered"] <= held
        rig.take(numbers)
    rig.counts(delivered=len(rig.frames))


@case(push_back=False)
def without_room_frames_are_dropped_whole_and_counted(rig):
    """Some have sent messages by then, which the server must be able to tell."""
    rig.serve(ring_bytes=1 << 16, message_bytes=1024)
    received = []
    for _ in range(4):
        rig.offer(*(rig.random.randrange(1, 9000) for _ in range(rig.buffer_bytes // 1500)))
        rig.testbed.run_until(lambda: not rig.streamer.backlog, timeout_ns=1e6)
        rig.testbed.run(100)
        while len(received) + rig.streamer.counters()["dropped"] < len(rig.frames):
            received.append(rig.server.recv())
    numbers = [each.number for each in received]
    assert numbers == sorted(set(numbers))
    assert all(rig.frames[number] == data for number, data in received)
    begun = {IMMEDIATE.decode(each.immdt.imm)["number"] for each in rig.data_packets()}
    assert begun - set(numbers), "no frame was dropped part way"
    rig.counts(delivered=len(received), dropped=len(rig.frames) - len(received))


@case(push_back=False)
def under_overload_the_link_still_carries_whole_frames(rig):
    """The source is four times as fast, and each frame has four messages."""
    size = rig.buffer_bytes // 8
    rig.serve(gbps=rig.testbed.params.link_gbps / 4, ring_bytes=1 << 24, message_bytes=size // 4)
    rig.offer(*[size] * 120)
    rig.settle()
    delivered = rig.streamer.counters()["delivered"]
    assert 20 < delivered < 60
    assert delivered * size > 0.8 * sum(len(each.payload) for each in rig.data_packets())


@case(cocotb=True)
def a_lost_packet_is_sent_again(rig):
    rig.serve(mtu=256)
    rule = rig.wire.drop(lambda packet: packet.bth.opcode == Operation.WRITE_MIDDLE, skip=1)
    rig.take(rig.offer(1500, 3, 700))
    assert rule.hits == 1


@case()
def loss_both_ways(rig):
    rig.serve(ring_bytes=1 << 15, mtu=1024, timeout=2)
    rig.wire.loss = 0.03
    rig.take(rig.offer(*(int(2 ** rig.random.uniform(0, 16)) for _ in range(150))))
    rig.counts(delivered=150)
    assert rig.wire.lost > 20


@case()
def a_server_without_receives_is_waited_for(rig):
    rig.serve()
    answers = rig.wire.tap(sender=rig.node)
    numbers = rig.offer(*[1] * 1100)
    rig.testbed.run(400_000)
    assert sum(each.aeth.syndrome >> 5 == AethKind.RNR for each in answers.packets) > 8
    rig.take(numbers)


@case(cocotb=True)
def pauses_are_obeyed(rig):
    """Only those of the priorities that the server has named."""
    rig.serve(traffic_class=3 << 5, lossless=1 << 3)
    for priority, obeyed in ((2, False), (3, True)):
        rig.node.netdev.send(pause_frame(2, {priority: 0xFFFF}))
        rig.testbed.run(1000)
        sent, numbers = len(rig.data_packets()), rig.offer(100)
        rig.testbed.run(3000)
        assert (len(rig.data_packets()) == sent) == obeyed
        rig.node.netdev.send(pause_frame(2, {priority: 0}))
        rig.take(numbers)
    assert {each.ipv4.dscp for each in rig.data_packets()} == {24}


@case()
def marks_slow_it_down(rig):
    """The server answers marks with CNPs, and afterwards the rate rises again."""
    rig.serve(ring_bytes=1 << 24)
    set_dcqcn(rig.node, Dcqcn.named("default", rig.testbed.params.link_gbps))

    def share_of_the_wire(count):
        rig.take(rig.offer(*[4096] * count))
        times = [frame.time_ns for frame in rig.tap.frames if len(frame.data) > 4096][-20:]
        gaps = [later - earlier for earlier, later in pairwise(times)]
        return 8 * 4096 * len(gaps) / sum(gaps) / rig.testbed.params.link_gbps

    assert share_of_the_wire(40) > 0.9 * (1 - rig.testbed.bus.stall)
    assert {each.ipv4.ecn for each in rig.data_packets()} == {2}
    rule = rig.wire.rewrite(lambda packet: packet.replace(ipv4_ecn=3), sender=rig.streamer, count=None)
    assert (slowed := share_of_the_wire(30)) < 0.3
    rule.remove()
    assert share_of_the_wire(400) > slowed + 0.2
