"""What playing any service has in common: a QP, and its memory and completions held against the packets."""

from abc import ABC, abstractmethod
from typing import Any

from verbena.models.spec.codes import QpState, QpType, WcOpcode, WcStatus
from verbena.models.spec.opcodes import MULTICAST_QPN, Family
from verbena.models.spec.presets import MAX_MTU
from verbena.models.spec.rings import GRH_AREA_BYTES
from verbena.sim import verbs
from verbena.sim.engines import Frame, wire_ns
from verbena.sim.pcap.addresses import FULL_MEMBER
from verbena.sim.pcap.host import Host
from verbena.sim.pcap.memory import Buffer, Placement
from verbena.sim.pcap.outcome import Replayed
from verbena.sim.pcap.recording import Conversation, Recorded
from verbena.sim.verbs.types import QP0, QP1

_DOORBELL_NS = 200
_ROUND_TRIPS = 6
"""A SEND needs four trips to host memory: for its WQE, its page list, its data and its completion."""
_COPIES = 4
"""More than the buffers that a payload passes through whole."""


class Player(ABC):
    """Plays one conversation. A subclass knows which packets the QP should take, and what it should say."""

    def __init__(self, talk: Conversation, host: Host, result: Replayed) -> None:
        self.played = False
        self._talk, self._host, self._result = talk, host, result
        self._qp: verbs.QP | None = None
        self._placement = Placement()
        self._length = 0
        """The payload of the message under way, so far."""
        self._posted = False
        self._unsettled: list[Recorded] = []
        self._finishing = False
        """The last packet sent should end a message."""
        self._failed = False
        """The HCA has refused a request."""

    @abstractmethod
    def play(self, request: Recorded) -> None:
        """Takes each of the conversation's requests, in the capture's order."""

    def finish(self) -> None:
        """Follows the last request."""
        self._close()

    def settle(self) -> None:
        """Lets the HCA finish with the packets sent, and checks what it did."""
        if not self._unsettled:
            return
        host, request = self._host, self._unsettled[-1]
        moving_ns = wire_ns(max(len(self._unsettled) * self._talk.mtu, MAX_MTU), host.testbed.params)
        frames = host.wire.drain(_ROUND_TRIPS * host.testbed.bus.latency_ns + _COPIES * moving_ns)
        problems = self._hear(frames, request) + self._placement.verify()
        if (completions := host.cq.poll()) != (due := self._completions_due(request)):
            problems.append(f"expected the completions {due}, got {completions}")
        if self._failed:
            problems = []  # Whether it was right to refuse shows when the answers are compared.
        problems += map(str, host.node.memory.faults)
        host.node.memory.faults.clear()
        if problems:
            self._result.mismatch(request, *problems)
        elif self._finishing and not self._failed:
            self._count(request)
        if completions:
            self._posted = False
            host.memory.wake()
        self._unsettled, self._finishing = [], False

    def _hear(self, frames: list[Frame], request: Recorded) -> list[str]:
        """Takes the frames that the HCA sent, and tells what is wrong with them."""
        return [f"the HCA answered, which {self._talk.service.name} never does"] if frames else []

    def _open(self, request: Recorded, **attrs: Any) -> verbs.QP:
        host, talk = self._host, self._talk
        options: dict[str, Any] = {"qp_type": QpType[talk.service.name], "max_send_wr": 1, "max_recv_wr": 1}
        recorded = talk.responder.qp
        number = recorded if recorded != MULTICAST_QPN and host.may_number(recorded) else None
        try:
            qp = verbs.QP(host.pd, host.cq, qp_num=number, **options)
        except verbs.VerbsError:  # Its table entry is taken, so it gets another number.
            qp = verbs.QP(host.pd, host.cq, **options)
        qp.modify(QpState.INIT, pkey=request.packet.bth.pkey | FULL_MEMBER, **attrs)
        qp.modify(QpState.RTR)
        self._qp = qp
        return qp

    def _connect(self, request: Recorded) -> verbs.QP:
        talk = self._talk
        path = self._host.path_back(request.way, talk.vlan)
        return self._open(
            request, ah_attr=path, dest_qp_num=talk.peer_qp, rq_psn=request.packet.bth.psn, path_mtu=talk.mtu
        )

    def _close(self) -> None:
        self.settle()
        if self._qp is not None:
            self._qp.close()
        self._qp, self._placement, self._posted = None, Placement(), False

    def _begin(self, target: Buffer | None, offset: int = 0) -> None:
        """A message starts, whose bytes belong in `target`."""
        self.settle()
        self._placement, self._length = Placement(target, offset), 0

    def _prepare(self, request: Recorded, qp: verbs.QP) -> None:
        """Readies memory and a receive for a packet of a SEND or WRITE that the QP should take."""
        target = self._placement.buffer
        if target is not None:
            self._host.memory.register(target)
        self._placement.expect(request.packet.payload)
        self._length += len(request.packet.payload)
        if request.takes_receive and not self._posted:
            qp.post_recv(
                verbs.RecvWR([target.sge] if target and request.opcode.family is Family.SEND else [])
            )
            self._posted = True
            self._host.testbed.run(_DOORBELL_NS)

    def _send(self, request: Recorded, qp: verbs.QP, *, accepted: bool) -> None:
        frame, bth = request.frame, request.packet.bth
        if bth.dest_qp not in (qp.qp_num, MULTICAST_QPN):
            frame = request.packet.replace(dest_qp=qp.qp_num).encode()
        self._host.send(request.packet, frame)
        self._unsettled.append(request)
        self.played, self._finishing = True, accepted and request.opcode.last
        # The packets of a message go back to back, but never so many that the receive pool could fill.
        crowded = len(self._unsettled) * self._talk.mtu >= self._host.testbed.params.rx_pool_kib * 1024 // 8
        if not accepted or request.opcode.last or bth.ack_req or crowded:
            self.settle()

    def _completions_due(self, request: Recorded) -> list[verbs.WC]:
        send, packet = request.opcode.family is Family.SEND, request.packet
        if self._qp is None or not self._finishing or not (send or "immdt" in packet):
            return []
        datagram = "deth" in packet
        completion = verbs.WC(
            wr_id=0,
            status=WcStatus.SUCCESS,
            opcode=WcOpcode.RECV if send else WcOpcode.RECV_RDMA_WITH_IMM,
            byte_len=self._length + (GRH_AREA_BYTES if datagram else 0),
            imm_data=packet.immdt.imm if "immdt" in packet else None,
            invalidated_rkey=packet.ieth.rkey if "ieth" in packet else None,
            src_qp=packet.deth.src_qp if datagram else None,
            framing=packet.framing if datagram else None,
            qp_num=self._qp.qp_num,
        )
        if datagram and "lrh" in packet:
            completion.slid, completion.sl, completion.dlid_path_bits = packet.lrh.slid, packet.lrh.sl, 0
        return [completion]

    def _count(self, request: Recorded) -> None:
        counts = self._result.counts
        if request.opcode.family is Family.READ:
            counts.reads += 1
        elif request.opcode.family is Family.ATOMIC:
            counts.atomics += 1
        elif self._talk.responder.qp in (QP0, QP1):
            counts.management += 1
        else:
            counts.messages += 1
            counts.bytes += self._length
