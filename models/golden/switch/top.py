"""The switch as a whole: its ports, its registers, and each packet's way through."""

from functools import partial

from verbena.models.golden.clock import Clock
from verbena.models.golden.link import LinkLayer
from verbena.models.golden.link.layer import Arrival
from verbena.models.golden.link.packets import claimed_size, is_link_packet, lrh_of
from verbena.models.golden.settings import logs
from verbena.models.golden.switch.output import Output, StoredPacket
from verbena.models.golden.switch.pages import Pages
from verbena.models.golden.switch.queues import Departure
from verbena.models.golden.switch.tables import Tables, is_multicast
from verbena.models.spec import switch as s
from verbena.models.spec.port import MANAGEMENT_VL, PortState, window
from verbena.models.spec.register import Register
from verbena.models.spec.registers import TICK


class ManagementLink(LinkLayer):
    """Port 0 is always Active, needs no credits and gives none."""

    has_flow_control = False

    def __init__(self, buffer_kib: int, clock: Clock) -> None:
        super().__init__(1, partial(window, buffer_kib, management_blocks=s.PORT_0_MANAGEMENT_BLOCKS), clock)
        self.receivers[MANAGEMENT_VL].window = s.PORT_0_MANAGEMENT_BLOCKS
        self.state = PortState.ACTIVE

    def enter(self, state: PortState) -> None:
        pass


class Switch:
    """A switch with the RTL's registers, buffers and counters, which takes no time over anything.

    A packet arrives whole, and keeps its place in its input's buffer until its last copy has left.
    So a `transmit` or a `receive` on one port may leave something to send on any other.
    """

    def __init__(self, params: s.SwitchParameters) -> None:
        self.params = params
        self._clock = Clock(params.clock_mhz)
        self._tables = Tables(params)
        self._changed = 0
        share = partial(window, params.buffer_kib)
        self.links: list[LinkLayer] = [ManagementLink(params.buffer_kib, self._clock)]
        for port in range(1, params.ports + 1):
            self.links.append(LinkLayer(params.lanes, share, self._clock))
            self.links[port].on_state.append(partial(self._entered, port))
        self._outputs = [Output(link, self._clock) for link in self.links]
        self._pages = Pages(s.REGISTERS, s.PORT_REGISTERS, params.ports)

    # The ports

    def set_link(self, port: int, up: bool) -> None:
        self.links[port].set_link(up)

    def link_enabled(self, port: int) -> bool:
        return self.links[port].enabled

    def receive(self, port: int, frame: bytes, bad: bool = False, dest: int = 0) -> None:
        """`dest` is port 0's `tdest`."""
        link = self.links[port]
        if link.has_flow_control and is_link_packet(frame):
            link.obey(frame, bad)
            self._outputs[port].review()
        elif (arrival := link.receive(frame, bad)).blocks:
            self._forward(port, frame, arrival, 0 if port else dest)

    def transmit(self, port: int) -> Departure | None:
        return self._outputs[port].transmit()

    def _forward(self, source: int, frame: bytes, arrival: Arrival, dest: int) -> None:
        lrh = lrh_of(frame)
        self._queue(source, frame, arrival, self._tables.outputs(source, lrh, dest), is_multicast(lrh, dest))

    def _queue(self, source: int, frame: bytes, arrival: Arrival, outputs: list[int], whole: bool) -> None:
        """A packet that is to be stored `whole` does not cut through."""
        link, lrh, corrupt = self.links[source], lrh_of(frame), arrival.fault is not None
        vls = {port: self._tables.vl(source, port, lrh) for port in outputs}
        copies = {port: vl for port, vl in vls.items() if vl is not None}
        cuts_through = not whole and any(self._cuts_through(source, port) for port in vls)
        if cuts_through or not corrupt:
            link.counters["port_rcv_switch_relay_errors"] += max(len(vls), 1) - len(copies)
        else:
            copies = {}
        if not copies:
            link.release(arrival)
            return
        packet = StoredPacket(source, len(copies), partial(link.release, arrival), _body(frame), corrupt)
        for port, vl in copies.items():
            self._outputs[port].offer(packet, vl)

    def _cuts_through(self, source: int, output: int) -> bool:
        rates = [self._outputs[port].forwarding["gbps"] for port in (source, output)]
        return source != 0 and rates[0] >= rates[1]

    def _entered(self, port: int, state: PortState) -> None:
        if state <= PortState.INIT:
            self._changed |= 1 << port
        self._outputs[port].review()

    # Time

    def advance(self, ns: int) -> None:
        """Time passes, and packets expire."""
        clock = self._clock
        end = clock.now_ns + ns
        while (wait := clock.until(*self._expiries())) is not None and clock.now_ns + wait <= end:
            clock.now_ns += wait
            for output in self._outputs:
                output.expire()
        clock.now_ns = end

    def next_timer_ns(self) -> int | None:
        """How long from now until a packet expires, or a credit limit that has moved is to be told."""
        return self._clock.until(*self._expiries(), *(link.deadline_ns for link in self.links))

    def _expiries(self) -> list[float | None]:
        return [output.deadline_ns for output in self._outputs]

    # Registers

    @property
    def irq(self) -> bool:
        return self._changed != 0

    def read32(self, address: int) -> int:
        return self._read(*self._pages.decode(address))

    def _read(self, register: Register | None, word: int, port: int) -> int:
        params = self.params
        match register:
            case s.ID:
                return s.MAGIC
            case s.BUILD:
                sizes = {"ports": params.ports, "lanes": params.lanes, **logs(params, "width")}
                kind = {"router": 1} if params.router else logs(params, "lids", "groups")
                return s.BUILD.record.encode(version=s.MAP_VERSION, infiniband=1, **sizes, **kind)
            case s.CHANGED:
                changed, self._changed = self._changed, 0
                return changed
            case s.ROUTE_TOP:
                return self._tables.top
            case s.PORT_FORWARDING:
                return s.PORT_FORWARDING.record.encode(**self._outputs[port].forwarding)
        return self._clock.tick if register is TICK else self.links[port].read(register, word)

    def write32(self, address: int, value: int) -> None:
        register, word, port = self._pages.decode(address)
        if register is not None:
            self._write(register, word, port, register.record.decode(value))

    def _write(self, register: Register, word: int, port: int, fields: dict[str, int]) -> None:
        tables = self._tables
        match register:
            case s.ROUTE if fields["lid"] < self.params.lids:
                tables.routes[fields["lid"]] = fields["port"]
            case s.ROUTE_TOP:
                tables.top = fields["lid"]
            case s.GROUP if fields["index"] < self.params.groups:
                tables.groups[fields["index"]] = fields["ports"]
            case s.SL_TO_VL:
                tables.sl_to_vl[port, word // 2][word % 2] = fields["vls"]
            case s.PORT_FORWARDING:
                self._outputs[port].forwarding = fields
            case _ if register is TICK:
                self._clock.tick = fields["cycles"]
            case _:
                self.links[port].write(register, word, fields)
                self._outputs[port].review()


def _body(frame: bytes) -> bytes:
    """What is stored of a packet, less the last word, in which the new VCRC goes."""
    stored = min(len(frame), claimed_size(lrh_of(frame)))
    return frame[: (stored - 1) // 4 * 4]
