"""The requester's dealings with the broker."""

from amaranth.hdl import Module, Signal
from amaranth.lib import stream

from verbena.hdl.contexts import Fault
from verbena.hdl.stream.flow import address, named, outbox, post
from verbena.hdl.stream.visit import Visit


class Lessee:
    """An RD QP's WQE claims its EEC once those before it have completed, and then counts as started.

    It `waits` until it has the lease. It `comes_again`, by a new fetch, if the broker is not taking claims
    or a READ's data has yet to be stored. A faulty WQE claims nothing, but still waits while it `follows`
    another, whose RESYNC would count its PSN.

    Only within a lane do fetched WQEs keep their order. So a QP that a lease has `moved` to another lane
    rewinds, and its WQEs in any other are `left_behind`.
    """

    READS = ("rd", "is_eec", "lane", "leased", "holder", "lease_index")

    def __init__(self, m: Module, visit: Visit, claims: stream.Interface) -> None:
        self._m, self._visit, self._claims = m, visit, claims
        wqe, qp = visit.event, visit.entry
        leased = qp.rd & qp.leased & (qp.holder == wqe.slot) & (qp.lease_index == wqe.index)
        leased = named(m, "leased", leased)
        oldest = named(m, "oldest", qp.head_index == qp.send_index)
        due = named(m, "claim_due", qp.rd & ~leased & oldest & (qp.send_index == qp.frontier_index))
        early = named(m, "claim_early", claims.valid | (qp.reads_landed != qp.reads_done))

        self.follows = visit.settled("follows", qp.rd & ~oldest)
        self.waits = visit.settled("unleased", qp.rd & ~leased & ~(due & early))
        self.comes_again = visit.settled("comes_again", qp.rd & ~leased)
        self.moved = visit.settled("moved", qp.rd & (qp.lane != qp.fetch_lane))
        self.left_behind = visit.settled("left_behind", qp.rd & (wqe.lane != qp.lane))
        self._due, self._behind = Signal(name="claims"), Signal(name="follows_another")
        m.d.sync += self._due.eq(visit.settled("may_claim", due & ~early & (wqe.fault == Fault.NONE)))
        m.d.sync += self._behind.eq(self.follows)
        outbox(m, claims)
        address(m, claims, wqe)

    def ask(self) -> None:
        """For a WQE that has to wait."""
        m, qp = self._m, self._visit.entry
        with m.If(self._behind):
            m.d.sync += qp.probing.eq(1)
        with m.If(self._due):
            m.d.sync += qp.frontier_index.eq(qp.send_index + 1)
            post(m, self._claims)
