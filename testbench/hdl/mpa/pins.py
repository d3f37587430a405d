"""Drives and watches one direction of `verbena_mpa`. Signals are sampled at the rising edge."""

import random
from collections import deque
from typing import NamedTuple

from cocotb.triggers import RisingEdge

from verbena.testbench.hdl.link.streams import never
from verbena.testbench.runner import start

_QUIET, _STUCK = 16, 200


class Connection(NamedTuple):
    crc: bool = True
    markers: bool = False
    position: int = 0

    def codec(self, kind):
        """The wire library's `Framer` or `Deframer`, at this place."""
        made = kind(crc=self.crc, markers=self.markers)
        made.position = self.position
        return made


class Side:
    def __init__(self, dut, name, source, sink):
        self.edge, self.fault = RisingEdge(dut.clk), getattr(dut, f"{name}_fault")
        self.start = _pins(dut, f"{name}_start_", "valid", "ready", *Connection._fields)
        self.i = _pins(dut, f"s_axis_{source}_t", "valid", "ready", "data", "keep", "last", "user")
        self.o = _pins(dut, f"m_axis_{sink}_t", "valid", "ready", "data", "keep", "last", "user")
        self.size = len(self.i["keep"])
        self.start["valid"].value = self.i["valid"].value = 0

    def beats(self, data, length=None):
        """A frame's beats, with noise outside `keep`, and for `user` on all but the first."""
        for at in range(0, len(data) or 1, self.size):
            part = data[at : at + self.size]
            beat = {
                "data": int.from_bytes(part + random.randbytes(self.size - len(part)), "little"),
                "keep": (1 << len(part)) - 1,
            }
            if "user" in self.i:
                user = random.getrandbits(16) if at else len(data) if length is None else length
                beat |= {"last": at + self.size >= len(data), "user": user}
            yield beat

    async def play(self, script, idle=never, stall=never):
        """Offers beats and `Connection`s in order, and returns each frame that leaves with its last `user`.

        The beat after a connection is offered with it, and must wait unless it goes on with a frame.
        `faults` gets what each connection was left with.
        """
        script, frames, parts, self.faults, self.cycles = deque(script), [], [], [], 0
        connection = beat = refused = None
        idle, stall, quiet, inside = idle(), stall(), 0, False
        while script or connection or beat or quiet < _QUIET:
            if not beat and not next(idle):
                if not connection and script and isinstance(script[0], Connection):
                    _drive(self.start, (connection := script.popleft())._asdict())
                if script and isinstance(script[0], dict):
                    _drive(self.i, beat := script.popleft())
            ready = not next(stall)
            self.start["valid"].value, self.i["valid"].value = bool(connection), bool(beat)
            self.o["ready"].value = ready
            await self.edge
            self.cycles, quiet = self.cycles + 1, quiet + 1
            if beat and self.i["ready"].value:
                assert inside or not connection, "a beat was taken before its connection"
                beat, quiet, inside = None, 0, not beat.get("last", True)
            if connection and self.start["ready"].value:
                self.faults.append(int(self.fault.value))
                connection, quiet = None, 0
            shown = self._shown()
            assert refused in (None, shown), "a beat changed before it was taken"
            refused, quiet = None if ready else shown, 0 if shown else quiet
            assert quiet < _STUCK, "nothing moves"
            if shown and ready:
                data, keep, last, user = shown
                assert keep & keep + 1 == 0, f"keep is {keep:#x}"
                assert last or (keep.bit_length(), user) == (self.size, 0), "a frame's middle is not plain"
                assert keep or not parts or user, "an empty beat ends a frame that is not empty"
                parts.append(data.to_bytes(self.size, "little")[: keep.bit_length()])
                if last:
                    frames.append((b"".join(parts), user))
                    parts = []
        assert not parts, "a frame was left open"
        self.cycles -= _QUIET
        self.faults = [*self.faults[1:], int(self.fault.value)]
        return frames

    def _shown(self):
        names = ("data", "keep", "last", "user")
        return (
            [int(self.o[name].value) if name in self.o else 0 for name in names]
            if self.o["valid"].value
            else None
        )


async def sides(dut):
    """The framer and the deframer, after a reset."""
    both = Side(dut, "tx", "ulpdu", "tcp"), Side(dut, "rx", "tcp", "ulpdu")
    await start(dut)
    return both


def _pins(dut, prefix, *names):
    return {name: getattr(dut, prefix + name) for name in names if hasattr(dut, prefix + name)}


def _drive(pins, values):
    for name, value in values.items():
        pins[name].value = int(value)
