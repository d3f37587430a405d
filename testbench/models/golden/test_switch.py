"""What only the model switch does. The cases in testbench/switch cover what it shares with the RTL."""

from verbena.models.golden import Partner, Switch
from verbena.models.spec import switch as s
from verbena.models.spec.port import PORT_MOVE, UPDATE_NS, PortState, window
from verbena.models.spec.registers import TICK
from verbena.testbench.models.golden.frames import packet

PARAMS = s.switch_preset("ib10")
WINDOW = window(PARAMS.buffer_kib, PARAMS.lanes)


class Star:
    """A partner on each port, whose LID is the port's number."""

    def __init__(self):
        self.switch = Switch(PARAMS)
        self.ends = {port: Partner(PARAMS.lanes, window=66) for port in range(1, PARAMS.ports + 1)}
        for port in self.ends:
            self.switch.set_link(port, True)
            self.switch.write32(s.ROUTE.offset, s.ROUTE.record.encode(lid=port, port=port))
            for state in (PortState.ARMED, PortState.ACTIVE):
                self.write(port, PORT_MOVE, state=state)
        self.run(2)

    def write(self, port, register, **fields):
        self.switch.write32(s.port_address(port, register), register.record.encode(**fields))

    def run(self, rounds):
        """The input and the output of each packet that leaves. Each port may send one in a round."""
        left = []
        for _ in range(rounds):
            for port, end in self.ends.items():
                for frame in iter(end.transmit, None):
                    self.switch.receive(port, frame)
            for port, end in self.ends.items():
                while departure := self.switch.transmit(port):
                    if end.receive(departure.data):
                        left.append((departure.source, port))
                        break
            for each in (self.switch, *self.ends.values()):
                each.advance(UPDATE_NS)
        return left


def test_inputs_take_turns_however_much_each_has_waiting():
    star = Star()
    for port, count in ((1, 200), (2, 20), (3, 10)):
        for _ in range(count):
            star.ends[port].send(packet(8, dlid=4))
    assert [source for source, _ in star.run(600)] == [1, 2, 3] * 10 + [1, 2] * 10 + [1] * 180


def test_a_multicast_packet_holds_its_credits_until_its_last_copy_has_left():
    star = Star()
    star.switch.write32(s.GROUP.offset, s.GROUP.record.encode(index=0, ports=0b1110))
    star.ends[3].hold(0)
    for _ in range(20):
        star.ends[1].send(packet(20, dlid=0xC000))
    left = star.run(100)
    assert (left.count((1, 3)), left.count((1, 2))) == (1, 1 + WINDOW // 20)
    assert star.ends[1].link.senders[0].credits == WINDOW % 20
    star.ends[3].release(0)
    left += star.run(100)
    assert sorted(left) == [(1, 2)] * 20 + [(1, 3)] * 20
    assert star.ends[1].link.senders[0].credits == WINDOW


def test_packets_expire_exactly_on_time_and_then_nothing_is_due():
    star = Star()
    switch, counters = star.switch, star.switch.links[2].counters
    star.ends[2].hold(0)
    star.ends[1].send(packet(dlid=2))
    assert star.run(3) == [(1, 2)]
    switch.write32(TICK.offset, 64)
    star.write(2, s.PORT_FORWARDING, hoq_life=3, stall_count=2)
    for _ in range(5):
        switch.receive(1, packet(dlid=2))
    life = 4 * 8 * 512
    assert switch.next_timer_ns() == life
    for ns, discards in ((life - 1, 0), (1, 1), (life - 1, 1), (1, 5)):
        switch.advance(ns)
        assert counters["port_xmit_discards"] == discards
    assert star.run(2) == []
    assert switch.next_timer_ns() is None
