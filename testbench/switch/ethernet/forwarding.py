"""What the golden switch makes of each frame that came in, and which of its copies the RTL sent."""

from collections import defaultdict
from dataclasses import dataclass, field

from verbena.models import golden
from verbena.models.golden.ethernet import GROUP_BIT
from verbena.models.golden.ethernet_switch.ip import Ip
from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.headers import ETH
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.sim.engines import Passage
from verbena.testbench.scoreboard.mismatch import MismatchError, require
from verbena.testbench.switch.ethernet.stations import Stations

_MACS = 12
"""The bytes of both addresses."""


def describe(passage):
    gist = f"{len(passage.data)} bytes{', marked bad,' * passage.bad} for {passage.data[:6].hex(':')}"
    return f"{gist} on port {passage.port} in cycle {passage.last_cycle}"


@dataclass(eq=False)
class Journey:
    """A frame that came in."""

    passage: Passage
    lane: int
    ways: list
    """Each is a `Way`, or the counter of why it has none. While an address is learnt there are several."""
    sent: dict = field(default_factory=dict)
    """The passage of each copy, by port."""

    @property
    def outputs(self):
        """Of each way that has any."""
        return [set(way.outputs) for way in self.ways if not isinstance(way, str)]


@dataclass(frozen=True)
class Copy:
    journey: Journey
    hop: int | None
    marked: bool


class Forwarding:
    """Asks the model only the way, so buffers and pauses play no part. Calls come in the order of cycles."""

    def __init__(self, params):
        self.model = golden.EthernetSwitch(params)
        self._stations = Stations(self.model.tables.place)
        self._awaited = defaultdict(list)
        """By all but their addresses, which a routed frame gets only as it leaves."""
        self._latest = {}
        """The last journey to have ended, for each lane between two ports."""
        self._key = [0] * s.KEY.count

    def write(self, cycle, address, value, register, word):
        if register is s.KEY:
            self._key[word] = value
        elif register is s.STATION:
            mac = (self._key[1] << 32 | self._key[0]) % (1 << 48)
            self._stations.write(cycle, mac, register.record.decode(value)["port"])
        self.model.write32(address, value)

    def arrive(self, passage):
        """Takes any but a MAC control frame."""
        data, port = passage.data, self.model.ports[passage.port]
        if passage.bad or not ETH.size <= len(data) <= MAX_FRAME_BYTES:
            return Journey(passage, 0, ["rx_errors"])
        priorities, source = port.link.priorities, int.from_bytes(data[6:_MACS])
        journey = Journey(passage, priorities.lanes[priorities.of(data)], self._ways(passage))
        for hop in {way.hop for way in journey.ways if not isinstance(way, str)}:
            ip, routed = Ip.of(data), hop is not None
            for marked in (False, True) if ip and ip.may_be_marked else (False,):
                leaving = ip.rewritten(data, routed=routed, marked=marked) if routed or marked else data
                self._awaited[leaving[_MACS:]].append(Copy(journey, hop, marked))
        if port.settings[s.PORT_MODE]["learns"] and not source & GROUP_BIT:
            self._stations.learn(passage.last_cycle, source, passage.port)
        return journey

    def depart(self, passage):
        """Finds the copy that this is."""
        copy = next((each for each in self._awaited[passage.data[_MACS:]] if self._fits(each, passage)), None)
        if copy is None or passage.bad:
            raise MismatchError(f"the model does not send {describe(passage)}{self._nearest(passage)}")
        journey, came = copy.journey, copy.journey.passage
        journey.sent[passage.port] = passage
        require(came.last_cycle < passage.first_cycle, f"it sends {describe(passage)} before that has come")
        if passage.port == 0:
            require(
                passage.tag == came.port, f"tid is {passage.tag}, not {came.port}, for {describe(passage)}"
            )
        if all(len(outputs) == 1 for outputs in journey.outputs):
            queue = came.port, journey.lane, passage.port
            if (ahead := self._latest.get(queue)) and ahead.passage.last_cycle > came.last_cycle:
                raise MismatchError(f"{describe(ahead.sent[passage.port])} has overtaken {describe(passage)}")
            self._latest[queue] = journey
        return copy

    def _ways(self, passage):
        destination, ways = int.from_bytes(passage.data[:6]), []
        for port in self._stations.ports_of(passage.last_cycle, destination):
            self.model.tables.set_station(destination, port)
            ways.append(self.model.way(passage.port, passage.data, passage.tag))
        return ways

    def _fits(self, copy, passage):
        journey = copy.journey
        if passage.port in journey.sent or not any(passage.port in each for each in journey.outputs):
            return False
        return passage.data[:_MACS] == self._addresses(copy, passage.port)

    def _addresses(self, copy, port):
        if copy.hop is None:
            return copy.journey.passage.data[:_MACS]
        return self.model.tables.hops[copy.hop].mac.to_bytes(6) + self.model.ports[port].link.mac.to_bytes(6)

    def _nearest(self, passage):
        """How the model's likeliest frame differs."""
        known = [
            (self._addresses(copy, passage.port) + rest, copy.journey)
            for rest, copies in self._awaited.items()
            for copy in copies
        ]
        if not known:
            return ""
        data, journey = max(known, key=lambda each: sum(map(int.__eq__, each[0], passage.data)))
        wrong = [at for at, (a, b) in enumerate(zip(data, passage.data, strict=False)) if a != b]
        nearest = f"{describe(journey.passage)}, which is for {journey.outputs}"
        return f"; its nearest is {nearest} and differs at {wrong[:8]}"
