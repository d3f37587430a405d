"""Doorbells. Judging one and taking it are separate steps."""

from dataclasses import dataclass

from verbena.models.golden.completions import Arm
from verbena.models.golden.queue_pairs import QueuePair, QueuePairs
from verbena.models.spec import registers as r
from verbena.models.spec.codes import QpState

QP_DOORBELLS = (r.SEND_DOORBELL, r.RECV_DOORBELL)
CQ_DOORBELLS = {r.CQ_DOORBELL: Arm.NONE, r.CQ_ARM_SOLICITED: Arm.SOLICITED, r.CQ_ARM: Arm.ALL}


@dataclass(frozen=True)
class Doorbell:
    register: r.Register
    context: int
    number: int
    """Of the QP, CQ or SRQ."""
    index: int

    def __str__(self) -> str:
        return f"{self.register.name} {self.number:#x} with index {self.index:#x}"

    def is_good(self, qps: QueuePairs) -> bool:
        shared, params = qps.shared, qps.shared.params
        if self.register in CQ_DOORBELLS:
            cq = shared.cqs.queues.get(self.number)
            return cq is not None and cq.context == self.context and cq.ring.may_move(cq.consumed, self.index)
        if self.register is r.SRQ_DOORBELL:
            srq = shared.srqs.get(self.number) if params.responder else None
            return (
                srq is not None and srq.context == self.context and srq.ring.may_move(srq.posted, self.index)
            )
        qp = qps.find(self.number)
        if qp is None or qp.attributes.context != self.context:
            return False
        if self.register is r.SEND_DOORBELL:
            takes_work = params.requester and qp.state >= QpState.RTS
            return takes_work and qp.sends.ring.may_move(qp.sends.posted, self.index)
        own = qp.receives.own
        return params.responder and not qp.attributes.shared and own.ring.may_move(own.posted, self.index)

    def take(self, qps: QueuePairs) -> QueuePair | None:
        """Acts on a good doorbell, and returns its QP if it has one."""
        if self.register in QP_DOORBELLS:
            qp = qps.entries[qps.slot(self.number)]
            (qp.sends if self.register is r.SEND_DOORBELL else qp.receives.own).doorbell(self.index)
            return qp
        if self.register is r.SRQ_DOORBELL:
            qps.shared.srqs[self.number].doorbell(self.index)
        else:
            qps.shared.cqs.doorbell(self.number, self.index, CQ_DOORBELLS[self.register])
        return None
