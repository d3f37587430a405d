"""LLDP frames with the TLVs of DCBX, to and from bytes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from verbena.models.spec import lldp as spec
from verbena.models.spec.ethernet import PRIORITIES
from verbena.models.spec.headers import ETH
from verbena.models.spec.lldp import TLV, TRAFFIC_CLASSES, Algorithm, Subtype, TlvType
from verbena.sim.verbs.addresses import mac_number, mac_text

WHOLE_LINK = 100
_MANDATORY = (TlvType.CHASSIS, TlvType.PORT, TlvType.TTL)
_TTL_BYTES, _MAC_BYTES = 2, 6


class Pfc(NamedTuple):
    willing: bool
    capability: int
    lossless: tuple[int, ...]


class Ets(NamedTuple):
    classes: tuple[int, ...]
    """The traffic class of each priority."""
    percentages: tuple[int, ...]
    algorithms: tuple[int, ...]
    """These two are for each traffic class."""
    willing: bool = False
    most_classes: int = TRAFFIC_CLASSES
    """These two mean nothing in a recommendation."""


class Application(NamedTuple):
    selector: int
    protocol: int
    priority: int


@dataclass(frozen=True, kw_only=True)
class Advertisement:
    """What a port says of itself. None stands for a TLV that it does not send."""

    mac: str
    chassis: str
    port: str
    ttl_s: int
    name: str | None = None
    pfc: Pfc | None = None
    ets: Ets | None = None
    recommended: Ets | None = None
    applications: tuple[Application, ...] | None = None


def is_lldp(frame: bytes) -> bool:
    header = ETH.unpack(frame.ljust(ETH.size, b"\0"))
    return (header["dst"], header["ethertype"]) == (spec.NEAREST_BRIDGE, spec.ETHERTYPE)


def encode(said: Advertisement) -> bytes:
    """`chassis` and `port` must be MAC addresses."""
    tlvs = [
        (TlvType.CHASSIS, bytes([spec.CHASSIS_IS_MAC]) + mac_number(said.chassis).to_bytes(_MAC_BYTES)),
        (TlvType.PORT, bytes([spec.PORT_IS_MAC]) + mac_number(said.port).to_bytes(_MAC_BYTES)),
        (TlvType.TTL, said.ttl_s.to_bytes(_TTL_BYTES)),
    ]
    if said.name is not None:
        whole_characters = said.name.encode(errors="replace")[: spec.MAX_TEXT_BYTES].decode(errors="ignore")
        tlvs.append((TlvType.SYSTEM_NAME, whole_characters.encode()))
    tlvs += [(TlvType.ORGANISATION, spec.IEEE_802_1 + bytes([kind]) + body) for kind, body in _dcbx(said)]
    header = ETH.pack(dst=spec.NEAREST_BRIDGE, src=mac_number(said.mac), ethertype=spec.ETHERTYPE)
    return header + b"".join(TLV.pack(type=kind, length=len(body)) + body for kind, body in [*tlvs, (0, b"")])


def parse(frame: bytes) -> tuple[Advertisement | None, int]:
    """What an LLDP frame says, and how many of its TLVs were left out as malformed.

    It says nothing unless it starts with the three mandatory TLVs, and has each only once.
    """
    tlvs = list(_split(frame[ETH.size :]))
    kinds = [kind for kind, _ in tlvs]
    if tuple(kinds[:3]) != _MANDATORY or not set(kinds[3:]).isdisjoint(_MANDATORY):
        return None, 0
    chassis, port, ttl = (body or b"" for _, body in tlvs[:3])
    if min(len(chassis), len(port)) < 2 or len(ttl) < _TTL_BYTES:
        return None, 0
    fields: dict[str, Any] = {}
    malformed = 0
    for kind, body in tlvs[3:]:
        try:
            found = _optional(kind, body)
        except ValueError:
            malformed += 1
        else:
            malformed += bool(found.keys() & fields.keys())
            fields = found | fields
    return Advertisement(
        mac=mac_text(ETH.unpack(frame)["src"]),
        chassis=_identifier(chassis, spec.CHASSIS_IS_MAC),
        port=_identifier(port, spec.PORT_IS_MAC),
        ttl_s=int.from_bytes(ttl[:_TTL_BYTES]),
        **fields,
    ), malformed


def _dcbx(said: Advertisement) -> Iterator[tuple[Subtype, bytes]]:
    for kind, ets in (Subtype.ETS_CONFIGURATION, said.ets), (Subtype.ETS_RECOMMENDATION, said.recommended):
        if ets:
            yield (
                kind,
                spec.ETS.pack(
                    willing=ets.willing,
                    most_classes=ets.most_classes % TRAFFIC_CLASSES,
                    classes=sum(each << 4 * place for place, each in enumerate(reversed(ets.classes))),
                    percentages=int.from_bytes(ets.percentages),
                    algorithms=int.from_bytes(ets.algorithms),
                ),
            )
    if pfc := said.pfc:
        enable = sum(1 << priority for priority in pfc.lossless)
        yield Subtype.PFC, spec.PFC.pack(willing=pfc.willing, capability=pfc.capability, enable=enable)
    if said.applications is not None:
        entries = (spec.APPLICATION.pack(**each._asdict()) for each in said.applications)
        yield Subtype.APPLICATIONS, b"\0" + b"".join(entries)


def _split(data: bytes) -> Iterator[tuple[int, bytes | None]]:
    """Each TLV's type and body, which is None if it runs beyond the frame."""
    while len(data) >= TLV.size and (header := TLV.unpack(data))["type"] != TlvType.END:
        end = TLV.size + header["length"]
        yield header["type"], data[TLV.size : end] if end <= len(data) else None
        data = data[end:]


