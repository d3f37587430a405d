"""What must have happened to each message, as far as two hosts can tell. It shares nothing with the model."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass

from verbena.models.spec.codes import WcOpcode, WcStatus, WrOpcode
from verbena.models.spec.headers import Framing
from verbena.models.spec.rings import GRH_AREA_BYTES
from verbena.testbench.traffic.memory import WORD, Buffer, difference

WRITES = (WrOpcode.RDMA_WRITE, WrOpcode.RDMA_WRITE_WITH_IMM)
SENDS = (WrOpcode.SEND, WrOpcode.SEND_WITH_IMM, WrOpcode.SEND_WITH_INV)
ATOMICS = (WrOpcode.ATOMIC_CMP_AND_SWP, WrOpcode.ATOMIC_FETCH_AND_ADD)
RECEIVED = (*SENDS, WrOpcode.RDMA_WRITE_WITH_IMM)
WORDS = 1 << 8 * WORD

_SOURCE_ADDRESS = {Framing.ROCE_V2_IPV4: (32, 20), Framing.IB_LOCAL: (0, GRH_AREA_BYTES)}
"""Where a short network header has it in the GRH area, and how much of the area's start is left alone."""
_COMPLETIONS = {
    **dict.fromkeys(WRITES, WcOpcode.RDMA_WRITE),
    **dict.fromkeys(SENDS, WcOpcode.SEND),
    WrOpcode.RDMA_READ: WcOpcode.RDMA_READ,
    WrOpcode.ATOMIC_CMP_AND_SWP: WcOpcode.COMP_SWAP,
    WrOpcode.ATOMIC_FETCH_AND_ADD: WcOpcode.FETCH_ADD,
    WrOpcode.LOCAL_INV: WcOpcode.LOCAL_INV,
}


def number(buffer):
    return int.from_bytes(buffer.read(), "little")


@dataclass(slots=True, eq=False)
class Message:
    sender: object
    serial: int
    opcode: WrOpcode
    signaled: bool
    solicited: bool = False
    payload: bytes = b""
    """The bytes that move. For an atomic on a QP's own word, the value that it must find."""
    imm: int | None = None
    local: Buffer | None = None
    source: Buffer | None = None
    """What a READ reads."""
    target: Buffer | None = None
    """What a WRITE writes."""
    window: object = None
    """The region that it invalidates."""
    addend: tuple | None = None
    """A `Total`, and what is added to it."""
    completed: bool = False

    def __str__(self):
        return f"{self.opcode.name} {self.serial} of {len(self.payload)} bytes from {self.sender}"

    def expect(self, actual, where):
        assert actual == self.payload, f"{self}: {where}, {difference(actual, self.payload)}"

    def announces(self):
        """What its receive's completion says."""
        opcode = WcOpcode.RECV if self.opcode in SENDS else WcOpcode.RECV_RDMA_WITH_IMM
        return opcode, len(self.payload), self.imm, self.window and self.window.rkey


def _announced(wc, header_bytes=0):
    return wc.opcode, wc.byte_len - header_bytes, wc.imm_data, wc.invalidated_rkey


class Total:
    """A word that many QPs add to. What each found must be what another left, in one unbroken chain."""

    def __init__(self, word):
        self.word, self._value, self._early = word, number(word), {}

    def added(self, found, amount):
        assert found not in self._early, f"two atomics found the same value, {found:#x}"
        self._early[found] = amount
        while self._value in self._early:
            self._value = (self._value + self._early.pop(self._value)) % WORDS

    def finish(self):
        assert not self._early, f"{len(self._early)} atomics found values that no other left"
        assert number(self.word) == self._value, "the atomics do not add up to what is in memory"
        self.word.release()


class Outbox:
    """A send queue's unfinished messages."""

    def __init__(self):
        self.messages = deque()
        self._flushing = False

    def retire(self, wc):
        """Returns the messages that a completion shows to have succeeded. A flushed one is left in front."""
        messages, done = self.messages, []
        assert wc.wr_id >= (messages[0].serial if messages else math.inf), (
            f"a work request completes twice: {wc}"
        )
        while messages[0].serial < wc.wr_id:
            silent = not (messages[0].signaled or self._flushing)
            assert silent, f"{messages[0]} is passed over by {wc}"
            done.append(messages.popleft())
        if wc.status is WcStatus.SUCCESS:
            last = messages.popleft()
            assert last.signaled, f"{last} is not signalled, and has {wc}"
            assert not self._flushing, f"{last} succeeds after a flush"
            assert wc.opcode is _COMPLETIONS[last.opcode], f"{last} has {wc}"
            done.append(last)
        else:
            self._flushing = True
        for message in done:
            self._check_answer(message)
        return done

    @staticmethod
    def _check_answer(message):
        message.completed = True
        if message.addend:
            total, amount = message.addend
            total.added(number(message.local), amount)
        elif message.local:
            message.expect(message.local.read(), "in its own buffer")


