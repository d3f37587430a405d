"""Queue pairs, their states, and the table that holds them."""

from collections import deque
from dataclasses import dataclass

from verbena.models.golden.answers import Answers
from verbena.models.golden.attributes import Attributes
from verbena.models.golden.completer import Completer
from verbena.models.golden.context import Context, Shared
from verbena.models.golden.host import unwrap_index
from verbena.models.golden.receive_queue import ReceiveQueue
from verbena.models.golden.requester import Requester
from verbena.models.golden.responder import Responder
from verbena.models.golden.send_queue import SendQueue
from verbena.models.spec.codes import Cause, QpState
from verbena.models.spec.opcodes import Operation, Service
from verbena.models.spec.registers import EVENT, EVENT_QUEUE_DEPTH
from verbena.models.wire import Packet

RECEIVING = (QpState.RTR, QpState.RTS)
_FULL_MEMBER = 0x8000
REFUSAL_COUNTERS = {
    Cause.INVALID_REQUEST: "resp_invalid_request",
    Cause.REMOTE_ACCESS: "resp_remote_access_errors",
    Cause.REMOTE_OPERATION: "resp_remote_op_errors",
}


@dataclass(frozen=True)
class Doorbell:
    qpn: int
    receive: bool
    index: int


def is_response(packet: Packet) -> bool:
    return Operation.READ_RESPONSE_FIRST <= packet.bth.opcode <= Operation.ATOMIC_ACKNOWLEDGE


def _same_partition(ours: int, theirs: int) -> bool:
    return ours % _FULL_MEMBER == theirs % _FULL_MEMBER != 0 and bool((ours | theirs) & _FULL_MEMBER)


class QueuePair(Context):
    """A QP from INIT until it is next reset."""

    def __init__(self, shared: Shared, attributes: Attributes) -> None:
        super().__init__(shared, attributes)
        self.sends = SendQueue(self)
        self.requester = Requester(self, self.sends)
        self.completer = Completer(self, self.sends, self.requester)
        self.receives = ReceiveQueue(self)
        self.answers = Answers(self)
        self.responder = Responder(self, self.receives, self.answers)

    def objection(self, packet: Packet) -> str | None:
        """The counter of the first check that a packet for this QP fails."""
        if packet.bth.opcode >> 5 != Service.RC or packet.bth.tver:
            return "rx_bad_header"
        if not _same_partition(self.attributes.pkey, packet.bth.pkey):
            return "rx_pkey_error"
        if packet.ipv4.src != self.attributes.dest_ip:
            return "rx_wrong_peer"
        return None

    def issue_request(self) -> Packet | None:
        if not self.completer.awaits_answer:
            self.completer.restart_timer()
        return self.requester.issue()


class QueuePairs:
    """The QP table, indexed by the low bits of a QP number. A QP in RESET has no entry."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.entries: dict[int, QueuePair] = {}
        self.events: deque[int] = deque()

    def slot(self, qpn: int) -> int:
        return qpn % self.shared.params.qps

    def find(self, qpn: int) -> QueuePair | None:
        qp = self.entries.get(self.slot(qpn))
        return qp if qp and qp.attributes.qpn == qpn else None

    def lookup(self, packet: Packet) -> QueuePair | str:
        """The QP that takes a packet, or the counter of the first check that it fails."""
        qp = self.find(packet.bth.dest_qp)
        if qp is None or qp.state not in RECEIVING:
            return "rx_unknown_qp"
        return qp.objection(packet) or qp

    def rung(self, doorbell: Doorbell) -> SendQueue | ReceiveQueue | None:
        """The queue that takes a doorbell, or None if the doorbell is a bad one."""
        qp = self.find(doorbell.qpn)
        if qp is None or not (doorbell.receive or qp.state in (QpState.RTS, QpState.ERR)):
            return None
        queue = qp.receives if doorbell.receive else qp.sends
        size_log = qp.attributes.rq_log if doorbell.receive else qp.attributes.sq_log
        return queue if unwrap_index(doorbell.index, queue.posted) - queue.posted <= 1 << size_log else None

    def modify(self, attributes: Attributes) -> None:
        """Makes a transition that has been found legal."""
        target, slot = QpState(attributes.state), self.slot(attributes.qpn)
        qp = self.entries.get(slot)
        if target is QpState.RESET:
            if qp:
                qp.state = target
                del self.entries[slot]
        elif qp is None:
            self.entries[slot] = QueuePair(self.shared, attributes)
        elif target is QpState.ERR:
            qp.doom(Cause.DRIVER)
            self.fail(qp)
        else:
            if target is QpState.RTR:
                qp.responder.start(attributes.rq_psn)
            elif (qp.state, target) == (QpState.RTR, QpState.RTS):
                for part in (qp.sends, qp.requester, qp.completer):
                    part.start(attributes.sq_psn)
            qp.attributes, qp.state = attributes, target

    def fail(self, qp: QueuePair) -> None:
        """Moves a doomed QP to the error state."""
        if qp.state is QpState.ERR:
            return
        qp.state = QpState.ERR
        if qp.cause in REFUSAL_COUNTERS:
            qp.count(REFUSAL_COUNTERS[qp.cause])
        else:
            qp.answers.reads.clear()
        if qp.cause is Cause.DRIVER:
            return
        if len(self.events) < EVENT_QUEUE_DEPTH:
            self.events.append(EVENT.record.encode(qpn=qp.attributes.qpn, cause=qp.cause, valid=1))
        else:
            qp.count("event_overflow")
