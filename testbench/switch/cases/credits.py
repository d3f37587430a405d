"""Receive buffers and their credits, in both directions."""

from verbena.models.golden.link.credits import MODULUS
from verbena.models.golden.link.packets import flow_control
from verbena.models.spec.port import BLOCK_BYTES, UPDATE_NS
from verbena.testbench.switch.case import case
from verbena.testbench.switch.frames import (
    LARGEST,
    SMALLEST,
    blocks,
    field,
    flipped,
)

LARGEST_BLOCKS = 66


def fill(rig, source, dest, size):
    """Uses every credit of each of `source`'s VLs, by hand, for a `dest` that has none. Then lets all go."""
    vls, window = range(source.port.vls), source.window
    for vl in vls:
        dest.grant(vl, 0)
    rig.settle()
    sent = []
    for vl in vls:
        left = source.credits(vl)
        assert left == window
        while left:
            sent += source.stream(dest, 1, min(size(), left * BLOCK_BYTES - 2), vl)
            left -= blocks(sent[-1])
    rig.settle()
    assert (dest.take(), source.drops()) == ([], {})
    assert not any(source.credits(vl) for vl in vls)
    for vl in vls:
        dest.grant(vl)
    rig.settle()
    assert sorted(dest.take(), key=lambda packet: field(packet, "vl")) == sent


@case(wide=True)
def the_smallest_packets_fill_the_buffer(rig):
    fill(rig, rig.plug(credits=False), rig.plug(credits=False), lambda: SMALLEST)


@case(wide=True)
def the_credits_hold_for_any_mix_of_sizes(rig):
    a, b = rig.plug(credits=False), rig.plug(credits=False)
    for size in (lambda: BLOCK_BYTES + 2, rig.some_size):
        fill(rig, a, b, size)


@case
def one_vl_has_the_whole_buffer(rig):
    a, b = rig.plug(credits=False, vls=1), rig.plug(credits=False)
    assert a.window == 16 * rig.params.buffer_kib - 24
    fill(rig, a, b, rig.some_size)


