"""What the responder owes its peer: READ responses first, then one ACK or NAK."""

from collections import deque
from dataclasses import dataclass

from verbena.models.golden.context import Context
from verbena.models.golden.host import BusError
from verbena.models.golden.regions import Buffer, ProtectionError
from verbena.models.spec.codes import Access, Cause
from verbena.models.spec.opcodes import NO_CREDIT_INFORMATION, AethKind, Nak, Operation
from verbena.models.wire import Packet

ACK = AethKind.ACK << 5 | NO_CREDIT_INFORMATION

CAUSES = {
    Nak.INVALID_REQUEST: Cause.INVALID_REQUEST,
    Nak.REMOTE_ACCESS: Cause.REMOTE_ACCESS,
    Nak.REMOTE_OPERATION: Cause.REMOTE_OPERATION,
}
"""The NAKs that put a QP in error."""

_READ_RESPONSES = (
    Operation.READ_RESPONSE_MIDDLE,
    Operation.READ_RESPONSE_FIRST,
    Operation.READ_RESPONSE_LAST,
    Operation.READ_RESPONSE_ONLY,
)


def remote_nak(error: ProtectionError | BusError) -> Nak:
    """The answer to a WRITE or READ whose memory cannot be used."""
    return Nak.REMOTE_ACCESS if isinstance(error, ProtectionError) else Nak.REMOTE_OPERATION


@dataclass(frozen=True)
class Acknowledge:
    psn: int
    msn: int
    syndrome: int = ACK
    duplicate: bool = False
    """It answers a duplicate request."""

    @classmethod
    def nak(cls, psn: int, msn: int, code: Nak) -> "Acknowledge":
        return cls(psn, msn, AethKind.NAK << 5 | code)

    def replaces(self, pending: "Acknowledge") -> bool:
        return not self.duplicate or pending.syndrome == ACK

    def packet(self, qp: Context) -> Packet:
        return qp.packet(Operation.ACKNOWLEDGE, self.psn, syndrome=self.syndrome, msn=self.msn)


@dataclass(eq=False)
class Read:
    """A READ to be answered, with the PSNs from `first` up to `end`."""

    first: int
    end: int
    msn: int
    source: Buffer
    duplicate: bool = False
    cancels: bool = False
    """The peer has gone back, so it no longer wants the responses that are owed."""
    sent: int = 0

    @property
    def answered(self) -> bool:
        return self.first + self.sent == self.end

    def packet(self, qp: Context, psn: int) -> Packet:
        """One of the responses. Each is checked anew, so this may raise `ProtectionError` or `BusError`."""
        mtu = qp.attributes.mtu_bytes
        rest = self.source.after((psn - self.first) * mtu)
        payload = qp.shared.regions.read(qp.attributes.pd, rest, Access.REMOTE_READ, min(rest.length, mtu))
        first, last = psn == self.first, psn + 1 == self.end
        aeth = {"syndrome": ACK, "msn": self.msn} if first or last else {}
        return qp.packet(_READ_RESPONSES[first + 2 * last], psn, payload=payload, **aeth)


class Answers:
    def __init__(self, qp: Context) -> None:
        self.qp = qp
        self.reads: deque[Read] = deque()
        self.pending: Acknowledge | None = None

    def __bool__(self) -> bool:
        return bool(self.reads or self.pending)

    def owe(self, answer: Acknowledge | Read) -> None:
        if isinstance(answer, Acknowledge):
            if self.pending is None or answer.replaces(self.pending):
                self.pending = answer
            return
        if answer.cancels:
            self.reads.clear()
        if not answer.duplicate:
            self.pending = None
        self.reads.append(answer)

    def issue(self) -> Packet:
        """The next packet. Something must be owed."""
        if self.reads:
            read = self.reads[0]
            psn = read.first + read.sent
            try:
                packet = read.packet(self.qp, psn)
            except (ProtectionError, BusError) as error:
                return self.abandon(read, psn, remote_nak(error))
            read.sent += 1
            if read.answered:
                self.reads.popleft()
            return packet
        assert self.pending is not None
        pending, self.pending = self.pending, None
        return pending.packet(self.qp)

    def abandon(self, read: Read, psn: int, nak: Nak) -> Packet:
        """Gives up on a READ and all after it, and returns the NAK that replaces its response `psn`."""
        self.qp.doom(CAUSES[nak])
        self.reads.clear()
        self.pending = None
        return Acknowledge.nak(psn, read.msn, nak).packet(self.qp)
