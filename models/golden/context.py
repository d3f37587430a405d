"""What the parts of one QP have in common, and what all QPs have in common."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from verbena.models.golden.attributes import Attributes
from verbena.models.golden.clock import Clock
from verbena.models.golden.completions import CompletionQueues
from verbena.models.golden.host import Dma, Memory
from verbena.models.golden.port import Port
from verbena.models.golden.regions import Regions
from verbena.models.spec.codes import Cause, QpState, WcStatus
from verbena.models.spec.opcodes import Operation
from verbena.models.spec.presets import Parameters
from verbena.models.wire import Packet


class Shared:
    def __init__(self, params: Parameters, memory: Memory) -> None:
        self.params = params
        self.counters: Counter[str] = Counter()
        self.clock = Clock(params.clock_mhz)
        self.port = Port(params.lanes)
        self.dma = Dma(memory, self.counters)
        self.regions = Regions(params.regions, self.dma)
        self.cqs = CompletionQueues(self.dma, self.counters)


@dataclass(eq=False)
class Context:
    shared: Shared
    attributes: Attributes
    state: QpState = QpState.INIT
    cause: Cause = Cause.NONE
    """Set as soon as the QP is bound for the error state. Getting there is a step of its own."""

    def count(self, counter: str) -> None:
        self.shared.counters[counter] += 1

    def doom(self, cause: Cause) -> None:
        self.cause = self.cause or cause

    def packet(self, operation: Operation, psn: int, **fields: Any) -> Packet:
        return self.shared.port.packet(self.attributes, operation, psn, **fields)

    def complete(self, index: int, status: WcStatus, *, receive: bool, **results: int) -> None:
        """Reports a finished work request. Only a success has `results`."""
        if status is not WcStatus.SUCCESS:
            kind = "flush_error" if status is WcStatus.WR_FLUSH_ERR else "error"
            self.count(f"{'resp' if receive else 'req'}_cqe_{kind}")
            results = {}
        qp = self.attributes
        cqn = qp.recv_cq if receive else qp.send_cq
        if not self.shared.cqs.post(cqn, index, qpn=qp.qpn, status=status, receive=receive, **results):
            self.doom(Cause.CQ_ERROR)
