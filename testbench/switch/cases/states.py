"""Port states, and links that go down under traffic."""

from verbena.models.spec.port import FIRST_MULTICAST_LID, PERMISSIVE_LID, FlowOp, PortState
from verbena.testbench.switch.case import case
from verbena.testbench.switch.cases.credits import fill
from verbena.testbench.switch.frames import field


def flush(end):
    """The packets that have come and are not marked bad, and the number of the others."""
    fresh = end.take_frames()
    return [frame.data for frame in fresh if not frame.bad], sum(frame.bad for frame in fresh)


@case(cocotb=True)
def what_a_port_passes_in_each_state(rig):
    a, b = rig.plug(), rig.plug(credits=False)
    b.wire.cut()
    b.mend(activate=False)
    b.grant()

    def passes(source, dest):
        smp = source.smps(dest, 1)
        data = source.stream(dest, 1)
        rig.settle()
        got = dest.take()
        assert got in (smp, smp + data)
        return got != smp, b.drops()

    b.port.move(PortState.ACTIVE)
    assert b.port.state is PortState.INIT
    assert passes(a, b) == (False, {"discards": 1})
    assert passes(b, a) == (False, {"inactive": 1})
    assert b.heard[0]["op"] == FlowOp.INIT
    b.port.move(PortState.ARMED)
    assert b.port.state is PortState.ARMED
    assert passes(a, b) == (False, {"discards": 1})
    assert b.heard[0]["op"] == FlowOp.NORMAL
    assert passes(b, a) == (True, {})
    assert b.port.state is PortState.ACTIVE
    assert passes(a, b) == (True, {})


@case(cocotb=True)
def a_port_that_enters_or_leaves_down_raises_irq(rig):
    switch = rig.switch
    assert (switch.irq, switch.changes()) == (False, [])
    a, b = rig.plug(), rig.plug(rig.params.ports)

    def changes():
        rig.settle()
        raised, ports = switch.irq, switch.changes()
        rig.tb.run(rig.cycles_ns(8))
        assert (raised, switch.irq) == (bool(ports), False)
        return ports

    assert changes() == [a.number, b.number]
    b.wire.cut()
    assert (changes(), b.port.state) == ([b.number], PortState.DOWN)
    a.port.configure(disabled=1)
    assert (changes(), a.port.state, a.wire.up) == ([a.number], PortState.DOWN, False)
    a.port.configure(disabled=0)
    assert (changes(), a.port.state) == ([a.number], PortState.INIT)
    a.port.activate()
    assert changes() == []
    assert [end.port.counters("link_downed")["link_downed"] for end in (a, b)] == [1, 1]


@case(cocotb=True)
def what_waits_for_a_port_that_goes_down_is_discarded(rig):
    a, b, c = rig.plug(), rig.plug(credits=False), rig.plug()
    rig.switch.group(FIRST_MULTICAST_LID, [b.number, c.number])
    b.grant(1)
    a.stream(b, 3)
    both = a.stream(FIRST_MULTICAST_LID, 2)
    rig.settle()
    b.wire.cut()
    a.smps(b, 1)
    rig.settle()
    assert (c.take(), b.drops()) == (both, {"discards": 6})
    b.mend()
    sent = a.stream(b, 1, vl=1)
    rig.settle()
    assert not b.take(), "credits have outlived their link"
    b.grant(1)
    rig.settle()
    assert b.take() == sent


@case
def packets_outlive_the_link_that_they_came_by(rig):
    a, b = rig.plug(), rig.plug(credits=False)
    sent = a.stream(b, 10, 510)
    rig.settle()
    a.wire.cut()
    a.mend()
    assert a.credits() == a.window - 80
    sent += a.stream(b, a.window // 8, 510)
    rig.settle()
    b.grant()
    rig.settle()
    assert b.take() == sent


@case(wide=True)
def an_input_goes_down_in_mid_packet(rig):
    """More often than the buffer has blocks to spare, so that the last step finds any that has leaked."""
    a, b, c = rig.plug(credits=False), rig.plug(credits=False), rig.plug()
    rig.switch.group(FIRST_MULTICAST_LID, [c.number])
    for turn in range(30):
        sent = a.stream((c, FIRST_MULTICAST_LID, PERMISSIVE_LID)[turn % 3], 4, 510, turn % 2)
        rig.tb.run(rig.random.uniform(1, 3) * rig.wire_ns(510))
        a.wire.cut()
        a.mend()
        whole, marked = flush(c)
        assert whole == sent[: len(whole)]
        assert marked <= a.drops().get("marked", 0) <= 1
    fill(rig, a, b, rig.some_size)


@case(wide=True)
def an_output_goes_down_under_an_incast(rig):
    a, b, c, d = rig.plug(credits=False), rig.plug(), rig.plug(), rig.plug(credits=False)
    rig.switch.group(FIRST_MULTICAST_LID, [c.number, d.number])
    for turn in range(8):
        d.grant(0)
        d.grant(1)
        before = c.port.counters("port_xmit_packets")["port_xmit_packets"]
        sent, copies = [], []
        for vl in (0, 1) * 6:
            sent += a.stream(c, 1, rig.some_size(1000), vl) + b.stream(c, 1, 1022, vl)
            copies += a.stream(FIRST_MULTICAST_LID, 1, rig.some_size(200), vl)
        rig.tb.run(rig.random.uniform(2, 8) * rig.wire_ns(1022))
        if turn % 2:
            c.wire.cut()
        else:
            c.port.configure(disabled=1)
        rig.settle()
        left = c.port.counters("port_xmit_packets")["port_xmit_packets"] - before
        assert c.drops() == {"discards": len(sent + copies) - left}
        assert set(flush(c)[0]) < set(sent + copies)
        assert sorted(d.take(), key=lambda packet: field(packet, "vl")) == copies[::2] + copies[1::2]
        c.mend()
    fill(rig, a, d, rig.some_size)
    sent = b.stream(c, 20, 1022)
    rig.settle()
    assert c.take() == sent


@case
def no_credits_are_given_while_old_packets_exceed_a_new_share(rig):
    a, b = rig.plug(vls=1), rig.plug(credits=False)
    old = a.stream(b, a.window // 16, 1022)
    rig.settle()
    a.wire.cut()
    a.port.configure(vls=2)
    a.mend()
    assert (a.port.vls, a.credits(0), a.credits(1)) == (2, 0, 0)
    new, smps = a.stream(b, 20, 1022, vl=1), a.smps(b, 1)
    rig.settle()
    assert (b.take(), a.drops()) == (smps, {})
    for vl, packets in ((0, old), (1, new)):
        b.grant(vl)
        rig.settle()
        assert b.take() == packets


@case
def a_packet_without_credit_finds_no_room_while_old_packets_exceed_a_new_share(rig):
    a, b = rig.plug(credits=False), rig.plug(credits=False)
    old = a.stream(b, 1, vl=1)
    rig.settle()
    a.wire.cut()
    a.port.configure(vls=1)
    a.mend()
    a.stream(b, 2)
    rig.settle()
    assert a.drops() == {"overruns": 2}
    b.grant(1)
    rig.settle()
    assert b.take() == old
