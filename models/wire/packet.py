"""A packet as a row of headers and a payload, and its encoding."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from verbena.models.spec import headers as h
from verbena.models.spec.headers import EtherType, Framing, LinkNextHeader
from verbena.models.spec.opcodes import OPCODES, Opcode
from verbena.models.spec.record import Record
from verbena.models.wire import crc

_RECORDS = {record.name.lower(): record for record in vars(h).values() if isinstance(record, Record)}
_NAMES = {record: name for name, record in _RECORDS.items()}
_TRAILERS = {"icrc": h.ICRC_BYTES, "vcrc": h.VCRC_BYTES, "lpcrc": h.VCRC_BYTES}
_TRAILER_OF = {"icrc": "bth", "vcrc": "lrh", "lpcrc": "flow_control"}
_DERIVED = {
    *("bth_pad", "udp_length", "udp_checksum", "ipv4_length", "ipv4_checksum", "ipv6_length"),
    *("grh_length", "lrh_pkt_len"),
}
_FRAMINGS = {"ipv4": Framing.ROCE_V2_IPV4, "ipv6": Framing.ROCE_V2_IPV6}
_FULL_MEMBER_DEFAULT_PKEY = 0xFFFF


@dataclass(frozen=True, slots=True)
class Header:
    """One header, with its fields as attributes. `word` is all of it, reserved bits included."""

    record: Record
    word: int = 0

    @classmethod
    def of(cls, record: Record, **values: int) -> "Header":
        return cls(record, record.encode(**values))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> int: ...

    def replace(self, **values: int) -> "Header":
        cleared = self.word & ~sum(self.record[name].mask << self.record[name].offset for name in values)
        return Header(self.record, cleared | self.record.encode(**values))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy shares its record, since records are told apart by identity."""
        return _header_named, (_NAMES[self.record], self.word)

    def __bytes__(self) -> bytes:
        return self.word.to_bytes(self.record.size)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:#x}" for name, value in self.record.decode(self.word).items())
        return f"{self.record.name}({values})"


def _header_named(name: str, word: int) -> Header:
    return Header(_RECORDS[name], word)


def _field_reader(name: str) -> property:
    places = {record: (record[name].offset, record[name].mask) for record in _NAMES if name in record.fields}

    def read(header: Header) -> int:
        try:
            offset, mask = places[header.record]
        except KeyError:
            raise AttributeError(f"{header.record.name} has no field {name!r}") from None
        return header.word >> offset & mask

    return property(read)


# Properties are several times faster than `__getattr__`, and decoding reads little else.
for _name in {name for record in _NAMES for name in record.fields}:
    setattr(Header, _name, _field_reader(_name))


