"""The rules by name, and what is reported when one is broken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

RULES: Mapping[str, str] = MappingProxyType(
    {
        "unknown-bits": "A frame has no X or Z",
        "fcs": "The FCS is right",
        "malformed": "Versions and length fields agree with each other and with the frame",
        "ip-checksum": "The IPv4 checksum is right",
        "icrc": "The ICRC is right",
        "vcrc": "The VCRC, or a link packet's CRC, is right",
        "reserved": "The opcode, TVer and syndrome have no reserved value",
        "length": "The payload, less its pad, has a length that the opcode allows",
        "mtu": "One path MTU fits all of a QP's packets",
        "psn-order": "Each new request has the next PSN",
        "opcode-sequence": "A message is First, Middles and Last of one operation, or Only",
        "write-length": "A WRITE's packets add up to its DMA length",
        "resend-header": "A request that is sent again is the same request, or a part of the same READ",
        "resend-data": "A request that is sent again has the same payload",
        "rnr-wait": "A request is not sent again before its RNR NAK's time is up",
        "ack-unreceived": "An answer covers only PSNs that have arrived",
        "ack-corrupt": "An answer covers no PSN that has arrived only damaged",
        "ack-invalid": "No reserved opcode, opcode out of sequence or unaligned atomic is acknowledged",
        "msn": "The MSN does not go back, or beyond the number of messages received",
        "nak-psn": "A NAK names no PSN already acknowledged, and a sequence NAK follows a gap",
        "nak-repeated": "A gap draws one sequence NAK",
        "response-kind": "READ data answers a READ, and an atomic acknowledgement an atomic",
        "response-skipped": "No answer passes READ data or an atomic's result that was never sent",
        "read-response": "READ responses have the opcodes and lengths that the request calls for",
        "atomic-replay": "An atomic that is answered again has the same result",
        "unanswered": "At the end, a live QP owes no ACK, NAK, READ data or atomic result",
        "unfinished-frame": "At the end, no frame is part way out",
    }
)
"""What each rule asks of the design."""

_MOST_LISTED = 20


class Finding(NamedTuple):
    rule: str
    reason: str


@dataclass(frozen=True)
class Violation:
    rule: str
    """A key of `RULES`."""
    time_ns: float
    reason: str
    packet: str
    """In words. For `unanswered`, it is the request."""

    def __str__(self) -> str:
        time = f"{self.time_ns:,.3f}".rstrip("0").rstrip(".")
        return f"[{self.rule}] at {time} ns: {self.reason}\n    {self.packet}"


class ProtocolError(AssertionError):
    """The design has broken a rule."""

    def __init__(self, violations: Sequence[Violation]) -> None:
        super().__init__(tuple(violations))
        self.violations = tuple(violations)

    def __str__(self) -> str:
        lines = [str(violation) for violation in self.violations[:_MOST_LISTED]]
        if (more := len(self.violations) - _MOST_LISTED) > 0:
            lines.append(f"and {more:,} more")
        return "\n".join(lines)
