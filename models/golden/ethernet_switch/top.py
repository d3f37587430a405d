"""The switch as a whole: its ports, its registers, and each frame's way through."""

from functools import partial
from random import Random
from typing import NamedTuple

from verbena.models.golden.clock import Clock
from verbena.models.golden.ethernet import GROUP_BIT
from verbena.models.golden.ethernet_switch.ip import Ip
from verbena.models.golden.ethernet_switch.port import Frame, SwitchPort
from verbena.models.golden.ethernet_switch.tables import Route, Station, Tables
from verbena.models.golden.settings import Settings, logs
from verbena.models.golden.switch.pages import Pages
from verbena.models.golden.switch.queues import Departure
from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.headers import ETH
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.registers import TICK
from verbena.models.spec.switch import ID, MAGIC, MAP_VERSION, SwitchParameters


class Way(NamedTuple):
    """Where a frame goes."""

    outputs: list[int]
    hop: int | None = None
    """The index of its next hop, if it is routed."""


class EthernetSwitch:
    """A switch with the RTL's registers, buffers and counters, which takes no time over anything.

    A frame keeps its place in its input's buffer until its last copy starts to leave. So a `transmit` or a
    `receive` on one port may leave something to send on any other. `seed` decides which packets are marked.
    """

    irq = False

    def __init__(self, params: SwitchParameters, seed: int | str = 0) -> None:
        self.params = params
        self._clock, random = Clock(params.clock_mhz), Random(seed)
        self.tables = Tables(params)
        self.ports = [SwitchPort(params, self._clock, self.tables, random) for _ in range(params.ports + 1)]
        self._settings = Settings(s.REGISTERS)
        self._pages = Pages(s.REGISTERS, s.PORT_REGISTERS, params.ports)

    # The ports

    def receive(self, port: int, frame: bytes, bad: bool = False, dest: int = 0) -> None:
        """`dest` is port 0's `tdest`."""
        entry = self.ports[port]
        if not entry.link.receive(frame, bad):
            return
        if bad or not ETH.size <= len(frame) <= MAX_FRAME_BYTES:
            entry.counters["rx_errors"] += 1
            return
        way = self.way(port, frame, dest)
        entry.counters[way if isinstance(way, str) else self._store(port, frame, way)] += 1
        sender = int.from_bytes(frame[6:12])
        if entry.settings[s.PORT_MODE]["learns"] and not sender & GROUP_BIT:
            self.tables.set_station(sender, port)

    def transmit(self, port: int) -> Departure | None:
        return self.ports[port].transmit()

    def way(self, source: int, frame: bytes, dest: int = 0) -> Way | str:
        """For a frame that is not in error: where it goes, or the counter of why it goes nowhere."""
        way = Way([dest]) if dest and not source else self._look_up(source, frame)
        if isinstance(way, str):
            return way
        outputs = [port for port in way.outputs if port != source and port <= self.params.ports]
        return Way(outputs, way.hop) if outputs else "rx_no_route"

    def _look_up(self, source: int, frame: bytes) -> Way | str:
        link, destination = self.ports[source].link, int.from_bytes(frame[:6])
        if destination & ~0xF == s.LINK_LOCAL:
            return Way([0])
        if destination == link.mac:
            return self._route(ip, frame) if (ip := Ip.of(frame)) else Way([0])
        if (port := self.tables.port_of(destination)) is not None:
            return Way([port])
        lossless = link.priorities.is_lossless(link.priorities.of(frame))
        if lossless and not self._settings[s.FORWARDING]["flood_lossless"]:
            return "rx_unflooded"
        return Way(list(range(0 if destination & GROUP_BIT else 1, self.params.ports + 1)))

    def _route(self, ip: Ip, frame: bytes) -> Way | str:
        if ip.ttl < 2:
            return "rx_ttl_expired"
        hop = self.tables.next_hop(ip, frame, self._settings[s.FORWARDING]["mixer"])
        return Way([] if hop is None else [self.tables.hops[hop].port], hop)

    def _store(self, source: int, data: bytes, way: Way) -> str:
        """Gives the frame's counter."""
        link = self.ports[source].link
        priority = link.priorities.of(data)
        if refusal := link.store(priority, len(data)):
            return refusal
        lane = link.priorities.lanes[priority]
        frame = Frame(source, len(way.outputs), partial(link.release, lane, len(data)), data, way.hop)
        for port in way.outputs:
            self.ports[port].offer(frame, lane)
        return "rx_forwarded"

    # Time

    def advance(self, ns: int) -> None:
        """Time passes: pauses end or are refreshed, and watchdogs act."""
        clock = self._clock
        end = clock.now_ns + ns
        while (due := self._deadline_ns()) <= end:
            clock.now_ns = max(clock.now_ns, due)
            for port in self.ports:
                if port.link.deadline_ns <= clock.now_ns:
                    port.link.review()
                    port.discard_storms()
        clock.now_ns = end

    def next_timer_ns(self) -> int | None:
        """How long from now until one of those."""
        return self._clock.until(self._deadline_ns())

    def _deadline_ns(self) -> float:
        return min([port.link.deadline_ns for port in self.ports])

    # Registers

    def read32(self, address: int) -> int:
        register, word, port = self._pages.decode(address)
        params = self.params
        if register is ID:
            return MAGIC
        if register is s.BUILD:
            sizes = {"ports": params.ports, "lanes": params.lanes, **logs(params, "width")}
            return s.BUILD.record.encode(version=MAP_VERSION, **sizes)
        if register is s.TABLES:
            buffer_log = self.ports[0].link.buffer.capacity.bit_length() - 1
            return s.TABLES.record.encode(buffer_log=buffer_log, **logs(params, "stations", "routes", "hops"))
        if register is TICK:
            return self._clock.tick
        return (self._settings if register in self._settings else self.ports[port]).read(register, word)

    def write32(self, address: int, value: int) -> None:
        register, word, port = self._pages.decode(address)
        if register is None:
            return
        fields = register.record.decode(value)
        key = sum(part << 32 * place for place, part in enumerate(self._settings.column(s.KEY, "word")))
        mac = key % (1 << 48)
        match register:
            case s.STATION:
                self.tables.set_station(mac, fields["port"])
            case s.IP_ROUTE:
                route = Route(key, fields["length"], fields["first"], fields["count"], bool(fields["ipv4"]))
                self.tables.set_route(fields["index"], route)
            case s.NEXT_HOP:
                self.tables.set_hop(fields["index"], Station(mac, fields["port"]))
            case s.FORWARDING | s.KEY:
                self._settings.write(register, word, fields)
            case _ if register is TICK:
                self._clock.tick = fields["cycles"]
                for each in self.ports:
                    each.link.configure()
                    each.discard_storms()
            case _:
                self.ports[port].write(register, word, fields)
