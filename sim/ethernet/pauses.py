"""What pauses mean for a wait: how long they may yet hold work up, and what to say of them."""

from collections.abc import Iterable
from dataclasses import replace

from verbena.models.spec import ethernet as spec
from verbena.models.spec.registers import TICK
from verbena.sim.ethernet.port import EthernetPort

_MOST_QUANTA = spec.PFC["time0"].mask


class PauseWatch:
    """Looks at ports while no work moves. Each state of a port earns time once, so a deadlock is found."""

    def __init__(self, ports: Iterable[EthernetPort]) -> None:
        self._ports = list(ports)
        self._seen: set[tuple[object, ...]] = set()

    def news_ns(self) -> float | None:
        """How long until what has changed could have ended by itself. None if nothing has changed."""
        statuses = {port: port.pauses() for port in self._ports}
        times = []
        for port, status in statuses.items():
            far = statuses.get(port.peer) if port.peer and port.wire and port.wire.up else None
            renewed = bool(far and far["pausing"] and not far["muted"])
            if (state := (port, renewed, *status.values())) in self._seen:
                continue
            self._seen.add(state)
            if any(status.values()) or port.counters("rx_pause")["rx_pause"]:
                times.append(_ends_within_ns(port, status, renewed))
        return max(times, default=None)


def _ends_within_ns(port: EthernetPort, status: dict[str, int], renewed: bool) -> float:
    """A pause that the neighbour keeps renewing does not run out, and only a watchdog ends it."""
    cycles = 0.0
    if status["paused"] and not renewed and (per_cycle := port.read(spec.QUANTUM)["per_cycle"]):
        cycles = (_MOST_QUANTA << 16) / per_cycle
    watchdogs = {
        spec.STORM_AFTER: status["paused"] & ~status["storming"],
        spec.STORM_CALM: status["storming"],
        spec.MUTE_AFTER: status["pausing"] and not status["muted"],
    }
    if ticks := max((port.read(each)["ticks"] for each, running in watchdogs.items() if running), default=0):
        cycles = max(cycles, (ticks + 1) * replace(port._page, base=0).read(TICK)["cycles"])
    return cycles * 1000 / port.owner.params.clock_mhz


def describe_pauses(port: EthernetPort) -> str | None:
    """None if it has nothing to do with any."""
    status, peer = port.pauses(), port.peer._end if port.peer else "the open end of its wire"
    facts = {
        f"is paused in {_lanes(status['paused'])} by {peer}": status["paused"],
        f"does not obey the storm of pauses in {_lanes(status['storming'])}": status["storming"],
        f"holds too much in {_lanes(status['pausing'])}": status["pausing"],
        "has been muted by its watchdog": status["muted"],
    }
    true = [text for text, holds in facts.items() if holds]
    return f"{port._end} {', and '.join(true)}" if true else None


def _lanes(mask: int) -> str:
    lanes = [str(lane) for lane in range(spec.MAX_LANES) if mask >> lane & 1]
    return f"lane{'s' * (len(lanes) > 1)} {', '.join(lanes)}"
