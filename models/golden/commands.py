"""The driver's commands. Judging one and carrying it out are separate steps."""

from dataclasses import dataclass

from verbena.models.golden.attributes import Attributes
from verbena.models.golden.queue_pairs import QueuePairs
from verbena.models.golden.regions import Region
from verbena.models.spec import registers as r
from verbena.models.spec.codes import QP_TRANSITIONS, QpState
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.registers import Command, Outcome
from verbena.models.spec.rings import MAX_READ_DEPTH, MIN_RING_LOG


@dataclass(frozen=True)
class Order:
    """A command, and the mailbox as it stood when the command was given."""

    command: int
    mailbox: int

    @property
    def qp(self) -> Attributes:
        return Attributes(**r.QP.decode(self.mailbox))

    @property
    def region(self) -> Region:
        return Region(**r.REGION.decode(self.mailbox))

    @property
    def cq(self) -> dict[str, int]:
        return r.CQ.decode(self.mailbox)


class Commands:
    def __init__(self, qps: QueuePairs) -> None:
        self.qps, self.shared = qps, qps.shared

    def judge(self, order: Order) -> Outcome:
        match order.command:
            case Command.MODIFY_QP | Command.QUERY_QP:
                return self._judge_qp(order)
            case Command.SET_REGION:
                return Outcome.OK
            case Command.SET_CQ:
                cq = order.cq
                too_small = cq["valid"] and cq["size_log"] < MIN_RING_LOG
                return (
                    Outcome.BAD_ARGUMENT if too_small or cq["cqn"] >= self.shared.params.cqs else Outcome.OK
                )
        return Outcome.BAD_COMMAND

    def carry_out(self, order: Order) -> None:
        match order.command:
            case Command.MODIFY_QP:
                self.qps.modify(order.qp)
            case Command.SET_REGION:
                self.shared.regions.set(order.region)
            case Command.SET_CQ:
                self.shared.cqs.set(**order.cq)

    def status(self, order: Order, outcome: Outcome) -> int:
        """What STATUS holds once a command has ended."""
        about_a_qp = order.command in (Command.MODIFY_QP, Command.QUERY_QP)
        if about_a_qp and (qp := self.qps.entries.get(self.qps.slot(order.qp.qpn))):
            cause = qp.cause if qp.state is QpState.ERR else 0
            return r.STATUS.record.encode(outcome=outcome, state=qp.state, cause=cause)
        return r.STATUS.record.encode(outcome=outcome)

    def _judge_qp(self, order: Order) -> Outcome:
        wanted = order.qp
        qp = self.qps.entries.get(self.qps.slot(wanted.qpn))
        if qp and qp.attributes.qpn != wanted.qpn:
            return Outcome.WRONG_QP
        if order.command == Command.QUERY_QP:
            return Outcome.OK
        if wanted.state not in QP_TRANSITIONS[qp.state if qp else QpState.RESET]:
            return Outcome.BAD_TRANSITION
        if wanted.state not in (QpState.RESET, QpState.ERR) and not self._in_range(wanted):
            return Outcome.BAD_ARGUMENT
        return Outcome.OK

    def _in_range(self, qp: Attributes) -> bool:
        params = self.shared.params
        return (
            max(qp.send_cq, qp.recv_cq) < params.cqs
            and min(qp.sq_log, qp.rq_log) >= MIN_RING_LOG
            and qp.lane < params.lanes
            and max(qp.max_rd_atomic, qp.max_dest_rd_atomic) <= MAX_READ_DEPTH
            and (qp.state == QpState.INIT or qp.mtu in MTU_BYTES)
        )
