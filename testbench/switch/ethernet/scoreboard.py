"""Holds an RTL Ethernet switch to the golden one, and each of its ports to the rules of pauses.

It first finds what has become of every frame, and then goes through the record again. A frame may be missing
only if its input can have lacked room or its output can have been in a storm, and the counters must then say
so. One for which both hold is taken to be discarded in the storm.
"""

import math
from collections import Counter, defaultdict

from verbena.models.golden.link.packets import blocks
from verbena.models.golden.switch.pages import Pages
from verbena.models.spec import ethernet as e
from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.registers import TICK
from verbena.models.wire import is_mac_control
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES
from verbena.testbench.scoreboard.mismatch import MismatchError, require
from verbena.testbench.scoreboard.pauses import PauseChecker
from verbena.testbench.switch.base import Recorder
from verbena.testbench.switch.ethernet.forwarding import Forwarding, describe

_COUNTER_NAMES = list(s.FORWARDING_COUNTERS)


class Scoreboard(Recorder):
    @staticmethod
    def judge(params, events):
        _Judgement(params, events).check_ports()


class _Port:
    def __init__(self, params):
        self.checker = PauseChecker(params)
        self.least, self.most = Counter(), Counter()
        """Bounds on its forwarding counters."""
        self.queued = [0] * params.lanes
        """The most blocks that can be waiting for it."""
        self.deep_until = [-math.inf] * params.lanes
        """The last cycle in which each queue can have been deep enough for a mark."""
        self.low = [s.NO_MARKING] * params.lanes

    def count(self, *names):
        """One of these counters rises."""
        self.most.update(names)
        self.least.update(names if len(names) == 1 else ())

    def enqueue(self, cycle, lane, size):
        """With a negative size a frame leaves the queue."""
        if (
            self.low[lane] < max(self.queued[lane], self.queued[lane] + size)
            and self.low[lane] != s.NO_MARKING
        ):
            self.deep_until[lane] = cycle
        self.queued[lane] += size


class _Judgement:
    def __init__(self, params, events):
        self._events = sorted(events, key=lambda event: event.cycle)
        self._decode = Pages(s.REGISTERS, s.PORT_REGISTERS, params.ports).decode
        self._ports = [_Port(params) for _ in range(params.ports + 1)]
        self._journeys, self._copies, self._arrivals = {}, {}, {}
        """By the passage that came in, by the one that left, and by the one that came in."""
        self._watched_until = defaultdict(lambda: -math.inf)
        """The last cycle in which each port had a watchdog on its neighbour's pauses."""
        self._at_rest = False
        self._forward(Forwarding(params))

    # What should leave, and what did

    def _forward(self, forwarding):
        for event in self._events:
            match event:
                case cycle, "write", (address, value):
                    register, word, port = self._decode(address)
                    forwarding.write(cycle, address, value, register, word)
                    if register is e.STORM_AFTER:
                        until = min(self._watched_until[port], cycle)
                        self._watched_until[port] = (
                            math.inf if register.record.decode(value)["ticks"] else until
                        )
                case _, "read", (address, value):
                    register, due = self._decode(address)[0], forwarding.model.read32(address)
                    if register is None or register.access != "ro" or register in (s.ID, s.BUILD, s.TABLES):
                        require(value == due, f"address {address:#x} reads {value:#x}, not {due:#x}")
                case _, "in", passage if not is_mac_control(passage.data):
                    self._journeys[passage] = forwarding.arrive(passage)
                case _, "out", passage if not is_mac_control(passage.data):
                    self._copies[passage] = forwarding.depart(passage)

    def _outputs(self, journey):
        """Those for which it must have been stored, or None."""
        came, sent = journey.passage.last_cycle, set(journey.sent)
        for outputs in sorted(journey.outputs, key=len):
            if sent <= outputs and all(came <= self._watched_until[port] for port in outputs - sent):
                return outputs
        require(not sent, f"{describe(journey.passage)} is for {journey.outputs}, and has left by {sent}")
        return None

    # Each port

    def check_ports(self):
        for cycle, kind, details in self._events:
            try:
                getattr(self, f"_{kind}")(cycle, details)
            except MismatchError as error:
                where = f"port {details.port}, " if kind in ("in", "out") else ""
                raise MismatchError(f"{where}cycle {cycle}: {error}") from None

    def _write(self, cycle, access):
        address, value = access
        register, word, number = self._decode(address)
        for port in self._ports if register is TICK else [self._ports[number]]:
            port.checker.write(cycle, register, word, value)
            if register is s.ECN_LEVELS and word < len(port.low):
                port.low[word] = register.record.decode(value)["low"]

    def _read(self, cycle, access):
        address, value = access
        register, word, number = self._decode(address)
        port = self._ports[number]
        if register in e.REGISTERS:
            port.checker.read(cycle, register, word, value, self._at_rest)
        elif register is s.FORWARDING_COUNTER and self._at_rest:
            name = _COUNTER_NAMES[word]
            least, most = port.least[name], port.most[name]
            due = least if least == most else f"from {least} to {most}"
            require(least <= value <= most, f"{name} of port {number} is {value}, not {due}")

    def _in(self, cycle, passage):
        port = self._ports[passage.port]
        arrival = port.checker.frame_in(cycle, passage.data, passage.bad)
        if arrival is None:
            return
        journey, self._arrivals[passage] = self._journeys[passage], arrival
        outputs = self._outputs(journey)
        if outputs is None:
            port.checker.release(cycle, arrival)
            port.count(*self._reasons(port, journey, arrival))
            return
        port.count("rx_forwarded")
        for number in outputs:
            self._ports[number].enqueue(cycle, journey.lane, blocks(len(passage.data)))
            if number not in journey.sent:
                self._ports[number].count("tx_storm_drops")
        if outputs > set(journey.sent):  # Only at rest is it sure that it has left its buffer.
            del self._arrivals[passage]

    def _reasons(self, port, journey, arrival):
        """The counters of why a frame may not have been stored."""
        reasons = {way for way in journey.ways if isinstance(way, str)}
        if journey.outputs:  # A lane that may be at its limit may also be below it, in a full buffer.
            for each in (arrival, arrival._replace(lossless=True)):
                reasons |= {port.checker.may_refuse(each)} - {None}
        require(reasons, f"there was room for {describe(journey.passage)}, and it has not left")
        return reasons

    def _out(self, cycle, passage):
        port, copy = self._ports[passage.port], self._copies.get(passage)
        port.checker.frame_out(
            cycle, passage.data, passage.bad, copy and copy.journey.lane, passage.first_cycle
        )
        if copy is None:
            return
        journey = copy.journey
        port.enqueue(cycle, journey.lane, -blocks(len(passage.data)))
        if copy.marked:
            port.count("tx_ecn_marks")
            since = max(journey.passage.last_cycle, port.checker.horizon(passage.first_cycle)) - LAG_CYCLES
            require(port.deep_until[journey.lane] >= since, f"a short queue has marked {describe(passage)}")
        last = all(each.last_cycle <= cycle for each in journey.sent.values())
        if last and (arrival := self._arrivals.pop(journey.passage, None)):
            self._ports[journey.passage.port].checker.release(cycle, arrival)

    def _rest(self, cycle, _):
        self._at_rest = True
        for port in self._ports:
            port.checker.rest(cycle)
