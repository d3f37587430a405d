"""Plays one conversation's requests into a QP, and checks its memory and completions against them."""

from bisect import bisect_right
from collections import defaultdict
from ipaddress import IPv4Address

from verbena.models.golden.psn import MODULUS, unwrap
from verbena.models.spec.codes import QpState, WcOpcode, WcStatus
from verbena.models.spec.opcodes import Family
from verbena.models.spec.presets import MAX_MTU
from verbena.models.wire import Verdict, inspect
from verbena.sim import verbs
from verbena.sim.engines import wire_ns
from verbena.sim.pcap.host import MAC, Buffer, Host
from verbena.sim.pcap.outcome import Replayed, Transcript
from verbena.sim.pcap.recording import RNR_NAK, SEQUENCE_NAK, Conversation, Recorded

_FULL_MEMBER = 0x8000
_RECEIVE_KEY, _RECEIVE_ADDRESS = 0x7E57_0155, 0x1000_0003
_UNKNOWN_PEER_QP = 2
_DOORBELL_NS = 200
_ROUND_TRIPS = 6
"""A SEND needs four trips to host memory: for its WQE, its page list, its data and its completion."""
_COPIES = 4
"""More than the buffers that a payload passes through whole."""


class Player:
    """Follows the PSN that the QP should expect, which tells what to prepare and what must result."""

    def __init__(self, talk: Conversation, host: Host, result: Replayed) -> None:
        self.transcript = Transcript()
        self._talk, self._host, self._result = talk, host, result
        self._attempts: defaultdict[int, list[Recorded]] = defaultdict(list)
        for request in talk.requests:
            self._attempts[request.psn].append(request)
        self._naks: defaultdict[int, list[Recorded]] = defaultdict(list)
        self._data: dict[int, bytes] = {}
        for answer in talk.answers:
            if answer.opcode.family is Family.READ_RESPONSE:
                self._data.setdefault(answer.psn, answer.packet.payload)
            elif answer.nak == RNR_NAK or (answer.nak == SEQUENCE_NAK and not self._not_ready(answer.psn)):
                self._naks[answer.psn].append(answer)
        self._receive = Buffer(_RECEIVE_KEY, _RECEIVE_ADDRESS, self._longest_send())

        self._qp: verbs.QP | None = None
        self._start = self._expected = talk.requests[0].psn
        self._failed = False
        self._withheld: set[int] = set()
        self._target: Buffer | None = None
        self._offset = self._checked = self._length = 0
        """Of the message under way: where its next byte goes, how far it is checked, and its length."""
        self._unsettled: list[Recorded] = []
        self._finishing = False

    def play(self, request: Recorded) -> None:
        if self._is_past_hole(request):
            self.close()
            self._host.wake()
        if self._qp is None and request.opcode.first and request.psn >= self._expected:
            self._open(request)
        if self._qp is None or request.psn < self._start:
            return  # The start of its message, or its first attempt, was not captured.
        transcript, packet = self.transcript, request.packet
        transcript.played.update(range(request.psn, request.psn + self._talk.span(request)))
        fate = self._recorded_fate(request) if request.psn == self._expected else None
        if fate == SEQUENCE_NAK:
            return
        if _asks(request):
            transcript.asked = max(request.psn, request.psn if transcript.asked is None else transcript.asked)
        if self._failed:
            return

        accepted = request.psn == self._expected and not (fate == RNR_NAK and _takes_receive(request))
        if not accepted:
            self.settle()
        if request.psn > self._expected:
            transcript.awaited.add(self._expected)
        elif request.opcode.family is Family.READ:
            self._prepare_read(request, new=accepted)
        elif accepted:
            self._prepare_write(request, self._qp)
        self._send(request, self._qp)
        if accepted:
            self._expected += self._talk.span(request)
            self._finishing = request.opcode.last
        # The packets of a message go back to back, but never so many that the receive pool could fill.
        crowded = len(self._unsettled) * self._talk.mtu >= self._host.testbed.params.rx_pool_kib * 1024 // 8
        if not accepted or request.opcode.last or packet.bth.ack_req or crowded:
            self.settle()

    def settle(self) -> None:
        """Lets the HCA finish with the packets sent, and checks what it did."""
        if not self._unsettled:
            return
        host, request = self._host, self._unsettled[-1]
        moving_ns = wire_ns(max(len(self._unsettled) * self._talk.mtu, MAX_MTU), host.testbed.params)
        frames = host.wire.drain(_ROUND_TRIPS * host.testbed.bus.latency_ns + _COPIES * moving_ns)
        answers = [answer for frame in frames if (answer := self._decode(frame.data, request))]
        self.transcript.answers += answers
        completions = host.cq.poll()
        self._failed = any(answer.nak not in (None, RNR_NAK, SEQUENCE_NAK) for answer in answers)
        problems = self._target.verify(self._checked, self._offset) if self._target else []
        if self._failed:
            problems = []  # Whether it was right to refuse shows when the answers are compared.
        elif completions != (due := self._completions_due(request)):
            problems.append(f"expected the completions {due}, got {completions}")
        elif self._finishing and _asks(request) and not any(answer.opcode.last for answer in answers):
            problems.append("the HCA did not answer it in full")
        problems += map(str, host.node.memory.faults)
        host.node.memory.faults.clear()
        if problems:
            self._result.mismatch(request, *problems)
        elif self._finishing and not self._failed:
            self._count(request)
        if completions:
            host.wake()
        self._unsettled, self._checked, self._finishing = [], self._offset, False

    def close(self) -> None:
        self.settle()
        if self._qp is not None:
            self._qp.close()
        self._qp = self._target = None

    def _open(self, request: Recorded) -> None:
        host, talk = self._host, self._talk
        try:
            qp = verbs.QP(host.pd, host.cq, max_send_wr=1, max_recv_wr=1, qp_num=talk.responder.qp)
        except verbs.VerbsError:  # Its table entry is taken, so it gets another number.
            qp = verbs.QP(host.pd, host.cq, max_send_wr=1, max_recv_wr=1)
        qp.modify(QpState.INIT, pkey=request.packet.bth.pkey | _FULL_MEMBER)
        qp.modify(
            QpState.RTR,
            ah_attr=verbs.AHAttr(dgid=str(IPv4Address(talk.requester)), dmac=request.frame[6:12].hex(":")),
            dest_qp_num=self._peer_qp,
            rq_psn=request.psn % MODULUS,
            path_mtu=talk.mtu,
        )
        self._qp, self._start, self._expected = qp, request.psn, request.psn

    @property
    def _peer_qp(self) -> int:
        return _UNKNOWN_PEER_QP if self._talk.requester_qp is None else self._talk.requester_qp

    def _not_ready(self, psn: int) -> bool:
        return any(nak.nak == RNR_NAK for nak in self._naks.get(psn, ()))

    def _is_past_hole(self, request: Recorded) -> bool:
        """Whether the packet expected is one that the responder got and the capture does not have."""
        if self._failed or request.psn <= self._expected:
            return False
        psn = self._expected
        to_come = _after(request, self._attempts.get(psn)) or _after(request, self._naks.get(psn))
        return psn not in self.transcript.played and not to_come

    def _recorded_fate(self, request: Recorded) -> int | None:
        """RNR_NAK if this attempt drew one, SEQUENCE_NAK if it was lost, and None if it was taken."""
        nak = _after(request, self._naks.get(request.psn))
        if nak is None:
            return None
        again = _after(request, self._attempts[request.psn])
        if nak.nak == RNR_NAK and (again is None or nak.number < again.number):
            return RNR_NAK
        if again is None and request.psn in self._withheld:
            return None  # This one crossed the NAK on the wire.
        self._withheld.add(request.psn)
        return SEQUENCE_NAK

    def _longest_send(self) -> int:
        longest = length = 0
        for psn in sorted(self._attempts):
            request = self._attempts[psn][0]
            if request.opcode.family is Family.SEND:
                length = len(request.packet.payload) + (0 if request.opcode.first else length)
                longest = max(longest, length)
        return longest

    def _prepare_read(self, request: Recorded, *, new: bool) -> None:
        reth, mtu = request.packet.reth, self._talk.mtu
        if not new:
            self.transcript.resumed.add(request.psn)
        if (buffer := self._host.buffer(reth)) is None:
            return
        self._host.register(buffer)
        for index in range(self._talk.span(request) if new else 0):
            data = self._data.get(request.psn + index, b"")[: reth.dma_len - index * mtu]
            buffer.load(reth.va - buffer.address + index * mtu, data)

    def _prepare_write(self, request: Recorded, qp: verbs.QP) -> None:
        packet, send = request.packet, request.opcode.family is Family.SEND
        if request.opcode.first:
            self.settle()
            self._target = self._receive if send else self._host.buffer(packet.reth)
            self._offset = 0 if send or self._target is None else packet.reth.va - self._target.address
            self._checked, self._length = self._offset, 0
        if self._target is not None:
            self._host.register(self._target)
            self._target.expect(self._offset, packet.payload)
        self._offset += len(packet.payload)
        self._length += len(packet.payload)
        if _takes_receive(request) and qp.rq.room:
            whole = verbs.SGE(self._receive.address, self._receive.length, self._receive.key)
            qp.post_recv(verbs.RecvWR([whole] if send else []))
            self._host.testbed.run(_DOORBELL_NS)

    def _send(self, request: Recorded, qp: verbs.QP) -> None:
        frame = request.frame
        if qp.qp_num != request.packet.bth.dest_qp:
            frame = request.packet.replace(dest_qp=qp.qp_num).encode()
        self._host.wire.send(MAC + frame[len(MAC) :])
        self._unsettled.append(request)

    def _decode(self, frame: bytes, request: Recorded) -> Recorded | None:
        found = inspect(frame)
        packet = found.packet
        if packet is None or found.verdict is not Verdict.GOOD:
            self._result.mismatch(request, f"the HCA's answer is {found.verdict.value}")
        elif packet.opcode is None or not packet.opcode.response or "ipv4" not in packet:
            self._result.mismatch(request, f"the HCA answered with {packet}")
        elif (packet.ipv4.dst, packet.bth.dest_qp) != (self._talk.requester, self._peer_qp):
            self._result.mismatch(request, f"the HCA's answer is for someone else: {packet}")
        else:
            return Recorded(request.number, unwrap(packet.bth.psn, request.psn), packet.opcode, packet, frame)
        return None

    def _completions_due(self, request: Recorded) -> list[verbs.WC]:
        send, packet = request.opcode.family is Family.SEND, request.packet
        if self._qp is None or not self._finishing or not (send or "immdt" in packet):
            return []
        completion = verbs.WC(
            wr_id=0,
            status=WcStatus.SUCCESS,
            opcode=WcOpcode.RECV if send else WcOpcode.RECV_RDMA_WITH_IMM,
            byte_len=self._length,
            imm_data=packet.immdt.imm if "immdt" in packet else None,
            qp_num=self._qp.qp_num,
        )
        return [completion]

    def _count(self, request: Recorded) -> None:
        counts = self._result.counts
        if request.opcode.family is Family.READ:
            counts.reads += 1
        else:
            counts.messages += 1
            counts.bytes += self._length


def _after(request: Recorded, packets: list[Recorded] | None) -> Recorded | None:
    """The first of `packets` that the capture has after `request`."""
    index = bisect_right(packets or (), request.number, key=lambda packet: packet.number)
    return packets[index] if packets and index < len(packets) else None


def _asks(request: Recorded) -> bool:
    return bool(request.packet.bth.ack_req) or request.opcode.family is Family.READ


def _takes_receive(request: Recorded) -> bool:
    return request.opcode.first if request.opcode.family is Family.SEND else "immdt" in request.packet
