"""What a testbed needs from a simulator. Everything above this protocol is the same on every engine.

An engine owns the clock and runs the RTL. Wires and golden models belong to the testbed, so any engine can
have model peers. All calls block; under cocotb they are made from a `cocotb.task.bridge` thread.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from verbena.models.spec.port import DELIMITER_BYTES
from verbena.models.spec.presets import MIN_FRAME_BYTES, Parameters
from verbena.models.spec.streamer import StreamerParameters
from verbena.models.spec.switch import SwitchParameters
from verbena.sim.errors import InputError
from verbena.sim.host.memory import HostMemory

FRAME_OVERHEAD_BYTES = 8 + 4 + 12
"""The preamble, the FCS and the gap."""


def wire_ns(frame_bytes: int, params: Parameters | SwitchParameters, gbps: float | None = None) -> float:
    """How long a frame occupies the wire, at the build's rate unless another is given."""
    if params.infiniband:
        wire_bytes = frame_bytes + DELIMITER_BYTES
    else:
        wire_bytes = max(frame_bytes, MIN_FRAME_BYTES) + FRAME_OVERHEAD_BYTES
    return wire_bytes * 8 / (gbps or params.link_gbps)


@dataclass(frozen=True)
class Frame:
    """An Ethernet frame without its FCS, an InfiniBand packet from its LRH to its VCRC, or a link packet."""

    data: bytes
    time_ns: float
    """When its first bit left the sender."""
    bad: bool = False
    """The MAC's verdict, as for a wrong FCS, or InfiniBand's bad delimiter."""

    def __bytes__(self) -> bytes:
        return self.data


class Observer:
    """Is told of everything that crosses an RTL node's ports, in order. These methods do nothing.

    Within a cycle the order is that of the methods below. An engine may report a run of cycles after the
    fact, but always before it returns to the driver.
    """

    def start(self, params: Parameters, memory: HostMemory) -> None:
        """The node has been made and is about to leave reset."""

    def link(self, cycle: int, up: bool) -> None:
        """`link_up` has changed. It starts low."""

    def dma_write(self, cycle: int, address: int, data: bytes, ok: bool) -> None:
        """A run of strobed bytes landed, or was refused."""

    def register_write(self, cycle: int, address: int, value: int) -> None:
        """The HCA has taken both the address and the data."""

    def register_read(self, cycle: int, address: int, value: int) -> None:
        """The HCA has answered."""

    def frame_in(self, cycle: int, data: bytes, bad: bool) -> None:
        """The last beat went in."""

    def dma_read(self, cycle: int, address: int, data: bytes, ok: bool) -> None:
        """Whole beats were sampled, or refused."""

    def trace(self, cycle: int, word: int) -> None:
        """The trace port, in a cycle in which one of its events is valid."""

    def frame_out(self, cycle: int, data: bytes, bad: bool) -> None:
        """The last beat came out. The MAC has not yet padded the frame."""

    def finish(self) -> None:
        """The testbed is closing, and not because of an exception."""


@dataclass(frozen=True)
class Passage:
    """A frame that has gone into a switch, or come out of it."""

    port: int
    data: bytes
    bad: bool
    first_cycle: int
    """That in which its first beat was taken."""
    last_cycle: int
    tag: int = 0
    """On port 0, its `tdest` or `tid`."""


class SwitchObserver:
    """An `Observer` for an RTL switch. Frames are reported at their last beats, link packets included."""

    def start(self, params: SwitchParameters) -> None:
        """The switch has been made and is about to leave reset."""

    def link(self, cycle: int, port: int, up: bool) -> None:
        """A port's `link_up` has changed. It starts low."""

    def register_write(self, cycle: int, address: int, value: int) -> None:
        """The switch has taken both the address and the data."""

    def register_read(self, cycle: int, address: int, value: int) -> None:
        """The switch has answered."""

    def frame_in(self, passage: Passage) -> None:
        """The last beat went in."""

    def frame_out(self, passage: Passage) -> None:
        """The last beat came out."""

    def finish(self) -> None:
        """The testbed is closing, and not because of an exception."""


