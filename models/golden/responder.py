"""The responder checks and executes requests.

That takes two steps. `request` does the checks and starts the DMA. `finish`, which may only follow once host
memory has answered, makes the answer owed and ends the receive.
"""

from collections import deque
from dataclasses import dataclass, replace

from verbena.models.golden.answers import CAUSES, Acknowledge, Answers, Read, remote_nak
from verbena.models.golden.context import Context
from verbena.models.golden.host import BusError
from verbena.models.golden.psn import MODULUS, packets, unwrap
from verbena.models.golden.receive_queue import Received, ReceiveQueue
from verbena.models.golden.regions import NO_BUFFER, Buffer, ProtectionError
from verbena.models.spec.codes import Access, WcOpcode, WcStatus
from verbena.models.spec.opcodes import MAX_MESSAGE_BYTES, OPCODES, AethKind, Family, Nak, Operation
from verbena.models.wire import Packet

_RIGHTS = {Family.SEND: Access(0), Family.WRITE: Access.REMOTE_WRITE, Family.READ: Access.REMOTE_READ}


@dataclass(frozen=True)
class Message:
    """A request message, as it stands before one of its packets."""

    family: Family
    target: Buffer
    """From the RETH. A SEND has none."""
    offset: int = 0

    @property
    def rest(self) -> Buffer:
        return self.target.after(self.offset)


@dataclass(eq=False)
class Outcome:
    """What one request packet comes to."""

    packet: Packet
    psn: int
    msn: int
    """As it stood before the packet."""
    answer: Acknowledge | Read | None = None
    received: Received | None = None
    refusal: Nak | None = None

    def refuse(self, nak: Nak, status: WcStatus | None = None) -> None:
        self.refusal = nak
        self.answer = Acknowledge.nak(self.psn, self.msn, nak)
        self.received = Received(status) if status else None

    def refuse_memory(self, error: ProtectionError | BusError) -> None:
        """The packet's buffer failed its check, or host memory failed an access."""
        denied = isinstance(error, ProtectionError)
        if OPCODES[self.packet.bth.opcode].family is Family.SEND:
            self.refuse(Nak.REMOTE_OPERATION, WcStatus.LOC_PROT_ERR if denied else WcStatus.GENERAL_ERR)
        elif "immdt" in self.packet:
            self.refuse(remote_nak(error), WcStatus.LOC_ACCESS_ERR if denied else WcStatus.GENERAL_ERR)
        else:
            self.refuse(remote_nak(error))


def _reth(packet: Packet) -> Buffer:
    return Buffer(packet.reth.rkey, packet.reth.va, packet.reth.dma_len) if "reth" in packet else NO_BUFFER


def takes_receive(packet: Packet) -> bool:
    opcode = OPCODES[packet.bth.opcode]
    return opcode.first if opcode.family is Family.SEND else "immdt" in packet


