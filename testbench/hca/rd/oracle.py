"""Judges a run of RD traffic from its record alone: what was posted, what completed, and what memory held."""

from collections import defaultdict
from dataclasses import dataclass, field

from verbena.models.spec.codes import WcStatus, WrOpcode

OK = WcStatus.SUCCESS
RECEIVED = (WrOpcode.SEND_WITH_IMM, WrOpcode.RDMA_WRITE_WITH_IMM)


@dataclass(eq=False)
class Message:
    """Its number is its immediate data, and rises in the order of posting."""

    number: int
    opcode: WrOpcode
    sender: int
    receiver: int
    """Those two are QP numbers."""
    context: tuple[str, int]
    """The receiving node and its EEC."""
    data: bytes
    """What it carries. For an atomic, that is the word after one add."""
    may: set[WcStatus | None]
    """How it may complete. None is for a completion that a reset removed."""
    statuses: list[WcStatus | None] = field(default_factory=list)
    found: bytes = b""
    """At the end, what is in the place that it writes, which held zeros."""

    @property
    def fetches(self):
        return self.opcode in (WrOpcode.RDMA_READ, WrOpcode.ATOMIC_FETCH_AND_ADD)


@dataclass(frozen=True)
class Delivery:
    """A receive that succeeded, with what its buffer held then."""

    number: int
    sender: int
    receiver: int
    context: tuple[str, int]
    data: bytes


@dataclass
class Record:
    messages: list[Message] = field(default_factory=list)
    completed: list[Message] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    """These two are in the order of each node's one CQ."""


def faults(record):
    """Every way in which the run was wrong."""
    messages, deliveries = record.messages, defaultdict(list)
    for each in record.deliveries:
        deliveries[each.number].append(each)
        if not (0 <= each.number < len(messages) and messages[each.number].opcode in RECEIVED):
            yield f"message {each.number} was delivered and never sent"
    for message in messages:
        for fault in _faults_of(message, deliveries[message.number]):
            yield f"message {message.number}, a {message.opcode.name}, {fault}"
    yield from _disorders(record)


def _faults_of(message, deliveries):
    if len(message.statuses) != 1:
        yield f"completed {len(message.statuses)} times"
    elif message.statuses[0] not in message.may:
        yield f"completed with {message.statuses[0]!r}"
    succeeded = message.statuses == [OK]
    if len(deliveries) > 1 or (succeeded and message.opcode in RECEIVED and not deliveries):
        yield f"was delivered {len(deliveries)} times"
    if deliveries and OK not in message.may:
        yield "was delivered, though it had to be refused"
    for each in deliveries:
        if each != Delivery(message.number, message.sender, message.receiver, message.context, message.data):
            yield "was delivered with other bytes, or by another way"
    whole = message.found == message.data
    in_part = all(byte in (0, due) for byte, due in zip(message.found, message.data, strict=False))
    if message.opcode is not WrOpcode.SEND_WITH_IMM and not (whole if succeeded else in_part):
        yield "left other bytes in memory"


def _disorders(record):
    posted, completed, delivered = defaultdict(list), defaultdict(list), defaultdict(list)
    for message in record.completed:
        posted["the completions of QP", message.sender].append(message.number)
        if message.statuses == [OK] and message.opcode in RECEIVED:
            completed[message.context].append(message.number)
    for each in record.deliveries:
        posted[f"the deliveries by {each.context} from QP", each.sender].append(each.number)
        if each.number in completed[each.context]:
            delivered[each.context].append(each.number)
    for (what, qp), numbers in posted.items():
        if numbers != sorted(numbers):
            yield f"{what} {qp:#x} are out of order"
    for context, numbers in delivered.items():
        if list(dict.fromkeys(numbers)) != [each for each in completed[context] if each in numbers]:
            yield f"the deliveries by {context} are in another order than their sends completed"
