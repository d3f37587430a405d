"""The head-of-queue lifetime, and stalled VLs."""

from itertools import pairwise

from verbena.models.spec.registers import TICK_NS
from verbena.models.spec.switch import LONGEST_LIFE
from verbena.testbench.switch.case import case
from verbena.testbench.switch.frames import SMALLEST

TICK_CYCLES = 16
SLACK_CYCLES = 50
"""For a packet to reach its queue, and for a discard to reach the counter and be read."""


def set_life(rig, end, code, **fields):
    """Returns the lifetime in ns."""
    rig.switch.set_tick(TICK_CYCLES)
    end.port.configure(hoq_life=code, **fields)
    rig.settle()
    return rig.cycles_ns(TICK_CYCLES * 4 << code)


def discards(end):
    return end.port.counters("port_xmit_discards")["port_xmit_discards"]


def expiries(rig, end, count, life_ns):
    """Waits for so many more discards, and returns how long each took."""
    times, before = [rig.tb.now_ns], discards(end)
    while len(times) <= count:
        assert rig.tb.now_ns - times[-1] < 2 * life_ns, "a packet has not expired"
        rig.tb.run(rig.cycles_ns(8))
        times += [rig.tb.now_ns] * (discards(end) - before + 1 - len(times))
    return [later - earlier for earlier, later in pairwise(times)]


def are_lifetimes(rig, spans, life_ns):
    slack_ns = rig.cycles_ns(SLACK_CYCLES)
    return all(0.75 * life_ns - slack_ns / 2 <= span <= life_ns + slack_ns for span in spans)


@case(wide=True)
def packets_expire_one_lifetime_after_another(rig):
    a, b, c = rig.plug(), rig.plug(credits=False), rig.plug()
    for code in (3, 5):
        life_ns = set_life(rig, b, code)
        rig.tb.run(rig.random.uniform(0, life_ns))
        a.stream(b, 2, SMALLEST)
        c.stream(b, 1, SMALLEST)
        assert are_lifetimes(rig, expiries(rig, b, 3, life_ns), life_ns)
        assert b.drops() == {"discards": 3}


@case
def the_shortest_life_is_four_ticks_of_a_microsecond(rig):
    a, b = rig.plug(), rig.plug(credits=False)
    b.port.configure(hoq_life=0)
    rig.settle()
    a.stream(b, 2, SMALLEST)
    assert are_lifetimes(rig, expiries(rig, b, 2, 4 * TICK_NS), 4 * TICK_NS)
    assert b.drops() == {"discards": 2}


@case
def a_higher_code_than_the_longest_is_for_ever(rig):
    a, b = rig.plug(), rig.plug(credits=False)
    rig.switch.set_tick(1)
    sent = a.stream(b, 1)
    for code in range(LONGEST_LIFE + 1, 32):
        b.port.configure(hoq_life=code)
        rig.tb.run(rig.cycles_ns(500))
    b.grant()
    rig.settle()
    assert b.take() == sent


@case
def a_vl_that_moves_never_expires(rig):
    """Each packet waits many lifetimes in all."""
    a, b = rig.plug(), rig.plug(credits=False)
    life_ns = set_life(rig, b, 3, stall_count=1)
    sent = a.stream(b, 10, SMALLEST)
    for _ in sent:
        rig.tb.run(0.6 * life_ns)
        b.grant(0, 66)
    rig.settle()
    assert b.take() == sent


@case
def another_vls_traffic_keeps_no_packet_alive(rig):
    a, b, c = rig.plug(), rig.plug(credits=False), rig.plug()
    b.grant(1)
    life_ns = set_life(rig, b, 4)
    moving = c.stream(b, round(3 * life_ns / rig.wire_ns(250)), 250, vl=1)
    a.stream(b, 2, SMALLEST)
    spans = expiries(rig, b, 2, life_ns)
    rig.settle()
    assert max(spans) < 1.25 * life_ns
    assert (b.take(), b.drops()) == (moving, {"discards": 2})


@case(wide=True, cocotb=True)
def a_stalled_vl_discards_at_once_until_it_has_credits(rig):
    a, b = rig.plug(), rig.plug(credits=False)
    b.grant(1)
    life_ns = set_life(rig, b, 3, stall_count=2)
    a.stream(b, 5, SMALLEST)
    spans = expiries(rig, b, 5, life_ns)
    assert are_lifetimes(rig, spans[:2], life_ns)
    a.stream(b, 1, SMALLEST)
    assert max(spans[2:] + expiries(rig, b, 1, life_ns)) < rig.cycles_ns(2 * SLACK_CYCLES)
    for send in (lambda: a.stream(b, 1, vl=1), lambda: a.smps(b, 1), lambda: b.grant() or a.stream(b, 2)):
        sent = send()
        rig.settle()
        assert b.take() == sent
    assert b.drops() == {"discards": 6}


@case
def only_expiries_in_a_row_stall_a_vl(rig):
    a, b = rig.plug(), rig.plug(credits=False)
    life_ns = set_life(rig, b, 4, stall_count=2)
    sent = a.stream(b, 6, SMALLEST)
    for _ in range(3):
        assert are_lifetimes(rig, expiries(rig, b, 1, life_ns), life_ns)
        b.grant(0, 66)
    rig.settle()
    assert (b.take(), b.drops()) == (sent[1::2], {"discards": 3})


@case
def expiry_frees_a_full_input_and_the_copies_behind(rig):
    a, b, c = rig.plug(), rig.plug(credits=False), rig.plug()
    rig.switch.group(0xC000, [b.number, c.number])
    life_ns = set_life(rig, b, 5, stall_count=3)
    sent = a.stream(0xC000, 2 * a.window // 16, 1022)
    rig.tb.run(3 * life_ns + 2 * rig.wire_ns(1022) * len(sent))
    rig.settle()
    assert (c.take(), b.drops()) == (sent, {"discards": len(sent)})


@case
def vl15_does_not_expire(rig):
    a, b = rig.plug_in(2)
    life_ns = set_life(rig, rig.host, 1, stall_count=1)
    rig.switch.paused = True
    data = a.stream(rig.host, 12, 1022)
    rig.settle()
    smps = b.smps(rig.host, 3)
    rig.tb.run(20 * life_ns)
    rig.switch.paused = False
    rig.settle()
    got = [packet for packet, _ in rig.host.take()]
    kept = len(got) - len(smps)
    assert got == data[:kept] + smps
    assert rig.host.drops() == {"discards": len(data) - kept}
