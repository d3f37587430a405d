"""The rules for the requests that the design sends to one QP."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from verbena.models.golden.psn import packets, unwrap
from verbena.models.spec.opcodes import RNR_WAIT_US, AethKind, Family, Opcode, Service
from verbena.models.wire import Header, Packet
from verbena.sim.monitor.rules import Finding
from verbena.sim.monitor.words import psn_text

_SENDS_AND_WRITES = (Family.SEND, Family.WRITE)


@dataclass(slots=True)
class _Sent:
    opcode: Opcode
    headers: tuple[Header, ...]
    """Those after the BTH."""
    size: int
    digest: int
    time_ns: float
    timer_ns: float | None
    """The earliest that an ACK timer which runs for it can have started. None once something else than that
    timer or an RNR NAK may cause it to be sent again."""
    rnr_until_ns: float | None = None


class Requester:
    """Follows them supposing that the path MTU is `mtu`, which decides how many PSNs a READ takes."""

    def __init__(self, mtu: int, ack_timeout_ns: float) -> None:
        self.mtu, self._ack_timeout_ns = mtu, ack_timeout_ns
        self._sent: dict[int, _Sent] = {}
        self._psns: list[int] = []
        """The keys of `_sent`, which rise."""
        self._next: int | None = None
        self._previous = 0
        self._open: Opcode | None = None
        """The last packet of a message that is not finished."""
        self._write_left: int | None = None
        self._acked = self._fetched = 0
        """The newest PSN that may have been acknowledged, and the last of the newest READ or atomic."""
        self._nak_ns = -1.0
        self._aborts = 0

    @property
    def waiting(self) -> bool:
        return self._next is not None and self._acked < self._next - 1

    def add(self, packet: Packet, opcode: Opcode, time_ns: float, aborts: int) -> list[Finding]:
        """`aborts` counts the port's frames that could not be read. Any of them may have been this QP's."""
        psn = packet.bth.psn if self._next is None else unwrap(packet.bth.psn, self._next)
        if self._next is None:
            self._acked = self._fetched = psn - 1
        if opcode.service is Service.UC and opcode.first:
            # A UC message may be given up after a local error, and the next may have any PSN.
            self._next, self._open = psn, None
        if opcode.service is Service.UC or self._next is None or psn >= self._next:
            findings = list(self._order(packet, opcode, psn))
            if aborts != self._aborts:
                findings, self._write_left, self._aborts = [], None, aborts
            self._advance(packet, opcode, psn, time_ns)
        else:
            findings = list(self._again(packet, opcode, psn, time_ns, complete=not aborts))
        self._previous = psn
        return findings

    def hear(self, packet: Packet, time_ns: float) -> None:
        """Takes a response from the peer's address, which may or may not be for this QP."""
        if not self._psns or self._next is None:
            return
        psn = unwrap(packet.bth.psn, self._next)
        if not self._psns[0] <= psn <= self._next:
            return
        kind, code = divmod(packet.aeth.syndrome if "aeth" in packet else 0, 32)
        self._acked = max(self._acked, min(psn - (kind != AethKind.ACK), self._next - 1))
        if kind == AethKind.RNR and (sent := self._sent.get(psn)):
            until_ns = time_ns + 1000 * RNR_WAIT_US[code]
            sent.rnr_until_ns = min(until_ns, sent.rnr_until_ns or until_ns)
        elif kind != AethKind.ACK:
            self._nak_ns = time_ns

    def _order(self, packet: Packet, opcode: Opcode, psn: int) -> Iterator[Finding]:
        if self._next is not None and psn != self._next:
            self._write_left = None
            yield Finding("psn-order", f"the next new request should have {psn_text(self._next)}")
        elif not follows(self._open, opcode):
            self._write_left = None
            after = f"after {self._open.name}" if self._open else "with no message under way"
            yield Finding("opcode-sequence", f"{opcode.name} comes {after}")
        elif not opcode.first and (left := self._write_left) is not None:
            size = len(packet.payload)
            if size != left if opcode.last else size >= left:
                self._write_left = None
                yield Finding("write-length", f"the WRITE's DMA length leaves {left} bytes to send")

    def _advance(self, packet: Packet, opcode: Opcode, psn: int, time_ns: float) -> None:
        if opcode.first:
            self._write_left = packet.reth.dma_len if opcode.family is Family.WRITE else None
        if self._write_left is not None:
            self._write_left -= len(packet.payload)
        self._open = None if opcode.last else opcode
        self._next = psn + (packets(packet.reth.dma_len, self.mtu) if opcode.family is Family.READ else 1)
        if opcode.service is Service.UC:
            return
        # An answer that passes a READ or an atomic is an implied NAK.
        oldest = self._sent.get(self._acked + 1)
        timer_ns = None if self._fetched > self._acked else oldest.time_ns if oldest else time_ns
        size, digest = len(packet.payload), zlib.crc32(packet.payload)
        self._sent[psn] = _Sent(opcode, _extensions(packet, opcode), size, digest, time_ns, timer_ns)
        self._psns.append(psn)
        if opcode.family not in _SENDS_AND_WRITES:
            self._fetched = self._next - 1

    def _again(
        self, packet: Packet, opcode: Opcode, psn: int, time_ns: float, *, complete: bool
    ) -> Iterator[Finding]:
        if not (place := bisect_right(self._psns, psn)):
            if complete:
                yield Finding("psn-order", f"{psn_text(psn)} is behind all that were sent to this QP")
            return
        start = self._psns[place - 1]
        sent = self._sent[start]
        was = f"{psn_text(psn)} was sent at {sent.time_ns:,.0f} ns"
        if sent.opcode.family is Family.READ:
            if psn - start < packets(sent.headers[-1].dma_len, self.mtu):
                yield from self._resumed(packet, opcode, sent, (psn - start) * self.mtu)
        elif psn != start:
            return
        elif opcode is not sent.opcode or len(packet.payload) != sent.size:
            yield Finding("resend-header", f"{was} as {sent.opcode.name} with {sent.size} bytes")
        elif _extensions(packet, opcode) != sent.headers:
            yield Finding("resend-header", f"{was} with {', '.join(map(repr, sent.headers))}")
        elif psn > self._acked:  # Once it is acknowledged, the host may use the buffer for something else.
            if zlib.crc32(packet.payload) != sent.digest:
                yield Finding("resend-data", f"{was} with another payload")
            if early_ns := self._early_ns(sent, psn, time_ns):
                yield Finding("rnr-wait", f"the RNR NAK's time has {early_ns:,.0f} ns to run")
        sent.timer_ns = None

    def _resumed(self, packet: Packet, opcode: Opcode, sent: _Sent, offset: int) -> Iterator[Finding]:
        whole = sent.headers[-1]
        address, left = (whole.va + offset) % (1 << 64), whole.dma_len - offset
        part = packet.reth if opcode is sent.opcode else None
        if not part or (part.va, part.rkey) != (address, whole.rkey) or part.dma_len > left:
            yield Finding(
                "resend-header",
                f"at an MTU of {self.mtu}, this PSN belongs to the READ sent at {sent.time_ns:,.0f} ns, "
                f"which has {left} bytes left at {address:#x} under the key {whole.rkey:#x}",
            )

    def _early_ns(self, sent: _Sent, psn: int, time_ns: float) -> float:
        """A resend with another possible cause may have been on its way out before the RNR NAK came."""
        if sent.rnr_until_ns is None or sent.timer_ns is None or self._previous < psn:
            return 0
        # The timer may have started well before the packet reached the port, so half of it is allowed for.
        if self._nak_ns >= sent.timer_ns or time_ns - sent.timer_ns >= self._ack_timeout_ns / 2:
            return 0
        return max(sent.rnr_until_ns - time_ns, 0)


def follows(before: Opcode | None, opcode: Opcode) -> bool:
    """Whether one request packet may come straight after another."""
    if before is None or before.last:
        return opcode.first
    return not opcode.first and opcode.family is before.family


def _extensions(packet: Packet, opcode: Opcode) -> tuple[Header, ...]:
    return tuple(packet.headers[record.name.lower()] for record in opcode.headers)
