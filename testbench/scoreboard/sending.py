"""Follows one QP's requester, completer and send queue."""

import math
from collections import defaultdict

from verbena.models.golden.psn import MODULUS, unwrap
from verbena.models.golden.queue_pairs import REFUSAL_COUNTERS
from verbena.models.golden.requester import local_status
from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.testbench.scoreboard.mismatch import require

_LATEST_TIMEOUT = 4


class Sending:
    def __init__(self, world, qp):
        self._world, self._qp = world, qp
        self._queue, self._requester, self._completer = qp.sends, qp.requester, qp.completer
        self._posted_at = {}
        """The cycle of each WQE's doorbell."""
        self._placements = defaultdict(list)
        """For each READ that has not retired."""
        self._earliest_start = 0
        """Of the timer."""
        self._retry_due = False
        """The requester has not gone back since the last retry. One rewind can serve for several."""
        self._straggler = (0, -math.inf)
        """The PSN that was next when the requester last rewound, and that cycle."""
        self._repeatable = None
        """A PSN that may have been sent as a straggler, and so may come again."""
        self._held = False
        """The requester has acted on an RNR NAK."""
        self._ended = False
        """A work request has completed in error, so the rest can only be flushed."""

    def __str__(self):
        return f"QP {self._qp.attributes.qpn:#x}'s completer"

    def doorbell(self, index):
        queue, before = self._queue, self._queue.posted
        queue.doorbell(index)
        self._posted_at |= dict.fromkeys(range(before, queue.posted), self._world.cycle)

    # The requester

    def issue(self, psn):
        """The packet that the RTL must now send."""
        requester, repeatable, self._repeatable = self._requester, self._repeatable, None
        straggler, rewound_at = self._straggler
        if self._world.may_straggle(rewound_at) and psn == straggler % MODULUS:
            resume = requester.psn
            requester.seek(straggler)
            expected = self._next_packet(psn)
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
        require(not self._held, f"PSN {psn:#x} is sent during an RNR wait")
        return self._next_packet(psn)

    def _next_packet(self, psn):
        requester = self._requester
        obstacle = requester.obstacle(self._completer.unacknowledged)
        require(not obstacle, f"PSN {psn:#x} is sent although {obstacle}")
        work = self._queue[requester.index]
        require(not work.error or self._completer.failed, f"PSN {psn:#x} is sent for a faulty WQE")
        self._world.regions.begin(self._posted_at.get(work.index, 0))
        if not self._completer.awaits_answer and self._completer.rnr_wait_ns is None:
            self._earliest_start = self._world.cycle
        packet = self._qp.issue_request()
        require(packet, f"PSN {psn:#x} is sent from a buffer that may not be used")
        return self._world.expect(packet)

    def discard(self, psn):
        """A packet that never reached the wire still counts as issued."""
        requester = self._requester
        psn = unwrap(psn, requester.issued)
        if psn < requester.issued:
            self._qp.count("retransmitted_pkts")
        requester.issued = max(requester.issued, psn + 1)

    def rewind(self, psn):
        """Back, to where some retry asked for or beyond. Or forward, over what has been acknowledged."""
        completer, asked = self._completer, self._completer.rewinds
        psn = unwrap(psn, completer.unacknowledged)
        retries = asked and asked[0] <= psn
        require(
            (retries or self._requester.psn < psn) and psn <= completer.unacknowledged,
            f"the requester goes to PSN {psn % MODULUS:#x}, with {len(asked)} retries asked for "
            f"and {completer.unacknowledged % MODULUS:#x} the oldest unacknowledged",
        )
        if not self._world.may_straggle(self._straggler[1]):
            self._straggler = (self._requester.psn, self._world.cycle)
        self._requester.seek(psn)
        if retries:
            asked.popleft()
            self._retry_due = False
        while asked and asked[0] < psn:
            asked.popleft()
        self._held = completer.rnr_wait_ns is not None and not asked

    # The completer

    def response(self, packet):
        completer, world = self._completer, self._world
        world.regions.begin(world.cycle)
        before = (completer.unacknowledged, len(completer.rewinds))
        waiting = completer.rnr_wait_ns is not None
        completer.response(packet)
        if (placement := world.placement(self)).promises:
            index = self._queue.holder(completer.unacknowledged - 1, self._queue.retired)
            self._placements[self._queue[index]].append(placement)
        self._retry_due |= len(completer.rewinds) > before[1]
        if not waiting and before != (completer.unacknowledged, len(completer.rewinds)):
            self._earliest_start = world.cycle

    def timer(self):
        completer, world = self._completer, self._world
        if completer.failed or self._qp.cause:
            return
        period = completer.timer_ns
        require(period is not None, "the ACK timeout fires although it is turned off")
        require(completer.rnr_wait_ns or not self._idle(), "the ACK timeout fires with nothing outstanding")
        elapsed = world.cycle - self._earliest_start
        least = world.cycles(period)
        require(elapsed + 1 > least, f"a timer of {least:.0f} cycles fires after {elapsed}")
        require(not self._overdue(), f"a timer of {least:.0f} cycles fires only after {elapsed}")
        self._retry_due |= completer.rnr_wait_ns is None
        completer.expire()
        self._earliest_start, self._held = world.cycle, False

    def landed(self, promise):
        if promise.failed:
            work = next(
                (work for work, all_ in self._placements.items() if any(each.failed for each in all_)), None
            )
            if work:
                work.error, self._completer.failed = WcStatus.GENERAL_ERR, True

    def region_gone(self, keys):
        for work, placements in self._placements.items():
            if any(each.key in keys and self._world.revocable(each) for each in placements):
                self._revoke(work)
                return

    def find_cause(self):
        """Dooms the QP if a work request may be about to complete in error."""
        unfinished = self._queue.holder(self._completer.unacknowledged, self._queue.retired)
        for index in range(self._queue.retired, min(unfinished + 1, self._queue.posted)):
            if self._error(self._queue[index]):
                self._qp.doom(Cause.SEND_ERROR)

    def retire(self):
        queue = self._queue
        require(queue.retired < queue.posted, "a send completes although none is posted")
        require(not self._ended, "a send after one that failed is not flushed")
        work = queue[queue.retired]
        self._ended = bool(self._error(work))
        if self._ended and self._qp.state is not QpState.ERR and self._qp.cause in REFUSAL_COUNTERS:
            self._qp.cause = Cause.NONE  # the RTL has come to this error before the responder's
        require(self._completer.can_retire, f"send {work.index} completes before it is acknowledged")
        landed = all(placement.landed for placement in self._placements.pop(work, ()))
        require(landed or work.error, f"READ {work.index} completes before its data has landed")
        self._posted_at.pop(work.index - (1 << self._qp.attributes.sq_log), None)
        queue.retire()
        straggler, rewound_at = self._straggler
        stragglers = [straggler] if self._world.may_straggle(rewound_at) else []
        queue.forget(min([self._requester.psn - 1, *self._completer.rewinds, *stragglers]))

    def flush(self):
        require(
            self._ended or self._qp.cause is not Cause.SEND_ERROR, "the send that failed is flushed instead"
        )
        self._ended = True
        self._queue.flush()

    def debt(self):
        completer, requester = self._completer, self._requester
        if self._qp.state is not QpState.RTS:
            return None
        if completer.can_retire:
            return f"the completion of send {self._queue.retired}"
        if self._overdue():
            return "a timer's expiry"
        if (
            self._world.shared.port.paused >> self._qp.attributes.lane & 1
            or completer.rnr_wait_ns is not None
        ):
            return None
        if self._retry_due:
            return "a retry"
        if requester.obstacle(completer.unacknowledged):
            return None
        if requester.index > self._queue.retired and self._fault(self._queue[requester.index]):
            return None
        return f"the request with PSN {requester.psn % MODULUS:#x}"

    def _idle(self):
        return self._queue.holder(self._completer.unacknowledged, self._queue.retired) >= self._queue.posted

    def _overdue(self):
        completer, world = self._completer, self._world
        if completer.deadline_ns is None or self._retry_due:
            return False
        latest_ns = completer.timer_started_ns + _LATEST_TIMEOUT * completer.timer_ns
        return world.cycle > world.cycles(latest_ns) + world.longest_pause

    def _error(self, work):
        """The error of a work request, including one that the RTL met further ahead than the wire."""
        if any(self._world.revocable(each) for each in self._placements.get(work, ())):
            self._revoke(work)
        if work.end > self._completer.unacknowledged:
            work.error = self._fault(work)
        return work.error

    def _fault(self, work):
        if work.error:
            return work.error
        pd, since = self._qp.attributes.pd, self._posted_at.get(work.index, 0)
        fault = self._world.regions.fault(pd, work.local, work.right, since, fetched=not work.is_read)
        return fault and local_status(fault)

    def _revoke(self, failed):
        failed.error, self._completer.failed = WcStatus.LOC_PROT_ERR, True
        for work in [work for work in self._placements if work.index >= failed.index]:
            for placement in self._placements[work]:
                if work is not failed or self._world.revocable(placement):
                    self._world.shadow.withdraw(placement.promises)
                    placement.promises = []
