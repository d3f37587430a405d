"""The performance agent. The hardware's counters wrap and cannot be cleared; these saturate and can be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from verbena.models.spec import mad as spec
from verbena.models.spec.port import PORT_COUNTER, PORT_COUNTERS
from verbena.models.spec.record import Record
from verbena.sim.subnet.agent import Access, Query, require
from verbena.sim.subnet.port_info import RESPONSE_TIME

if TYPE_CHECKING:
    from verbena.sim.port import Port

_WRAP = PORT_COUNTER.record["value"].mask
_CLASS_PORT_INFO = spec.CLASS_PORT_INFO.pack(
    base_version=spec.BASE_VERSION,
    class_version=1,
    capabilities=spec.HAS_ALL_PORTS | spec.HAS_EXTENDED_COUNTERS | spec.HAS_XMIT_WAIT,
    response_time=RESPONSE_TIME,
)


class _Tally:
    """One port's counts, by attribute and name, since each was last cleared."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self._seen: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._cleared: Counter[tuple[Record, str]] = Counter()

    def counts(self, record: Record, names: Iterable[str]) -> dict[str, int]:
        built = [name for name in names if name in PORT_COUNTERS]
        for name, value in self._port.counters(*built).items() if built else ():
            self._totals[name] += value - self._seen[name] & _WRAP
            self._seen[name] = value
        return {name: self._totals[name] - self._cleared[record, name] for name in built}

    def clear(self, record: Record, names: Iterable[str]) -> None:
        for name, count in self.counts(record, names).items():
            self._cleared[record, name] += count


class PerformanceAgent:
    def __init__(self, ports: Mapping[int, Port]) -> None:
        self._tallies = {number: _Tally(port) for number, port in ports.items()}
        self.attributes: dict[int, Access] = {
            spec.Attribute.CLASS_PORT_INFO: Access(lambda _: _CLASS_PORT_INFO),
            spec.Attribute.PORT_COUNTERS: self._access(spec.PORT_COUNTERS),
            spec.Attribute.PORT_COUNTERS_EXTENDED: self._access(spec.PORT_COUNTERS_EXTENDED),
        }

    def _access(self, record: Record) -> Access:
        return Access(partial(self._get, record), partial(self._clear, record))

    def _get(self, record: Record, query: Query) -> bytes:
        given, sums = record.unpack(query.data), Counter[str]()
        for tally in self._selected(given["port_select"]):
            sums.update(tally.counts(record, record.fields))
        selects = {name: value for name, value in given.items() if "select" in name}
        return record.pack(**selects, **{name: min(count, record[name].mask) for name, count in sums.items()})

    def _clear(self, record: Record, query: Query) -> None:
        given = record.unpack(query.data)
        mask = given["counter_select"] | given.get("counter_select2", 0) << 16
        counters = [name for name in record.fields if "select" not in name]
        for tally in self._selected(given["port_select"]):
            tally.clear(record, [name for bit, name in enumerate(counters) if mask >> bit & 1])

    def _selected(self, number: int) -> list[_Tally]:
        if number == spec.ALL_PORTS:
            return [tally for each, tally in self._tallies.items() if each]
        number = number or min(self._tallies)
        require(number in self._tallies)
        return [self._tallies[number]]
