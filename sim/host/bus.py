"""How host memory behaves towards an RTL node."""

from dataclasses import dataclass

from verbena.sim.errors import InputError

MAX_LATENCY_NS = 1e6


@dataclass(frozen=True, kw_only=True)
class HostBus:
    """Memory moves one beat a channel a cycle.

    A read samples memory when its address is taken and a write lands when its response is given. That is as
    far apart as AXI allows, so an HCA that relies on an order that it has not waited for gets stale data.
    """

    latency_ns: float = 1000
    """From a read's address to its first beat."""
    write_latency_ns: float | None = None
    """From a write's last beat to its response. By default the same."""
    outstanding: int | None = None
    """Read bursts that may be unfinished at once. By default any number."""
    stall: float = 0
    """The chance that a channel idles in a cycle: those to memory, to the registers and to the MAC."""
    reorder: bool = False
    """Adds a random part to each latency, answers different IDs out of order, and interleaves their beats."""

    def __post_init__(self) -> None:
        for name in ("latency_ns", "write_latency_ns"):
            if not 0 <= (getattr(self, name) or 0) <= MAX_LATENCY_NS:
                raise InputError(
                    f"{name} is {getattr(self, name)}; it must be from 0 to {MAX_LATENCY_NS:.0f}"
                )
        if self.outstanding is not None and not 1 <= self.outstanding < 1 << 31:
            raise InputError(f"outstanding is {self.outstanding}; it must be at least 1 and below 2**31")
        if not 0 <= self.stall <= 0.95:
            raise InputError(f"stall is {self.stall}; it must be from 0 to 0.95")
