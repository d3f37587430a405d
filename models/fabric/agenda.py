"""What happens next: a wheel with a list of events for each nanosecond, and the items that they are made of.

Events of one nanosecond happen in the order in which they were scheduled, and each keeps its exact time.
"""

from typing import Any

from verbena.models.fabric.compiled import NEVER, NONE, prefetch, step
from verbena.models.fabric.world import World

SLOT_BITS = 10
SLOTS = 1 << 16

ARRIVE, STORED, WAKE, FREED, CREDIT, PAUSE, RESUME, TAKE, ANSWER, ANSWERED = range(10)
"""The events of a packet or a port."""
START, FETCHED, DELIVERED, COMPLETED, TIMEOUT, RESTED, NOTIFY, REACT = range(10, 18)
"""Those of a flow."""


@step
def new_item(w: World) -> int:
    index = w.clock.free
    w.clock.free = w.threads[index].next
    w.clock.free_items -= 1
    return index


@step
def free_item(w: World, index: int) -> None:
    w.threads[index].next = w.clock.free
    w.clock.free = index
    w.clock.free_items += 1


@step
def append(chain: Any, table: Any, index: int) -> None:
    table[index].next = NONE
    if chain.head == NONE:
        chain.head = index
    else:
        table[chain.tail].next = index
    chain.tail = index


@step
def pop(chain: Any, table: Any) -> int:
    index: int = chain.head
    chain.head = table[index].next
    prefetch(table, chain.head)
    return index


@step
def pop_item(w: World, chain: Any) -> int:
    index = pop(chain, w.threads)
    prefetch(w.items, chain.head)
    return index


@step
def schedule(w: World, index: int, event: int, at: int) -> None:
    item = w.items[index]
    item.event, item.at = event, at
    w.clock.pending += 1
    append(w.wheel[max(at >> SLOT_BITS, w.clock.slot) & (SLOTS - 1)], w.threads, index)


@step
def tell_port(w: World, event: int, at: int, port: int, lane: int, blocks: int) -> None:
    index = new_item(w)
    item = w.items[index]
    item.port, item.lane, item.bytes = port, lane, blocks
    schedule(w, index, event, at)


@step
def tell_flow(w: World, event: int, at: int, flow: int, messages: int) -> None:
    index = new_item(w)
    w.items[index].flow, w.items[index].psn = flow, messages
    schedule(w, index, event, at)


@step
def wake(w: World, port: int, at: int) -> None:
    """Has a port look for something to send, unless it will by then."""
    if at < w.ports[port].wake_at:
        w.ports[port].wake_at = at
        tell_port(w, WAKE, at, port, 0, 0)


@step
def next_due(w: World, until_slot: int) -> int:
    """The next event's item, if it comes before that slot."""
    clock, soonest, idle = w.clock, NEVER, 0
    while clock.slot < until_slot:
        chain = w.wheel[clock.slot & (SLOTS - 1)]
        while chain.head != NONE:
            index = pop_item(w, chain)
            item = w.items[index]
            if item.at >> SLOT_BITS <= clock.slot:
                clock.pending -= 1
                return index
            append(clock, w.threads, index)
            soonest = min(soonest, item.at >> SLOT_BITS)
        if clock.head != NONE:
            chain.head, chain.tail, clock.head = clock.head, clock.tail, NONE
        clock.slot += 1
        prefetch(w.items, w.wheel[(clock.slot + 2) & (SLOTS - 1)].head)
        idle += 1
        if idle > SLOTS or not clock.pending:
            clock.slot, soonest, idle = max(min(soonest, until_slot), clock.slot), NEVER, 0
    return NONE


@step
def mix(value: int) -> int:
    """31 bits that depend on all of its low 31."""
    value &= 0x7FFFFFFF
    value = (value ^ value >> 16) * 0x45D9F3B & 0x7FFFFFFF
    value = (value ^ value >> 15) * 0x2C1B3C6D & 0x7FFFFFFF
    return value ^ value >> 14


@step
def chance(w: World) -> float:
    """From 0 up to 1."""
    w.clock.random += 1
    return mix(mix(w.clock.random) + (w.clock.random >> 31)) / 0x80000000