class Responder:
    def __init__(self, qp: Context, queue: ReceiveQueue, answers: Answers) -> None:
        self.qp, self.queue, self.answers = qp, queue, answers
        self.expected = self.msn = 0
        self.unfinished: deque[Outcome] = deque()
        self.refused = False
        """A request has been refused, so none after it has any effect."""
        self._message: Message | None = None
        self._nak_given = False
        self._new_reads: list[Read] = []
        self._reads_end: int | None = None

    def start(self, psn: int) -> None:
        self.expected = psn

    def request(self, packet: Packet, starved: bool | None = None) -> Outcome:
        """Deals with a packet. `starved` overrides the model's own view of receives and of room for READs."""
        outcome = Outcome(packet, unwrap(packet.bth.psn, self.expected), self.msn)
        if outcome.psn < self.expected:
            self._duplicate(outcome)
        elif outcome.psn > self.expected:
            self._out_of_sequence(outcome)
        else:
            self._in_sequence(outcome, starved)
        if not self.refused:
            self.unfinished.append(outcome)
            self.refused = outcome.refusal is not None
        return outcome

    def finish(self) -> Outcome:
        outcome = self.unfinished.popleft()
        if outcome.answer:
            self.answers.owe(outcome.answer)
        if outcome.received:
            self.queue.ended.append(outcome.received)
        if outcome.refusal:
            self.qp.doom(CAUSES[outcome.refusal])
            self.refused = True
            self.unfinished.clear()
        return outcome

    def lacks_room(self, packet: Packet) -> bool:
        """Whether a valid packet would find no receive, or too many READs before it."""
        if packet.bth.opcode == Operation.READ_REQUEST:
            self._new_reads = [read for read in self._new_reads if not read.answered]
            return len(self._new_reads) >= self.qp.attributes.max_dest_rd_atomic
        return takes_receive(packet) and self.queue.taken >= self.queue.posted

    def _duplicate(self, outcome: Outcome) -> None:
        self.qp.count("duplicate_request")
        packet = outcome.packet
        if packet.bth.opcode != Operation.READ_REQUEST:
            outcome.answer = Acknowledge(self.expected - 1, self.msn, duplicate=True)
            return
        message = Message(Family.READ, _reth(packet))
        end = outcome.psn + packets(message.target.length, self.qp.attributes.mtu_bytes)
        if end <= self.expected and self._allowed(Family.READ) and self._fits(packet, message):
            cancels = self._reads_end is not None and outcome.psn < self._reads_end
            outcome.answer = Read(outcome.psn, end, self.msn, message.target, duplicate=True, cancels=cancels)
            self._reads_end = end
            self._new_reads.clear()
            self._execute(outcome, message)

    def _out_of_sequence(self, outcome: Outcome) -> None:
        self.qp.count("out_of_sequence")
        if not self._nak_given:
            outcome.answer = Acknowledge.nak(self.expected, self.msn, Nak.PSN_SEQUENCE)
            self._nak_given = True

    def _in_sequence(self, outcome: Outcome, starved: bool | None) -> None:
        packet = outcome.packet
        self._nak_given = False
        message = self._message_of(packet)
        if message is None or not self._fits(packet, message):
            outcome.refuse(Nak.INVALID_REQUEST)
            return
        lacking = self.lacks_room(packet) if starved is None else starved
        if lacking and message.family is Family.READ:
            outcome.refuse(Nak.INVALID_REQUEST)
        elif lacking and takes_receive(packet):
            self.qp.count("out_of_buffer")
            syndrome = AethKind.RNR << 5 | self.qp.attributes.min_rnr_timer
            outcome.answer = Acknowledge(outcome.psn, self.msn, syndrome)
            self._nak_given = True
        else:
            self._accept(outcome, message)
            if not self.refused:
                self._execute(outcome, message)

    def _message_of(self, packet: Packet) -> Message | None:
        """The message that a packet starts or continues, or None if its opcode has no place here."""
        opcode = OPCODES.get(packet.bth.opcode)
        if opcode is None or "ieth" in packet or not self._allowed(opcode.family):
            return None
        if self._message is None:
            return Message(opcode.family, _reth(packet)) if opcode.first else None
        return self._message if opcode.family is self._message.family and not opcode.first else None

    def _allowed(self, family: Family) -> bool:
        return family in _RIGHTS and self.qp.attributes.access & _RIGHTS[family] == _RIGHTS[family]

    def _fits(self, packet: Packet, message: Message) -> bool:
        """Whether the payload's length suits the opcode, the MTU and the DMA length."""
        opcode, size, mtu = OPCODES[packet.bth.opcode], len(packet.payload), self.qp.attributes.mtu_bytes
        if message.target.length > MAX_MESSAGE_BYTES:
            return False
        if message.family is Family.READ:
            return size == 0
        least = mtu if not opcode.last else 0 if opcode.first else 1
        if not least <= size <= mtu:
            return False
        if message.family is Family.WRITE:
            return size == message.rest.length if opcode.last else size < message.rest.length
        return True

    def _accept(self, outcome: Outcome, message: Message) -> None:
        packet = outcome.packet
        last, size = OPCODES[packet.bth.opcode].last, message.offset + len(packet.payload)
        self._message = None if last else replace(message, offset=size)
        self.queue.taken += takes_receive(packet)
        if last:
            self.msn = (self.msn + 1) % MODULUS
            self.qp.count(f"rx_{message.family.value}_requests")
        if message.family is Family.READ:
            self.expected += packets(message.target.length, self.qp.attributes.mtu_bytes)
            outcome.answer = Read(outcome.psn, self.expected, self.msn, message.target)
            self._new_reads.append(outcome.answer)
            self._reads_end = self.expected
            return
        self.expected += 1
        if packet.bth.ack_req:
            outcome.answer = Acknowledge(outcome.psn, self.msn)
        is_send = message.family is Family.SEND
        if last and (is_send or "immdt" in packet):
            results = {"opcode": WcOpcode.RECV if is_send else WcOpcode.RECV_RDMA_WITH_IMM, "byte_len": size}
            if "immdt" in packet:
                results |= {"with_imm": 1, "imm": packet.immdt.imm}
            outcome.received = Received(WcStatus.SUCCESS, results)

    def _execute(self, outcome: Outcome, message: Message) -> None:
        regions, pd, payload = self.qp.shared.regions, self.qp.attributes.pd, outcome.packet.payload
        try:
            if message.family is Family.READ:
                regions.check(pd, message.target, Access.REMOTE_READ)
            elif message.family is Family.WRITE:
                regions.write(pd, message.rest, Access.REMOTE_WRITE, payload)
            elif (
                len(payload) <= (room := self.queue.buffer(self.queue.taken - 1).after(message.offset)).length
            ):
                regions.write(pd, room._replace(length=len(payload)), Access.LOCAL_WRITE, payload)
            else:
                outcome.refuse(Nak.INVALID_REQUEST, WcStatus.LOC_LEN_ERR)
        except (ProtectionError, BusError) as error:
            outcome.refuse_memory(error)
