"""The simulation-only trace port, through which the RTL tells a scoreboard of its free choices.

It says when something was done and to which QP, never what the result should be. `slot` is a QP's table
entry: the low bits of its number. Several kinds of event can fall in one cycle, so each has its own part of
the port, in the order of `TRACE_EVENTS` from bit 0. Within a cycle they happen in that order.
"""

from verbena.models.spec.record import Record, Row


def _event(name: str, doc: str, *rows: Row) -> Record:
    spare = 63 - sum(row[1] for row in rows)
    return Record(name, ("valid", 1), *rows, (None, spare), doc=doc)


_SLOT: Row = ("slot", 16)

# fmt: off
TRACE_EVENTS = (
    _event(
        "doorbell", "A doorbell was taken.",
        _SLOT, ("receive", 1, "For the receive ring."), ("index", 16),
    ),
    _event(
        "frame", "The oldest undecided frame from the wire was committed to a lane, or dropped.",
        ("committed", 1), ("lane", 4),
    ),
    _event(
        "lookup", "The oldest frame of a lane was passed to its QP's responder or completer, or dropped.",
        ("passed", 1), ("lane", 4),
    ),
    _event(
        "request", "The responder dealt with the oldest packet passed to it.",
        _SLOT, ("ignored", 1, "It found the QP no longer receiving."),
        ("starved", 1, "It saw no receive posted, or no room for another READ."),
    ),
    _event(
        "response", "The completer took up the oldest packet passed to it.",
        _SLOT, ("ignored", 1, "It found the QP no longer sending."),
    ),
    _event(
        "timer", "The completer acted on an ACK timeout or the end of an RNR wait.",
        _SLOT,
    ),
    _event(
        "rewind", "The requester went to the oldest unacknowledged packet that it knew of.",
        _SLOT, ("psn", 24),
    ),
    _event(
        "issue", "A packet left the transmit buffer: for the wire, in this order, unless discarded.",
        _SLOT, ("reply", 1, "It is the responder's."), ("discarded", 1), ("psn", 24),
    ),
    _event(
        "retire", "A work request was finished, with or without a CQE, in success, error or flush.",
        _SLOT, ("receive", 1, "Of the receive ring."), ("flushed", 1),
    ),
    _event(
        "failure", "A QP entered the error state.",
        _SLOT,
    ),
)
# fmt: on

TRACE_BITS = sum(event.bits for event in TRACE_EVENTS)
