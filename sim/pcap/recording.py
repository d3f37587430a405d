"""Sorts a capture into conversations: the requests to one QP, and the answers that they drew."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from verbena.models.golden.psn import packets, unwrap
from verbena.models.spec.headers import Framing
from verbena.models.spec.opcodes import MAX_MESSAGE_BYTES, MTU_BYTES, AethKind, Family, Nak, Opcode, Service
from verbena.models.spec.presets import MAX_MTU
from verbena.models.wire import Frame, Link, Packet, Verdict, inspect
from verbena.models.wire.parse import is_roce
from verbena.sim.errors import InputError
from verbena.sim.pcap.connections import Connections, End
from verbena.sim.pcap.reading import read_frames

MAX_PACKETS = 250_000
"""Replay looks ahead, so it holds every packet."""

RNR_NAK = AethKind.RNR << 5
SEQUENCE_NAK = AethKind.NAK << 5 | Nak.PSN_SEQUENCE

_NEW_CONNECTION_PSNS = 1 << 16
"""A request this far from all before it means that the QP number has been used again."""
_SPOKEN = (Family.SEND, Family.WRITE, Family.READ, Family.READ_RESPONSE, Family.ACK)
_FRAMING_NAMES = {Framing.ROCE_V1: "RoCE v1", Framing.ROCE_V2_IPV6: "IPv6"}


class Recorded(NamedTuple):
    number: int
    """Of its frame."""
    psn: int
    """Counted without wrapping."""
    opcode: Opcode
    packet: Packet
    frame: bytes

    @property
    def nak(self) -> int | None:
        """The syndrome of a NAK of any kind, without an RNR NAK's timer."""
        if self.opcode.family is not Family.ACK or (syndrome := self.packet.aeth.syndrome) < RNR_NAK:
            return None
        return RNR_NAK if syndrome >> 5 == AethKind.RNR else syndrome


@dataclass(eq=False)
class Conversation:
    requester: int
    responder: End
    requests: list[Recorded] = field(default_factory=list)
    answers: list[Recorded] = field(default_factory=list)
    requester_qp: int | None = None
    mtu: int = MAX_MTU
    low: int = 0
    high: int = 0
    """The requests' PSNs lie from `low` to `high`, whatever the MTU."""

    def span(self, request: Recorded) -> int:
        """How many PSNs a request takes."""
        return _span(request, self.mtu)

    def count(self, psn: int) -> int:
        """A PSN from the wire, without its wrapping."""
        return unwrap(psn, self.requests[-1].psn) if self.requests else psn

    def covers(self, psn: int, slack: int = 0) -> bool:
        return self.low - slack <= self.count(psn) <= self.high + slack


@dataclass
class Recording:
    conversations: list[Conversation] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """Packets that cannot be replayed, by the reason."""
    strays: int = 0
    """Answers that belong to no conversation."""


def load(path: Path, warnings: list[str]) -> Recording:
    sorter = _Sorter()
    for frame in read_frames(path, warnings):
        sorter.add(frame)
        if sorter.held > MAX_PACKETS:
            raise InputError(
                f"{path}: frame {frame.number}: replay takes at most {MAX_PACKETS:,} RC packets; "
                "cut the capture, for instance with editcap"
            )
    recording = sorter.finish()
    due = 0
    for talk in recording.conversations:
        for request in talk.requests:
            due += talk.span(request)
            if due > MAX_PACKETS:
                raise InputError(
                    f"{path}: frame {request.number}: with this READ, the answers due are more than the "
                    f"{MAX_PACKETS:,} packets that replay takes"
                )
    return recording


def _span(request: Recorded, mtu: int) -> int:
    length = request.packet.reth.dma_len if request.opcode.family is Family.READ else 0
    return packets(length, mtu) if length <= MAX_MESSAGE_BYTES else 1


