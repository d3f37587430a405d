"""The valid frames and captures that a search starts from."""

import os
import struct
from pathlib import Path

from verbena.models.spec.opcodes import OPCODES
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Framing, cnp, pause_frame
from verbena.testbench.models.wire import forms
from verbena.testbench.models.wire.crafted import FLOW_CONTROL, RAW, RAW_IPV6, craft

MAX_BYTES = 4608
"""Of an input. It leaves room for a frame that is too long."""

_PAUSES = [pause_frame(7, {3: 100, 4: 0}), pause_frame(7, {}).replace(b"\x01\x01", b"\x00\x01")]
_LINK_PACKETS = [each.encode() for each in (FLOW_CONTROL, RAW, RAW_IPV6)]


def frames():
    chains = {opcode.headers: code for code, opcode in OPCODES.items()}
    packets = [craft(framing, code) for framing in Framing for code in chains.values()]
    tagged = craft(Framing.ROCE_V2_IPV6, Op.SEND_ONLY, vlan=True).replace(udp_checksum=1)
    return [each.encode() for each in (*packets, tagged)] + _PAUSES[:1] + _LINK_PACKETS


def captures():
    ethernet = [
        craft(framing, Op.WRITE_ONLY).encode() for framing in (Framing.ROCE_V2_IPV4, Framing.ROCE_V2_IPV6)
    ]
    infiniband = [craft(Framing.IB_GLOBAL, Op.SEND_ONLY).encode(), *_LINK_PACKETS]
    clock = struct.pack("<HHB3xHHq", 9, 1, 0x80 | 10, 14, 8, 100)
    return [
        *(form(ethernet) for form in (forms.ETHERNET | forms.IP).values()),
        *(form(infiniband) for form in forms.INFINIBAND.values()),
        forms.section(1, 105, options=clock)
        + forms.enhanced(ethernet[0], ticks=512)
        + forms.enhanced(b"", 1),
    ]


def conversations():
    """Captures with something to tell of a QP: a READ, a gap, a NAK, a retransmission and a CNP."""
    roce, local = _conversation(Framing.ROCE_V2_IPV4), _conversation(Framing.IB_LOCAL)
    return [
        forms.pcap(roce),
        forms.pcap(roce[:3], snap=66),
        forms.pcapng([cnp(ecn=3).encode(), *_PAUSES, *_conversation(Framing.ROCE_V1)[:2]]),
        forms.pcap([*local, *_LINK_PACKETS], 247),
    ]


def _conversation(framing):
    first = craft(framing, Op.SEND_FIRST).replace(psn=0xFFFFFF, payload=bytes(256))
    later = [
        {"opcode": Op.READ_REQUEST, "psn": 1, "dma_len": 600},
        {"opcode": Op.ACKNOWLEDGE, "psn": 0, "syndrome": 0x60},
        {"opcode": Op.READ_REQUEST, "psn": 2, "dma_len": 344},
        {"opcode": Op.READ_RESPONSE_FIRST, "psn": 1},
        {"opcode": Op.READ_RESPONSE_LAST, "psn": 3},
    ]
    return [first.encode(), *(first.replace(payload=b"", **fields).encode() for fields in later)]


def samples(pattern):
    """The starts of other people's files, if VERBENA_SAMPLES names a folder of them."""
    root = os.environ.get("VERBENA_SAMPLES")
    paths = sorted(Path(root).glob(pattern)) if root and pattern else []
    return [path.read_bytes()[: MAX_BYTES // 2] for path in paths if path.is_file()]
