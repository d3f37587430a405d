"""The watchdogs on pauses that do not end."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value


def _lasts(m: Module, name: str, condition: Value, tick: Value, limit: Value) -> Value:
    """Pulses when `condition` has held for more than `limit` ticks without a break."""
    ticks = Signal(len(limit) + 1, name=f"{name}_ticks")
    over = condition & (ticks > limit)
    m.d.sync += ticks.eq(Mux(condition & ~over, ticks + tick, 0))
    return over


def mute(m: Module, pausing: Value, tick: Value, *, after: Value, forgiven: Value) -> Signal:
    """Whether the port has been pausing its neighbour for too long."""
    muted = Signal(name="muted")
    too_long = _lasts(m, "pausing", pausing & after.any() & ~forgiven, tick, after)
    m.d.sync += muted.eq((muted | too_long) & ~forgiven)
    return muted


def storms(m: Module, paused: Value, tick: Value, *, after: Value, calm: Value) -> Signal:
    """The lanes that the neighbour has paused for too long, and has not yet left alone."""
    storming = Signal(len(paused), name="storming")
    turns = Cat(
        _lasts(
            m,
            f"lane_{lane}",
            (paused[lane] != storming[lane]) & after.any(),
            tick,
            Mux(storming[lane], calm, after),
        )
        for lane in range(len(paused))
    )
    m.d.sync += storming.eq(Mux(after.any(), storming ^ turns, 0))
    return storming
