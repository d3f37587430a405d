"""What a switch reads and changes in an IP header."""

from typing import NamedTuple

from verbena.models.spec.congestion import CE
from verbena.models.spec.headers import IP_PROTOCOL_UDP, IPV4, IPV6, EtherType
from verbena.models.spec.record import Record
from verbena.models.wire import Header
from verbena.models.wire.parse import network_layer

_RECORDS: dict[int, Record] = {EtherType.IPV4: IPV4, EtherType.IPV6: IPV6}
_WITH_PORTS = (6, IP_PROTOCOL_UDP)


def folded(number: int, bits: int) -> int:
    """The XOR of a number's groups of so many bits."""
    result = 0
    while number:
        result ^= number & (1 << bits) - 1
        number >>= bits
    return result


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 16 - bits) & 0xFFFF


class Ip(NamedTuple):
    """A whole IPv4 or IPv6 header, and where it starts in its frame."""

    header: Header
    start: int

    @classmethod
    def of(cls, frame: bytes) -> "Ip | None":
        ethertype, start = network_layer(frame)
        record = _RECORDS.get(ethertype)
        if record is None or len(frame) < start + record.size:
            return None
        return cls(Header(record, int.from_bytes(frame[start : start + record.size])), start)

    @property
    def is_v4(self) -> bool:
        return self.header.record is IPV4

    @property
    def ttl(self) -> int:
        return self.header.ttl if self.is_v4 else self.header.hop_limit

    @property
    def may_be_marked(self) -> bool:
        return 0 < self.header.ecn < CE

    def flow(self, frame: bytes) -> int:
        """The 16 bits that the ECMP hash multiplies."""
        header, end = self.header, self.start + self.header.record.size
        protocol = header.protocol if self.is_v4 else header.next_header
        flow = folded(header.src, 16) ^ _rotated(folded(header.dst, 16), 5) ^ protocol
        plain = not self.is_v4 or (header.ihl, header.mf, header.fragment) == (5, 0, 0)
        if plain and protocol in _WITH_PORTS and len(frame) >= end + 4:
            source, destination = divmod(int.from_bytes(frame[end : end + 4]), 1 << 16)
            flow ^= source ^ _rotated(destination, 9)
        return flow

    def rewritten(self, frame: bytes, *, routed: bool = False, marked: bool = False) -> bytes:
        """The frame with its TTL one lower, or its ECN 3, or both. Its MAC addresses stay."""
        old = self.header
        changes = {"ttl" if self.is_v4 else "hop_limit": self.ttl - routed, "ecn": CE if marked else old.ecn}
        new = old.replace(**changes)
        if self.is_v4 and new != old:
            # RFC 1624's ~(~HC + ~m + m'). 2^16 is 1 modulo 0xFFFF, and that sum is never +0.
            new = new.replace(checksum=(old.checksum + old.word - new.word) % 0xFFFF)
        return frame[: self.start] + bytes(new) + frame[self.start + old.record.size :]
