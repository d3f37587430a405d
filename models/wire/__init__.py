"""Packets to bytes and back, their CRCs, and capture files.

>>> frame = Packet.build(Framing.ROCE_V2_IPV4, 0x0A, dest_qp=17, dma_len=2, payload=b"hi").encode()
>>> packet = decode(frame)
>>> packet.opcode.name, packet.bth.dest_qp, packet.reth.dma_len
('RC_WRITE_ONLY', 17, 2)
>>> difference(packet, packet.replace(psn=5))
['bth_psn: expected 0x0, got 0x5']
>>> inspect(packet.replace(icrc=0).encode()).verdict
<Verdict.ICRC: 'bad ICRC'>
"""

from verbena.models.spec.headers import Framing
from verbena.models.wire.compare import difference
from verbena.models.wire.control import cnp, is_cnp, is_mac_control, pause_frame, pause_times
from verbena.models.wire.crc import icrc, ip_checksum, lpcrc, vcrc
from verbena.models.wire.packet import Header, Packet
from verbena.models.wire.parse import DecodeError, Inspection, Link, Verdict, decode, inspect
from verbena.models.wire.reader import CaptureError, CaptureReader, Frame
from verbena.models.wire.writer import CaptureWriter

__all__ = [
    "CaptureError",
    "CaptureReader",
    "CaptureWriter",
    "DecodeError",
    "Frame",
    "Framing",
    "Header",
    "Inspection",
    "Link",
    "Packet",
    "Verdict",
    "cnp",
    "decode",
    "difference",
    "icrc",
    "inspect",
    "ip_checksum",
    "is_cnp",
    "is_mac_control",
    "lpcrc",
    "pause_frame",
    "pause_times",
    "vcrc",
]
