"""The engine "rtl": Verilator's model of the HCA, with its buses and wires in C++."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import weakref
from fractions import Fraction
from pathlib import Path
from typing import Any

from verbena.models.spec.presets import Parameters
from verbena.models.spec.register import ADDRESS_BITS
from verbena.models.spec.registers import DOORBELL_PAGE
from verbena.sim.engines import Device, Engine, Frame, Observer, Phy
from verbena.sim.engines.native.library import Event, Settings, Status, load
from verbena.sim.errors import InputError
from verbena.sim.host.bus import HostBus
from verbena.sim.host.driver import DeviceError
from verbena.sim.host.memory import Failure, Fault, HostMemory, Mapping

_RECORD = struct.Struct("<IIQQII")
"""Kind, node, cycle, a number, flags, and the size of the data that follows."""


def latency_cycles(ns: float, params: Parameters) -> int:
    return max(round(ns * params.clock_mhz / 1000), 1)


class NativeDevice(Device):
    """One HCA in the harness. It is also its host memory's mirror."""

    def __init__(self, engine: NativeEngine, memory: HostMemory, observer: Observer | None) -> None:
        self._engine, self._library, self.memory, self.observer = engine, engine.library, memory, observer
        self._pointer = self._library.harness_add(engine.harness, memory.gather, observer is not None)
        memory.mirror = self

    @property
    def node(self) -> int:
        self._engine.check_open()
        return self._pointer

    def read32(self, address: int) -> int:
        value = self._library.harness_read(self._engine.harness, self.node, address % (1 << ADDRESS_BITS))
        self._engine.collect()
        return value

    def write32(self, address: int, value: int) -> None:
        self._engine.used |= address >= DOORBELL_PAGE
        self._library.node_write(self.node, address % (1 << ADDRESS_BITS), value)

    def receive(self, data: bytes, bad: bool) -> None:
        self._engine.used = True
        self._library.node_receive(self.node, data, len(data), bad)

    @property
    def irq(self) -> bool:
        return bool(self._library.node_irq(self.node))

    link_enabled = True

    def set_link(self, up: bool) -> None:
        raise InputError("the engine rtl has no InfiniBand wires")

    def set_rate(self, gbps: float) -> None:
        return

    def bypass(self, peer: Phy | None, delay_ns: float, report: bool) -> None:
        target = peer.node if isinstance(peer, NativeDevice) else None
        self._library.node_route(self.node, target, round(delay_ns / self._engine.tick_ns), report)

    def map(self, mapping: Mapping) -> None:
        span = mapping.low, mapping.start, mapping.start + len(mapping.array), mapping.high
        self._library.node_map(self.node, *span, mapping.array.ctypes.data, mapping.writable, mapping.watched)

    def unmap(self, mapping: Mapping) -> None:
        self._library.node_unmap(self.node, mapping.low)

    def add_failure(self, failure: Failure) -> None:
        self._library.node_fail(self.node, failure.start, failure.end, failure.reads, failure.writes)

    def heal(self) -> None:
        self._library.node_heal(self.node)

    def landed(self, mapping: Mapping) -> tuple[int, int]:
        """The cycle of the last write to a buffer, and the bytes written to it so far."""
        result = (ctypes.c_uint64 * 2)()
        self._library.node_landed(self.node, mapping.low, result)
        return result[0], result[1]

    def dispatch(self, kind: int, cycle: int, number: int, flags: int, data: bytes) -> None:
        observer = self.observer or Observer()
        match kind:
            case Event.SENT | Event.CARRIED:
                self.on_frame(Frame(data, number * self._engine.tick_ns, bool(flags)), kind == Event.CARRIED)
            case Event.STRAY_READ | Event.STRAY_WRITE:
                self.memory.faults.append(Fault(number, flags, kind == Event.STRAY_WRITE))
            case Event.REGISTER_WRITE:
                observer.register_write(cycle, number, flags)
            case Event.REGISTER_READ:
                observer.register_read(cycle, number, flags)
            case Event.FRAME_IN:
                observer.frame_in(cycle, data, bool(flags))
            case Event.FRAME_OUT:
                observer.frame_out(cycle, data, bool(flags))
            case Event.DMA_READ:
                observer.dma_read(cycle, number, data, bool(flags))
            case Event.DMA_WRITE:
                observer.dma_write(cycle, number, data, bool(flags))
            case Event.TRACE:
                observer.trace(cycle, int.from_bytes(data, "little"))


