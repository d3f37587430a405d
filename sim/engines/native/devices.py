"""HCAs, switches and streamers in the harness."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, NamedTuple

from verbena.models.spec.register import ADDRESS_BITS
from verbena.models.spec.registers import DOORBELL_PAGE
from verbena.models.spec.switch import SwitchParameters
from verbena.sim.engines import (
    Chip,
    Device,
    Frame,
    Observer,
    Passage,
    Phy,
    StreamerDevice,
    SwitchDevice,
    SwitchObserver,
)
from verbena.sim.engines.native.library import Event
from verbena.sim.host.memory import Failure, Fault, Foreign, HostMemory, Mapping

if TYPE_CHECKING:
    from verbena.sim.engines.native import NativeEngine

_LONGEST_DELAY_TICKS = 1 << 62


class Record(NamedTuple):
    """An entry of the harness's log. `size` bytes of data follow it."""

    cycle: int
    number: int
    kind: int
    chip: int
    flags: int
    size: int
    port: int
    tag: int


class _Part:
    """Something in the harness, which is gone once the engine has closed."""

    def __init__(self, engine: NativeEngine, pointer: int) -> None:
        self._engine, self._pointer = engine, pointer

    def call(self, function: str, *arguments: object) -> int:
        self._engine.check_open()
        return getattr(self._engine.library, function)(self._pointer, *arguments)


class NativePhy(Phy):
    def __init__(self, engine: NativeEngine, chip: _Part, port: int) -> None:
        self._engine, self._phy = engine, _Part(engine, chip.call("chip_phy", port))
        self._enabled = not engine.infiniband

    def receive(self, data: bytes, bad: bool, dest: int = 0) -> None:
        self._engine.note_traffic()
        self._phy.call("phy_receive", data, len(data), bad, dest)

    @property
    def link_enabled(self) -> bool:
        return self._enabled

    def set_link(self, up: bool) -> None:
        self._phy.call("phy_set_link", up)

    def cut(self) -> None:
        self._phy.call("phy_cut")

    def set_rate(self, gbps: float) -> None:
        self._phy.call("phy_set_rate", round(8 / gbps / self._engine.tick_ns))

    def bypass(self, peer: Phy | None, delay_ns: float, report: bool) -> None:
        target = peer._phy._pointer if isinstance(peer, NativePhy) else None
        delay = min(round(delay_ns / self._engine.tick_ns), _LONGEST_DELAY_TICKS)
        self._phy.call("phy_route", target, delay, report)

    def pause(self, paused: bool) -> None:
        self._phy.call("phy_pause", paused)

    def report(self, record: Record, data: bytes) -> None:
        if record.kind == Event.ENABLE:
            self._enabled = bool(record.flags)
            self.on_enable(self._enabled)
        else:
            frame = Frame(data, record.number * self._engine.tick_ns, bool(record.flags))
            self.on_frame(frame, record.kind == Event.CARRIED)


class NativeChip(Chip):
    def __init__(self, engine: NativeEngine, pointer: int, observer: Observer | SwitchObserver) -> None:
        self._engine, self._chip, self._register_observer = engine, _Part(engine, pointer), observer

    def read32(self, address: int) -> int:
        engine = self._engine
        engine.check_open()
        value: int = engine.library.harness_read(
            engine.harness, self._chip._pointer, address % (1 << ADDRESS_BITS)
        )
        engine.collect()
        return value

    def write32(self, address: int, value: int) -> None:
        if address >= DOORBELL_PAGE:
            self._engine.note_traffic()
        self._chip.call("chip_write", address % (1 << ADDRESS_BITS), value)

    @property
    def irq(self) -> bool:
        return bool(self._chip.call("chip_irq"))

    def dispatch(self, record: Record, data: bytes) -> None:
        if record.kind == Event.REGISTER_WRITE:
            self._register_observer.register_write(record.cycle, record.number, record.flags)
        else:
            self._register_observer.register_read(record.cycle, record.number, record.flags)


