"""AXI signals, under their conventional names."""

from typing import Any

from amaranth.hdl import Cat, Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.models.spec.register import ADDRESS_BITS

ID_BITS = 3
INCR = 1
SLVERR = 2
MAX_BURST_BEATS = 256
BOUNDARY_BYTES = 4096
"""No burst may cross a multiple of this."""


def _channel(prefix: str, forward: bool, **fields: int) -> dict[str, wiring.Member]:
    along, against = (Out, In) if forward else (In, Out)
    members = {name: along(width) for name, width in {**fields, "valid": 1}.items()} | {"ready": against(1)}
    return {prefix + name: member for name, member in members.items()}


_ADDRESS = {"id": ID_BITS, "addr": 64, "len": 8, "size": 3, "burst": 2}


def read_master(width: int) -> wiring.Signature:
    return wiring.Signature(
        _channel("ar", True, **_ADDRESS) | _channel("r", False, id=ID_BITS, data=width, resp=2, last=1)
    )


def write_master(width: int) -> wiring.Signature:
    return wiring.Signature(
        _channel("aw", True, **_ADDRESS)
        | _channel("w", True, data=width, strb=width // 8, last=1)
        | _channel("b", False, id=ID_BITS, resp=2)
    )


def lite_master() -> wiring.Signature:
    return wiring.Signature(
        _channel("aw", True, addr=ADDRESS_BITS, prot=3)
        | _channel("w", True, data=32, strb=4)
        | _channel("b", False, resp=2)
        | _channel("ar", True, addr=ADDRESS_BITS, prot=3)
        | _channel("r", False, data=32, resp=2)
    )


def stream_master(width: int, *, stallable: bool, user: int = 1, **more: int) -> wiring.Signature:
    members = _channel("t", True, data=width, keep=width // 8, last=1, user=user, **more)
    return wiring.Signature(
        {name: member for name, member in members.items() if stallable or name != "tready"}
    )


def pins(prefix: str, signature: wiring.Signature) -> dict[str, wiring.Member]:
    """A bus as ports of a top."""
    return {f"{prefix}_{name}": member for name, member in signature.members.items()}


def attach(m: Module, top: Any, prefix: str, bus: Any) -> None:
    for name, member in bus.signature.members.items():
        pin, inner = getattr(top, f"{prefix}_{name}"), getattr(bus, name)
        m.d.comb += inner.eq(pin) if member.flow == In else pin.eq(inner)


_USER = ("bad", "link_packet")
"""The fields of a beat that `tuser` carries, where the beat has them."""


def attach_stream(m: Module, top: Any, prefix: str, beats: stream.Interface, *, inward: bool) -> None:
    beat = beats.p
    user = Cat(beat[name] for name in _USER if name in beat.shape().members)
    signals = {"valid": beats.valid, "data": beat.data, "keep": beat.keep, "last": beat.last, "user": user}
    for name, inner in signals.items():
        pin = getattr(top, f"{prefix}_t{name}")
        m.d.comb += inner.eq(pin) if inward else pin.eq(inner)
    if not inward:
        m.d.comb += beats.ready.eq(getattr(top, f"{prefix}_tready"))
