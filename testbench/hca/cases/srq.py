"""Shared receive queues: who takes which receive, and the limit event."""

from verbena.models.spec import rings
from verbena.models.spec.codes import WcOpcode
from verbena.models.spec.opcodes import NO_CREDIT_INFORMATION
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.services import (
    GRH,
    OK,
    RC,
    SPANS,
    UC,
    UD,
    completes,
    datagram,
    every_operation,
    feed,
    message,
    placed,
    scatter,
    spread,
    unanswered,
)
from verbena.testbench.hca.cases.support import MTU, WIDE, counting, row

ROOM = 4 * MTU
"""The bytes of each receive that `supply` posts."""


def sharers(rig, *kinds, max_wr=16, **attrs):
    """The peers of QPs on one SRQ, and the first QP's end, whose region holds the receives."""
    srq = verbs.SRQ(verbs.PD(rig.a), max_wr)
    peers = [rig.raw(64 * ROOM, qp_type=kind, srq=srq, path_mtu=MTU, **attrs)[1] for kind in kinds]
    return peers[0].end, *peers


def supply(home, numbers):
    home.srq.post_recv([verbs.RecvWR([home.mr.sge(n * ROOM, ROOM)], wr_id=n) for n in numbers])


def takes_receive(home, peer, psn, number):
    """A short SEND to an RC or UC QP fills this receive."""
    feed(peer, [datagram(peer, b"short", psn)])
    assert completes(peer.end, (number, OK))[0].qp_num == peer.end.qp.qp_num
    home.holds((number * ROOM, b"short"))


def limit_events(rig):
    rig.tb.run(rig.quiet_ns)
    found = list(iter(rig.a.get_async_event, None))
    assert {event.event_type for event in found} <= {verbs.EventType.SRQ_LIMIT_REACHED}
    return [event.srq for event in found]


@case(cocotb=NARROW)
def receives_are_taken_in_the_order_of_first_packets_and_complete_in_that_of_last_ones(rig):
    home, *peers = sharers(rig, RC, UC, UD)
    data = [rig.noise(MTU + 5) for _ in range(2)]
    reliable, unreliable = (message(peer, "SEND", 0, data[number]) for number, peer in enumerate(peers[:2]))
    single = datagram(peers[2], b"datagram")
    supply(home, range(3))
    feed(peers[0], [reliable[0], unreliable[0], single, unreliable[1]])
    assert completes(peers[2].end, (2, OK))[0].byte_len == GRH + 8
    assert completes(peers[1].end, (1, OK))[0].byte_len == MTU + 5
    assert not home.cq.pending
    feed(peers[0], reliable[1:])
    assert completes(home, (0, OK))[0].byte_len == MTU + 5
    home.holds((0, data[0]), (ROOM, data[1]), *placed(single, 2 * ROOM))


@case
def qps_of_every_service_interleave_long_messages_on_one_srq(rig):
    home, *peers = sharers(rig, RC, RC, RC, UC, UC, UD, max_wr=64)
    waiting, due = {peer: [] for peer in peers}, {peer: [] for peer in peers}
    for peer, packets in waiting.items():
        for _ in range(5):
            data = rig.noise(rig.random.randrange(MTU if peer.end.qp_type is UD else ROOM))
            packets.extend(message(peer, "SEND", len(packets), data))
    supply(home, range(30))
    taken, places, changes, arrivals = 0, {}, [], []
    while peers := [peer for peer in peers if waiting[peer]]:
        peer = rig.random.choice(peers)
        packet = waiting[peer].pop(0)
        if packet.opcode.first:
            due[peer].append((taken, OK))
            places[peer], taken = taken * ROOM, taken + 1
        changes += placed(packet, places[peer]) if "deth" in packet else [(places[peer], packet.payload)]
        places[peer] += MTU
        arrivals.append(packet)
    feed(peer, arrivals)
    for peer, completions in due.items():
        completes(peer.end, *completions)
    home.holds(*changes)


