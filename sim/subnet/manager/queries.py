"""What path queries and multicast joins have in common."""

from collections.abc import Iterable, Sequence

from verbena.models.spec.mad import RATE_CODES, Selector, Status, rate_code
from verbena.models.spec.mad_subnet import MTU_CODES, active_rate
from verbena.models.spec.record import Record
from verbena.sim.subnet.mad import Mad
from verbena.sim.subnet.manager.devices import Fields, Port

DEFAULT_PKEY = 0xFFFF
_SCALES: dict[str, Sequence[int]] = {
    "mtu": sorted(MTU_CODES.values()),
    "rate": [RATE_CODES[gbps] for gbps in sorted(RATE_CODES)],
    "life": range(64),
}
"""The codes of each field that has a selector, from the least to the most."""


class RefusedError(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


def given(record: Record, mad: Mad) -> Fields:
    """The fields that a request's component mask names."""
    fields, mask = record.unpack(mad.data), mad.components
    return {name: value for bit, (name, value) in enumerate(fields.items()) if mask >> bit & 1}


def capacity(ports: Iterable[Port], life: int) -> Fields:
    """The MTU and the rate that all of these ports can carry."""
    infos = [port.info for port in ports]
    return {
        "mtu": min(info["neighbour_mtu"] for info in infos),
        "rate": min((rate_code(active_rate(info)) for info in infos), key=_SCALES["rate"].index),
        "life": life,
    }


def select(query: Fields, most: Fields, *, fixed: bool = False) -> Fields | None:
    """The best MTU, rate and lifetime that satisfy a query. Unless `fixed`, the first two may be lowered."""
    chosen: Fields = {}
    for name, scale in _SCALES.items():
        best = scale.index(most[name])
        ranks = range(best if fixed or name == "life" else 0, best + 1)
        selector = query.get(f"{name}_selector", Selector.EXACTLY)
        if name in query and selector != Selector.BEST:
            if query[name] not in scale:
                return None
            asked = scale.index(query[name])
            allowed = (range(asked + 1, len(scale)), range(asked), range(asked, asked + 1))[selector]
            ranks = range(max(ranks.start, allowed.start), min(ranks.stop, allowed.stop))
        if not ranks:
            return None
        chosen |= {name: scale[ranks[-1]], f"{name}_selector": Selector.EXACTLY}
    return chosen
