"""The rules that one frame can break by itself."""

from collections.abc import Iterator

from verbena.models.spec.headers import ICRC_BYTES
from verbena.models.spec.opcodes import (
    MAX_MESSAGE_BYTES,
    MTU_BYTES,
    AethKind,
    Family,
    Nak,
    Opcode,
    Service,
)
from verbena.models.wire import Inspection, Packet, Verdict
from verbena.sim.monitor.rules import Finding

MTUS = tuple(MTU_BYTES.values())

_FIRST_VENDOR_OPCODE = 0xC0


def frame_findings(found: Inspection, frame: bytes) -> Iterator[Finding]:
    """Of an RDMA frame. The verdicts are those that `verbena pcap check` counts."""
    if (packet := found.packet) is None:
        yield Finding("malformed", found.reason)
        return
    if found.verdict is Verdict.IP_CHECKSUM:
        yield Finding("ip-checksum", f"the IPv4 checksum {packet.ipv4.checksum:#06x} is wrong")
    if found.icrc_ok is False:
        yield Finding("icrc", _icrc_reason(packet, frame))
    if found.vcrc_ok is False:
        yield Finding("vcrc", f"the {'LPCRC' if 'flow_control' in packet else 'VCRC'} is wrong")
    if "bth" in packet and (reason := _reserved(packet)):
        yield Finding("reserved", reason)
    if packet.opcode and (reason := length_fault(packet, packet.opcode)):
        yield Finding("length", reason)


def _icrc_reason(packet: Packet, frame: bytes) -> str:
    start = sum(header.record.size for header in packet.headers.values())
    start += len(packet.payload) + len(packet.padding)
    reason = f"the ICRC's bytes are {frame[start : start + ICRC_BYTES].hex(' ')}"
    due = packet.encode()
    if (len(packet.payload) + len(packet.padding)) % 4 or len(due) < start + ICRC_BYTES:
        return f"{reason}, which is wrong"
    return f"{reason}, and should be {due[start : start + ICRC_BYTES].hex(' ')}"


def _reserved(packet: Packet) -> str | None:
    bth = packet.bth
    if bth.tver:
        return f"TVer is {bth.tver}, and must be 0"
    if packet.opcode is None:
        known = bth.opcode >= _FIRST_VENDOR_OPCODE or bth.opcode >> 5 == Service.CNP
        return None if known else f"opcode {bth.opcode:#04x} is reserved"
    if "aeth" not in packet:
        return None
    kind, code = divmod(packet.aeth.syndrome, 32)
    if kind not in tuple(AethKind) or (kind == AethKind.NAK and code > max(Nak)):
        return f"syndrome {packet.aeth.syndrome:#04x} is reserved"
    if kind != AethKind.ACK and packet.opcode.family is not Family.ACK:
        return "a NAK needs the opcode Acknowledge"
    return None


def length_fault(packet: Packet, opcode: Opcode) -> str | None:
    size = len(packet.payload)
    has = f"it has {size} bytes of payload and {packet.bth.pad} of pad"
    if opcode.family in (Family.CNP, Family.OTHER):
        return None
    if not opcode.payload and (size or packet.bth.pad):
        return f"{has}, and this opcode takes none"
    if not opcode.last and size not in MTUS:
        return f"{has}, and a First or Middle packet has exactly one MTU"
    if size > max(MTUS):
        return f"{has}, which is above the largest MTU"
    if not opcode.first and not size:
        return "a Last packet has at least one byte"
    if "reth" in packet:
        length = packet.reth.dma_len
        if length > MAX_MESSAGE_BYTES:
            return f"the DMA length {length} is above 2^31"
        if opcode.family is Family.WRITE and (size != length if opcode.last else size >= length):
            return f"{has}, and its DMA length is {length}"
    return None
