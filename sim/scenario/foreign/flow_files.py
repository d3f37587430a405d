"""Tells which tool a file of flows is from, and reads those of HPCC and its relatives."""

from collections.abc import Callable
from pathlib import Path

from verbena.models.spec.ethernet import PRIORITIES
from verbena.sim.errors import InputError
from verbena.sim.scenario.foreign import htsim
from verbena.sim.scenario.foreign.lines import NANOSECONDS, Line, declared, lines
from verbena.sim.scenario.foreign.listing import Listing, Row

_COLUMNS = {
    "hpcc": "source, destination, priority, port, bytes and start",
    "conweave": "source, destination, priority, bytes and start",
    "ns3-rdma": "source, destination, priority, packets, start and stop",
}
_MOST_PORT = 0xFFFF
_MESSAGE_PACKETS = 1000
"""ns3-rdma's flows are too long for one message."""


def read(path: Path, form: str | None, mtu: int, expect: Callable[[int], None]) -> Listing:
    """`expect` is told the number of flows before they are read."""
    rows = lines(path)
    if (head := next(rows, None)) is None:
        raise InputError(f"{path}: it is empty")
    if form == "htsim" or (form is None and not head.is_numeric):
        return htsim.read([head, *rows], expect)
    if len(head.words) != 1:
        raise head.place.error(
            "a file of flows starts with their number alone; is it a topology or a distribution?"
        )
    expect(count := head.whole(0, "the number of flows"))
    listing = Listing()
    table = declared(rows, count, "flows", head, listing.notes)
    form = form or _format_of(table)
    listing.rows += [_row(each, form, mtu) for each in table]
    return listing


def _format_of(table: list[Line]) -> str:
    if table and len(table[0].words) == 5:
        return "conweave"
    six = [row for row in table if len(row.words) == 6]
    if six and all(row.number(4, "a column") < row.number(5, "a column") for row in six):
        raise six[0].place.error(
            f"six columns are HPCC's {_COLUMNS['hpcc']}, but here each fifth is below its sixth, "
            f"as in ns3-rdma's {_COLUMNS['ns3-rdma']}; say which with --set traffic.format=hpcc "
            "or ns3-rdma, whose packets have traffic.mtu bytes"
        )
    return "hpcc"


def _row(row: Line, form: str, mtu: int) -> Row:
    if len(row.words) != _COLUMNS[form].count(",") + 2:
        raise row.place.error(f"it has {len(row.words)} columns; {form}'s are {_COLUMNS[form]}")
    ends = row.whole(0, "the source"), row.whole(1, "the destination")
    priority = row.whole(2, "the priority", PRIORITIES - 1)
    start_ns = float(row.number(5 if form == "hpcc" else 4, "the start", NANOSECONDS))
    if form == "ns3-rdma":
        packets, stop_ns = (
            row.whole(3, "the number of packets"),
            float(row.number(5, "the stop", NANOSECONDS)),
        )
        if stop_ns <= start_ns:
            raise row.place.error("the stop must be later than the start")
        count = max(-(-packets // _MESSAGE_PACKETS), 1)
        return Row(
            *ends, -(-packets // count) * mtu, start_ns, row.place, count, stop_ns - start_ns, priority
        )
    port = row.whole(3, "the port", _MOST_PORT) if form == "hpcc" else 100
    size = row.whole(4 if form == "hpcc" else 3, "the size")
    return Row(*ends, size, start_ns, row.place, priority=priority, service_port=port)
