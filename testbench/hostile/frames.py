"""Frames as plain bytes, which is many times faster than `Packet`, and CRCs for any bytes at all."""

from dataclasses import dataclass, field
from functools import cache

from verbena.models.spec import headers as h
from verbena.models.spec.headers import EtherType, Framing, LinkNextHeader
from verbena.models.spec.opcodes import OPCODES
from verbena.models.wire import icrc, ip_checksum, vcrc
from verbena.models.wire.parse import network_layer

_FRAMINGS = {
    EtherType.ROCE_V1: Framing.ROCE_V1,
    EtherType.IPV4: Framing.ROCE_V2_IPV4,
    EtherType.IPV6: Framing.ROCE_V2_IPV6,
}
_IB_FRAMINGS = {LinkNextHeader.BTH: Framing.IB_LOCAL, LinkNextHeader.GRH: Framing.IB_GLOBAL}


class Route:
    """The headers that a packet has in front of its BTH."""

    def __init__(self, packet):
        self.records = [header.record for header in packet.headers.values()]
        self.records = self.records[: self.records.index(h.BTH)]
        self.data = packet.encode()[: sum(record.size for record in self.records)]
        self.infiniband = h.LRH in self.records


@dataclass
class Draft:
    """A packet. Each of its headers takes the `fields` that it has a place for, and zeros for the rest."""

    route: Route
    fields: dict
    payload: bytes = field(default=b"", repr=False)

    def copy(self):
        return Draft(self.route, dict(self.fields), self.payload)

    @property
    def records(self):
        return (*self.route.records, *transport_records(self.fields["opcode"]))

    def frame(self):
        """With the right lengths, and not yet sealed."""
        pad, frame = -len(self.payload) % 4, bytearray(self.route.data)
        fields = self.fields | {"pad": pad}
        for size, places in _places(fields["opcode"]):
            word = 0
            for name, offset, mask in places:
                word |= (fields.get(name, 0) & mask) << offset
            frame += word.to_bytes(size)
        frame += self.payload + bytes(pad + h.ICRC_BYTES + h.VCRC_BYTES * self.route.infiniband)
        fit_lengths(frame, self.route.infiniband)
        return frame


def transport_records(opcode):
    return (h.BTH, *(OPCODES[opcode].headers if opcode in OPCODES else ()))


@cache
def _places(opcode):
    records = transport_records(opcode)
    return [(record.size, [(each.name, each.offset, each.mask) for each in record]) for record in records]


def _put(frame, at, value):
    if at + 2 <= len(frame):
        frame[at : at + 2] = (value & 0xFFFF).to_bytes(2)


def _layers(frame, infiniband):
    """The framing that a frame claims, or None, and where the part that its ICRC covers starts."""
    if infiniband:
        return _IB_FRAMINGS.get(frame[1] & 3) if len(frame) > h.LRH.size else None, 0
    ethertype, start = network_layer(frame)
    return _FRAMINGS.get(ethertype), start


def fit_lengths(frame, infiniband):
    """Makes the length fields agree with the frame."""
    framing, start = _layers(frame, infiniband)
    length = len(frame) - start - h.VCRC_BYTES * infiniband
    if infiniband:
        _put(frame, 4, length // 4 & h.LRH["pkt_len"].mask)
        start, length = h.LRH.size, length - h.LRH.size
    if framing is Framing.ROCE_V2_IPV4:
        _put(frame, start + 2, length)
        _put(frame, start + h.IPV4.size + 4, length - h.IPV4.size)
    elif framing not in (None, Framing.IB_LOCAL):
        _put(frame, start + 4, length - h.GRH.size)
        if framing is Framing.ROCE_V2_IPV6:
            _put(frame, start + h.IPV6.size + 4, length - h.IPV6.size)


def sealed(frame, infiniband):
    """The frame with each checksum and CRC right, in the place where its own headers say that it is."""
    framing, start = _layers(frame, infiniband)
    end = len(frame) - h.VCRC_BYTES * infiniband
    if framing is Framing.ROCE_V2_IPV4:
        _put(frame, start + 10, 0)
        _put(frame, start + 10, ip_checksum(bytes(frame[start : start + h.IPV4.size])))
        end = min(end, start + int.from_bytes(frame[start + 2 : start + 4]))
    elif framing is not None and not infiniband:
        end = min(end, start + h.GRH.size + int.from_bytes(frame[start + 4 : start + 6]))
    if framing is not None and (at := end - h.ICRC_BYTES) >= start + h.BTH.size:
        frame[at:end] = icrc(framing, frame[start:at]).to_bytes(h.ICRC_BYTES, "little")
    if infiniband and end > 0:
        frame[end:] = vcrc(bytes(frame[:end])).to_bytes(h.VCRC_BYTES, "little")
    return bytes(frame)