def _unsupported(packet: Packet) -> str | None:
    """The feature that the HCA lacks for this packet, if any."""
    if packet.framing is not Framing.ROCE_V2_IPV4:
        return _FRAMING_NAMES.get(packet.framing, "InfiniBand") if packet.framing else "InfiniBand"
    opcode = packet.opcode
    if opcode is None:
        return "reserved opcodes"
    if opcode.service is not Service.RC:
        return opcode.service.name
    if opcode.family in (Family.ATOMIC, Family.ATOMIC_ACK):
        return "atomics"
    return opcode.name if opcode.family not in _SPOKEN or "ieth" in packet else None


class _Sorter:
    def __init__(self) -> None:
        self.held = 0
        self._recording = Recording()
        self._connections = Connections()
        self._current: dict[tuple[int, End], Conversation] = {}
        """By requester and responder."""
        self._answered: dict[tuple[int, End], Conversation] = {}
        """By the address and destination of its answers."""
        self._unanswered: defaultdict[tuple[int, int], list[Conversation]] = defaultdict(list)
        self._mtus: dict[End, int] = {}

    def add(self, frame: Frame) -> None:
        if frame.link is None or (frame.link is Link.ETHERNET and not is_roce(frame.data)):
            return
        skipped = self._recording.skipped
        if frame.missing:
            skipped["cut by the snap length"] += 1
            return
        found = inspect(frame.data, frame.link)
        packet = found.packet
        if packet is None or found.verdict is not Verdict.GOOD:
            skipped[found.verdict.value] += 1
        elif packet.framing is Framing.ROCE_V2_IPV4 and "deth" in packet and packet.bth.dest_qp == 1:
            self._connections.add(packet)
        elif (feature := _unsupported(packet)) or packet.opcode is None:
            skipped[f"the HCA does not support {feature}"] += 1
        else:
            self.held += 1
            target = End(packet.ipv4.dst, packet.bth.dest_qp)
            if not packet.opcode.last and len(packet.payload) in MTU_BYTES.values():
                self._mtus.setdefault(target, len(packet.payload))
            sort = self._answer if packet.opcode.response else self._request
            sort(Recorded(frame.number, packet.bth.psn, packet.opcode, packet, frame.data), target)

    def _request(self, seen: Recorded, target: End) -> None:
        source, psn = seen.packet.ipv4.src, seen.psn
        talk = self._current.get((source, target))
        if talk is None or not talk.covers(psn, _NEW_CONNECTION_PSNS):
            talk = self._current[source, target] = Conversation(source, target, low=psn, high=psn)
            self._recording.conversations.append(talk)
            self._unanswered[source, target.address].append(talk)
        psn = talk.count(psn)
        talk.low = min(talk.low, psn)
        talk.high = max(talk.high, psn + _span(seen, min(MTU_BYTES.values())) - 1)
        talk.requests.append(seen._replace(psn=psn))

    def _answer(self, seen: Recorded, target: End) -> None:
        source, psn = seen.packet.ipv4.src, seen.psn
        talk = self._answered.get((source, target))
        if talk is None or not talk.covers(psn, _NEW_CONNECTION_PSNS):
            talk = self._pair(source, target, psn)
        if talk is None:
            self._recording.strays += 1
        else:
            talk.answers.append(seen._replace(psn=talk.count(psn)))

    def _pair(self, source: int, target: End, psn: int) -> Conversation | None:
        """A request does not name its own QP. Without the CM, the oldest whose PSNs fit is taken."""
        waiting = self._unanswered[target.address, source]
        peer = self._connections.peer(target)
        fitting = (talk for talk in waiting if talk.covers(psn) and peer in (None, talk.responder))
        talk = next(fitting, None)
        if talk is not None:
            waiting.remove(talk)
            talk.requester_qp = target.qp
            self._answered[source, target] = talk
        return talk

    def finish(self) -> Recording:
        for talk in self._recording.conversations:
            back = (
                None if talk.requester_qp is None else self._mtus.get(End(talk.requester, talk.requester_qp))
            )
            seen = self._mtus.get(talk.responder) or back
            talk.mtu = seen or self._connections.mtu(talk.responder, talk.requester) or MAX_MTU
        return self._recording
