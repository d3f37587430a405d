"""Follows one QP from INIT until it is reset: its state, and what its two sides have in common."""

import math

from verbena.models.golden.host import Ring, unwrap_index
from verbena.models.golden.queue_pairs import RECEIVING, SENDING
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
        self._must_flush = 0
        """A move from SQE waits for the sends before this."""
        self._drain_overtaken = None
        """Where sends stopped in an SQD that the running command leaves before it was found drained."""
        self._stopped_at = self._sends_stopped_at = self._rung_at = -math.inf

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
        self._rung_at = self._world.cycle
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
            self._put_off, self._must_flush = attributes, qp.sends.posted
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
        qp, queue = self.qp, self.qp.sends
        if qp.state is QpState.RTS and self.moving_to is not QpState.RTS:
            require(self.moving_to is QpState.SQD, "the requester stops although the QP is not moving to SQD")
            qp.move(self._put_off)
            index = unwrap_index(index, qp.requester.started)
            require(
                index <= queue.posted, "the requester stops before a WQE that has started, or is not posted"
            )
            queue.stop_at(index)
        elif qp.state is QpState.SQD:
            require(unwrap_index(index, queue.end) == queue.end, "the requester has started a WQE in SQD")

    def _leave_sqe(self):
        require(self.qp.sends.retired >= self._must_flush, "the QP leaves SQE before its sends are flushed")
        self.qp.move(self._put_off)
        self.sending.restart()
        self._put_off = None

    def _reset(self):
        """From now on, nothing may be written for this QP."""
        world, qp = self._world, self.qp
        unwritten = any(promise.owner is self for promise in world.shadow.promises() if not promise.failed)
        due = any(completion.fields["qpn"] == qp.attributes.qpn for completion in world.cqs.due)
        require(not unwritten and not due, "a move to RESET ends before a CQE is written")
        self._withdraw(self, self.sending, self.responding)
        if qp.requester.psn < qp.requester.issued:  # some of the resends may be in a buffer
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
        if sends_only:
            self.sending.find_cause()
            require(qp.send_failed, "the QP enters SQE for no reason")
            qp.fail_sends()
            return
        if self.moving_to is QpState.ERR:
            qp.doom(Cause.DRIVER)
        for side in (self.sending, self.responding):
            if not qp.cause:
                side.find_cause()
        require(qp.cause, "the QP enters the error state for no reason")
        if qp.state in RECEIVING:
            self._stopped_at = self._world.cycle
        qp.fail()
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
        just_posted = (
            qp.state is QpState.ERR and self._world.cycle - self._rung_at < self._world.longest_pause
        )
        require(just_posted or not qp.has_work_to_drain, "the QP is found drained with work to complete")
        qp.drained()
        if qp.state is QpState.ERR:
            self._withdraw(self.sending, self.responding)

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
