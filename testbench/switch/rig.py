"""What a case is given: one switch, under the scoreboard if it is RTL, and an end behind each port."""

import random
from contextlib import contextmanager
from itertools import count

from verbena.models.spec.port import REPEAT_NS, UPDATE_NS, PortState
from verbena.models.spec.switch import STATUS
from verbena.sim import Testbed
from verbena.sim.engines import wire_ns
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES
from verbena.testbench.switch import frames
from verbena.testbench.switch.ends import Host, Peer
from verbena.testbench.switch.scoreboard import Scoreboard

HOST_LID = 40
_CROSSING_CYCLES = 100
_SETTLING_ROUNDS = 2000


class Rig:
    def __init__(self, testbed, scoreboard):
        self.tb, self.scoreboard = testbed, scoreboard
        self.timed = scoreboard is not None
        """Whether the switch is RTL, which takes packets a beat at a time."""
        self.switch = testbed.add_switch(observer=scoreboard)
        self.params, self.random = self.switch.params, random.Random(testbed.seed)
        self.half_rate = {8: "1xDDR", 100: "2xEDR"}[self.params.link_gbps]
        self.peers = []
        self.moved = 0
        """Packets seen on the wires."""
        self._serials = count()
        self._longest, self._slowest_gbps, self._host_free_ns = 0, self.params.link_gbps, 0
        self.host = Host(self, 0, HOST_LID)
        self.switch.route(HOST_LID, 0)

    def plug(self, number=None, *, vls=None, **options):
        """A `Peer` on a port, by default the next. `options` are those of `Peer`.

        Between any two ends SL n maps to VL n, modulo the VLs that are built.
        """
        number = number or len(self.peers) + 1
        if vls:
            self.switch.port(number).configure(vls=vls)
        self.switch.route(number, number)
        straight = [sl % self.params.lanes for sl in range(16)]
        for other in (self.host, *self.peers):
            self.switch.map_sls(other.number, number, straight)
            self.switch.map_sls(number, other.number, straight)
        self.peers.append(peer := Peer(self, number, **options))
        self.expect_traffic(0, peer.wire.gbps)
        return peer

    def plug_in(self, ends):
        return [self.plug() for _ in range(ends)]

    def packet(self, size, **lrh):
        return frames.packet(self.random, size, next(self._serials), **lrh)

    def some_size(self, most=frames.LARGEST):
        """Short ones are as likely as long ones."""
        return 4 * self.random.randint(3, min(self.random.choice((8, 40, 300, 1055)), most // 4)) + 2

    def cycles_ns(self, cycles):
        return cycles * 1000 / self.params.clock_mhz

    def wire_ns(self, size, gbps=None):
        return wire_ns(size, self.params, gbps)

    def expect_traffic(self, size, gbps=None, *, queued=False):
        """Tells `settle` how long a silence can be. A packet `queued` for port 0 shows on no wire."""
        self._longest = max(self._longest, size)
        self._slowest_gbps = min(self._slowest_gbps, gbps or self._slowest_gbps)
        if queued:
            self._host_free_ns = max(self._host_free_ns, self.tb.now_ns) + self.wire_ns(size)

    def settle(self):
        """Runs until no packet moves and the credits have been returned."""
        quiet_ns = UPDATE_NS + 2 * self.wire_ns(self._longest, self._slowest_gbps)
        self.tb.run(max(self._host_free_ns - self.tb.now_ns, 0))
        for _ in range(_SETTLING_ROUNDS):
            before = self.moved, len(self.switch.received)
            self.tb.run(quiet_ns + self.cycles_ns(_CROSSING_CYCLES))
            if before == (self.moved, len(self.switch.received)):
                return
        raise AssertionError("the traffic never stops")

    def recover(self):
        """Runs until every flow-control packet has been repeated, and what waited for one has moved."""
        self.tb.run(REPEAT_NS + UPDATE_NS)
        self.settle()

    def finish(self):
        """The case must have accounted for every packet and every drop, and all credits must be back."""
        self.settle()
        live = [peer for peer in self.peers if peer.port.state is not PortState.DOWN]

        def leaks():
            short = {(p.number, vl): p.window - p.credits(vl) for p in live for vl in range(p.port.vls)}
            return {place: blocks for place, blocks in short.items() if blocks}

        if leaks():  # As they should be after a packet that was not stored, until its sender speaks.
            for peer in live:
                for vl in range(peer.port.vls) if peer.by_hand else ():
                    peer.announce(vl)
            self.recover()
        assert not leaks(), "blocks are missing from the credits of these ports and VLs"
        if self.scoreboard:
            self.tb.run(UPDATE_NS + self.cycles_ns(LAG_CYCLES))
            self.switch.read(STATUS)
            self.scoreboard.rest()
            for port in self.all_ports:
                port.counters()
        for end in (self.host, *self.peers):
            assert not end.take(), f"port {end.number} has sent packets that the case did not expect"
            assert not (drops := end.drops()), f"port {end.number} has unexpected drops: {drops}"

    @property
    def all_ports(self):
        return [self.switch.port(number) for number in range(self.params.ports + 1)]


@contextmanager
def rigged(engine, preset, **options):
    with Testbed(engine, preset, **options) as testbed:
        rig = Rig(testbed, Scoreboard() if testbed.engine == "rtl" else None)
        yield rig
        rig.finish()