class NativeDevice(NativeChip, NativePhy, Device):
    """One HCA. It is also its host memory's mirror."""

    def __init__(self, engine: NativeEngine, pointer: int, memory: HostMemory, observer: Observer) -> None:
        NativeChip.__init__(self, engine, pointer, observer)
        NativePhy.__init__(self, engine, self._chip, 0)
        self.memory, self.observer = memory, observer
        self._memory = _Part(engine, self._chip.call("hca_memory"))
        self._writes = (ctypes.c_uint64 * 3).from_address(self._memory.call("memory_writes"))
        memory.mirror, memory.on_freeze = self, self._freeze

    def map(self, mapping: Mapping) -> None:
        buffer = mapping.buffer
        span = mapping.low, mapping.start, mapping.start + len(buffer), mapping.high
        place = (
            (buffer.address, buffer.descriptor) if isinstance(buffer, Foreign) else (buffer.ctypes.data, -1)
        )
        self._memory.call("memory_map", *span, *place, mapping.writable, mapping.watched)

    def unmap(self, mapping: Mapping) -> None:
        self._memory.call("memory_unmap", mapping.low)

    def add_failure(self, failure: Failure) -> None:
        self._memory.call("memory_fail", failure.start, failure.end, failure.reads, failure.writes)

    def heal(self) -> None:
        self._memory.call("memory_heal")

    def flake(self, reads: float, writes: float) -> None:
        """Sets the chance of a bus error for each beat that is read, and each run of bytes written."""
        self._memory.call("memory_flake", int(reads * (1 << 32)), int(writes * (1 << 32)))

    def _freeze(self, frozen: bool) -> None:
        self._memory.call("memory_freeze", frozen)

    def landed(self, mapping: Mapping) -> tuple[int, int]:
        """The cycle of the last write to a buffer, and the bytes written to it so far."""
        result = (ctypes.c_uint64 * 2)()
        self._memory.call("memory_landed", mapping.low, result)
        return result[0], result[1]

    def bus_beats(self) -> tuple[int, int]:
        """The beats of data that the HCA has read from host memory, and written to it."""
        return self._memory.call("memory_beats_read"), self._memory.call("memory_beats_written")

    def count_writes(self) -> None:
        memory, counts = self.memory, self._writes
        memory.writes, memory.watched_writes, memory.foreign_bytes = counts[0], counts[1], counts[2]

    def dispatch(self, record: Record, data: bytes) -> None:
        observer, cycle, number, flag = self.observer, record.cycle, record.number, bool(record.flags)
        match record.kind:
            case Event.SENT | Event.CARRIED | Event.ENABLE:
                self.report(record, data)
            case Event.STRAY_READ | Event.STRAY_WRITE:
                self.memory.faults.append(Fault(number, record.flags, record.kind == Event.STRAY_WRITE))
            case Event.LINK:
                observer.link(cycle, flag)
            case Event.FRAME_IN:
                observer.frame_in(cycle, data, flag)
            case Event.FRAME_OUT:
                observer.frame_out(cycle, data, flag)
            case Event.DMA_READ:
                observer.dma_read(cycle, number, data, flag)
            case Event.DMA_WRITE:
                observer.dma_write(cycle, number, data, flag)
            case Event.TRACE:
                observer.trace(cycle, int.from_bytes(data, "little"))
            case _:
                super().dispatch(record, data)


class NativeSwitch(NativeChip, SwitchDevice):
    def __init__(
        self, engine: NativeEngine, pointer: int, params: SwitchParameters, observer: SwitchObserver
    ) -> None:
        super().__init__(engine, pointer, observer)
        self.observer = observer
        self._ports = [NativePhy(engine, self._chip, port) for port in range(params.ports + 1)]
        self.phys = dict(enumerate(self._ports[1:], 1))

    def send(self, data: bytes, dest: int, bad: bool) -> None:
        self._ports[0].receive(data, bad, dest)

    def pause(self, paused: bool) -> None:
        self._ports[0].pause(paused)

    def dispatch(self, record: Record, data: bytes) -> None:
        match record.kind:
            case Event.SENT if not record.port:
                if not record.flags:
                    self.on_packet(data, record.tag)
            case Event.SENT | Event.CARRIED | Event.ENABLE:
                self._ports[record.port].report(record, data)
            case Event.LINK:
                self.observer.link(record.cycle, record.port, bool(record.flags))
            case Event.FRAME_IN | Event.FRAME_OUT:
                see = self.observer.frame_in if record.kind == Event.FRAME_IN else self.observer.frame_out
                see(Passage(record.port, data, bool(record.flags), record.number, record.cycle, record.tag))
            case _:
                super().dispatch(record, data)


class NativeStreamer(NativePhy, StreamerDevice):
    def __init__(self, engine: NativeEngine, pointer: int) -> None:
        self._chip = _Part(engine, pointer)
        super().__init__(engine, self._chip, 0)

    def offer(self, data: bytes, null_end: bool) -> None:
        self._engine.note_traffic()
        self._chip.call("streamer_offer", data, len(data), null_end)

    @property
    def backlog(self) -> int:
        return self._chip.call("streamer_backlog")

    def pin(self, name: str) -> int:
        return self._chip.call("chip_pin", name.encode())

    def set_pin(self, name: str, value: int) -> None:
        self._chip.call("chip_set_pin", name.encode(), value)

    def dispatch(self, record: Record, data: bytes) -> None:
        self.report(record, data)
