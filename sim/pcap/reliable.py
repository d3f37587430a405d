"""Plays RC: loses and stalls what the recorded responder did, and keeps the HCA's answers for comparison."""

from bisect import bisect_right
from collections import defaultdict

from verbena.models.golden.psn import unwrap
from verbena.models.spec.opcodes import Family, Operation
from verbena.models.wire import Link, Verdict, inspect
from verbena.sim import verbs
from verbena.sim.engines import Frame
from verbena.sim.pcap.addresses import Way
from verbena.sim.pcap.answers import compare
from verbena.sim.pcap.host import Host
from verbena.sim.pcap.memory import Buffer
from verbena.sim.pcap.outcome import Replayed, Transcript
from verbena.sim.pcap.player import Player
from verbena.sim.pcap.recording import RNR_NAK, SEQUENCE_NAK, Conversation, Recorded


class RcPlayer(Player):
    """Follows the PSN that the QP should expect, which tells what to prepare and what must result."""

    def __init__(self, talk: Conversation, host: Host, result: Replayed) -> None:
        super().__init__(talk, host, result)
        self._transcript = Transcript()
        self._attempts: defaultdict[int, list[Recorded]] = defaultdict(list)
        for request in talk.requests:
            self._attempts[request.psn].append(request)
        self._naks: defaultdict[int, list[Recorded]] = defaultdict(list)
        self._results: dict[int, Recorded] = {}
        """The first READ response or atomic acknowledgement with each PSN."""
        self._refused = {answer.psn for answer in talk.answers if answer.refuses}
        for answer in talk.answers:
            if answer.opcode.family is not Family.ACK:
                self._results.setdefault(answer.psn, answer)
            elif answer.nak == RNR_NAK or (answer.nak == SEQUENCE_NAK and not self._not_ready(answer.psn)):
                self._naks[answer.psn].append(answer)
        self._start = self._expected = talk.requests[0].psn
        self._withheld: set[int] = set()

    def play(self, request: Recorded) -> None:
        if self._is_past_hole(request):
            self._close()
            self._host.memory.wake()
        if self._qp is None and request.opcode.first and request.psn >= self._expected:
            self._connect(request)
            self._start = self._expected = request.psn
        if self._qp is None or request.psn < self._start:
            return  # The start of its message, or its first attempt, was not captured.
        transcript, family = self._transcript, request.opcode.family
        transcript.played.update(range(request.psn, request.psn + self._talk.span(request)))
        self.played = True
        fate = self._recorded_fate(request) if request.psn == self._expected else None
        if fate == SEQUENCE_NAK:
            return
        if request.asks:
            transcript.asked = max(request.psn, request.psn if transcript.asked is None else transcript.asked)
        if self._failed:
            return

        accepted = request.psn == self._expected and not (fate == RNR_NAK and request.takes_receive)
        if not accepted:
            self.settle()
        if request.psn > self._expected:
            transcript.awaited.add(self._expected)
        elif family is Family.READ:
            self._prepare_read(request, new=accepted)
        elif accepted and family is Family.ATOMIC:
            self._prepare_atomic(request)
        elif accepted:
            self._prepare_message(request, self._qp)
        self._expected += self._talk.span(request) if accepted else 0
        self._send(request, self._qp, accepted=accepted)

    def finish(self) -> None:
        super().finish()
        compare(self._talk, self._transcript, self._result)

    def _not_ready(self, psn: int) -> bool:
        return any(nak.nak == RNR_NAK for nak in self._naks.get(psn, ()))

    def _is_past_hole(self, request: Recorded) -> bool:
        """Whether the packet expected is one that the responder got and the capture does not have."""
        if self._failed or request.psn <= self._expected:
            return False
        psn = self._expected
        to_come = _after(request, self._attempts.get(psn)) or _after(request, self._naks.get(psn))
        return psn not in self._transcript.played and not to_come

    def _recorded_fate(self, request: Recorded) -> int | None:
        """RNR_NAK if this attempt drew one, SEQUENCE_NAK if it was lost, and None if it was taken."""
        nak = _after(request, self._naks.get(request.psn))
        again = _after(request, self._attempts[request.psn])
        in_turn = self._finds_its_result(request)
        if nak is None:
            # An atomic may be lost with no NAK to show it, and other QPs use its word meanwhile.
            lost = in_turn is False and again and again.number < self._results[request.psn].number
            return SEQUENCE_NAK if lost else None
        if nak.nak == RNR_NAK and (again is None or nak.number < again.number):
            return RNR_NAK
        if (again is None or in_turn) and request.psn in self._withheld:
            return None  # This one crossed the NAK on the wire.
        self._withheld.add(request.psn)
        return SEQUENCE_NAK

    def _finds_its_result(self, request: Recorded) -> bool | None:
        """Whether an atomic's word now holds the value recorded for it, if both are known."""
        result, access = self._results.get(request.psn), request.access
        if request.opcode.family is not Family.ATOMIC or access is None or result is None:
            return None
        buffer, offset = self._host.memory.place(access)
        word = buffer.known_word(offset) if buffer else None
        return None if word is None else word == result.original

    def _reach(self, request: Recorded) -> tuple[Buffer | None, int]:
        """Registers the buffer that a request names, unless it was refused for an invalidated key."""
        memory, access = self._host.memory, request.access
        if access is None or (access.key in memory.invalidated and request.psn in self._refused):
            return None, 0
        buffer, offset = memory.place(access)
        if buffer is not None:
            memory.register(buffer)
        return buffer, offset

    def _prepare_read(self, request: Recorded, *, new: bool) -> None:
        if not new:
            self._transcript.resumed.add(request.psn)
        (buffer, offset), mtu = self._reach(request), self._talk.mtu
        if buffer is None or not new:
            return
        for index in range(self._talk.span(request)):
            if result := self._results.get(request.psn + index):
                data = result.packet.payload[: request.packet.reth.dma_len - index * mtu]
                buffer.load(offset + index * mtu, data)

    def _prepare_atomic(self, request: Recorded) -> None:
        self.settle()
        buffer, offset = self._reach(request)
        self._begin(buffer, offset)
        operands, result = request.packet.atomic_eth, self._results.get(request.psn)

        def operate(word: int) -> int:
            if request.opcode.code == Operation.FETCH_ADD:
                return word + operands.swap_add
            return operands.swap_add if word == operands.compare else word

        self._placement.expect_atomic(operate, result.original if result else None)

    def _prepare_message(self, request: Recorded, qp: verbs.QP) -> None:
        memory, packet = self._host.memory, request.packet
        if request.opcode.first:
            self.settle()
            if request.opcode.family is Family.WRITE:
                self._begin(*self._reach(request))
            else:
                self._begin(memory.receive(beside=self._key_to_invalidate(request.psn)))
        self._prepare(request, qp)
        if "ieth" in packet and not (packet.ieth.rkey in memory.invalidated and request.psn in self._refused):
            memory.expect_invalidation(packet.ieth.rkey)

    def _key_to_invalidate(self, psn: int) -> int | None:
        """The one named at the end of the SEND that starts at `psn`."""
        while (attempts := self._attempts.get(psn)) and not attempts[0].opcode.last:
            psn += 1
        return attempts[0].packet.ieth.rkey if attempts and "ieth" in attempts[0].packet else None

    def _hear(self, frames: list[Frame], request: Recorded) -> list[str]:
        answers = [answer for frame in frames if (answer := self._decode(frame.data, request))]
        self._transcript.answers += answers
        self._failed = any(answer.refuses for answer in answers)
        if self._finishing and request.asks and not any(answer.opcode.last for answer in answers):
            return ["the HCA did not answer it in full"]
        return []

    def _decode(self, frame: bytes, request: Recorded) -> Recorded | None:
        found, talk = (
            inspect(frame, Link.INFINIBAND if "lrh" in request.packet else Link.ETHERNET),
            self._talk,
        )
        packet = found.packet
        back = request.way.back(talk.vlan)
        if packet is None or found.verdict is not Verdict.GOOD:
            self._result.mismatch(request, f"the HCA's answer is {found.verdict.value}")
        elif packet.opcode is None or not packet.opcode.response:
            self._result.mismatch(request, f"the HCA answered with {packet}")
        elif (Way.of(packet), packet.bth.dest_qp) != (back, talk.peer_qp):
            self._result.mismatch(request, f"the HCA's answer is for someone else: {packet}")
        else:
            psn = unwrap(packet.bth.psn, request.psn)
            return Recorded(request.number, psn, packet.opcode, back, packet, frame)
        return None


def _after(request: Recorded, packets: list[Recorded] | None) -> Recorded | None:
    """The first of `packets` that the capture has after `request`."""
    index = bisect_right(packets or (), request.number, key=lambda packet: packet.number)
    return packets[index] if packets and index < len(packets) else None