def _optional(kind: int, body: bytes | None) -> dict[str, Any]:
    """The field of an `Advertisement` that a TLV gives, if any. A malformed one raises ValueError."""
    if body is None:
        raise ValueError("the TLV is cut off")
    if kind == TlvType.SYSTEM_NAME:
        return {"name": body.decode(errors="replace")}
    if kind != TlvType.ORGANISATION:
        return {}
    if len(body) <= len(spec.IEEE_802_1):
        raise ValueError("the TLV has no subtype")
    subtype, rest = body[len(spec.IEEE_802_1)], body[len(spec.IEEE_802_1) + 1 :]
    match subtype if body.startswith(spec.IEEE_802_1) else None:
        case Subtype.ETS_CONFIGURATION:
            return {"ets": _ets(rest)}
        case Subtype.ETS_RECOMMENDATION:
            return {"recommended": _recommendation(rest)}
        case Subtype.PFC:
            pfc = spec.PFC.unpack(rest)
            lossless = tuple(priority for priority in range(PRIORITIES) if pfc["enable"] >> priority & 1)
            return {"pfc": Pfc(bool(pfc["willing"]), pfc["capability"], lossless)}
        case Subtype.APPLICATIONS:
            if not rest:
                raise ValueError("the reserved byte is missing")
            starts = range(1, len(rest), spec.APPLICATION.size)
            return {"applications": tuple(Application(**spec.APPLICATION.unpack(rest[n:])) for n in starts)}
    return {}


def _ets(body: bytes) -> Ets:
    fields = spec.ETS.unpack(body)
    return Ets(
        tuple(fields["classes"] >> 4 * place & 0xF for place in reversed(range(PRIORITIES))),
        tuple(fields["percentages"].to_bytes(TRAFFIC_CLASSES)),
        tuple(fields["algorithms"].to_bytes(TRAFFIC_CLASSES)),
        bool(fields["willing"]),
        fields["most_classes"] or TRAFFIC_CLASSES,
    )


def _recommendation(body: bytes) -> Ets:
    ets = _ets(b"\0" + body[1:])
    if sum(ets.percentages) not in (WHOLE_LINK, WHOLE_LINK * (Algorithm.ETS in ets.algorithms)):
        raise ValueError("the percentages do not add up")
    return ets


def _identifier(body: bytes, mac_subtype: int) -> str:
    if (body[0], len(body)) == (mac_subtype, 1 + _MAC_BYTES):
        return body[1:].hex(":")
    return body[1:].decode(errors="backslashreplace")