class NativeEngine(Engine):
    """`top` stands in for the HCA when the harness itself is under test."""

    name = "rtl"

    def __init__(
        self,
        params: Parameters,
        bus: HostBus,
        seed: int = 0,
        waves: str | os.PathLike[str] | None = None,
        random_start: bool = False,
        top: Any = None,
    ) -> None:
        self._waves = None if waves is None else Path(waves)
        if self._waves:
            self._waves.write_bytes(b"")  # A path that cannot be written fails now, and not after a build.
        self.library = load(params, waves is not None, top)
        bytes_per_cycle = Fraction(params.link_gbps * 125 / params.clock_mhz).limit_denominator(1 << 20)
        self._cycle_ns = 1000 / params.clock_mhz
        self.tick_ns = self._cycle_ns / bytes_per_cycle.numerator
        write_ns = bus.latency_ns if bus.write_latency_ns is None else bus.write_latency_ns
        settings = Settings(
            seed=seed << 16,
            read_latency=latency_cycles(bus.latency_ns, params),
            write_latency=latency_cycles(write_ns, params),
            reads_outstanding=bus.outstanding or 1 << 32,
            stall=int(bus.stall * (1 << 32)),
            reorder=bus.reorder,
            random_start=random_start,
            cycle_ticks=bytes_per_cycle.numerator,
            byte_ticks=bytes_per_cycle.denominator,
            cycle_ps=round(self._cycle_ns * 1000),
        )
        self.harness = self.library.harness_open(ctypes.byref(settings))
        self._free = weakref.finalize(self, self.library.harness_close, self.harness)
        self._devices: list[NativeDevice] = []
        self._status = Status()
        self._wave_files = 1
        self.used = False
        """Whether there has been traffic since the last node was added."""

    @property
    def now_ns(self) -> float:
        return self._status.cycle * self._cycle_ns

    def add(self, params: Parameters, memory: HostMemory, observer: Observer | None) -> Device:
        self._devices.append(NativeDevice(self, memory, observer))
        if path := self._waves:
            # An FST file cannot gain signals, so a new node starts it again: as NAME.2.fst and so on, if the
            # old one holds more than set-up.
            self._wave_files += self.used
            if self._wave_files > 1:
                path = path.with_suffix(f".{self._wave_files}{path.suffix}")
            self.library.harness_record(self.harness, os.fsencode(path))
        self.used = False
        return self._devices[-1]

    def run(self, until_ns: float) -> None:
        self.check_open()
        until = math.ceil(until_ns / self._cycle_ns - 1e-6)
        self.library.harness_run(self.harness, max(until, self._status.cycle + 1))
        self.collect()

    def collect(self) -> None:
        """Takes in what happened while the harness ran."""
        status = self._status
        self.library.harness_status(self.harness, ctypes.byref(status))
        for device in self._devices:
            device.memory.writes = self.library.node_writes(device.node)
            device.memory.watched_writes = self.library.node_watched_writes(device.node)
        log, position = ctypes.string_at(status.log, status.log_size), 0
        while position < len(log):
            kind, node, cycle, number, flags, size = _RECORD.unpack_from(log, position)
            position += _RECORD.size + size
            self._devices[node].dispatch(kind, cycle, number, flags, log[position - size : position])
        if status.error:
            raise DeviceError(status.error.decode())

    def check_open(self) -> None:
        if not self._free.alive:
            raise InputError("the testbed is closed")

    def close(self) -> None:
        self._free()