@case(wide=True)
def a_peer_that_ignores_credits_overruns_only_its_vl(rig):
    a, b = rig.plug(credits=False), rig.plug(credits=False)
    kept = a.stream(b, (a.window - 1) // 4, 4 * BLOCK_BYTES - 2)
    left = a.window - 4 * len(kept)
    a.stream(b, 3, left * BLOCK_BYTES + 2)
    kept += a.stream(b, 1, left * BLOCK_BYTES - 2)
    a.stream(b, 2, SMALLEST)
    other, smps = a.stream(b, 4, vl=1), a.smps(b, 2)
    rig.settle()
    assert (b.take(), a.drops()) == (smps, {"overruns": 5})
    for vl, packets in ((1, other), (0, kept)):
        b.grant(vl)
        rig.settle()
        assert b.take() == packets


@case(wide=True)
def a_flood_without_credits_loses_only_whole_packets(rig):
    a, slow = rig.plug(credits=False), rig.plug(rate=rig.half_rate)
    sent = a.send(*(a.packet(slow, 4 * rig.random.randint(3, 300) + 2) for _ in range(200)))
    rig.settle()
    got = slow.take()
    assert got == [packet for packet in sent if packet in got]
    assert a.drops() == {"overruns": len(sent) - len(got)}


@case(cocotb=True)
def a_vl_sends_while_its_credits_cover_the_largest_packet(rig):
    a, b = rig.plug(), rig.plug(credits=False)
    sent = a.stream(b, 6, BLOCK_BYTES + 2)
    for mtu, credits, packets in ((0, 65, 0), (0, 66, 1), (0, 69, 2), (1, 5, 0), (1, 7, 1), (2, 12, 2)):
        b.grant(0, 0)
        rig.settle()
        b.port.configure(mtu=mtu)
        b.grant(0, credits)
        rig.settle()
        assert b.take() == sent[:packets]
        del sent[:packets]
    assert (b.port.counters("port_xmit_wait")["port_xmit_wait"] > 0) == rig.timed


@case(cocotb=True)
def only_good_flow_control_packets_are_obeyed(rig):
    a, b = rig.plug(), rig.plug(credits=False)
    sent, good = a.stream(b, 1), flow_control(0, 0, 100)
    b.send(flipped(good), flipped(good, 3), flow_control(0, 0, 100, op=2))
    b.send(good, bad=True)
    b.send(flow_control(rig.params.lanes, 0, 100), flow_control(15, 0, 100))
    rig.settle()
    assert (b.take(), b.drops()) == ([], {"link_errors": 4})
    b.send(flow_control(0, 0, 100, op=1))
    rig.settle()
    assert b.take() == sent
    assert b.port.counters("flow_control_received") == {"flow_control_received": 1}


@case(cocotb=True)
def a_flow_control_packet_recovers_the_credits_of_lost_packets(rig):
    a, b = rig.plug(credits=False), rig.plug(credits=False)
    sent = a.stream(b, 5, 2 * BLOCK_BYTES - 2)
    rig.settle()
    total = 10
    for lost in (100, 2000, 2000):
        a.announce(lost=lost)
        rig.tb.run(2 * UPDATE_NS)
        total += lost
        assert a.heard[0]["fccl"] == (total + a.window - 10) % MODULUS
    b.grant()
    rig.settle()
    assert b.take() == sent


@case
def a_stream_outlasts_the_loss_of_a_whole_window(rig):
    a, b = rig.plug_in(2)
    lost = 2 * a.window // LARGEST_BLOCKS
    a.wire.drop(count=lost)
    sent = a.stream(b, lost + 3, LARGEST)
    for _ in range(3):
        rig.recover()
    assert b.take() == sent[lost:]


@case(wide=True)
def lossy_wires_leak_no_credit(rig):
    a, b = rig.plug_in(2)
    rig.settle()
    a.wire.loss = b.wire.loss = 0.25
    there, back = (
        x.send(*(x.packet(y, rig.some_size(2000)) for _ in range(150))) for x, y in ((a, b), (b, a))
    )
    rig.tb.run(rig.wire_ns(sum(map(len, there))))
    a.wire.loss = b.wire.loss = 0
    rig.recover()
    for source, dest, sent in ((a, b, there), (b, a, back)):
        got = dest.take()
        assert len(source.sent) == len(sent) > len(got)
        assert got == [packet for packet in sent if packet in got]


@case(wide=True)
def the_credit_counters_wrap(rig):
    a, b = rig.plug_in(2)
    sent = a.stream(b, MODULUS // 2 + 300, BLOCK_BYTES + 2)
    rig.settle()
    assert b.take() == sent


@case(wide=True)
def a_stalled_vl_stalls_neither_another_nor_vl15(rig):
    a, b, c = rig.plug(), rig.plug(credits=False), rig.plug()
    b.grant(1)
    stuck = a.stream(b, a.window // 16 + 8, 1022)
    rig.settle()
    assert len(a.sent) < len(stuck), "the stall has not reached the source"
    started = rig.tb.now_ns
    moving = a.stream(b, 40, 1022, vl=1)
    smps = a.smps(b, 3) + c.smps(b, 1)
    rig.settle()
    got = b.take()
    assert [packet for packet in got if packet not in smps] == moving
    assert len(got) == len(moving) + len(smps)
    assert b.arrived[-1].time_ns - started < 1.05 * rig.wire_ns(sum(map(len, got)))
    b.grant(0)
    rig.settle()
    assert b.take() == stuck


@case(cocotb=True)
def a_blocked_output_blocks_no_other(rig):
    a, b, c = rig.plug(), rig.plug(credits=False), rig.plug()
    stuck, moving = [], []
    for _ in range(4):
        stuck += a.stream(b, 1)
        moving += a.stream(c, 1)
    other, smp = a.stream(b, 2, vl=1), a.smps(b, 1)
    rig.settle()
    assert (b.take(), c.take()) == (smp, moving)
    for vl, packets in ((1, other), (0, stuck)):
        b.grant(vl)
        rig.settle()
        assert b.take() == packets
