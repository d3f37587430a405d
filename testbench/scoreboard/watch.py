"""Follows one QP from INIT until it is reset: its state, and what its two sides have in common."""

import math

from verbena.models.golden.host import Ring, unwrap_index
from verbena.models.golden.queue_pairs import RECEIVING, REFUSAL_COUNTERS, SENDING
from verbena.models.spec import rings
from verbena.models.spec.codes import Cause, EventKind, QpState
from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.responding import Responding
from verbena.testbench.scoreboard.sending import Sending


class Watch:
    def __init__(self, world, qp):
        self._world, self.qp = world, qp
        self.sending, self.responding = Sending(world, qp), Responding(world, qp)
        self.moving_to = None
        """The target of a MODIFY_QP that is running. Meanwhile each stage may see either state."""
        self._put_off = None
        """Its attributes, if it has yet to take effect."""
        self._must_flush = (0, 0)
        """The sends and receives posted before the move to ERR, or before the driver asked to leave SQE."""
        self._drain_overtaken = None
        """Where sends stopped in an SQD that the running command leaves before it was found drained."""
        self._doubtful = []
        """CQEs for a CQ that was being destroyed."""
        self.causes = frozenset()
        """Those that it had when it entered ERR. They come from several stages, and any may be first."""
        self._stopped_at = self._sends_stopped_at = -math.inf

    def __str__(self):
        return f"QP {self.qp.attributes.qpn:#x}"

    def may_work(self, since):
        """Whether a stage that looked at the QP in cycle `since` can have found it receiving."""
        return self.qp.state in RECEIVING or since <= self._stopped_at

    @property
    def may_rest(self):
        """Whether a stage can already find that it is not."""
        qp = self.qp
        failing = qp.cause or qp.responder.refused or qp.completer.failed
        return qp.state not in RECEIVING or bool(failing) or self.moving_to is not None

    def in_reply_ring(self, address):
        attributes = self.qp.attributes
        base = Ring(attributes.reply_ring, rings.REPLY_RING_LOG).address(0)
        return attributes.reliable and 0 <= address - base < rings.REPLY_RING_BYTES

    def doorbell(self, receive, index):
        (self.responding if receive else self.sending.issuing).doorbell(index)

    def sends(self):
        """The gate has let a request or a LOCAL_INV through."""
        if self.qp.state is QpState.SQE and self.moving_to is QpState.RTS:
            self._leave_sqe()
        allowed = self.qp.state in SENDING or self._world.may_straggle(self._sends_stopped_at)
        require(allowed, f"{self} sends a request in {self.qp.state.name}")

    # The driver's moves

    def begin_move(self, attributes):
        """A move that enables takes effect at once. The others wait for a sign, or for the command's end."""
        qp, self.moving_to = self.qp, QpState(attributes.state)
        move = (qp.state, self.moving_to)
        if self.moving_to in (QpState.RESET, QpState.ERR):
            return
        if move in ((QpState.RTS, QpState.SQD), (QpState.SQE, QpState.RTS)):
            self._put_off, self._must_flush = attributes, (qp.sends.posted, 0)
            return
        if move == (QpState.RTR, QpState.RTS) and qp.attributes.connected and not qp.responder.established:
            self._world.events.allow(EventKind.ESTABLISHED, qp.attributes.qpn)
        if move == (QpState.SQD, QpState.RTS) and qp.draining:
            self._drain_overtaken = qp.sends.end
        qp.move(attributes)

    def end_move(self):
        if self.moving_to is QpState.ERR:
            self.failure()
        elif self.moving_to is QpState.RESET:
            self._reset()
        elif self.qp.state is QpState.SQE and self._put_off and self.moving_to is QpState.RTS:
            self._leave_sqe()
        elif self._put_off:
            require(
                self.qp.state is not QpState.RTS, "a move to SQD ends although the requester has not stopped"
            )
        self.moving_to = self._put_off = self._drain_overtaken = None

    def drain(self, index):
        qp = self.qp
        require(self.moving_to is QpState.SQD and self._put_off, "the requester stops for no move to SQD")
        if qp.state is QpState.RTS:
            qp.move(self._put_off)
            index = unwrap_index(index, qp.requester.started)
            require(
                index <= qp.sends.posted,
                "the requester stops before a WQE that has started, or is not posted",
            )
            qp.sends.stop_at(index)

    def _leave_sqe(self):
        require(
            self.qp.sends.retired >= self._must_flush[0], "the QP leaves SQE before its sends are flushed"
        )
        self.qp.move(self._put_off)
        self.sending.restart()
        self._put_off = None

    def _reset(self):
        """From now on, nothing may be written for this QP."""
        world, qp = self._world, self.qp
        require(not self._unwritten(), "a move to RESET ends before a CQE is written")
        self._withdraw(self, self.sending, self.responding)
        # Its packets may be left in a buffer, and their discarding looks like that of the next QP's.
        if qp.requester.index < qp.sends.posted:
            world.inexact.add("retransmitted_pkts")

    def _withdraw(self, *owners):
        shadow = self._world.shadow
        shadow.withdraw([promise for promise in shadow.promises() if promise.owner in owners])

    # Errors and completions

    def failure(self, sends_only=False):
        qp = self.qp
        if qp.state is QpState.ERR:
            return
        if qp.state in SENDING:
            self._sends_stopped_at = self._world.cycle
        self._drain_overtaken = None  # From here on, only its flush can be found to have ended.
        if sends_only:
            require(qp.send_failed, "the QP enters SQE for no reason")
            qp.fail_sends()
            return
        if self.moving_to is QpState.ERR:
            qp.doom(Cause.DRIVER)
        if not qp.cause and any(promise.untouched for promise in self._doubtful):
            qp.doom(Cause.CQ_ERROR)
        self.responding.find_cause()
        require(qp.cause, "the QP enters the error state for no reason")
        if qp.state in RECEIVING:
            self._stopped_at = self._world.cycle
        self._must_flush = (qp.sends.posted, qp.receives.own.posted)
        self.causes = frozenset(qp.causes)
        if len(self.causes) > 1:
            self._world.doubts.update(
                name for cause, name in REFUSAL_COUNTERS.items() if cause in self.causes
            )
        qp.fail()
        if qp.cause is not Cause.DRIVER:
            event = self._world.events.owed[-1]
            event.causes, event.optional = self.causes - {Cause.DRIVER}, Cause.DRIVER in self.causes
        self.responding.failed()

    def drained(self):
        qp = self.qp
        if self._drain_overtaken is not None:
            require(
                qp.sends.retired >= self._drain_overtaken, "the QP is found drained with work to complete"
            )
            qp.announce(EventKind.SQ_DRAINED)
            self._drain_overtaken = None
            return
        require(qp.draining, "the QP is found drained although it was not draining")
        if qp.state is QpState.SQD:
            done = not qp.has_work_to_drain and not self._unwritten(receive=0)
        elif qp.attributes.shared:
            done = qp.sends.retired >= self._must_flush[0] and not qp.receives.unfinished
            done &= not self._unwritten(receive=1)
        else:
            done = qp.sends.retired >= self._must_flush[0] and qp.receives.retired >= self._must_flush[1]
        require(done, "the QP is found drained with work to complete")
        qp.drained()
        if qp.state is QpState.ERR:
            self._withdraw(self.sending, self.responding)

    def _unwritten(self, **having):
        """Whether a completion with these fields has yet to reach memory."""
        world, having = self._world, having | {"qpn": self.qp.attributes.qpn}
        cqes = [completion.fields for completion in world.cqs.due]
        cqes += [
            rings.CQE.unpack(each.data)
            for each in world.shadow.promises()
            if each.owner is self and not each.failed
        ]
        return any(having.items() <= cqe.items() for cqe in cqes)

    def retire(self, receive, flushed):
        qp = self.qp
        side, queue = (self.responding, qp.receives) if receive else (self.sending, qp.sends)
        if not flushed:
            side.retire()
            return
        if self.moving_to is QpState.ERR:
            self.failure()
        if receive and qp.attributes.shared:
            if not qp.cause:
                self.responding.find_cause()
            if qp.cause:
                self.responding.failed()
            due = qp.cause
        else:
            due = qp.state is QpState.ERR or (qp.state is QpState.SQE and not receive)
        require(due, "a work request is flushed outside the error state")
        require(queue.unfinished > 0, "a work request that was never posted is flushed")
        side.flush()

    def completed(self, cqes, doubtful):
        for promise in cqes:
            promise.owner, promise.is_cqe = self, True
        if doubtful:
            self._doubtful += cqes

    def lose_completions(self):
        """A CQ has been destroyed, so what has not been written to it was lost."""
        world = self._world
        for promise in self._doubtful:
            if promise.untouched:
                world.shadow.withdraw([promise])
                world.events.owed = [event for event in world.events.owed if promise not in event.after]
                world.count("cq_overflow")
                self.qp.doom(Cause.CQ_ERROR)
        self._doubtful.clear()

    def landed(self, cqe):
        if cqe.failed:
            self.qp.doom(Cause.CQ_ERROR)

    def debt(self):
        qp = self.qp
        sides = self.sending.debt() or self.responding.debt()
        if qp.cause and qp.state is not QpState.ERR:
            return f"the move to ERR for {qp.cause.name}"
        if qp.send_failed and qp.state in SENDING:
            return "the move to SQE"
        if (
            qp.has_work_to_drain
            if qp.state is QpState.ERR
            else qp.state is QpState.SQE and qp.sends.unfinished
        ):
            return "a flush"
        if qp.draining and not qp.has_work_to_drain:
            return "the end of its draining"
        return sides
