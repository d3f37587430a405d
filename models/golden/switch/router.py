"""The switch built as a router, to be read beside docs/router.md."""

from collections.abc import Mapping
from ipaddress import IPv6Address, IPv6Network
from typing import NamedTuple

from verbena.models.golden.link.layer import Arrival
from verbena.models.golden.link.packets import claimed_size, lrh_of
from verbena.models.golden.settings import Settings, logs
from verbena.models.golden.switch.pages import Pages
from verbena.models.golden.switch.top import Switch
from verbena.models.spec import router as r
from verbena.models.spec.headers import BTH, GRH, ICRC_BYTES, LRH, LinkNextHeader
from verbena.models.spec.port import FIRST_MULTICAST_LID, MANAGEMENT_VL, PERMISSIVE_LID
from verbena.models.spec.record import Record
from verbena.models.spec.register import Register
from verbena.models.spec.switch import SwitchParameters
from verbena.models.wire import Header

_HEADERS = LRH.size + GRH.size
_SCOPES = IPv6Network("fe80::/10"), IPv6Network("ff00::/8")
"""Link-local and multicast."""
_COUNTER_NAMES = tuple(r.ROUTER_COUNTERS)


class Route(NamedTuple):
    prefix: IPv6Network
    port: int
    hop: Mapping[str, int]


class Hop(NamedTuple):
    port: int
    dlid: int
    sl: int


class Router(Switch):
    """Each port but port 0 is an end of the subnet that its link leads to."""

    def __init__(self, params: SwitchParameters) -> None:
        super().__init__(params)
        self._pages = Pages(r.REGISTERS, r.PORT_REGISTERS, params.ports)
        self._staged = Settings((r.KEY, r.GID_HOP))
        self._addresses = [Settings([r.LID] if port else []) for port in range(params.ports + 1)]
        self._routes: list[Route | None] = [None] * params.routes

    def _forward(self, source: int, frame: bytes, arrival: Arrival, dest: int) -> None:
        if not source:
            self._queue(source, frame, arrival, [dest] if 0 < dest <= self.params.ports else [], whole=True)
            return
        lrh, outputs = lrh_of(frame), []
        stored = frame[: claimed_size(lrh)]
        verdict = self._objection(source, stored)
        hop = None if verdict else self._next_hop(source, lrh, _after_lrh(GRH, stored))
        if verdict == "rx_for_agents":
            outputs = [0]
        elif hop and len(stored) > _HEADERS:
            outputs, frame = [hop.port], self._rewritten(frame, hop)
        if arrival.fault is None:
            self.links[source].counters[verdict or ("rx_routed" if hop else "rx_no_route")] += 1
        self._queue(source, frame, arrival, outputs, whole=outputs == [0])

    def _objection(self, source: int, frame: bytes) -> str | None:
        """The counter of the first reason not to look for a route."""
        lrh, grh = lrh_of(frame), _after_lrh(GRH, frame)
        management = lrh.vl == MANAGEMENT_VL
        if lrh.dlid not in self._lids(source) and not (management and lrh.dlid == PERMISSIVE_LID):
            return "rx_wrong_lid"
        has_bth = lrh.lnh == LinkNextHeader.BTH and 4 * lrh.pkt_len >= LRH.size + BTH.size + ICRC_BYTES
        if management or (has_bth and _after_lrh(BTH, frame).dest_qp == 1):
            return "rx_for_agents"
        if lrh.lnh != LinkNextHeader.GRH:
            return "rx_no_grh"
        if grh.version != 6 or lrh.pkt_len < r.LEAST_ROUTED_WORDS or grh.length != 4 * lrh.pkt_len - _HEADERS:
            return "rx_bad_grh"
        if any(IPv6Address(gid) in scope for gid in (grh.sgid, grh.dgid) for scope in _SCOPES):
            return "rx_out_of_scope"
        return "rx_hop_limit" if grh.hop_limit < 2 else None

    def _next_hop(self, source: int, lrh: Header, grh: Header) -> Hop | None:
        gid = IPv6Address(grh.dgid)
        route = next((route for route in self._routes if route and gid in route.prefix), None)
        if not route or route.port == source or not self._slid(route.port):
            return None
        dlid = route.hop["dlid"] or grh.dgid & 0xFFFF
        sl = route.hop["sl"] if route.hop["sets_sl"] else lrh.sl
        return Hop(route.port, dlid, sl) if 0 < dlid < FIRST_MULTICAST_LID else None

    def _rewritten(self, frame: bytes, hop: Hop) -> bytes:
        """Reserved bits stay as they came."""
        grh = _after_lrh(GRH, frame)
        lrh = _changed(LRH, frame[: LRH.size], dlid=hop.dlid, slid=self._slid(hop.port), sl=hop.sl)
        return lrh + _changed(GRH, frame[LRH.size : _HEADERS], hop_limit=grh.hop_limit - 1) + frame[_HEADERS:]

    def _lids(self, port: int) -> range:
        own = self._addresses[port][r.LID]
        first = own["base"] >> own["lmc"] << own["lmc"]
        return range(first, first + (1 << own["lmc"])) if own["base"] else range(0)

    def _slid(self, port: int) -> int:
        return min(self._lids(port), default=0)

    # Registers

    def _read(self, register: Register | None, word: int, port: int) -> int:
        match register:
            case r.TABLES:
                return r.TABLES.record.encode(**logs(self.params, "routes"))
            case r.KEY | r.GID_HOP:
                return self._staged.read(register, word)
            case r.LID:
                return self._addresses[port].read(register)
            case r.ROUTER_COUNTER:
                return self.links[port].counters[_COUNTER_NAMES[word]] % (1 << 32)
        return super()._read(register, word, port)

    def _write(self, register: Register, word: int, port: int, fields: dict[str, int]) -> None:
        match register:
            case r.KEY | r.GID_HOP:
                self._staged.write(register, word, fields)
            case r.LID:
                self._addresses[port].write(register, word, fields)
            case r.GID_ROUTE:
                self._set_route(**fields)
            case _:
                super()._write(register, word, port, fields)

    def _set_route(self, index: int, length: int, port: int) -> None:
        key = sum(word << 32 * n for n, word in enumerate(self._staged.column(r.KEY, "word")))
        prefix = IPv6Network((key, min(length - length % r.PREFIX_STEP_BITS, 128)), strict=False)
        if index < len(self._routes):
            used = 0 < port <= self.params.ports
            self._routes[index] = Route(prefix, port, self._staged[r.GID_HOP]) if used else None


def _after_lrh(record: Record, frame: bytes) -> Header:
    """With zeros for what the frame lacks."""
    return Header(record, int.from_bytes(frame[LRH.size :][: record.size].ljust(record.size, b"\0")))


def _changed(record: Record, header: bytes, **fields: int) -> bytes:
    old = record.unpack(header)
    changes = record.encode(**{name: old[name] ^ value for name, value in fields.items()})
    return (int.from_bytes(header) ^ changes).to_bytes(record.size)
