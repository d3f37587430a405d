"""The link checker must pass a true record of a port, and object to each change of it.

The record is the model's, so that these tests need no RTL. test_infiniband.py puts the checker on the RTL.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache

import pytest

from verbena.models.golden import Partner
from verbena.models.golden.clock import Clock
from verbena.models.golden.link import LinkLayer
from verbena.models.golden.link.packets import flow_control, flow_control_of, is_link_packet, sealed
from verbena.models.spec import port as p
from verbena.models.spec.port import PortState
from verbena.testbench.models.golden.frames import damaged, packet
from verbena.testbench.scoreboard import MismatchError
from verbena.testbench.scoreboard.link import LinkChecker

CLOCK_MHZ, CYCLE_NS, WINDOW = 125, 8, 100
REPEAT_CYCLES = p.REPEAT_NS // CYCLE_NS
COUNTERS = list(p.PORT_COUNTERS)


def new_port(clock):
    return LinkLayer(2, lambda _: WINDOW, clock)


@dataclass(frozen=True)
class Seen:
    """One call of the checker."""

    act: str
    cycle: int
    method: str
    details: tuple = ()


class Recorder:
    """A port with a partner. A frame takes a cycle for each 8 bytes, and leaves the buffer as it ends."""

    def __init__(self):
        self.clock, self.record, self.act = Clock(), [], ""
        self.port, self.partner = new_port(self.clock), Partner(2, WINDOW)

    def note(self, method, *details):
        self.record.append(Seen(self.act, self.clock.now_ns // CYCLE_NS, method, details))

    def wait(self, cycles):
        self.clock.now_ns += cycles * CYCLE_NS
        self.partner.advance(cycles * CYCLE_NS)

    def link(self, up):
        self.port.set_link(up)
        self.partner = Partner(2, WINDOW)
        self.note("link", up)
        self.wait(20)

    def write(self, register, **fields):
        value = register.record.encode(**fields)
        self.port.write(register, 0, register.record.decode(value))
        self.note("write", register, 0, value)
        self.run(200)

    def receive(self, frame, bad=False):
        for _ in range(0, len(frame), 8):
            if update := self.port.flow_control():
                self.send(update)
            else:
                self.wait(1)
        self.note("frame_in", frame, bad)
        if is_link_packet(frame):
            self.port.obey(frame, bad)
        else:
            self.port.release(self.port.receive(frame, bad))

    def send(self, frame):
        self.wait(-(-len(frame) // 8))
        self.note("frame_out", frame, False)
        self.partner.receive(frame)

    def run(self, cycles, sending=()):
        end, waiting = self.clock.now_ns + cycles * CYCLE_NS, list(sending)
        while self.clock.now_ns < end or waiting:
            if frame := self.port.flow_control():
                self.send(frame)
            elif self.port.state is not PortState.DOWN and (frame := self.partner.transmit()):
                self.receive(frame)
            elif waiting and self.port.has_credit(0):
                self.port.send(waiting[0])
                self.send(waiting.pop(0))
            else:
                self.wait(8)

    def rest(self):
        self.run(600)
        self.note("rest")
        for register in (p.PORT_STATUS, p.PORT_CONTROL, p.PORT_COUNTER):
            for word in range(register.count):
                self.note("read", register, word, self.port.read(register, word), True)


def acts(port):
    yield "init"
    port.link(True)
    port.run(200)
    port.receive(packet())
    port.rest()
    yield "armed"
    port.write(p.PORT_CONTROL, mtu=3)
    port.write(p.PORT_MOVE, state=PortState.ARMED)
    port.rest()
    yield "receiving"
    for _ in range(70):
        port.partner.send(packet(60))
    port.run(40_000)
    port.rest()
    yield "faults"
    for frame, bad in ((damaged(packet(2)), False), (packet(3), True), (packet(21, vl=15), False)):
        port.receive(frame, bad)
    port.receive(flow_control(0, 0, 0, op=5))
    port.run(REPEAT_CYCLES)
    port.rest()
    yield "sending"
    port.run(0, [packet(16)] * 40)
    port.rest()
    yield "starved"
    port.partner.hold(0)
    port.run(0, [packet(16)] * 6)
    port.rest()
    yield "idle"
    port.run(3 * REPEAT_CYCLES)
    port.rest()
    yield "down"
    port.link(False)
    port.rest()
    yield "again"
    port.write(p.PORT_CONTROL, vls=1)
    port.link(True)
    port.rest()


@cache
def truth():
    recorder = Recorder()
    for recorder.act in acts(recorder):  # noqa: B020
        pass
    return recorder.record


def check(record):
    checker = LinkChecker(new_port(Clock()), CLOCK_MHZ)
    for seen in record:
        first_cycle = [seen.cycle - len(seen.details[0]) // 8] if seen.method == "frame_in" else []
        if arrival := getattr(checker, seen.method)(seen.cycle, *seen.details, *first_cycle):
            checker.release(seen.cycle, arrival)


def is_update(seen):
    return seen.method == "frame_out" and is_link_packet(seen.details[0])


def is_packet(seen):
    return seen.method == "frame_out" and not is_update(seen)


def is_rest(seen):
    return seen.method == "rest"


def each(act, chosen, change):
    """`change` gives a list in place of each chosen call of an act."""
    return lambda seen: change(seen) if seen.act == act and chosen(seen) else [seen]


def frames(act, chosen, change, bad=False):
    return each(act, chosen, lambda seen: [replace(seen, details=(change(seen.details[0]), bad))])


def updates(act, **steps):
    def change(frame):
        update = flow_control_of(frame)
        changed = {name: (getattr(update, name) + step) % 4096 for name, step in steps.items()}
        return sealed(bytes(update.replace(**changed)))

    return frames(act, is_update, change)


def extra(act, frame):
    return each(act, is_rest, lambda seen: [replace(seen, method="frame_out", details=(frame, False)), seen])


def misread(act, register, word=0, by=1):
    def change(seen):
        return [replace(seen, details=(register, word, seen.details[2] + by, True))]

    return each(act, lambda seen: seen.method == "read" and seen.details[:2] == (register, word), change)


def counter(act, name, by=1):
    return misread(act, p.PORT_COUNTER, COUNTERS.index(name), by), f"{name} is"


def is_vl1_update(seen):
    return is_update(seen) and flow_control_of(seen.details[0]).vl == 1


def every_other_repeat(seen):
    return is_update(seen) and seen.cycle // REPEAT_CYCLES % 2


EXACT = ("port_rcv_inactive", "port_rcv_errors", "excessive_buffer_overrun_errors", "VL15_dropped")
EXACT += ("port_rcv_remote_physical_errors", "port_rcv_packets", "port_rcv_data", "port_xmit_packets")
EXACT += ("port_xmit_data", "port_xmit_discards", "link_downed", "flow_control_errors")

LIES = {
    "an LPCRC": (frames("init", is_update, damaged), "wrong LPCRC"),
    "a link packet marked bad": (frames("init", is_update, bytes, bad=True), "marked as bad"),
    "a normal operand in Init": (updates("init", op=-1), "operand 0 in INIT"),
    "Init's operand later": (updates("idle", op=1), "operand 1 in ACTIVE"),
    "an unknown operand": (updates("idle", op=2), "operand 2"),
    "a VL that is not in use": (updates("again", vl=1), "VL1, which is not in use"),
    "an FCTBS ahead": (updates("sending", fctbs=1), "FCTBS is"),
    "an FCTBS that outlives Down": (updates("again", fctbs=736), "FCTBS is 736, and 0 blocks"),
    "a block too many": (updates("receiving", fccl=1), "promises 1 blocks more"),
    "a block too many at rest": (updates("idle", fccl=1), "promises 1 blocks more"),
    "a leaked block": (updates("faults", fccl=-1), r"rest with FCCL \d+, not"),
    "an ABR that outlives Down": (updates("again", fccl=104), "promises 104 blocks more"),
    "no first credits": (each("init", is_vl1_update, lambda _: []), "lacks VL1's flow-control packet"),
    "an unannounced state": (each("armed", is_update, lambda _: []), "lacks VL0's flow-control packet"),
    "a late repeat": (each("idle", every_other_repeat, lambda _: []), "an idle link lacks"),
    "repeats that packets hold up": (each("sending", is_update, lambda _: []), "packets overtake"),
    "a packet without credit": (extra("starved", packet()), "credits for 4 blocks, not 18"),
    "a packet in Init": (extra("init", packet()), "on VL0 in INIT"),
    "a packet in Armed": (extra("armed", packet()), "on VL0 in ARMED"),
    "a packet in Down": (extra("down", packet(vl=15)), "the port is down"),
    "a packet on no VL": (extra("sending", packet(vl=2)), "on VL2 in ACTIVE"),
    "a packet above the MTU": (extra("sending", packet(19)), "too long"),
    "an LVer": (extra("sending", packet(lver=1)), "bad LRH"),
    "a PktLen": (extra("sending", packet(pkt_len=14)), "has a PktLen of 14"),
    "a VCRC": (frames("sending", is_packet, damaged), "wrong VCRC"),
    "a state": (misread("armed", p.PORT_STATUS), "state: expected 0x3, got 0x4"),
    "PORT_CONTROL": (misread("armed", p.PORT_CONTROL), "disabled: expected 0x0"),
    **{f"{name} {by:+}": counter("again", name, by) for name in EXACT for by in (1, -1)},
    **{f"{name} {by:+}": counter("again", name, by) for name in COUNTERS[-3:-1] for by in (3, -3)},
}


def test_the_truth_passes():
    check(truth())


@pytest.mark.parametrize("name", LIES)
def test_a_lie_is_caught(name):
    lie, complaint = LIES[name]
    with pytest.raises(MismatchError, match=complaint):
        check(told for seen in truth() for told in lie(seen))


def active_checker():
    checker = LinkChecker(new_port(Clock()), CLOCK_MHZ)
    checker.link(0, True)
    for state in (PortState.ARMED, PortState.ACTIVE):
        checker.write(0, p.PORT_MOVE, 0, state)
    return checker


def test_only_a_packet_without_credit_may_find_no_room():
    checker, overrun = active_checker(), "excessive_buffer_overrun_errors"
    for vl in range(2):
        checker.frame_out(20, flow_control(vl, 0, WINDOW), False)
    arrivals = [checker.frame_in(cycle, packet(50), False, cycle - 400) for cycle in (500, 900, 1300)]
    assert [each.possible for each in arrivals] == [{None}, {None}, {None, overrun}]
    with pytest.raises(MismatchError, match="comes to"):
        checker.decide(arrivals[1], overrun)


@pytest.mark.parametrize(("first_cycle", "covered"), [(490, False), (510, True)])
def test_credits_cover_only_a_packet_that_starts_after_them(first_cycle, covered):
    checker = active_checker()
    for vl in range(2):
        checker.frame_out(20, flow_control(vl, 0, WINDOW), False)
    checker.release(500, checker.frame_in(480, packet(55), False, 40))
    checker.frame_out(500, flow_control(0, 0, WINDOW + 55), False)
    assert checker.frame_in(950, packet(55), False, first_cycle).surely_stored == covered


@pytest.mark.parametrize(
    ("blocks", "first_cycle", "explained"), [(9, 490, True), (8, 490, False), (9, 510, False)]
)
def test_blocks_may_be_promised_again_while_their_packet_is_still_arriving(blocks, first_cycle, explained):
    checker = active_checker()
    for vl in range(2):
        checker.frame_out(20, flow_control(vl, 0, WINDOW), False)
    checker.frame_out(500, flow_control(0, 0, WINDOW + 9), False)
    if explained:
        assert checker.frame_in(600, packet(blocks), False, first_cycle).surely_stored
    else:
        with pytest.raises(MismatchError, match="promises 9 blocks more"):
            checker.frame_in(600, packet(blocks), False, first_cycle)


@pytest.mark.parametrize(("fctbs", "explained"), [(0, True), (3, True), (5, True), (2, False), (6, False)])
def test_packets_from_before_down_may_be_missing_from_the_start_of_fctbs(fctbs, explained):
    checker = active_checker()
    checker.link(10, False)
    checker.frame_out(20, packet(1), False)
    checker.link(70, True)
    for state in (PortState.ARMED, PortState.ACTIVE):
        checker.write(80, p.PORT_MOVE, 0, state)
    for cycle, blocks in ((90, 2), (120, 3)):
        checker.frame_out(cycle, packet(blocks), False)
    with nullcontext() if explained else pytest.raises(MismatchError, match=f"FCTBS is {fctbs}"):
        checker.frame_out(121, flow_control(0, fctbs, WINDOW), False)


def test_only_so_much_can_be_left_over():
    checker = active_checker()
    checker.link(10, False)
    for cycle in range(100, 900, 100):
        checker.frame_out(cycle, packet(17), False)
    with pytest.raises(MismatchError, match="the port is down"):
        checker.frame_out(900, packet(17), False)


@pytest.mark.parametrize("credits", [0, WINDOW])
def test_a_packet_in_a_vl_that_is_no_longer_in_use_closes_the_others(credits):
    checker = LinkChecker(new_port(Clock()), CLOCK_MHZ)
    checker.link(0, True)
    checker.write(100, p.PORT_MOVE, 0, PortState.ARMED)
    checker.frame_in(200, packet(vl=1), False, 190)
    checker.link(300, False)
    checker.write(600, p.PORT_CONTROL, 0, p.PORT_CONTROL.record.encode(vls=1))
    checker.link(900, True)
    checker.frame_out(910, flow_control(0, 0, credits, p.FlowOp.INIT), False, 910)
    with pytest.raises(MismatchError, match=f"FCCL {WINDOW}, not 0") if credits else nullcontext():
        checker.rest(1200)
