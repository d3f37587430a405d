"""What the two start frames say, and what comes of them."""

from dataclasses import dataclass, replace
from enum import Flag, auto

from verbena.models.spec.iwarp import ENHANCED, MAX_PRIVATE_DATA, Cause
from verbena.models.wire.iwarp import Enhanced, IwarpError, Start
from verbena.sim.verbs import QPAttr

_UNNEGOTIATED = ENHANCED["ird"].mask
"""A depth that the users settle between them."""


class Rtr(Flag):
    """The empty messages by which a client may say that it is ready to receive, in order of preference."""

    NONE = 0
    WRITE = auto()
    READ = auto()
    SEND = auto()
    ANY = WRITE | READ | SEND


@dataclass(frozen=True, kw_only=True)
class Negotiated:
    revision: int
    crc: bool
    markers_in: bool
    markers_out: bool
    ird: int
    """How many of the peer's READs this end takes at once."""
    ord: int
    """How many READs it has outstanding at most."""
    rtr: Rtr
    """The client's first message, or at the server those that it may be."""
    peer_ird: int | None
    peer_ord: int | None
    """As the peer's start frame gave them, if it did."""


@dataclass(frozen=True)
class Wishes:
    """A node's."""

    revision: int
    crc: bool
    markers: bool
    rtr: Rtr

    @property
    def private_room(self) -> int:
        return MAX_PRIVATE_DATA - (ENHANCED.size if self.revision > 1 else 0)

    def request(self, attr: QPAttr, data: bytes) -> Start:
        # A READ needs depth even when it is empty.
        rtr = self.rtr if attr.max_rd_atomic else self.rtr & ~Rtr.READ
        enhanced = _enhanced(attr.max_dest_rd_atomic, attr.max_rd_atomic, rtr) if self.revision > 1 else None
        return Start(
            revision=self.revision, crc=self.crc, markers=self.markers, enhanced=enhanced, private_data=data
        )

    def rejection(self, request: Start, data: bytes) -> Start:
        return replace(self.reply(request, QPAttr(), data), reject=True)

    def reply(self, request: Start, attr: QPAttr, data: bytes) -> Start:
        enhanced = None
        if theirs := request.enhanced:
            # A server must take some. With none in common it names its own, and the client gives up.
            taken = self.rtr or Rtr.ANY
            rtr = _first(_rtr(theirs) & taken) or taken
            ird, ord = _answer(attr.max_dest_rd_atomic, theirs.ord), _answer(attr.max_rd_atomic, theirs.ird)
            enhanced = _enhanced(ird, ord, rtr if theirs.peer_to_peer else Rtr.NONE)
        crc = self.crc or request.crc
        return replace(
            request, reply=True, crc=crc, markers=self.markers, enhanced=enhanced, private_data=data
        )


def outcome(ours: Start, theirs: Start, attr: QPAttr) -> Negotiated:
    ird, ord, rtr = attr.max_dest_rd_atomic, attr.max_rd_atomic, Rtr.NONE
    if ours.enhanced and theirs.enhanced:
        ird, ord = min(ird, theirs.enhanced.ord), min(ord, theirs.enhanced.ird)
        rtr = _rtr(ours.enhanced) if ours.reply else _first(_rtr(ours.enhanced) & _rtr(theirs.enhanced))
    return Negotiated(
        revision=min(ours.revision, theirs.revision),
        crc=ours.crc or theirs.crc,
        markers_in=ours.markers,
        markers_out=theirs.markers,
        ird=ird,
        ord=ord,
        rtr=rtr,
        peer_ird=theirs.enhanced.ird if theirs.enhanced else None,
        peer_ord=theirs.enhanced.ord if theirs.enhanced else None,
    )


def check_reply(request: Start, reply: Start) -> None:
    """Raises `IwarpError` if the client cannot live with it."""
    if not (ours := request.enhanced) or not (theirs := reply.enhanced):
        return
    if ours.ird < theirs.ord != _UNNEGOTIATED:
        raise IwarpError(
            Cause.MPA_IRD, f"the peer wants {theirs.ord} READs at once, and {ours.ird} were offered"
        )
    if theirs.peer_to_peer and not _rtr(ours) & _rtr(theirs):
        raise IwarpError(
            Cause.MPA_NO_MATCHING_RTR, "the peer takes no ready-to-receive message that was offered"
        )


def _answer(ours: int, theirs: int) -> int:
    return theirs if theirs == _UNNEGOTIATED else min(ours, theirs)


def _enhanced(ird: int, ord: int, rtr: Rtr) -> Enhanced:
    kinds = {"send_rtr": Rtr.SEND in rtr, "write_rtr": Rtr.WRITE in rtr, "read_rtr": Rtr.READ in rtr}
    return Enhanced(ird, ord, peer_to_peer=bool(rtr), **kinds)


def _rtr(enhanced: Enhanced) -> Rtr:
    flags = {Rtr.WRITE: enhanced.write_rtr, Rtr.READ: enhanced.read_rtr, Rtr.SEND: enhanced.send_rtr}
    return Rtr(sum(kind.value for kind, flag in flags.items() if flag and enhanced.peer_to_peer))


def _first(kinds: Rtr) -> Rtr:
    return next(iter(kinds), Rtr.NONE)
