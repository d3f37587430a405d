"""Hands each event to the part that it concerns."""

from verbena.models.fabric import agenda, foresight, links, pacer, posting, receiver, recovery, sender, switch
from verbena.models.fabric.compiled import NEVER, NONE, step
from verbena.models.fabric.world import Item, World


def advance(w: World, until: int, most_events: int, flows: int) -> bool:
    """Runs to the end of the nanosecond before `until`, and tells whether it got there.

    It stops early after so many events, when so many flows have ended, or when it needs more items.
    """
    clock = w.clock
    for _ in range(most_events):
        if clock.ended == flows or clock.faulty != NONE or clock.free_items < w.rules.spare_items:
            break
        index = agenda.next_due(w, until >> agenda.SLOT_BITS)
        if index == NONE:
            clock.now = max(clock.now, until)
            return True
        clock.now = max(clock.now, w.items[index].at)
        clock.events += 1
        if w.rules.looks_ahead:
            foresight.look_ahead(w, index)
        _handle(w, index)
    return False


@step
def _handle(w: World, index: int) -> None:
    item = w.items[index]
    if item.event == agenda.ARRIVE or item.event == agenda.STORED:
        if item.port < w.rules.hosts:
            receiver.arrive(w, index)
        else:
            switch.arrive(w, index)
    elif item.event == agenda.ANSWER:
        receiver.answer(w, index)
    else:
        if item.event == agenda.ANSWERED:
            recovery.acknowledge(w, index)
        elif item.event < agenda.START:
            _of_port(w, item)
        else:
            _of_flow(w, item.event, item.flow, item.psn)
        agenda.free_item(w, index)


@step
def _of_port(w: World, item: Item) -> None:
    port = w.ports[item.port]
    if item.event == agenda.TAKE:
        receiver.take(w, item.port)
    elif item.event == agenda.FREED:
        links.give_credit(w, item)
    elif item.event != agenda.WAKE:
        links.obey(w, item)
    elif item.at == port.wake_at:
        port.wake_at = NEVER
        if port.switch == NONE:
            sender.serve(w, item.port)
        else:
            switch.serve(w, item.port)


@step
def _of_flow(w: World, event: int, number: int, messages: int) -> None:
    flow = w.flows[number]
    if event == agenda.FETCHED:
        flow.sleeping = flow.sleeping and messages != NONE
        posting.fetched(w, number, messages)
    elif event == agenda.COMPLETED:
        posting.complete(w, number, messages)
    elif event == agenda.DELIVERED:
        posting.deliver(w, number, messages)
    elif event == agenda.RESTED:
        # Under DCQCN a flow without credit leaves the scheduler, and its WQEs must be fetched again.
        if pacer.has_credit(w, number):
            agenda.tell_flow(w, agenda.FETCHED, w.clock.now + w.dcqcn.enabled * w.delays.fetch, number, NONE)
    elif event == agenda.NOTIFY:
        pacer.notify(w, number)
    elif event == agenda.REACT:
        pacer.react(w, number)
    elif event == agenda.TIMEOUT:
        recovery.time_out(w, number)
    else:
        posting.start(w, number)