@case
def every_operation_works_into_an_srq(rig):
    srq = verbs.SRQ(verbs.PD(rig.b), 16)
    for kind in (RC, UC, UD):
        with row(kind.name):
            every_operation(*rig.pair(qp_type=kind, srq=srq, path_mtu=1024 if kind is UD else MTU, **WIDE))


@case
def a_qp_holds_its_receive_while_the_ring_laps_it(rig):
    for kind in (RC, UC):
        home, slow, quick = sharers(rig, kind, RC)
        spans = [(60 * ROOM + at, length) for at, length in SPANS]
        data = rig.noise(2 * MTU + 5)
        packets = message(slow, "SEND", 0, data)
        scatter(home, spans, wr_id=99)
        with row(kind.name):
            for lap, packet in enumerate(packets[:2]):
                unanswered(slow, [packet])
                home.holds(*spread(spans, (lap * MTU, packet.payload)))
                for number in range(20 * lap, 20 * lap + 20):
                    supply(home, [number])
                    takes_receive(home, quick, number, number)
            feed(slow, packets[2:])
            assert completes(home, (99, OK))[0].byte_len == len(data)
            home.holds(*spread(spans, (0, data)))


@case
def a_uc_qp_keeps_the_receive_of_a_broken_message_for_its_own_next(rig):
    home, broken, other = sharers(rig, UC, UC)
    data = rig.noise(2 * MTU + 1)
    first, _, last = message(broken, "SEND", 0, data)
    supply(home, range(2))
    with counting(rig.a, rx_unreliable_drop=1, out_of_buffer=1):
        unanswered(broken, [first, last])
        home.holds((0, data[:MTU]))
        takes_receive(home, other, 0, 1)
        unanswered(other, [datagram(other, b"none left")])
        takes_receive(home, broken, 9, 0)

    supply(home, range(2, 5))
    feed(broken, [first, *message(broken, "WRITE", 5, b"write", 50 * ROOM, imm=1)])
    assert completes(home, (2, OK))[0].opcode is WcOpcode.RECV_RDMA_WITH_IMM
    home.holds((2 * ROOM, data[:MTU]), (50 * ROOM, b"write"))
    takes_receive(home, broken, 0, 3)


@case
def a_write_takes_a_shared_receive_only_with_its_immediate_data(rig):
    home, writer, sender = sharers(rig, RC, RC)
    data = rig.noise(MTU + 1)
    first, last = message(writer, "WRITE", 0, data, 50 * ROOM, imm=7)
    supply(home, range(2))
    unanswered(writer, [first])
    home.holds((50 * ROOM, data[:MTU]))
    takes_receive(home, sender, 0, 0)
    feed(writer, [last])
    (wc,) = completes(home, (1, OK))
    assert (wc.opcode, wc.byte_len, wc.imm_data) == (WcOpcode.RECV_RDMA_WITH_IMM, MTU + 1, 7)
    home.holds((50 * ROOM, data))


@case
def an_empty_srq_draws_an_rnr_nak_or_a_drop_but_not_from_a_qp_that_holds_a_receive(rig):
    home, holder, reliable, *others = sharers(rig, RC, RC, UC, UD)
    data = rig.noise(MTU + 1)
    first, last = message(holder, "SEND", 0, data)
    supply(home, [0])
    with counting(rig.a, out_of_buffer=3):
        feed(holder, [first, *(datagram(peer, b"lost") for peer in (reliable, *others)), last])
        reliable.hears_only("RNR 0")
    completes(home, (0, OK))
    home.holds((0, data))
    supply(home, [1])
    takes_receive(home, reliable, 0, 1)


