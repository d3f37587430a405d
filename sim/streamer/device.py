"""A streamer in a testbed."""

from __future__ import annotations

from collections.abc import Mapping
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

from verbena.models.spec.presets import Parameters
from verbena.models.spec.streamer import COUNTERS, StreamerParameters, streamer_preset
from verbena.sim.engines import StreamerDevice
from verbena.sim.errors import InputError
from verbena.sim.page import Page
from verbena.sim.port import BasePort
from verbena.sim.verbs.addresses import mac_text

if TYPE_CHECKING:
    from verbena.sim.testbed import Testbed
    from verbena.sim.wires import Wire


def beside(params: Parameters, overrides: Mapping[str, float | str]) -> StreamerParameters:
    """The preset that is nearest in width to an HCA, with the HCA's datapath."""
    if params.infiniband:
        raise InputError("the streamer is for Ethernet, and this testbed is InfiniBand")
    shared = {name: getattr(params, name) for name in ("width", "clock_mhz", "link_gbps")}
    if clash := shared.keys() & overrides.keys():
        raise InputError(f"a streamer has the testbed's {min(clash)}")
    return streamer_preset("roce10" if params.narrow else "roce100", **shared, **overrides)


def ipv4_number(name: str, address: str) -> int:
    try:
        return int(IPv4Address(str(address)))
    except ValueError:
        raise InputError(f"{name} is {address!r}; it must be an IPv4 address") from None


class Streamer:
    """Its pins. A wire plugs into it as into a node, and `Testbed.add_streamer` makes one."""

    def __init__(
        self,
        name: str,
        params: StreamerParameters,
        device: StreamerDevice,
        testbed: Testbed,
        pins: dict[str, int],
    ) -> None:
        self._port = BasePort(self, 1, Page(device, testbed._sync), device)
        self.name, self.params = name, params
        self.mac, self.ip = mac_text(pins["mac"]), str(IPv4Address(pins["ip"]))
        self._device, self._testbed = device, testbed
        for pin, value in pins.items():
            device.set_pin(pin, value)

    def __repr__(self) -> str:
        return self.name

    @property
    def wire(self) -> Wire | None:
        return self._port.wire

    def offer(self, frame: bytes, *, null_end: bool = False) -> None:
        """Queues a frame for `s_axis`. With `null_end`, one of whole beats ends with an empty beat."""
        if not isinstance(frame, bytes | bytearray | memoryview):
            raise InputError(f"a frame must be bytes, not {type(frame).__name__}")
        self._testbed._check_open()
        self._device.offer(bytes(frame), null_end)

    @property
    def backlog(self) -> int:
        """The frames offered that it has not yet taken whole."""
        return self._device.backlog

    @property
    def connected(self) -> bool:
        return bool(self._device.pin("connected"))

    def counters(self) -> dict[str, int]:
        return {name: self._device.pin(name) for name in COUNTERS}
