"""The rules for the answers that the design sends to one QP."""

from collections import Counter
from collections.abc import Iterator

from verbena.models.golden.psn import MODULUS, unwrap
from verbena.models.spec.opcodes import AethKind, Family, Nak, Opcode
from verbena.models.wire import Packet
from verbena.sim.monitor.arrivals import Arrivals, Request, is_ahead
from verbena.sim.monitor.requester import follows
from verbena.sim.monitor.rules import Finding
from verbena.sim.monitor.words import psn_text

_SEQUENCE_NAK = AethKind.NAK << 5 | Nak.PSN_SEQUENCE


class Responder:
    """Follows them on the supposition that they answer `arrivals`, and that the path MTU is `mtu`."""

    def __init__(self, arrivals: Arrivals, mtu: int, opening_psn: int | None) -> None:
        """`opening_psn` is that of ACKs with an MSN of 0 that came before any other answer."""
        self.arrivals, self.mtu = arrivals, mtu
        self.acked: int | None = None
        """The newest PSN answered. None until an answer shows where the expected PSN is."""
        self.fetches: list[tuple[int, Request]] = []
        """The READs and atomics that may hold PSNs from `acked` on, each with its first."""
        self.naks: Counter[int] = Counter()
        """Sequence NAKs, by PSN."""
        self.answered = self.refused = 0
        """How many requests had arrived at the last answer, and at the last NAK."""
        self.failed = False
        self.suspicion: Finding | None = None
        """Holds unless the QP has failed."""
        self.aborts = 0
        """The port's count of unreadable frames when `acked` last moved."""
        self._first: int | None = None
        self._before_first = opening_psn
        self._base = 0
        """Where `acked` began."""
        self._msn: int | None = None
        self._reads: dict[int, list[tuple[int, Request]]] = {}
        """The READs that a Middle or Last response with this PSN would continue."""
        self._results: dict[int, int] = {}
        self._aborts_now = self._suspected = 0

    @property
    def is_fetching(self) -> bool:
        """Whether `acked` is in a READ or an atomic that the responder had no excuse to give up."""
        return bool(self.fetches) and all(self.arrivals.is_undisturbed(each) for _, each in self.fetches)

    def add(self, packet: Packet, opcode: Opcode, aborts: int) -> list[Finding]:
        """`aborts` counts the port's frames that could not be read. Any of them may have been this QP's."""
        if self._first is None:
            self._first = packet.bth.psn
        psn = unwrap(packet.bth.psn, self._first if self.acked is None else self.acked)
        self._aborts_now, self.answered = aborts, len(self.arrivals.in_order)
        if opcode.family is Family.READ_RESPONSE:
            findings = self._read_response(packet, opcode, psn)
        elif opcode.family is Family.ATOMIC_ACK:
            findings = self._atomic_ack(packet, psn)
        elif packet.aeth.syndrome >> 5 == AethKind.ACK:
            findings = self._ack(packet, psn)
        else:
            findings = self._nak(packet, psn)
        return self._with_proven_skips(list(findings), opcode)

    def _with_proven_skips(self, found: list[Finding], opcode: Opcode) -> list[Finding]:
        """A QP that fails may drop its READ data and still send ACKs. One that takes more has not failed."""
        if opcode.family is Family.ACK:
            if not self.suspicion and (skips := [each for each in found if each.rule == "response-skipped"]):
                self.suspicion = Finding(
                    "response-skipped", f"before an earlier ACK or NAK, {skips[0].reason}"
                )
                self._suspected = self.answered
            found = [each for each in found if each.rule != "response-skipped"]
        newest = [] if self.acked is None else self.arrivals.at(self.acked)
        if self.suspicion and newest and newest[0].serial >= self._suspected:
            found, self.suspicion = [self.suspicion, *found], None
        return found

    # Each kind of answer

    def _ack(self, packet: Packet, psn: int) -> Iterator[Finding]:
        if self._is_acked(psn) or self._has_arrived(psn):
            if self.acked is None or psn >= self.acked:
                yield from self._pass(packet, psn, self.arrivals.at(psn))
                yield from self._check_msn(packet)
        elif self.arrivals.damaged_at(psn):
            yield self._missing(psn)
            if self.acked is not None:
                self.acked = max(self.acked, psn)
        elif self.acked is None and not packet.aeth.msn and self._may_precede_all(psn):
            self._before_first = psn
        else:
            yield self._missing(psn)

    def _nak(self, packet: Packet, psn: int) -> Iterator[Finding]:
        syndrome, self.refused = packet.aeth.syndrome, len(self.arrivals.in_order)
        if syndrome != _SEQUENCE_NAK and syndrome >> 5 != AethKind.RNR:
            self.failed = True
            if not (self._has_arrived(psn) or self._is_acked(psn) or self._is_acked(psn - 1)):
                yield self._missing(psn)
            return
        if self.acked is not None and psn <= self.acked:
            yield Finding("nak-psn", f"all up to {psn_text(self.acked)} have been acknowledged")
            return
        if syndrome != _SEQUENCE_NAK and not self.arrivals.at(psn):
            yield self._missing(psn)
            return
        if syndrome == _SEQUENCE_NAK:
            if not any(is_ahead(request.psn, psn) for request in reversed(self.arrivals.in_order)):
                yield Finding("nak-psn", f"no request beyond {psn_text(psn)} has arrived intact")
                return
            self.naks[psn] += 1
            if self.naks[psn] > 1 and self.naks[psn] > self._gaps_at(psn):
                yield Finding(
                    "nak-repeated", "this gap has had its NAK, and the peer has not gone back since"
                )
        if self.acked is None:
            self.acked = self._base = psn - 1
        yield from self._advance(psn - 1)
        yield from self._check_msn(packet)

    def _atomic_ack(self, packet: Packet, psn: int) -> Iterator[Finding]:
        if not (atomics := [request for request in self.arrivals.at(psn) if request.is_atomic]):
            yield self._not_asked(psn, "an atomic")
            return
        result = packet.atomic_ack_eth.original
        if (before := self._results.setdefault(psn, result)) != result and not self.arrivals.may_have_wrapped:
            yield Finding("atomic-replay", f"the result was {before:#x}, and now is {result:#x}")
        yield from self._fetched(packet, psn, [(psn, atomic) for atomic in atomics])

    def _read_response(self, packet: Packet, opcode: Opcode, psn: int) -> Iterator[Finding]:
        reads = [(psn, request) for request in self.arrivals.at(psn) if request.read_bytes is not None]
        reads += self._reads.get(psn, [])
        fitting = [read for read in reads if not self._misfit(packet, opcode, psn, *read)]
        if not fitting and (read := self.arrivals.read_over(psn, self.mtu)):
            place = psn - (psn - read.psn) % MODULUS, read
            if not self._misfit(packet, opcode, psn, *place):
                fitting = [place]
                if self.acked is None and not self._aborts_now:
                    yield Finding("response-skipped", f"the READ's data for {psn_text(psn - 1)} was not sent")
            reads.append(place)
        if not reads:
            yield self._not_asked(psn, "a READ")
            return
        if not fitting:
            yield Finding("read-response", self._misfit(packet, opcode, psn, *reads[0]) or "")
        reads = fitting or reads
        if going_on := [(start, read) for start, read in reads if psn + 1 < start + read.span(self.mtu)]:
            self._reads[psn + 1] = list(dict.fromkeys([*self._reads.get(psn + 1, []), *going_on]))
        yield from self._fetched(packet, psn, reads)

    def _misfit(self, packet: Packet, opcode: Opcode, psn: int, start: int, read: Request) -> str | None:
        left = (read.read_bytes or 0) - (psn - start) * self.mtu
        first, last = psn == start, left <= self.mtu
        # Linux answers a READ that asks again for its tail as if it had never stopped.
        resumed = first and not opcode.first and psn in self._reads
        if (opcode.first == first or resumed) and (opcode.last, len(packet.payload)) == (
            last,
            min(left, self.mtu),
        ):
            return None
        due = ("Only" if last else "First") if first else ("Last" if last else "Middle")
        return f"at an MTU of {self.mtu}, {due} with {min(left, self.mtu)} bytes is due, for {read.text}"

    def _fetched(self, packet: Packet, psn: int, fetches: list[tuple[int, Request]]) -> Iterator[Finding]:
        if self.acked is not None and psn <= self.acked:
            return
        yield from self._pass(packet, psn, [request for _, request in fetches], answered=True)
        self.fetches = list(dict.fromkeys([*self.fetches, *fetches]))
        # The answer to a duplicate may have the present MSN or the original one.
        if "aeth" in packet and all(self.arrivals.is_undisturbed(request) for _, request in fetches):
            yield from self._check_msn(packet)

    # What an answer acknowledges

    def _pass(
        self, packet: Packet, psn: int, requests: list[Request], *, answered: bool = False
    ) -> Iterator[Finding]:
        """Takes an answer to `requests` as acknowledging all up to `psn`."""
        if self.acked is None:
            # Only a request that was not taken for a duplicate shows where the expected PSN is.
            if not ("aeth" in packet and packet.aeth.msn and requests and self.arrivals.led(requests[0])):
                return
            self.acked = self._base = (psn if answered else self._message_start(psn)) - 1
        yield from self._advance(psn, answered=answered)

    def _message_start(self, psn: int) -> int:
        while (copies := self.arrivals.at(psn)) and all(c.opcode and not c.opcode.first for c in copies):
            psn -= 1
        return psn

    def _advance(self, through: int, *, answered: bool = False) -> Iterator[Finding]:
        """`answered` says that the packet in hand has the data for the last of these PSNs."""
        assert self.acked is not None
        findings: dict[str, Finding] = {}
        for psn in range(self.acked + 1, through + 1):
            finding = self._acknowledge(psn, answered and psn == through)
            if finding:
                findings.setdefault(finding.rule, finding)
                if finding.rule == "ack-unreceived":
                    break
        if through > self.acked:
            self.acked, self.aborts = through, self._aborts_now
        yield from findings.values()

    def _acknowledge(self, psn: int, answered: bool) -> Finding | None:
        after_fetch = bool(self.fetches)
        self.fetches = [(start, each) for start, each in self.fetches if psn < start + each.span(self.mtu)]
        inside, copies = bool(self.fetches), self.arrivals.at(psn)
        self.fetches += [(psn, request) for request in copies if request.fetches]
        if not inside:
            if not copies:
                return None if answered else self._missing(psn)
            before = [] if after_fetch or psn - 1 == self._base else self.arrivals.at(psn - 1)
            if all(reasons := [_invalid(before, request) for request in copies]):
                return Finding("ack-invalid", f"it acknowledges {copies[-1].text}; but {reasons[-1]}")
        if answered or self.aborts != self._aborts_now or not self.is_fetching:
            return None
        return Finding(
            "response-skipped", f"{psn_text(psn)} has had no response, for {self.fetches[0][1].text}"
        )

    def _check_msn(self, packet: Packet) -> Iterator[Finding]:
        msn, messages = packet.aeth.msn, self.arrivals.messages
        if self._msn is not None and unwrap(msn, self._msn) < self._msn:
            yield Finding("msn", f"the MSN has gone back from {self._msn}")
        elif msn > messages + self.arrivals.damaged:
            yield Finding("msn", f"the MSN is above the number of messages that have arrived, {messages}")
        self._msn = msn

    # The evidence

    def _is_acked(self, psn: int) -> bool:
        return self.acked is not None and self._base <= psn <= self.acked

    def _has_arrived(self, psn: int) -> bool:
        return bool(self.arrivals.at(psn) or self.arrivals.read_over(psn, self.mtu))

    def _may_precede_all(self, psn: int) -> bool:
        """Before any message, a duplicate draws an ACK of the PSN before the first."""
        duplicate = any(not is_ahead(request.psn, psn) for request in self.arrivals.in_order)
        return duplicate and self._before_first in (None, psn)

    def _gaps_at(self, psn: int) -> int:
        """How often a request beyond this PSN has been the first, or followed one that is not beyond it."""
        beyond = [is_ahead(request.psn, psn) for request in self.arrivals.in_order]
        return sum(now and not before for before, now in zip([False, *beyond], beyond, strict=False))

    def _missing(self, psn: int) -> Finding:
        if damaged := self.arrivals.damaged_at(psn):
            return Finding("ack-corrupt", f"it covers a packet that arrived damaged: {damaged[-1].text}")
        return Finding("ack-unreceived", f"it covers {psn_text(psn)}, and no such request has arrived")

    def _not_asked(self, psn: int, what: str) -> Finding:
        if copies := self.arrivals.at(psn):
            return Finding("response-kind", f"the request is not {what}, but {copies[-1].text}")
        return self._missing(psn)


def _invalid(before: list[Request], request: Request) -> str | None:
    if request.opcode is None or request.invalid:
        return request.invalid
    if before and not any(each.opcode is None or follows(each.opcode, request.opcode) for each in before):
        return f"it cannot follow {before[-1].text}"
    return None
