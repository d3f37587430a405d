"""A capture as conversations: the requests to one QP, and the answers that they drew."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from verbena.models.golden.psn import packets, unwrap
from verbena.models.spec.opcodes import (
    ATOMIC_BYTES,
    MAX_MESSAGE_BYTES,
    AethKind,
    Family,
    Nak,
    Opcode,
    Service,
)
from verbena.models.spec.presets import MAX_MTU
from verbena.models.wire import Packet
from verbena.sim.pcap.addresses import End, Way

RNR_NAK = AethKind.RNR << 5
SEQUENCE_NAK = AethKind.NAK << 5 | Nak.PSN_SEQUENCE

_UNKNOWN_PEER_QP = 2


class Access(NamedTuple):
    """The responder's memory that a request names."""

    key: int
    address: int
    length: int

    @property
    def needs_memory(self) -> bool:
        """Whether it is neither empty nor impossible."""
        return 0 < self.length <= MAX_MESSAGE_BYTES and self.address + self.length <= 1 << 64


class Recorded(NamedTuple):
    number: int
    """Of its frame."""
    psn: int
    """Counted without wrapping."""
    opcode: Opcode
    way: Way
    packet: Packet
    frame: bytes

    @property
    def access(self) -> Access | None:
        packet = self.packet
        if "atomic_eth" in packet:
            return Access(packet.atomic_eth.rkey, packet.atomic_eth.va, ATOMIC_BYTES)
        return Access(packet.reth.rkey, packet.reth.va, packet.reth.dma_len) if "reth" in packet else None

    @property
    def asks(self) -> bool:
        """Whether an RC responder must answer it."""
        return bool(self.packet.bth.ack_req) or self.opcode.family in (Family.READ, Family.ATOMIC)

    @property
    def takes_receive(self) -> bool:
        return self.opcode.first if self.opcode.family is Family.SEND else "immdt" in self.packet

    @property
    def nak(self) -> int | None:
        """The syndrome of a NAK of any kind, without an RNR NAK's timer."""
        if self.opcode.family is not Family.ACK or (syndrome := self.packet.aeth.syndrome) < RNR_NAK:
            return None
        return RNR_NAK if syndrome >> 5 == AethKind.RNR else syndrome

    @property
    def refuses(self) -> bool:
        """Whether it is a NAK that ends the connection."""
        return self.nak not in (None, RNR_NAK, SEQUENCE_NAK)

    @property
    def original(self) -> int | None:
        """The value in an atomic acknowledgement."""
        return self.packet.atomic_ack_eth.original if "atomic_ack_eth" in self.packet else None

    def span(self, mtu: int) -> int:
        """How many PSNs a request takes."""
        length = self.packet.reth.dma_len if self.opcode.family is Family.READ else 0
        return packets(length, mtu) if length <= MAX_MESSAGE_BYTES else 1


@dataclass(eq=False)
class Conversation:
    """On RC and UC it has one requester. On UD it has any number."""

    service: Service
    responder: End
    requests: list[Recorded] = field(default_factory=list)
    answers: list[Recorded] = field(default_factory=list)
    requester_qp: int | None = None
    mtu: int = MAX_MTU
    low: int = 0
    high: int = 0
    """The requests' PSNs lie from `low` to `high`, whatever the MTU."""

    @property
    def peer_qp(self) -> int:
        """Where the HCA sends its answers."""
        return _UNKNOWN_PEER_QP if self.requester_qp is None else self.requester_qp

    @cached_property
    def vlan(self) -> int | None:
        """The VLAN that every request is on, if there is one."""
        vlan, *others = {request.way.vlan for request in self.requests}
        return None if others else vlan

    @property
    def longest_send(self) -> int:
        requests = self.requests
        if self.service is Service.RC:  # which sends packets again, and so out of order
            requests = sorted({r.psn: r for r in reversed(requests)}.values(), key=lambda r: r.psn)
        longest = length = 0
        for request in requests:
            if request.opcode.family is Family.SEND:
                length = len(request.packet.payload) + (0 if request.opcode.first else length)
                longest = max(longest, length)
        return longest

    def span(self, request: Recorded) -> int:
        return request.span(self.mtu)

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
