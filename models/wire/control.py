"""The frames that slow a sender down: PFC's pauses, and RoCE's congestion notifications."""

from collections.abc import Mapping
from typing import Any

from verbena.models.spec.congestion import ECT, NOTIFY
from verbena.models.spec.ethernet import (
    MAC_CONTROL,
    PAUSE_ADDRESS,
    PAUSE_FRAME_BYTES,
    PFC,
    PFC_OPCODE,
    PRIORITIES,
)
from verbena.models.spec.headers import ETH, Framing
from verbena.models.wire.packet import Packet

CNP_OPCODE = 0x81
_MAC_CONTROL = MAC_CONTROL.to_bytes(2)
_PAUSE_ADDRESS = PAUSE_ADDRESS.to_bytes(6)


def is_mac_control(frame: bytes) -> bool:
    """Such a frame never has a VLAN tag."""
    return frame[12:14] == _MAC_CONTROL


def pause_frame(source: int, times: Mapping[int, int]) -> bytes:
    """A PFC frame that enables the priorities in `times`, each with its time in quanta."""
    for priority in times:
        if priority not in range(PRIORITIES):
            raise ValueError(f"a pause's priority is {priority}; it must be from 0 to {PRIORITIES - 1}")
    fields = {f"time{priority}": time for priority, time in times.items()}
    body = PFC.pack(opcode=PFC_OPCODE, enable=sum(1 << priority for priority in times), **fields)
    frame = ETH.pack(dst=PAUSE_ADDRESS, src=source, ethertype=MAC_CONTROL) + body
    return frame.ljust(PAUSE_FRAME_BYTES, b"\0")


def pause_times(frame: bytes) -> dict[int, int] | None:
    """The time of each priority that a PFC frame enables. None for any other frame."""
    if not (is_mac_control(frame) and frame[:6] == _PAUSE_ADDRESS and len(frame) >= ETH.size + PFC.size):
        return None
    fields = PFC.unpack(frame[ETH.size :])
    if fields["opcode"] != PFC_OPCODE:
        return None
    return {each: fields[f"time{each}"] for each in range(PRIORITIES) if fields["enable"] >> each & 1}


def cnp(framing: Framing = Framing.ROCE_V2_IPV4, /, **fields: Any) -> Packet:
    """A CNP as an HCA sends it after reset, with zero addresses, then changed as by `Packet.replace`."""
    usual = {"becn": 1, "mig_req": 0, "ecn": ECT, "dscp": NOTIFY.record.decode(NOTIFY.reset())["dscp"]}
    return Packet.build(framing, CNP_OPCODE, **usual).replace(**fields)


def is_cnp(packet: Packet) -> bool:
    return "bth" in packet and packet.bth.opcode == CNP_OPCODE