@dataclass(frozen=True, eq=False, slots=True)
class Packet:
    """An InfiniBand or RoCE packet. Each header is an attribute: `packet.bth.psn`, `"reth" in packet`.

    `encode` works out the pad count, the lengths, the checksums and the CRCs. Naming one of those in
    `replace` pins it, which is how a faulty packet is made. Packets are equal if they encode alike.
    """

    headers: Mapping[str, Header]
    """By the lower-case name of their record, in wire order."""
    payload: bytes = b""
    padding: bytes = b""
    """The pad bytes as they arrived. Zeros are sent whenever these are not the right number."""
    pinned: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def build(cls, framing: Framing, opcode: int, /, **fields: Any) -> "Packet":
        """A packet with usual defaults and zero addresses, then changed as by `replace`."""
        bth = Header.of(h.BTH, mig_req=1, pkey=_FULL_MEMBER_DEFAULT_PKEY)
        return cls.of(*_ROUTES[framing], bth).replace(opcode=opcode, **fields)

    @classmethod
    def of(cls, *headers: Header, payload: bytes = b"", padding: bytes = b"") -> "Packet":
        """Any row of headers, such as a raw datagram's or a flow-control packet's."""
        return cls({_NAMES[header.record]: header for header in headers}, payload, padding)

    def __getattr__(self, name: str) -> Header:
        if name in _RECORDS and name in self.headers:
            return self.headers[name]
        raise AttributeError(f"this packet has no header {name!r}")

    def __contains__(self, header: str) -> bool:
        return header in self.headers

    @property
    def framing(self) -> Framing | None:
        """None for raw datagrams and link packets, which have no BTH."""
        if "bth" not in self.headers:
            return None
        if "lrh" in self.headers:
            return Framing.IB_GLOBAL if "grh" in self.headers else Framing.IB_LOCAL
        return next((kind for name, kind in _FRAMINGS.items() if name in self.headers), Framing.ROCE_V1)

    @property
    def opcode(self) -> Opcode | None:
        """The opcode's row of the table, or None if it is reserved or there is no BTH."""
        return OPCODES.get(self.headers["bth"].opcode) if "bth" in self.headers else None

    def replace(self, **fields: Any) -> "Packet":
        """A copy with some fields changed.

        A name is `payload`, `icrc`, `vcrc`, `lpcrc`, a field with its header (`ipv4_ttl`), or a field
        that only one of the headers has (`psn`). A new opcode brings its own extension headers, and a
        `vlan_` field brings a tag. Addresses are integers or anything that `int` takes.
        """
        headers, pinned = dict(self.headers), dict(self.pinned)
        payload = bytes(fields.pop("payload", self.payload))
        opcode = fields.get("opcode", fields.get("bth_opcode"))
        if opcode is not None and "bth" in headers:
            headers = _with_extensions(headers, opcode)
        if "eth" in headers and "vlan" not in headers and any(name.startswith("vlan_") for name in fields):
            headers = _with_tag(headers)
        for name, value in fields.items():
            if name in _TRAILERS and _TRAILER_OF[name] in headers:
                if int(value) >> 8 * _TRAILERS[name]:
                    raise ValueError(f"{name} is {value}, which does not fit {_TRAILERS[name]} bytes")
                pinned[name] = int(value)
                continue
            header, member = _locate(headers, name)
            headers[header] = headers[header].replace(**{member: int(value)})
            if f"{header}_{member}" in _DERIVED:
                pinned[f"{header}_{member}"] = int(value)
        return Packet(headers, payload, self.padding, pinned)

    def encode(self) -> bytes:
        """The bytes on the wire. Ethernet frames are not padded and have no FCS."""
        return self._finish()[1]

    def fields(self) -> dict[str, int]:
        """Every field as `encode` sends it, by full name, with reserved bits if any is set."""
        headers, _, trailers = self._finish()
        values: dict[str, int] = {}
        for name, header in headers.items():
            named = header.record.decode(header.word)
            values |= {f"{name}_{member}": value for member, value in named.items()}
            if reserved := header.word ^ header.record.encode(**named):
                values[f"{name}_reserved"] = reserved
        return values | trailers

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packet) and self.encode() == other.encode()

    def __hash__(self) -> int:
        return hash(self.encode())

    def __repr__(self) -> str:
        return f"Packet({', '.join(map(repr, self.headers.values()))}, {len(self.payload)} bytes)"

    def _finish(self) -> tuple[dict[str, Header], bytes, dict[str, int]]:
        """The headers with their derived fields filled in, the encoded bytes, and the CRCs."""
        headers, framing, trailers = dict(self.headers), self.framing, {}

        def derive(name: str, member: str, value: int) -> None:
            if name in headers and f"{name}_{member}" not in self.pinned:
                headers[name] = headers[name].replace(**{member: value})

        def trailer(name: str, value: int) -> bytes:
            trailers[name] = self.pinned.get(name, value)
            return trailers[name].to_bytes(_TRAILERS[name], "little")

        pad = -len(self.payload) % 4
        body = self.payload + (self.padding if len(self.padding) == pad else bytes(pad))
        derive("bth", "pad", pad)
        length = len(body) + (0 if framing is None else h.ICRC_BYTES)
        for name in reversed(list(headers)):
            size = headers[name].record.size
            if name in ("ipv6", "grh"):
                derive(name, "length", length if framing is not None else len(self.payload))
            elif name in ("ipv4", "udp"):
                derive(name, "length", length + size)
            elif name == "lrh":
                derive(name, "pkt_len", (length + size) // 4)
            length += size
        if "ipv4" in headers:
            derive("ipv4", "checksum", crc.ip_checksum(bytes(headers["ipv4"].replace(checksum=0))))

        if framing is not None:
            covered = _join(header for name, header in headers.items() if name not in ("eth", "vlan"))
            body += trailer("icrc", crc.icrc(framing, covered + body))
        if "udp" in headers and headers["udp"].checksum:  # 0 says that there is none, as RoCE prefers
            derive("udp", "checksum", _udp_checksum(headers, body))
        data = _join(headers.values()) + body
        if "lrh" in headers:
            data += trailer("vcrc", crc.vcrc(data))
        elif "flow_control" in headers:
            data += trailer("lpcrc", crc.lpcrc(data))
        return headers, data, trailers


def _join(headers: Iterable[Header]) -> bytes:
    return b"".join(map(bytes, headers))


def _udp_checksum(headers: Mapping[str, Header], body: bytes) -> int:
    ip, udp = headers.get("ipv4") or headers["ipv6"], headers["udp"]
    pseudo = b"".join(word.to_bytes(16) for word in (ip.src, ip.dst, h.IP_PROTOCOL_UDP, udp.length))
    after = list(headers.values())[list(headers).index("udp") + 1 :]
    return crc.ip_checksum(pseudo + _join([udp.replace(checksum=0), *after]) + body) or 0xFFFF


def _locate(headers: Mapping[str, Header], name: str) -> tuple[str, str]:
    owners = []
    for key, header in headers.items():
        member = name.removeprefix(f"{key}_")
        if member in header.record.fields:
            if member != name:
                return key, member
            owners.append(key)
    if len(owners) == 1:
        return owners[0], name
    if owners:
        raise ValueError(f"{name!r} is ambiguous; say {' or '.join(f'{key}_{name}' for key in owners)}")
    raise ValueError(f"there is no field {name!r} in the headers {', '.join(headers)}")


def _with_extensions(headers: Mapping[str, Header], opcode: int) -> dict[str, Header]:
    kept = dict(list(headers.items())[: list(headers).index("bth") + 1])
    records = OPCODES[opcode].headers if opcode in OPCODES else ()
    return kept | {_NAMES[record]: headers.get(_NAMES[record], Header(record)) for record in records}


def _with_tag(headers: dict[str, Header]) -> dict[str, Header]:
    eth = headers.pop("eth")
    tag = Header.of(h.VLAN, ethertype=eth.ethertype)
    return {"eth": eth.replace(ethertype=EtherType.VLAN), "vlan": tag} | headers


_GRH = Header.of(h.GRH, version=6, next_header=h.GRH_NEXT_HEADER_BTH, hop_limit=64)
_UDP = Header.of(h.UDP, sport=0xC000, dport=h.ROCE_UDP_PORT)
_ROUTES = {
    Framing.IB_LOCAL: (Header.of(h.LRH, lnh=LinkNextHeader.BTH),),
    Framing.IB_GLOBAL: (Header.of(h.LRH, lnh=LinkNextHeader.GRH), _GRH),
    Framing.ROCE_V1: (Header.of(h.ETH, ethertype=EtherType.ROCE_V1), _GRH),
    Framing.ROCE_V2_IPV4: (
        Header.of(h.ETH, ethertype=EtherType.IPV4),
        Header.of(h.IPV4, version=4, ihl=5, df=1, ttl=64, protocol=h.IP_PROTOCOL_UDP),
        _UDP,
    ),
    Framing.ROCE_V2_IPV6: (
        Header.of(h.ETH, ethertype=EtherType.IPV6),
        Header.of(h.IPV6, version=6, next_header=h.IP_PROTOCOL_UDP, hop_limit=64),
        _UDP,
    ),
}
