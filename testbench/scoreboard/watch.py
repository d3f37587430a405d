"""Follows one QP from INIT until it is reset: its state, and what its two sides have in common."""

import math

from verbena.models.golden.host import Ring
from verbena.models.golden.queue_pairs import RECEIVING
from verbena.models.spec import rings
from verbena.models.spec.codes import Cause, QpState
from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.responding import Responding
from verbena.testbench.scoreboard.sending import Sending


class Watch:
    def __init__(self, world, qp):
        self._world, self.qp = world, qp
        self.sending, self.responding = Sending(world, qp), Responding(world, qp)
        self.moving_to = None
        """The target of a MODIFY_QP that is running. Meanwhile each stage may see either state."""
        self._stopped_at = -math.inf

    def __str__(self):
        return f"QP {self.qp.attributes.qpn:#x}"

    def may_work(self, since):
        """Whether a stage that looked at the QP in cycle `since` can have found it in RTR or RTS."""
        return self.qp.state in RECEIVING or since <= self._stopped_at

    @property
    def may_send(self):
        return self.qp.state is QpState.RTS or self._world.may_straggle(self._stopped_at)

    @property
    def may_rest(self):
        """Whether a stage can already find that it is not."""
        qp = self.qp
        failing = qp.cause or qp.responder.refused or qp.completer.failed
        return qp.state not in RECEIVING or bool(failing) or self.moving_to is not None

    def in_reply_ring(self, address):
        base = Ring(self.qp.attributes.reply_ring, rings.REPLY_RING_LOG).address(0)
        return 0 <= address - base < rings.SLOT_BYTES << rings.REPLY_RING_LOG

    def failure(self):
        qp = self.qp
        if qp.state is QpState.ERR:
            return
        if self.moving_to is QpState.ERR:
            qp.doom(Cause.DRIVER)
        for side in (self.sending, self.responding):
            if not qp.cause:
                side.find_cause()
        require(qp.cause, "the QP enters the error state for no reason")
        if qp.state in RECEIVING:
            self._stopped_at = self._world.cycle
        self._world.qps.fail(qp)
        self.responding.failed()

    def retire(self, receive, flushed):
        side, queue = (self.responding, self.qp.receives) if receive else (self.sending, self.qp.sends)
        if flushed:
            if self.moving_to is QpState.ERR:
                self.failure()
            require(self.qp.state is QpState.ERR, "a work request is flushed outside the error state")
            require(queue.retired < queue.posted, "a work request that was never posted is flushed")
            side.flush()
        else:
            side.retire()
        self._world.shadow.claim(self, is_cqe=True)

    def landed(self, cqe):
        if cqe.failed:
            self.qp.doom(Cause.CQ_ERROR)

    def reset(self):
        """From now on, nothing may be written for this QP."""
        owners, shadow = (self, self.sending, self.responding), self._world.shadow
        left = [promise for promise in shadow.promises() if promise.owner in owners]
        require(not any(promise.is_cqe for promise in left), "a move to RESET ends before a CQE is written")
        shadow.withdraw(left)
        if self.qp.requester.psn < self.qp.requester.issued:  # some of the resends may be in a buffer
            self._world.inexact.add("retransmitted_pkts")

    def debt(self):
        qp = self.qp
        if qp.cause and qp.state is not QpState.ERR:
            return f"the move to ERR for {qp.cause.name}"
        if qp.state is QpState.ERR and any(queue.retired < queue.posted for queue in (qp.sends, qp.receives)):
            return "a flush"
        return self.sending.debt() or self.responding.debt()