@case
def refused_and_duplicate_packets_take_no_shared_receive(rig):
    home, reliable, unreliable, datagrams = sharers(rig, RC, UC, UD)
    supply(home, range(2))
    takes_receive(home, reliable, 0, 0)
    feed(reliable, [datagram(reliable, b"again", 0)])
    reliable.hears("ACK 0")
    feed(reliable, [datagram(reliable, b"early", 2)])
    reliable.hears("NAK PSN_SEQUENCE 1")
    too_long = [datagram(peer, bytes(MTU + 1)) for peer in (unreliable, datagrams)]
    unanswered(reliable, [*too_long, datagram(datagrams, qkey=1)])
    takes_receive(home, reliable, 1, 1)


@case
def a_qp_on_an_srq_gives_no_credits(rig):
    home, peer = sharers(rig, RC)
    supply(home, range(4))
    feed(peer, [datagram(peer, ack_req=1)])
    answers = peer.hears("ACK 0")
    peer.read(1, 4)
    peer.fetch_add(2, 0, home.word())
    answers += peer.hears("READ_RESPONSE_ONLY 1", "ATOMIC_ACKNOWLEDGE 2")
    assert [answer.aeth.syndrome for answer in answers] == [NO_CREDIT_INFORMATION] * 3


@case
def an_armed_srq_raises_one_event_when_a_message_leaves_it_below_its_limit(rig):
    home, peer = sharers(rig, RC)
    srq = home.srq
    supply(home, range(9))
    for number, (limit, raised) in enumerate(
        (
            (None, False),  # leaves 8
            (6, False),
            (None, False),  # leaves as many as the limit
            (None, True),
            (None, False),  # disarmed
            (16, True),  # already below
            (0, False),
            (1, False),
            (None, True),  # leaves none
        )
    ):
        with row(number):
            if limit == 0:
                srq.modify(srq_limit=16)
            if limit is not None:
                srq.modify(srq_limit=limit)
                assert not limit_events(rig)
            takes_receive(home, peer, number, number)
            assert limit_events(rig) == [srq] * raised
    srq.modify(srq_limit=1)
    feed(peer, [datagram(peer, psn=9)])
    peer.hears("RNR 9")
    assert not limit_events(rig)


@case
def the_limit_counts_receives_taken_and_posted_and_each_srq_has_its_own(rig):
    (home, peer), (other_home, other) = sharers(rig, UC), sharers(rig, UC)
    for end in (home, other_home):
        supply(end, range(2))
        end.srq.modify(srq_limit=2)
    supply(other_home, [2])
    takes_receive(other_home, other, 0, 0)
    assert not limit_events(rig)
    unanswered(peer, message(peer, "SEND", 0, bytes(MTU + 1))[:1])
    assert limit_events(rig) == [home.srq]
    takes_receive(other_home, other, 0, 1)
    assert limit_events(rig) == [other_home.srq]


@case(presets=["roce100"], model=False, watched=False)
def a_receive_is_held_while_the_srqs_index_wraps_at_16_bits(rig):
    depth = 1 << rings.MAX_RING_LOG
    srq = verbs.SRQ(verbs.PD(rig.a), depth)
    holder, peer = rig.raw(srq=srq, path_mtu=MTU)
    a = rig.end(rig.a, depth=depth, cq=verbs.CQ(rig.a), qp_type=UC)
    b = rig.end(rig.a, cq=verbs.CQ(rig.a, depth), qp_type=UC, srq=srq)
    rig.join(a, b)
    first, last = message(peer, "SEND", 0, data := rig.noise(MTU + 1))
    holder.receive(wr_id=1)
    unanswered(peer, [first])
    for batch in (depth - 1, depth, 1):
        srq.post_recv([verbs.RecvWR(wr_id=2)] * batch)
        a.qp.post_send([verbs.SendWR(send_flags=0)] * (batch - 1) + [verbs.SendWR()])
        assert {wc.wr_id for wc in b.succeed(batch)} == {2}
        a.succeed()
    feed(peer, [last])
    completes(holder, (1, OK))
    holder.holds((0, data))
