"""Follows one QP's completer and send queue."""

from collections import defaultdict

from verbena.models.golden.psn import MODULUS
from verbena.models.golden.queue_pairs import REFUSAL_COUNTERS, SENDING
from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.testbench.scoreboard.faults import possible_fault
from verbena.testbench.scoreboard.issuing import Issuing
from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.placement import Placement

_LATEST_TIMEOUT = 4


class Sending:
    def __init__(self, world, qp):
        self._world, self._qp = world, qp
        self._queue, self._requester, self._completer = qp.sends, qp.requester, qp.completer
        self.issuing = Issuing(world, qp)
        self._placements = defaultdict(list)
        """For each READ or atomic that has not retired."""
        self._earliest_start = 0
        """Of the timer."""
        self._overrun = None
        """The READ or atomic whose write has failed on the bus, while the placer still takes what follows."""
        self._ended = False
        """A work request has completed in error, so the rest can only be flushed."""

    def __str__(self):
        return f"QP {self._qp.attributes.qpn:#x}'s completer"

    def restart(self):
        self._ended = False

    def issue(self, psn, probe):
        if not self._completer.awaits_answer and self._completer.rnr_wait_ns is None:
            self._earliest_start = self._world.cycle
        return self.issuing.issue(psn, probe)

    def response(self, packet):
        completer, world = self._completer, self._world
        world.regions.begin(world.cycle)
        self._step(lambda: completer.take(packet))
        self.issuing.heard()
        if (placement := Placement(world, self)).promises:
            index = self._queue.holder(completer.unacknowledged - 1, self._queue.retired)
            self._placements[self._queue[index]].append(placement)

    def stops_at_a_fault(self):
        """Whether the awaited work request is faulty, which it then must report.

        The completer stops at once, but the completion may wait behind the data of a READ before it.
        """
        completer = self._completer
        if self._idle() or not (status := self._fault(completer.awaited)):
            return False
        completer.awaited.error, completer.failed = status, True
        return True

    def gap(self):
        require(self._completer.overshot is not None, "a gap is found although no response has passed a READ")
        self._step(self._completer.notice_gap)

    def _step(self, step):
        """Has the model's completer take a step, and notes its retries and restarts of the timer."""
        completer = self._completer
        before = (completer.unacknowledged, len(completer.rewinds))
        waiting = completer.rnr_wait_ns is not None
        completer.failed &= not self._overrun
        step()
        if self._overrun:
            self._overrun.error = WcStatus.GENERAL_ERR
            self._overrun, completer.failed = None if completer.failed else self._overrun, True
        self.issuing.retry_due |= len(completer.rewinds) > before[1]
        if not waiting and before != (completer.unacknowledged, len(completer.rewinds)):
            self._earliest_start = self._world.cycle

    def timer(self):
        """It runs on in a QP that is bound for ERR, of which the completer hears late."""
        completer, world = self._completer, self._world
        period = completer.timer_ns
        require(period is not None, "the ACK timeout fires although it is turned off")
        require(completer.rnr_wait_ns or not self._idle(), "the ACK timeout fires with nothing outstanding")
        elapsed = world.cycle - self._earliest_start
        least = world.cycles(period)
        require(elapsed + 1 > least, f"a timer of {least:.0f} cycles fires after {elapsed}")
        require(not self._overdue(), f"a timer of {least:.0f} cycles fires only after {elapsed}")
        self.issuing.retry_due |= completer.rnr_wait_ns is None
        completer.expire()
        self._earliest_start, self.issuing.held = world.cycle, False

    def landed(self, promise):
        if promise.failed:
            work = next(
                (work for work, all_ in self._placements.items() if any(each.failed for each in all_)), None
            )
            if work:
                self._overrun = work if self._overrun or not self._completer.failed else None
                work.error, self._completer.failed = WcStatus.GENERAL_ERR, True

    def region_gone(self, key):
        for work in self._placements:
            if self._revoke(work, key):
                return

    def retire(self):
        queue = self._queue
        require(queue.retired < queue.end, "a send completes although none is posted, or may start")
        require(not self._ended, "a send after one that failed is not flushed")
        work = queue[queue.retired]
        self._ended = bool(self._error(work))
        fatal = self._ended and self._qp.attributes.reliable
        if fatal and self._qp.state is not QpState.ERR and self._qp.cause in REFUSAL_COUNTERS:
            self._qp.cause = Cause.NONE  # the RTL has come to this error before the responder's
            self._qp.causes -= REFUSAL_COUNTERS.keys()
        require(self._completer.can_retire, f"send {work.index} completes before it is acknowledged")
        landed = all(placement.landed for placement in self._placements.pop(work, ()))
        require(landed or work.error, f"READ {work.index} completes before its data has landed")
        queue.retire()
        self.issuing.retired(work)
        if former := self.issuing.invalidated.pop(work, None):
            self._world.region_gone(former)

    def flush(self):
        failed = self._qp.cause is Cause.SEND_ERROR or self._qp.state is QpState.SQE
        require(self._ended or not failed, "the send that failed is flushed instead")
        self._ended = True
        self._queue.flush()

    def debt(self):
        completer = self._completer
        if self._qp.state not in SENDING:
            return None
        if completer.can_retire:
            return f"the completion of send {self._queue.retired}"
        if completer.overshot is not None and not completer.failed:
            return "an implied NAK"
        if self._overdue():
            return "a timer's expiry"
        debt = None if completer.rnr_wait_ns is not None else self._unsent()
        return None if not debt or self._world.is_paused(self._qp) or self._world.is_paced(self._qp) else debt

    def _unsent(self):
        completer, requester = self._completer, self._requester
        if self.issuing.retry_due:
            return "a retry"
        if requester.obstacle(completer.unacknowledged):
            return None
        if requester.index > self._queue.retired and self._fault(self._queue[requester.index]):
            return None
        return f"the request with PSN {requester.psn % MODULUS:#x}"

    def _idle(self):
        return self._queue.holder(self._completer.unacknowledged, self._queue.retired) >= self._queue.end

    def _overdue(self):
        completer, world = self._completer, self._world
        if completer.deadline_ns is None or self.issuing.retry_due:
            return False
        latest_ns = completer.timer_started_ns + _LATEST_TIMEOUT * completer.timer_ns
        latest = max(world.cycles(latest_ns), world.frozen_at + world.cycles(completer.timer_ns))
        return world.cycle > latest + world.longest_pause

    def _error(self, work):
        """The error of a work request, including one that the RTL met further ahead than the wire."""
        self._revoke(work)
        if work.end > self._completer.unacknowledged:
            work.error = self._fault(work)
        return work.error

    def _fault(self, work):
        return possible_fault(self._world, self._qp, work, self.issuing.posted_at.get(work.index, 0))

    def _revoke(self, failed, key=None):
        """Fails a READ or an atomic if the RTL may have found its region gone before writing some of it."""
        placements = self._placements.get(failed, ())
        if not sum(placement.revoke(key) for placement in placements):
            return False
        failed.error, self._completer.failed = WcStatus.LOC_PROT_ERR, True
        for work, later in self._placements.items():
            for placement in later if work.index > failed.index else ():
                placement.withdraw()
        return True
