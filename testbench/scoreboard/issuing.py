"""Follows one QP's requester."""

import math
from collections import deque

from verbena.models.golden.psn import MODULUS, unwrap
from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.timing import FEW_CYCLES


class Issuing:
    def __init__(self, world, qp):
        self._world, self._qp = world, qp
        self._queue, self._requester, self._completer = qp.sends, qp.requester, qp.completer
        self.posted_at = {}
        """The cycle of each WQE's doorbell."""
        self.invalidated = {}
        """The region that each unfinished LOCAL_INV has taken away."""
        self.retry_due = False
        """The requester has not gone back since the last retry. One rewind can serve for several."""
        self.held = False
        """The requester has acted on an RNR NAK."""
        self._straggler = (0, -math.inf)
        """The PSN that was next when the requester last rewound, and that cycle."""
        self._repeatable = None
        """A PSN that may have been sent as a straggler, and so may come again."""
        self._rewinds_since_local = None
        self._probed_since = 0
        """The doorbell of the last probe's WQE."""
        self._limit = math.inf
        self._past_limits = deque()
        """Credit limits that no longer hold, highest first, with the cycle in which each ended."""

    def doorbell(self, index):
        queue, before = self._queue, self._queue.posted
        queue.doorbell(index)
        self.posted_at |= dict.fromkeys(range(before, queue.posted), self._world.cycle)

    def heard(self):
        """Notes the credits, after a response."""
        limit = self._requester.credit_limit
        if limit != self._limit:
            while self._past_limits and self._past_limits[-1][0] <= self._limit:
                self._past_limits.pop()
            self._past_limits.append((self._limit, self._world.cycle))
            self._limit = limit

    def issue(self, psn, probe):
        """The packet that the RTL must now send."""
        requester, repeatable, self._repeatable = self._requester, self._repeatable, None
        straggler, rewound_at = self._straggler
        if self._world.may_straggle(rewound_at) and psn == straggler % MODULUS:
            resume = requester.psn
            requester.seek(straggler)
            expected = self._next_packet(psn, probe)
            self._straggler = (requester.psn, rewound_at)
            if straggler == resume:
                self._repeatable = resume
            else:
                requester.seek(resume)
            return expected
        if repeatable is not None and psn == repeatable % MODULUS:
            requester.seek(repeatable)
        due = requester.psn % MODULUS
        require(psn == due, f"a request has PSN {psn:#x}, and the next is {due:#x}")
        require(not self.held, f"PSN {psn:#x} is sent during an RNR wait")
        return self._next_packet(psn, probe)

    def local(self):
        """A LOCAL_INV is on its way to the receive pipeline. After a rewind it may be one that has run."""
        requester, regions = self._requester, self._world.regions
        obstacle = requester.obstacle(self._completer.unacknowledged)
        if obstacle or not (work := self._queue[requester.index]).is_local:
            require(self._rewinds_since_local, f"a LOCAL_INV runs although {obstacle or 'none is next'}")
            self._rewinds_since_local -= 1
            return
        regions.begin(self._world.cycle)
        requester.invalidate()
        self._rewinds_since_local = 0
        if regions.replaced:
            self.invalidated[work] = regions.replaced

    def discard(self, psn):
        """A packet that never reached the wire still counts as issued."""
        requester = self._requester
        psn = unwrap(psn, requester.issued)
        if psn < requester.issued:
            self._qp.count("retransmitted_pkts")
        requester.issued = max(requester.issued, psn + 1)

    def rewind(self, psn):
        """Back, to where some retry asked for or beyond. Or over what has been acknowledged, if anything."""
        completer, asked = self._completer, self._completer.rewinds
        psn = unwrap(psn, completer.unacknowledged)
        retries = asked and asked[0] <= psn
        require(
            (retries or self._requester.psn <= psn) and psn <= completer.unacknowledged,
            f"the requester goes to PSN {psn % MODULUS:#x}, with {len(asked)} retries asked for "
            f"and {completer.unacknowledged % MODULUS:#x} the oldest unacknowledged",
        )
        if not self._world.may_straggle(self._straggler[1]):
            self._straggler = (self._requester.psn, self._world.cycle)
        self._requester.seek(psn)
        if retries:
            asked.popleft()
            self.retry_due = False
        while asked and asked[0] < psn:
            asked.popleft()
        self.held = completer.rnr_wait_ns is not None and not asked
        if self._rewinds_since_local is not None:
            self._rewinds_since_local += 1

    def retired(self, work):
        """Lets go of what can no longer be sent."""
        self.posted_at.pop(work.index - (1 << self._qp.attributes.sq_log), None)
        straggler, rewound_at = self._straggler
        stragglers = [straggler] if self._world.may_straggle(rewound_at) else []
        self._queue.forget(min([self._requester.psn - 1, *self._completer.rewinds, *stragglers]))

    def _next_packet(self, psn, probe):
        requester = self._requester
        requester.reconsider(self._highest_limit(self._probed_since))
        obstacle = requester.obstacle(self._completer.unacknowledged)
        require(not obstacle, f"PSN {psn:#x} is sent although {obstacle}")
        work = self._queue[requester.index]
        require(not work.is_local, f"PSN {psn:#x} is sent although a LOCAL_INV is next")
        require(not work.error or self._completer.failed, f"PSN {psn:#x} is sent for a faulty WQE")
        since = self.posted_at.get(work.index, 0)
        self._check_probe(work, probe, since)
        self._world.regions.begin(since)
        packet = self._qp.issue_request(bool(probe))
        require(packet, f"PSN {psn:#x} is sent from a buffer or a handle that may not be used")
        return self._world.expect(packet)

    def _highest_limit(self, since):
        stale = next((limit for limit, ended in self._past_limits if ended >= since - FEW_CYCLES), 0)
        return max(stale, self._limit)

    def _check_probe(self, work, probe, since):
        """The requester may go by any credits that have held since the doorbell, and may undercount them."""
        if not self._requester.asks_for_receive():
            require(not probe, "a packet that takes no receive is a probe")
        elif probe:
            require(self._past_limits, "a packet is a probe although no ACK has given credits")
            self._probed_since = since
        else:
            covered = work.receives_before < self._highest_limit(since)
            require(
                covered or work.end <= self._completer.unacknowledged, "a packet without credit is no probe"
            )
