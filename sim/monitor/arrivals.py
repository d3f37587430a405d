"""The requests that have arrived for one of the design's QPs.

Nothing is assumed of them: the bench may send anything, and the design may drop anything.
"""

from dataclasses import dataclass

from verbena.models.golden.psn import MODULUS, WINDOW, packets
from verbena.models.spec.opcodes import ATOMIC_BYTES, Family, Opcode
from verbena.models.wire import Packet
from verbena.sim.monitor.frames import MTUS, length_fault
from verbena.sim.monitor.words import packet_text

_ADMISSION = {
    "eth": ("dst", "src"),
    "vlan": ("vid",),
    "lrh": ("vl", "lver", "dlid"),
    "grh": ("sgid", "dgid", "next_header"),
    "udp": ("dport",),
    "bth": ("tver", "pkey"),
}
"""Fields by which a port may rightly drop a packet in silence."""


@dataclass(frozen=True, slots=True)
class Request:
    serial: int
    """Its place in the order of arrival."""
    psn: int
    opcode: Opcode | None
    wants_answer: bool
    read_bytes: int | None
    """For whatever is answered by READ responses."""
    address: int
    invalid: str | None
    """Why every responder must refuse it."""
    envelope: int | None
    """Equal for packets that a port admits alike. None if the packet is odd in some way."""
    text: str

    @property
    def is_atomic(self) -> bool:
        return self.opcode is not None and self.opcode.family is Family.ATOMIC

    @property
    def fetches(self) -> bool:
        return self.is_atomic or self.read_bytes is not None

    def span(self, mtu: int) -> int:
        return packets(self.read_bytes or 0, mtu)


def is_ahead(psn: int, other: int) -> bool:
    return 0 < (psn - other) % MODULUS <= WINDOW


class Arrivals:
    def __init__(self) -> None:
        self.in_order: list[Request] = []
        self.messages = 0
        """No fewer than the messages that can have been accepted."""
        self.damaged = 0
        self.disorder = 0
        """The serial of the newest request that may not be the successor of the one before."""
        self.failed = False
        """The QP has been sent a NAK that ends it."""
        self._most_psns = 0
        self._by_psn: dict[int, list[Request]] = {}
        self._damaged: dict[int, list[Request]] = {}

    @property
    def may_have_wrapped(self) -> bool:
        """Whether two requests with one PSN may both have been new."""
        return self._most_psns >= MODULUS

    def at(self, psn: int) -> list[Request]:
        return self._by_psn.get(psn % MODULUS, [])

    def add(self, packet: Packet, label: str, *, plain: bool) -> None:
        request = _request(packet, len(self.in_order), label, plain)
        if self.in_order and not _succeeds(self.in_order[-1], request):
            self.disorder = request.serial
        copies = self._by_psn.setdefault(request.psn, [])
        self._most_psns += request.span(min(MTUS))
        if _ends(request) and (self.may_have_wrapped or not any(map(_ends, copies))):
            self.messages += 1
        copies.append(request)
        self.in_order.append(request)

    def add_damaged(self, packet: Packet, label: str) -> None:
        request = _request(packet, len(self.in_order), label, plain=False)
        self._damaged.setdefault(request.psn, []).append(request)
        self.damaged += 1

    def damaged_at(self, psn: int) -> list[Request]:
        return self._damaged.get(psn % MODULUS, [])

    def read_over(self, psn: int, mtu: int) -> Request | None:
        """The newest READ whose responses include this PSN."""
        reads = (request for request in reversed(self.in_order) if request.read_bytes is not None)
        return next((read for read in reads if (psn - read.psn) % MODULUS < read.span(mtu)), None)

    def is_undisturbed(self, request: Request) -> bool:
        """A responder may give up an answer when the peer goes back. Nothing like that has happened to it."""
        return request.serial >= self.disorder and len(self.at(request.psn)) == 1

    def led(self, request: Request) -> bool:
        """Whether no later PSN came before it, so that it cannot have been taken for a duplicate."""
        return not any(is_ahead(other.psn, request.psn) for other in self.in_order[: request.serial])


def _ends(request: Request) -> bool:
    return request.opcode is not None and request.opcode.last


def _succeeds(before: Request, request: Request) -> bool:
    ahead = (request.psn - before.psn) % MODULUS
    if before.read_bytes and request.read_bytes:
        offset = request.address - before.address
        if 0 < offset < before.read_bytes and any(offset == ahead * mtu for mtu in MTUS):
            return False
    return any(ahead == before.span(mtu) for mtu in MTUS)


def _request(packet: Packet, serial: int, label: str, plain: bool) -> Request:
    opcode, bth = packet.opcode, packet.bth
    family = opcode.family if opcode else None
    # FLUSH and ATOMIC WRITE are answered as a READ of no bytes is.
    read_bytes = packet.reth.dma_len if family is Family.READ else 0 if family is Family.OTHER else None
    target = packet.headers.get("reth") or packet.headers.get("atomic_eth")
    address = target.va if target else 0
    invalid = None
    if opcode is None:
        invalid = "its opcode is reserved"
    elif family is Family.ATOMIC and address % ATOMIC_BYTES:
        invalid = "its address is not aligned"
    envelope = None
    if plain and opcode and not invalid and not length_fault(packet, opcode):
        present = [(packet.headers[name], fields) for name, fields in _ADMISSION.items() if name in packet]
        values = [getattr(header, field) for header, fields in present for field in fields]
        envelope = hash((packet.framing, opcode.service, *values))
    wants_answer = bool(bth.ack_req) or read_bytes is not None or family is Family.ATOMIC
    text = f"{label}: {packet_text(packet)}"
    return Request(serial, bth.psn, opcode, wants_answer, read_bytes, address, invalid, envelope, text)
