"""Directed routes. A route may begin and end with a part that is routed by LID."""

from typing import NamedTuple

from verbena.models.spec.mad import MAX_HOPS
from verbena.models.spec.port import PERMISSIVE_LID
from verbena.sim.subnet.mad import Mad


class Step(NamedTuple):
    """An SMP as it goes on: out of a port, to a LID or, with neither, to this device."""

    mad: Mad
    port: int | None = None
    lid: int | None = None


def starts_here(mad: Mad) -> bool:
    """Whether the sender takes the first step. Else the SMP goes by LID to the switch that does."""
    return (mad.dr_dlid if mad.returning else mad.dr_slid) == PERMISSIVE_LID


def step(mad: Mad, arrival_port: int) -> Step | None:
    """What one device does with an SMP. None means that it is dropped."""
    pointer, count = mad.hop_pointer, mad.hop_count
    if count > MAX_HOPS or pointer > count + 1:
        return None
    if mad.returning:
        if pointer > 1:
            return Step(mad.replace(hop_pointer=pointer - 1), port=_hop(mad.return_path, pointer - 1))
        return _end(mad.replace(hop_pointer=0), mad.dr_slid) if pointer else Step(mad)
    if pointer > count:
        return Step(mad)
    way_back = bytearray(mad.return_path.to_bytes(MAX_HOPS + 1))
    if pointer:
        way_back[pointer] = arrival_port
    mad = mad.replace(hop_pointer=pointer + 1, return_path=int.from_bytes(way_back))
    return Step(mad, port=_hop(mad.initial_path, pointer + 1)) if pointer < count else _end(mad, mad.dr_dlid)


def _hop(path: int, index: int) -> int:
    return path.to_bytes(MAX_HOPS + 1)[index]


def _end(mad: Mad, lid: int) -> Step:
    return Step(mad, lid=None if lid == PERMISSIVE_LID else lid)
