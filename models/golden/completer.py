"""The completer matches responses with work requests, and decides when to try again."""

from collections import deque

from verbena.models.golden.context import Context
from verbena.models.golden.host import BusError
from verbena.models.golden.psn import unwrap
from verbena.models.golden.regions import ProtectionError
from verbena.models.golden.requester import Requester, local_status
from verbena.models.golden.send_queue import SendQueue, Work
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.opcodes import (
    ACK_TIMEOUT_UNIT_NS,
    OPCODES,
    RNR_RETRY_FOREVER,
    RNR_WAIT_US,
    AethKind,
    Nak,
    Operation,
)
from verbena.models.wire import Packet

_FATAL_NAKS: dict[int, WcStatus] = {
    Nak.INVALID_REQUEST: WcStatus.REM_INV_REQ_ERR,
    Nak.REMOTE_ACCESS: WcStatus.REM_ACCESS_ERR,
    Nak.REMOTE_OPERATION: WcStatus.REM_OP_ERR,
}


def _syndrome(packet: Packet) -> tuple[int, int] | None:
    """The kind and code of an Acknowledge, or None if either is reserved."""
    kind, code = divmod(packet.aeth.syndrome, 32)
    known_nak = kind == AethKind.NAK and (code == Nak.PSN_SEQUENCE or code in _FATAL_NAKS)
    return (kind, code) if kind in (AethKind.ACK, AethKind.RNR) or known_nak else None


class Completer:
    def __init__(self, qp: Context, queue: SendQueue, requester: Requester) -> None:
        self.qp, self.queue, self.requester = qp, queue, requester
        self.unacknowledged = 0
        """The oldest PSN that is not acknowledged."""
        self.rewinds: deque[int] = deque()
        """Retries that the requester has yet to act on."""
        self.failed = False
        """A work request has been given an error, so none after it will succeed."""
        self.timer_started_ns: float = 0
        self.rnr_wait_ns: int | None = None
        self._retries = self._rnr_retries = 0
        self._retrying = False

    def start(self, psn: int) -> None:
        self.unacknowledged = psn

    # Responses

    def response(self, packet: Packet) -> None:
        psn = unwrap(packet.bth.psn, self.unacknowledged)
        operation = packet.bth.opcode
        if (
            not self.unacknowledged <= psn < self.requester.issued
            or operation == Operation.ATOMIC_ACKNOWLEDGE
        ):
            self.qp.count("unexpected_response")
        elif operation != Operation.ACKNOWLEDGE:
            if self._acknowledge(psn):
                self._read_response(packet)
        elif syndrome := _syndrome(packet):
            self._acknowledgement(psn, *syndrome)
        else:
            self.qp.count("unexpected_response")

    def _acknowledgement(self, psn: int, kind: int, code: int) -> None:
        if not self._acknowledge(psn + (kind == AethKind.ACK)) or kind == AethKind.ACK:
            return
        if kind == AethKind.RNR:
            self._not_ready(code)
        elif code == Nak.PSN_SEQUENCE:
            self._retry_once("packet_seq_err")
        else:
            self._fail(_FATAL_NAKS[code])

    def _acknowledge(self, end: int) -> bool:
        """Acknowledges the PSNs before `end`. False if that would jump over READ data."""
        while self.unacknowledged < end:
            work = self.awaited
            if work.is_read:
                self._retry_once("implied_nak_seq_err")
                return False
            self._progress(min(end, work.end))
        return True

    def _read_response(self, packet: Packet) -> None:
        work, attributes = self.awaited, self.qp.attributes
        rest = work.local.after((self.unacknowledged - work.first) * attributes.mtu_bytes)
        due = (self.unacknowledged + 1 == work.end, min(rest.length, attributes.mtu_bytes))
        if not work.is_read or (OPCODES[packet.bth.opcode].last, len(packet.payload)) != due:
            self._fail(WcStatus.BAD_RESP_ERR)
            return
        if not self.failed:
            try:
                self.qp.shared.regions.write(attributes.pd, rest, work.right, packet.payload)
            except (ProtectionError, BusError) as error:
                self._fail(local_status(error))
        self._progress(self.unacknowledged + 1)

    def _progress(self, psn: int) -> None:
        self.unacknowledged = psn
        self._retries = self._rnr_retries = 0
        self._retrying = False
        self.restart_timer()

    def _fail(self, status: WcStatus) -> None:
        if not self.failed:
            self.awaited.error, self.failed = status, True

    @property
    def awaited(self) -> Work:
        """The work request that owns the oldest unacknowledged PSN."""
        return self.queue[self.queue.holder(self.unacknowledged, self.queue.retired)]

    # Retries

    def _retry_once(self, counter: str) -> None:
        """One loss draws many telling responses, and only the first is acted on."""
        if not self._retrying and self.rnr_wait_ns is None:
            self._retry(counter)

    def _retry(self, counter: str) -> None:
        if self._retries >= self.qp.attributes.retry_cnt:
            self._fail(WcStatus.RETRY_EXC_ERR)
            return
        self.qp.count(counter)
        self._retries += 1
        self._retrying = True
        self.rewinds.append(self.unacknowledged)
        self.restart_timer()

    def _not_ready(self, timer_code: int) -> None:
        if self.rnr_wait_ns is not None:
            return
        limit = self.qp.attributes.rnr_retry
        if limit != RNR_RETRY_FOREVER and self._rnr_retries >= limit:
            self._fail(WcStatus.RNR_RETRY_EXC_ERR)
            return
        self.qp.count("rnr_nak_retry_err")
        self._rnr_retries += 1
        self._retries, self._retrying = 0, False
        self.rewinds.append(self.unacknowledged)
        self.restart_timer()
        self.rnr_wait_ns = RNR_WAIT_US[timer_code] * 1000

    # The timer, which measures the RNR wait if there is one, and else the ACK timeout

    def restart_timer(self) -> None:
        if self.rnr_wait_ns is None:
            self.timer_started_ns = self.qp.shared.clock.now_ns

    @property
    def timer_ns(self) -> float | None:
        """How long the timer runs for, or None if it is turned off."""
        clock, code = self.qp.shared.clock, self.qp.attributes.timeout
        if self.rnr_wait_ns is not None:
            return clock.scaled(self.rnr_wait_ns)
        return clock.scaled(ACK_TIMEOUT_UNIT_NS << code) if code else None

    @property
    def awaits_answer(self) -> bool:
        return self.unacknowledged < self.requester.asked

    @property
    def deadline_ns(self) -> float | None:
        waiting = self.rnr_wait_ns is not None or self.awaits_answer
        period = self.timer_ns
        return self.timer_started_ns + period if waiting and period and not self.failed else None

    def expire(self) -> None:
        if self.rnr_wait_ns is None:
            self._retry("local_ack_timeout_err")
        else:
            self.rnr_wait_ns = None
            self.restart_timer()

    # Completions

    @property
    def can_retire(self) -> bool:
        if self.queue.retired >= self.queue.posted:
            return False
        work = self.queue[self.queue.retired]
        return work.error is not None or work.end <= self.unacknowledged
