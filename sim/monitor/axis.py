"""Gathers frames from AXI-Stream ports under cocotb."""

from asyncio import CancelledError
from typing import TYPE_CHECKING, Any, NamedTuple

import cocotb
from cocotb.triggers import RisingEdge

from verbena.sim.errors import InputError
from verbena.sim.monitor.rules import ProtocolError

if TYPE_CHECKING:
    from verbena.sim.monitor.monitor import Monitor

_HIGH = ("1", "H")
_AS_BITS = str.maketrans("LHXZUW-", "0100000")
_KNOWN = frozenset("01LH")


class Gathered(NamedTuple):
    data: bytes
    bad: bool
    unknown: str | None
    """A signal that had an X or a Z where it mattered."""


class Stream:
    """One port. Its first byte is in the low bits of `tdata`."""

    def __init__(self, dut: Any, port: Any, error_bit: int | None) -> None:
        def signal(name: str, *, needed: bool) -> Any:
            owner, full = (dut, f"{port.removesuffix('_')}_{name}") if isinstance(port, str) else (port, name)
            found = getattr(owner, full, None)
            if found is None and needed:
                raise InputError(f"{getattr(owner, '_path', type(owner).__name__)} has no signal {full}")
            return found

        self._data, self._valid, self._last = (
            signal(name, needed=True) for name in ("tdata", "tvalid", "tlast")
        )
        self._keep, self._ready, user = (signal(name, needed=False) for name in ("tkeep", "tready", "tuser"))
        self._user, self._error_bit = None if error_bit is None else user, error_bit or 0
        self._lanes, odd_bits = divmod(len(self._data), 8)
        if odd_bits:
            raise InputError(f"tdata has {len(self._data)} bits; it must have whole bytes")
        if self._keep is not None and len(self._keep) != self._lanes:
            raise InputError(f"tkeep has {len(self._keep)} bits, and tdata has {self._lanes} bytes")
        if self._user is not None and not 0 <= self._error_bit < len(self._user):
            raise InputError(f"error_bit is {error_bit}, and tuser has {len(self._user)} bits")
        self.lacks_error_bit = error_bit is not None and user is None
        self.partial = bytearray()
        self._unknown: str | None = None

    def sample(self) -> Gathered | None:
        """To be called at each clock edge. Gives a frame at its last beat."""
        if str(self._valid.value) not in _HIGH:
            return None
        if self._ready is not None and str(self._ready.value) not in _HIGH:
            return None
        bits = str(self._data.value)
        keep = "1" * self._lanes if self._keep is None else self._known("tkeep", str(self._keep.value))
        if "0" in keep:
            bits = "".join(bits[8 * lane : 8 * lane + 8] for lane, kept in enumerate(keep) if kept == "1")
        if bits:
            self.partial += int(self._known("tdata", bits), 2).to_bytes(len(bits) // 8, "little")
        if self._known("tlast", str(self._last.value)) == "0":
            return None
        bad = self._user is not None and self._known("tuser", str(self._user.value)[~self._error_bit]) == "1"
        frame = Gathered(bytes(self.partial), bad, self._unknown)
        self.clear()
        return frame

    def clear(self) -> None:
        self.partial, self._unknown = bytearray(), None

    def _known(self, name: str, bits: str) -> str:
        if not _KNOWN.issuperset(bits):
            self._unknown = self._unknown or name
        return bits.translate(_AS_BITS)


class Watcher:
    """Feeds a monitor from two ports, until it is stopped or the test ends."""

    def __init__(
        self,
        monitor: "Monitor",
        tx: Stream,
        rx: Stream,
        clock: Any,
        rx_clock: Any,
        reset: Any,
        reset_level: int,
    ) -> None:
        if tx.lacks_error_bit and rx.lacks_error_bit:
            raise InputError("error_bit is given, and neither port has a tuser")
        if reset_level not in (0, 1):
            raise InputError(f"reset_level is {reset_level!r}; it must be 0 or 1")
        for name, signal in {"clock": clock, "rx_clock": rx_clock, "reset": reset}.items():
            if (signal is not None or name == "clock") and not hasattr(signal, "value"):
                raise InputError(f"{name} is {signal!r}; it must be a signal, such as dut.clk")
        self._monitor, self._tx, self._rx, self._reset = monitor, tx, rx, reset
        self._stopped = False
        self._running = ("0", "L") if reset_level else _HIGH
        # On one clock, what arrives at an edge is taken before what leaves.
        domains = [(clock, (rx, tx))] if rx_clock in (None, clock) else [(clock, (tx,)), (rx_clock, (rx,))]
        self._tasks = [cocotb.start_soon(self._watch(*domain)) for domain in domains]

    @property
    def unfinished(self) -> bytes:
        return bytes(self._tx.partial)

    def stop(self) -> None:
        self._stopped = True
        for task in self._tasks:
            task.cancel()

    async def _watch(self, clock: Any, streams: tuple[Stream, ...]) -> None:
        edge = RisingEdge(clock)
        try:
            while True:
                await edge
                if self._reset is not None and str(self._reset.value) not in self._running:
                    self._monitor.forget()
                    for stream in streams:
                        stream.clear()
                    continue
                for stream in streams:
                    if frame := stream.sample():
                        self._deliver(stream, frame)
        except CancelledError:
            # A test that collects violations must not pass for want of a call of `finish`.
            if self._monitor._collect and self._monitor.violations and not self._stopped:
                raise ProtocolError(self._monitor.violations) from None
            raise
        finally:
            self._monitor._close_capture()

    def _deliver(self, stream: Stream, frame: Gathered) -> None:
        if stream is self._rx:
            self._monitor.received(frame.data, bad=frame.bad)
        elif frame.unknown and not frame.bad:
            self._monitor._unknown_bits(frame.data, frame.unknown)
        else:
            self._monitor.sent(frame.data, bad=frame.bad)