class Phy(ABC):
    """What stands between one port and its wire. The engine may call the two callbacks at any time."""

    on_frame: Callable[[Frame, bool], None] = staticmethod(lambda frame, carried: None)
    """Set by the testbed. It takes each whole frame that the port has sent, unpadded, and whether the engine
    carried it to the peer itself (see `bypass`)."""
    on_enable: Callable[[bool], None] = staticmethod(lambda enabled: None)
    """Set by the testbed. It takes each change of `link_enable`."""

    @abstractmethod
    def receive(self, data: bytes, bad: bool) -> None:
        """Queues a frame for the port, exactly as given. The engine paces these at the line rate."""

    @property
    @abstractmethod
    def link_enabled(self) -> bool:
        """`link_enable`, as `on_enable` last gave it. An Ethernet port's is always true."""

    @abstractmethod
    def set_link(self, up: bool) -> None:
        """Drives `link_up`, on InfiniBand only.

        When it falls, the frames queued for the port are lost, and one that is part way in ends with a beat
        marked bad. The testbed queues none while it is low, and ignores those that the port sends.
        """

    @abstractmethod
    def set_rate(self, gbps: float) -> None:
        """Paces both directions at this rate, in place of the build's `link_gbps`."""

    def cut(self) -> None:
        """On Ethernet, loses frames as a fall of `link_up` would. Only a `bypass` needs this."""
        return

    def bypass(self, peer: Phy | None, delay_ns: float, report: bool) -> None:
        """Allows the engine to carry frames straight to `peer`, and unless `report` to keep quiet about them.

        `None` withdraws that. An engine need not take the offer.
        """
        return


class Chip(ABC):
    """The side of an HCA or a switch that faces its processor."""

    @abstractmethod
    def read32(self, address: int) -> int:
        """Reads a register, once every earlier write has been answered. Time may pass."""

    @abstractmethod
    def write32(self, address: int, value: int) -> None:
        """Writes a register. Writes keep their order, and may be posted."""

    @property
    @abstractmethod
    def irq(self) -> bool:
        """The interrupt line."""


class Device(Chip, Phy):
    """One HCA's ports."""


class SwitchDevice(Chip):
    """One switch's ports."""

    phys: Mapping[int, Phy]
    """By port number, from 1."""
    on_packet: Callable[[bytes, int], None] = staticmethod(lambda data, source: None)
    """Set by the testbed. It takes each packet that has come out of port 0, and its `tid`."""

    @abstractmethod
    def send(self, data: bytes, dest: int, bad: bool) -> None:
        """Queues a packet for port 0, with its `tdest`. The engine paces these at the build's `link_gbps`."""

    @abstractmethod
    def pause(self, paused: bool) -> None:
        """Stops or resumes taking packets out of port 0."""


class StreamerDevice(Chip, Phy):
    """One streamer's ports. None of them is for a processor."""

    irq = False

    def read32(self, address: int) -> int:
        raise InputError("a streamer has no registers")

    def write32(self, address: int, value: int) -> None:
        self.read32(address)

    @abstractmethod
    def offer(self, data: bytes, null_end: bool) -> None:
        """Queues a frame for `s_axis`. With `null_end`, one of whole beats ends with an empty beat."""

    @property
    @abstractmethod
    def backlog(self) -> int:
        """The frames offered whose last beat has not been taken."""

    @abstractmethod
    def pin(self, name: str) -> int:
        """An output that is no part of a stream."""

    @abstractmethod
    def set_pin(self, name: str, value: int) -> None:
        """Such an input."""


class Engine(ABC):
    name: str
    """What results from this engine are labelled with."""

    @property
    @abstractmethod
    def now_ns(self) -> float:
        """Simulated time."""

    @abstractmethod
    def add(self, params: Parameters, memory: HostMemory, observer: Observer | None) -> Device:
        """Makes an HCA that does its DMA in `memory`, and takes it out of reset."""

    def add_switch(self, params: SwitchParameters, observer: SwitchObserver | None) -> SwitchDevice:
        """Makes a switch, and takes it out of reset."""
        raise InputError(f"this engine {self.name} runs no switches; give add_switch model=True")

    def add_streamer(self, params: StreamerParameters) -> StreamerDevice:
        """Makes a streamer, and takes it out of reset."""
        raise InputError(f"the streamer exists only as RTL, and this engine is {self.name}")

    @abstractmethod
    def run(self, until_ns: float) -> None:
        """Runs at least one cycle, and then until the time is `until_ns` or later.

        It should return early after a call of `on_frame` for a frame not carried, a call of `on_enable` or
        `on_packet`, a rise of a memory's `watched_writes`, or a rise of `irq`.
        """

    def close(self) -> None:
        """Frees what the engine holds."""
        return
