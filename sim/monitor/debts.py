"""What a responder still owes.

A QP shows that it exists, and what it admits, only by answering. So a debt is always a request that looks
like one which has been answered.
"""

from typing import NamedTuple

from verbena.sim.monitor.arrivals import Request, is_ahead
from verbena.sim.monitor.responder import Responder
from verbena.sim.monitor.words import psn_text


class Debt(NamedTuple):
    reason: str
    request: Request


def debt(responder: Responder) -> Debt | None:
    """The oldest, supposing that the design has dropped no packet for want of room."""
    arrivals, acked = responder.arrivals, responder.acked
    if acked is None or responder.failed or responder.suspicion or arrivals.failed:
        return None
    for start, read in responder.fetches:
        if acked + 1 < start + read.span(responder.mtu):
            if not responder.is_fetching:
                return None
            return Debt(f"the READ's data stops before {psn_text(acked + 1)}", read)
    accepted = arrivals.at(acked) or [request for _, request in responder.fetches]
    envelopes = {request.envelope for request in accepted}
    if len(envelopes) != 1 or None in envelopes:
        return None
    (envelope,) = envelopes

    psn, after = acked + 1, max(accepted[-1].serial, responder.refused - 1)
    while copies := [request for request in arrivals.at(psn) if request.serial > after]:
        if any(request.envelope != envelope for request in copies):
            return None
        if copies[-1].wants_answer and copies[-1].serial >= arrivals.disorder:
            return Debt("the next request in order has had no answer", copies[-1])
        if any(request.fetches for request in arrivals.at(psn)):
            return None
        psn, after = psn + 1, copies[0].serial

    last = arrivals.in_order[-1]
    if last.envelope != envelope or last.serial < responder.answered:
        return None
    if is_ahead(last.psn, psn) and not is_ahead(psn, last.psn):
        if not arrivals.at(psn) and not responder.naks[psn]:
            return Debt(f"the gap at {psn_text(psn)} has had no sequence NAK", last)
    elif last.wants_answer and not last.fetches and not is_ahead(last.psn, acked):
        return Debt("a duplicate that asks for an ACK has had none", last)
    return None
