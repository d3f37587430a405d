"""Packets in words."""

from verbena.models.golden.psn import MODULUS
from verbena.models.spec.opcodes import AethKind, Nak
from verbena.models.wire import Packet
from verbena.sim.pcap.addresses import Address, Lid, Way

_NAKS = {AethKind.NAK << 5 | nak: f"NAK ({nak.name.lower().replace('_', ' ')})" for nak in Nak}
_KINDS = {int(AethKind.ACK): "ACK", int(AethKind.RNR): "RNR NAK"}


def psn_text(psn: int) -> str:
    return f"PSN {psn % MODULUS:#x}"


def address_text(address: Address) -> str:
    return f"LID {address:d}" if isinstance(address, Lid) else str(address)


def packet_text(packet: Packet) -> str:
    if "bth" not in packet:
        return "a link packet" if "flow_control" in packet else "a raw datagram"
    bth, way = packet.bth, Way.of(packet)
    name = packet.opcode.name if packet.opcode else f"opcode {bth.opcode:#04x}"
    parts = [
        f"{name} from {address_text(way.source)} to {address_text(way.destination)}",
        f"QP {bth.dest_qp:#x}",
        psn_text(bth.psn),
    ]
    if bth.ack_req:
        parts.append("AckReq")
    if "aeth" in packet:
        syndrome = packet.aeth.syndrome
        parts.append(_NAKS.get(syndrome) or _KINDS.get(syndrome >> 5, f"syndrome {syndrome:#04x}"))
        parts.append(f"MSN {packet.aeth.msn}")
    if "reth" in packet:
        parts.append(f"DMA length {packet.reth.dma_len} at {packet.reth.va:#x}")
    if packet.payload:
        parts.append(f"{len(packet.payload)} bytes of payload")
    return ", ".join(parts)