class ReliableInbox:
    """On RC, each message arrives once and in order, and is there by the time that either end is told."""

    def __init__(self):
        self.awaited, self._writes = deque(), deque()

    def expect(self, message):
        if message.opcode in RECEIVED:
            self.awaited.append(message)
        if message.target:
            self._writes.append(message)

    def acknowledged(self, message):
        """The message, and so all before it, has been carried out."""
        while self._writes and self._writes[0].serial <= message.serial:
            write = self._writes.popleft()
            write.expect(write.target.read(), "at its target")
            write.target.release()

    def arrived(self, wc, buffer):
        assert self.awaited, f"a message arrives that was not sent, or arrives twice: {wc}"
        message = self.awaited.popleft()
        assert _announced(wc) == message.announces(), f"{message} is due, and what arrives is {wc}"
        data, size = buffer.read(), wc.byte_len if message.opcode in SENDS else 0
        if message.opcode in SENDS:
            message.expect(data[:size], "in its receive")
        assert data[size:] == buffer.blank[size:], f"{message} changes its receive beyond byte {size}"
        self.acknowledged(message)
        return message

    def finish(self, flushed):
        """With `flushed`, no completion went unseen."""
        for message in self.awaited if flushed else ():
            assert not message.completed, f"{message} has completed, but is lost"
        for write in self._writes:
            _release_unfinished(write)


class UnreliableInbox:
    """On UC and UD, whatever arrives was sent. On an `orderly` wire it comes in order, and not twice."""

    awaited = ()

    def __init__(self, orderly, datagrams):
        self._orderly, self._header_bytes = orderly, GRH_AREA_BYTES if datagrams else 0
        self._candidates = defaultdict(deque)
        self._writes, self.missing = [], set()

    def expect(self, message):
        self.missing.add(message)
        if message.opcode in RECEIVED:
            self._candidates[message.sender.qp.qp_num if self._header_bytes else None].append(message)
        if message.target:
            self._writes.append(message)

    def acknowledged(self, message):
        """That says nothing of its arrival."""

    def arrived(self, wc, buffer):
        data, announced = buffer.read(), _announced(wc, self._header_bytes)
        payload, candidates = data[self._header_bytes : wc.byte_len], self._candidates[wc.src_qp]
        alike = (each for each in candidates if each.announces() == announced)
        message = next((each for each in alike if each.target or each.payload == payload), None)
        assert message, f"a message arrives that was not sent, or arrives twice or out of order: {wc}"
        if message.target:
            message.expect(message.target.read(), "at its target")
        if self._header_bytes:
            self._check_datagram(message, wc, data, buffer.blank)
        while self._orderly and candidates.popleft() is not message:
            pass
        self.missing.discard(message)
        return message

    def finish(self, flushed):
        for write in self._writes:
            if write.imm is None and write.target.read() == write.payload:
                self.missing.discard(write)
            _release_unfinished(write)

    @staticmethod
    def _check_datagram(message, wc, data, blank):
        sender = message.sender.address
        at, untouched = _SOURCE_ADDRESS.get(sender.framing, (8, 0))
        assert wc.framing == sender.framing, f"{message} is in {sender.framing.name}, and has {wc}"
        assert data[at:].startswith(sender.packed or b""), (
            f"{message} lacks its source address in the GRH area"
        )
        if sender.node.params.infiniband:
            assert (wc.slid, wc.sl) == (sender.node.lid, message.sender.sl), f"{message} has {wc}"
        outside = slice(untouched), slice(wc.byte_len, None)
        assert all(data[part] == blank[part] for part in outside), f"{message} spills over in its receive"


def _release_unfinished(write):
    """Any of a WRITE's packets may have been placed."""
    bytes_ = zip(write.target.read(), write.payload, write.target.blank, strict=True)
    assert all(actual in allowed for actual, *allowed in bytes_), f"{write} leaves bytes that are not its own"
    write.target.release()
