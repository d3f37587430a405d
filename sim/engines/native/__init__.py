"""The engine "rtl": Verilator's models of HCAs and switches, with their buses and wires in C++."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import weakref
from fractions import Fraction
from typing import Any

from verbena.models.spec.presets import Parameters
from verbena.models.spec.streamer import StreamerParameters
from verbena.models.spec.switch import SwitchParameters
from verbena.sim.engines import Device, Engine, Observer, StreamerDevice, SwitchDevice, SwitchObserver
from verbena.sim.engines.native.designs import load_hca, load_streamer, load_switch
from verbena.sim.engines.native.devices import NativeChip, NativeDevice, NativeStreamer, NativeSwitch, Record
from verbena.sim.engines.native.library import Settings, Status, load_harness
from verbena.sim.engines.native.waves import WaveFiles
from verbena.sim.errors import InputError
from verbena.sim.host.bus import HostBus
from verbena.sim.host.driver import DeviceError
from verbena.sim.host.memory import HostMemory

__all__ = ["NativeDevice", "NativeEngine", "latency_cycles"]

_RECORD = struct.Struct("<2Q6I")
_CYCLE_TICK_BITS = 27
"""A cycle has about so many bits of ticks, which keeps any rate right to a part in a million."""


def latency_cycles(ns: float, params: Parameters) -> int:
    return max(round(ns * params.clock_mhz / 1000), 1)


class NativeEngine(Engine):
    """`top` and `switch_top` stand in for the HCA and the switch when the harness itself is under test."""

    name = "rtl"

    def __init__(
        self,
        params: Parameters,
        bus: HostBus,
        seed: int = 0,
        waves: str | os.PathLike[str] | None = None,
        random_start: bool = False,
        top: Any = None,
        switch_top: Any = None,
    ) -> None:
        self._waves = None if waves is None else WaveFiles(waves)
        self._top, self._switch_top = top, switch_top
        self.infiniband = params.infiniband
        self.library = load_harness(params.beat_bytes, params.infiniband)
        bytes_per_cycle = Fraction(params.link_gbps * 125 / params.clock_mhz).limit_denominator(1 << 20)
        scale = 1 << max(_CYCLE_TICK_BITS - bytes_per_cycle.numerator.bit_length(), 0)
        self._cycle_ns = 1000 / params.clock_mhz
        self.tick_ns = self._cycle_ns / (bytes_per_cycle.numerator * scale)
        write_ns = bus.latency_ns if bus.write_latency_ns is None else bus.write_latency_ns
        settings = Settings(
            seed=seed << 16,
            read_latency=latency_cycles(bus.latency_ns, params),
            write_latency=latency_cycles(write_ns, params),
            reads_outstanding=bus.outstanding or 1 << 32,
            stall=int(bus.stall * (1 << 32)),
            reorder=bus.reorder,
            random_start=random_start,
            cycle_ticks=bytes_per_cycle.numerator * scale,
            byte_ticks=bytes_per_cycle.denominator * scale,
            cycle_ps=round(self._cycle_ns * 1000),
        )
        self._status, self._now_ns = Status(), 0.0
        self.harness = self.library.harness_open(ctypes.byref(settings), ctypes.byref(self._status))
        self._free = weakref.finalize(self, self.library.harness_close, self.harness)
        self._chips: list[NativeChip | NativeStreamer] = []
        self._hcas: list[NativeDevice] = []

    @property
    def now_ns(self) -> float:
        return self._now_ns

    def add(self, params: Parameters, memory: HostMemory, observer: Observer | None) -> Device:
        design = load_hca(params, bool(self._waves), self._top)
        pointer = self.library.harness_add_hca(self.harness, design, observer is not None, memory.gather)
        self._added(design, "hca")
        self._hcas.append(device := NativeDevice(self, pointer, memory, observer or Observer()))
        self._chips.append(device)
        return device

    def reset(
        self, device: NativeDevice, memory: HostMemory, observer: Observer | None, cycles: int = 4
    ) -> NativeDevice:
        """Holds an HCA in reset, whatever it is doing, and returns it as if just added. The old one is void.

        Both buses lose what was under way. Ethernet frames go on arriving, and an InfiniBand link goes down.
        """
        self.check_open()
        pointer = device._chip._pointer
        device.memory.mirror = None
        self.library.harness_reset_hca(self.harness, pointer, cycles, observer is not None, memory.gather)
        self.collect()
        fresh = NativeDevice(self, pointer, memory, observer or Observer())
        self._hcas[self._hcas.index(device)] = self._chips[self._chips.index(device)] = fresh
        return fresh

    def add_switch(self, params: SwitchParameters, observer: SwitchObserver | None) -> SwitchDevice:
        design = load_switch(params, bool(self._waves), self._switch_top)
        pointer = self.library.harness_add_switch(self.harness, design, observer is not None, params.ports)
        self._added(design, "switch")
        self._chips.append(device := NativeSwitch(self, pointer, params, observer or SwitchObserver()))
        return device

    def add_streamer(self, params: StreamerParameters) -> StreamerDevice:
        design = load_streamer(params, bool(self._waves))
        pointer = self.library.harness_add_streamer(self.harness, design)
        self._added(design, "streamer")
        self._chips.append(device := NativeStreamer(self, pointer))
        return device

    def run(self, until_ns: float) -> None:
        self.check_open()
        until = math.ceil(until_ns / self._cycle_ns - 1e-6)
        self.library.harness_run(self.harness, max(until, self._status.cycle + 1))
        self.collect()

    def collect(self) -> None:
        """Takes in what happened while the harness ran."""
        status = self._status
        self._now_ns = status.cycle * self._cycle_ns
        for device in self._hcas:
            device.count_writes()
        log, position = ctypes.string_at(status.log, status.log_size) if status.log_size else b"", 0
        while position < len(log):
            record = Record._make(_RECORD.unpack_from(log, position))
            position += _RECORD.size + record.size
            self._chips[record.chip].dispatch(record, log[position - record.size : position])
        if status.error:
            raise DeviceError(status.error.decode())

    def note_traffic(self) -> None:
        if self._waves:
            self._waves.note_traffic()

    def check_open(self) -> None:
        if not self._free.alive:
            raise InputError("the testbed is closed")

    def close(self) -> None:
        self._free()

    def _added(self, design: int, kind: str) -> None:
        self.collect()
        if self._waves:
            self.library.harness_record(self.harness, design, os.fsencode(self._waves.restart(design, kind)))
