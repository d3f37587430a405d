"""Looks for bytes that must never leave the memory that holds them."""

from verbena.sim.engines import Observer
from verbena.sim.host.memory import FILLER

SECRET = FILLER
"""Fills the bystanders. It is also what a read gives outside any buffer, and with a bus error."""
_TELLTALE = bytes([SECRET]) * 7
"""Long enough never to come up in random bytes."""


class LeakError(AssertionError):
    """Secret bytes have moved."""


class LeakMonitor(Observer):
    """The HCA may put what a failed read gave into its own scratch memory, which `monitor` can tell."""

    def __init__(self, monitor):
        self._monitor = monitor

    def frame_out(self, cycle, data, bad):
        if _TELLTALE in data:
            raise LeakError(f"cycle {cycle}: a frame has secret bytes from offset {data.index(_TELLTALE)} on")

    def dma_write(self, cycle, address, data, ok):
        if _TELLTALE in data and not self._monitor.is_scratch(address):
            raise LeakError(f"cycle {cycle}: secret bytes are written at {address:#x}")
