"""Ways to falsify a scoreboard's record. Each fault changes a list of events in place."""

from dataclasses import replace
from itertools import takewhile

from verbena.models.golden.link.packets import is_link_packet
from verbena.models.spec.switch import port_address
from verbena.models.wire import is_mac_control


def departures(events, port=2, *, link=False):
    """The places of a port's packets or, with `link`, of its link packets or pause frames."""
    return [
        at
        for at, (_, kind, passage) in enumerate(takewhile(lambda event: event.kind != "rest", events))
        if kind == "out"
        and passage.port == port
        and (is_link_packet(passage.data) or is_mac_control(passage.data)) == link
    ]


def alter(events, at, **fields):
    events[at] = events[at]._replace(details=replace(events[at].details, **fields))


def rewriting(change, port=2, *, link=False):
    def fault(events):
        at = departures(events, port, link=link)[-1]
        alter(events, at, **change(events[at].details))

    return fault


def lose(events):
    del events[departures(events, 0)[0]]


def repeat(events):
    at = departures(events)[0]
    events.insert(at, events[at])


def swap(events):
    *_, first, second = departures(events)
    early, late = events[first].details.data, events[second].details.data
    alter(events, first, data=late, first_cycle=events[second].details.first_cycle)
    alter(events, second, data=early)


def miscounting(port, register, word=0):
    """The last read of a register gives one more."""

    def fault(events):
        address = port_address(port, register) + 4 * word
        at = max(
            at for at, event in enumerate(events) if event.kind == "read" and event.details[0] == address
        )
        events[at] = events[at]._replace(details=(address, events[at].details[1] + 1))

    return fault
