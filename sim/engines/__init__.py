"""What a testbed needs from a simulator. Everything above this protocol is the same on every engine.

An engine owns the clock and runs the RTL nodes. Wires and golden-model nodes belong to the testbed, so any
engine can have model peers. All calls block; under cocotb they are made from a `cocotb.task.bridge` thread.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from verbena.models.spec.presets import Parameters
from verbena.sim.host.memory import HostMemory

MIN_FRAME_BYTES = 60
FRAME_OVERHEAD_BYTES = 8 + 4 + 12
"""The preamble, the FCS and the gap."""


def wire_ns(frame_bytes: int, params: Parameters) -> float:
    """How long a frame occupies the wire."""
    return (max(frame_bytes, MIN_FRAME_BYTES) + FRAME_OVERHEAD_BYTES) * 8 / params.link_gbps


@dataclass(frozen=True)
class Frame:
    """An Ethernet frame without its FCS."""

    data: bytes
    time_ns: float
    """When its first bit left the sender."""
    bad: bool = False
    """The MAC's verdict, as for a wrong FCS."""

    def __bytes__(self) -> bytes:
        return self.data


class Observer:
    """Is told of everything that crosses an RTL node's ports, in order. These methods do nothing.

    Within a cycle the order is that of the methods below. An engine may report a run of cycles after the
    fact, but always before it returns to the driver.
    """

    def start(self, params: Parameters, memory: HostMemory) -> None:
        """The node has been made and is about to leave reset."""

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


class Device(ABC):
    """One HCA's ports."""

    on_frame: Callable[[Frame, bool], None] = staticmethod(lambda frame, carried: None)
    """Set by the testbed. The engine calls it, at any time, with each whole frame that the HCA has sent,
    unpadded, and with whether the engine carried it to the peer itself (see `bypass`)."""

    @abstractmethod
    def read32(self, address: int) -> int:
        """Reads a register, once every earlier write has been answered. Time may pass."""

    @abstractmethod
    def write32(self, address: int, value: int) -> None:
        """Writes a register. Writes keep their order, and may be posted."""

    @abstractmethod
    def receive(self, data: bytes, bad: bool) -> None:
        """Queues a frame for the HCA, exactly as given. The engine paces these at the line rate."""

    @property
    @abstractmethod
    def irq(self) -> bool:
        """The interrupt line."""

    def bypass(self, peer: Device | None, delay_ns: float, report: bool) -> None:
        """Allows the engine to carry frames straight to `peer`, and unless `report` to keep quiet about them.

        `None` withdraws that. An engine need not take the offer.
        """
        return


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

    @abstractmethod
    def run(self, until_ns: float) -> None:
        """Runs at least one cycle, and then until the time is `until_ns` or later.

        It should return early after a call of `on_frame` for a frame not carried, a rise of a memory's
        `watched_writes`, or a rise of `irq`.
        """

    def close(self) -> None:
        """Frees what the engine holds."""
        return
