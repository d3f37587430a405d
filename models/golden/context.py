"""What the parts of one QP have in common, and what all QPs have in common."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from verbena.models.golden.addresses import Path
from verbena.models.golden.attributes import Attributes
from verbena.models.golden.clock import Clock
from verbena.models.golden.completions import Completion, CompletionQueues
from verbena.models.golden.ethernet import EthernetPort
from verbena.models.golden.events import Events
from verbena.models.golden.host import Dma, Memory
from verbena.models.golden.infiniband import InfinibandPort
from verbena.models.golden.port import Port
from verbena.models.golden.psn import MODULUS
from verbena.models.golden.receive_rings import SharedRing
from verbena.models.golden.regions import Regions
from verbena.models.golden.settings import Settings
from verbena.models.spec import congestion
from verbena.models.spec.codes import Cause, EventKind, QpState, WcStatus
from verbena.models.spec.headers import BTH
from verbena.models.spec.opcodes import Operation
from verbena.models.spec.port import PortState
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import CQE, INDEX_BITS
from verbena.models.wire import Header, Packet


class Shared:
    def __init__(self, params: Parameters, memory: Memory) -> None:
        self.params = params
        self.counters: Counter[str] = Counter()
        self.clock = Clock(params.clock_mhz)
        self.infiniband = InfinibandPort(params, self.clock) if params.infiniband else None
        self.port: Port = self.infiniband or EthernetPort(params, self.clock)
        self.lossless = self.port.link if isinstance(self.port, EthernetPort) else None
        self.congestion = Settings(
            (*congestion.REGISTERS, congestion.line_rate(params.link_gbps, params.clock_mhz))
        )
        self.dma = Dma(memory, self.counters)
        self.regions = Regions(params.regions, self.dma)
        self.events = Events(params.events, self.clock, self.counters)
        self.cqs = CompletionQueues(self.dma, self.events, self.counters)
        self.srqs: dict[int, SharedRing] = {}
        if self.infiniband:
            self.infiniband.link.on_state.append(self._entered)

    def _entered(self, state: PortState) -> None:
        if state is PortState.DOWN:
            self.events.post(EventKind.PORT_DOWN, 0)


@dataclass(eq=False)
class Context:
    shared: Shared
    attributes: Attributes
    state: QpState = QpState.INIT
    cause: Cause = Cause.NONE
    """Set as soon as the QP is bound for ERR. Getting there is a step of its own."""
    send_failed: bool = False
    """The same for SQE."""
    causes: set[Cause] = field(default_factory=set)
    """`cause`, and any that came after it."""

    def count(self, counter: str) -> None:
        self.shared.counters[counter] += 1

    def doom(self, cause: Cause) -> None:
        if cause is Cause.SEND_ERROR and not self.attributes.reliable:
            self.send_failed = True
        else:
            self.cause = self.cause or cause
            self.causes.add(cause)

    def announce(self, kind: EventKind, cause: Cause = Cause.NONE) -> None:
        self.shared.events.post(kind, self.attributes.qpn, cause)

    def packet(
        self,
        operation: Operation,
        psn: int,
        *extensions: Header,
        payload: bytes = b"",
        to: tuple[Path, int] | None = None,
        **flags: int,
    ) -> Packet:
        """A packet for the peer, unless `to` gives another path and QP. The flags are the BTH's."""
        qp, port = self.attributes, self.shared.port
        path, dest_qp = to or (qp, qp.dest_qpn)
        opcode = qp.service << 5 | operation
        bth = Header.of(
            BTH, opcode=opcode, mig_req=1, pkey=qp.pkey, dest_qp=dest_qp, psn=psn % MODULUS, **flags
        )
        return Packet.of(*port.route(qp, path), bth, *extensions, payload=payload)

    def complete(
        self, index: int, status: WcStatus, *, receive: bool, solicited: int = False, **results: int
    ) -> None:
        """Reports a finished work request. Only a success has `results`."""
        if status is not WcStatus.SUCCESS:
            kind = "flush_error" if status is WcStatus.WR_FLUSH_ERR else "error"
            self.count(f"{'resp' if receive else 'req'}_cqe_{kind}")
            solicited, results = True, {}
        qp = self.attributes
        index %= 1 << (CQE["index"].width if receive and qp.shared else INDEX_BITS)
        fields = {"qpn": qp.qpn, "status": status, "index": index, "receive": receive, **results}
        cqn = qp.recv_cq if receive else qp.send_cq
        self.shared.cqs.post(Completion(cqn, fields, bool(solicited), partial(self.doom, Cause.CQ_ERROR)))
