"""Samples what an HCA tells its host: states, completions and events."""

from dataclasses import dataclass, field

from verbena.models.spec import registers as r
from verbena.models.spec.codes import Cause, EventKind, QpState, QpType, WcOpcode, WcStatus
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.port import PortState
from verbena.models.spec.registers import Command, Outcome
from verbena.models.spec.rings import CQE
from verbena.testbench.coverage.functional.order import Requests, Responses, Unreliable
from verbena.testbench.coverage.functional.terms import RECEIVE, SEND


@dataclass
class Qp:
    """A QP from one move to INIT until the next, as its commands have described it."""

    number: int
    type: QpType
    state: QpState = QpState.RESET
    mtu: int | None = None
    requests: Requests | Unreliable | None = None
    responses: Responses | None = None
    senders: dict = field(default_factory=dict)
    """On UD, an `Unreliable` for each source QP."""
    sent: set = field(default_factory=set)


class Host:
    def __init__(self, params, note):
        self._note, self._slots = note, params.qps
        self.qps = {}
        """By slot."""
        self._mailbox, self._busy = [0] * r.MAILBOX_WORDS, False
        self._move, self._failure = None, None
        """The MODIFY_QP that is running, and a state that its QP has fallen into meanwhile."""
        self._cq, self._rings, self._announced = None, {}, {}
        self._port = PortState.DOWN

    def find(self, number):
        qp = self.qps.get(number % self._slots)
        return qp if qp and qp.number == number and qp.state is not QpState.RESET else None

    def register_write(self, address, value):
        if self._busy:
            return
        if address == r.COMMAND.offset:
            self._start(r.COMMAND.record.decode(value)["command"])
        elif 0 <= (word := (address - r.MAILBOX.offset) // 4) < r.MAILBOX_WORDS:
            self._mailbox[word] = value

    def register_read(self, address, value):
        if address == r.STATUS.offset and not (status := r.STATUS.record.decode(value))["busy"]:
            self._end(status)
        elif address == r.EVENT.offset and (event := r.EVENT.record.decode(value))["valid"]:
            self._note("events", EventKind(event["kind"]).name)
            if event["kind"] == EventKind.QP_FAILED:
                self._note("causes", Cause(event["cause"]).name, self._announced[event["number"]].name)

    def dma_write(self, address, data):
        if len(data) % CQE.size or not any(address in ring for ring in self._rings.values()):
            return
        for at in range(0, len(data), CQE.size):
            cqe = CQE.unpack(data[at:])
            service, queue = self.qps[cqe["qpn"] % self._slots].type.name, (SEND, RECEIVE)[cqe["receive"]]
            self._note("statuses", WcStatus(cqe["status"]).name, service, queue)
            if cqe["status"] == WcStatus.SUCCESS:
                self._note("successes", WcOpcode(cqe["opcode"]).name, service)

    def event(self, kind, number):
        """By the time the event is read, the number may be another QP's."""
        if kind == EventKind.QP_FAILED:
            self._announced[number] = self.qps[number % self._slots].type

    def port(self, state):
        self._note("port", self._port.name, PortState(state).name)
        self._port = PortState(state)

    def failure(self, slot, sends_only):
        qp, state = self.qps[slot], QpState.SQE if sends_only else QpState.ERR
        if self._move and self._move["qpn"] == qp.number:
            self._failure = state
        else:
            self._note("failures", qp.type.name, qp.state.name, state.name)
            qp.state = state

    def _start(self, command):
        mailbox = sum(word << 32 * number for number, word in enumerate(self._mailbox))
        self._busy = True
        if command == Command.SET_CQ:
            self._cq = r.CQ.decode(mailbox)
        elif command == Command.MODIFY_QP:
            self._move = r.QP.decode(mailbox)
            if qp := self.find(self._move["qpn"]):
                _load(qp, self._move)

    def _end(self, status):
        move, cq, failure = self._move, self._cq, self._failure
        self._busy, self._move, self._cq, self._failure = False, None, None, None
        if cq and status["outcome"] == Outcome.OK:
            self._rings[cq["cqn"]] = range(
                cq["ring"], cq["ring"] + cq["valid"] * (CQE.size << cq["size_log"])
            )
        if move:
            self._moved(move, status, failure)

    def _moved(self, move, status, failure):
        qp, accepted = self.find(move["qpn"]), status["outcome"] == Outcome.OK
        if qp is None and accepted and move["type"] in set(QpType):
            qp = self.qps[move["qpn"] % self._slots] = Qp(move["qpn"], QpType(move["type"]))
        before = qp.state if qp else QpState.RESET
        if failure and status["cause"] != Cause.DRIVER:  # It is not known which of the two came first.
            ended = accepted and status["state"] in (QpState.RESET, QpState.ERR)
            qp.state = QpState(status["state"]) if ended else failure
        elif qp and accepted:
            qp.state = QpState(status["state"])
            self._note("moves", qp.type.name, before.name, qp.state.name)
        elif status["outcome"] == Outcome.BAD_TRANSITION and move["state"] in set(QpState):
            self._note("refusals", before.name, QpState(move["state"]).name)


def _load(qp, move):
    """Packets may follow a move before the driver has seen it end. If it is refused, none do."""
    if (qp.state, move["state"]) == (QpState.INIT, QpState.RTR):
        qp.mtu = MTU_BYTES.get(move["mtu"])
        qp.requests = (Requests if qp.type is QpType.RC else Unreliable)(move["rq_psn"])
    elif qp.state in (QpState.RTR, QpState.SQE) and move["state"] == QpState.RTS:
        qp.responses = Responses(move["sq_psn"])
        qp.sent.clear()
