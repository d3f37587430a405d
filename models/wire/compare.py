"""Says how two packets differ, for failure messages."""

from verbena.models.spec.opcodes import OPCODES
from verbena.models.wire.packet import Packet
from verbena.models.wire.parse import Link, Verdict, inspect


def difference(expected: Packet | bytes, actual: Packet | bytes, link: Link = Link.ETHERNET) -> list[str]:
    """One line for each field that differs, in wire order. It is empty only if the bytes are the same."""
    frames = [side.encode() if isinstance(side, Packet) else bytes(side) for side in (expected, actual)]
    if frames[0] == frames[1]:
        return []
    if any(isinstance(side, Packet) and "eth" not in side for side in (expected, actual)):
        link = Link.INFINIBAND
    want, got = (inspect(frame, link) for frame in frames)
    lines = [
        f"the {side} frame's verdict is: {found.verdict.value}" + (found.reason and f" ({found.reason})")
        for side, found in (("expected", want), ("actual", got))
        if found.verdict is not Verdict.GOOD
    ]
    fields = _fields(want.packet, got.packet) if want.packet and got.packet else []
    return lines + (fields or bytes_difference("frame", *frames))


def bytes_difference(name: str, expected: bytes, actual: bytes) -> list[str]:
    """How two runs of bytes differ in length, and where they first differ in content."""
    lines = []
    if len(expected) != len(actual):
        lines.append(f"{name}: expected {len(expected)} bytes, got {len(actual)}")
    at = next((index for index, (a, b) in enumerate(zip(expected, actual, strict=False)) if a != b), None)
    if at is not None:
        want, got = (data[at : at + 8].hex(" ") for data in (expected, actual))
        lines.append(f"{name} from byte {at}: expected {want}, got {got}")
    return lines


def _fields(expected: Packet, actual: Packet) -> list[str]:
    want, got = expected.fields(), actual.fields()
    lines = [
        f"{name}: expected {_show(name, want.get(name))}, got {_show(name, got.get(name))}"
        for name in want | got
        if want.get(name) != got.get(name) and not name.endswith("crc")  # those follow from the rest
    ]
    lines += bytes_difference("payload", expected.payload, actual.payload)
    return lines or bytes_difference("pad", expected.padding, actual.padding)


def _show(name: str, value: int | None) -> str:
    if value is None:
        return "none"
    return (
        f"{value:#x} ({OPCODES[value].name})" if name == "bth_opcode" and value in OPCODES else f"{value:#x}"
    )
