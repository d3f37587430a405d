"""Brings into the processor's cache what the next few events will need. It changes no result."""

from verbena.models.fabric.agenda import ANSWER, ARRIVE, COMPLETED, START
from verbena.models.fabric.compiled import NONE, layout, prefetch, step
from verbena.models.fabric.switch import exit_for, route_of
from verbena.models.fabric.world import ADAPTIVE, Flow, Item, Lane, Port, World

_STRIDE = 3
"""The events in which a row has time to come."""
_FLOW, _LANE, _PORT = (layout(row).itemsize for row in (Flow, Lane, Port))


@step
def look_ahead(w: World, index: int) -> None:
    """Each row tells where the next is, so an event is seen four times on its way to the front."""
    first = _later(w, index)
    second = _later(w, first)
    third = _later(w, second)
    prefetch(w.items, _later(w, third))
    if third == NONE:
        return
    item = w.items[third]
    prefetch(w.flows, item.flow)
    if item.event < START:
        _port(w, item.port, item.lane)

    item = w.items[second]
    if _is_routed(w, item):
        prefetch(w.routes, route_of(w, item))
    elif item.event == ARRIVE or item.event >= ANSWER:
        flow = w.flows[item.flow]
        prefetch(w.flows, item.flow, _FLOW)
        prefetch(w.hosts, flow.source)
        prefetch(w.hosts, flow.destination)
        _port(w, flow.source, flow.lane)

    item = w.items[first]
    if _is_routed(w, item) and w.rules.paths != ADAPTIVE:
        _port(w, exit_for(w, item), item.lane)
    elif item.event == COMPLETED:
        flow = w.flows[item.flow]
        prefetch(w.stamps, flow.stamps + flow.completed % flow.depth)


@step
def _later(w: World, index: int) -> int:
    for _ in range(_STRIDE):
        if index != NONE:
            index = w.threads[index].next
    return index


@step
def _is_routed(w: World, item: Item) -> bool:
    return item.event == ARRIVE and item.port >= w.rules.hosts


@step
def _port(w: World, port: int, lane: int) -> None:
    prefetch(w.ports, port, _PORT)
    prefetch(w.lanes, port * w.rules.lanes + lane, _LANE)
