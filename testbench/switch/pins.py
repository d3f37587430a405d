"""Under cocotb, the two streams of one of the switch's ports, at its wire's pace."""

import random
from collections import deque
from types import SimpleNamespace

from verbena.models.golden.link.packets import is_link_packet
from verbena.sim.engines import Passage, wire_ns

_BAD, _LINK_PACKET = 1, 2
"""The bits of `tuser`. Ethernet has only the first."""


def _pins(dut, prefix, *more):
    names = ("tvalid", "tdata", "tkeep", "tlast", "tuser", *more)
    return SimpleNamespace(**{name: getattr(dut, f"{prefix}_{name}") for name in names})


class Line:
    """One direction of a wire."""

    def __init__(self, params):
        self.gbps, self._params, self._free, self._carried = params.link_gbps, params, 0.0, 0

    def is_free(self, cycle):
        return self._free < cycle + 1

    def carry(self, cycle, size, last):
        """The last beat also pays for all that the wire adds to a frame."""
        before, self._carried = self._carried, 0 if last else self._carried + size
        ns = size * 8 / self.gbps
        if last:
            ns = wire_ns(before + size, self._params, self.gbps) - before * 8 / self.gbps
        self._free = max(self._free, cycle) + ns * self._params.clock_mhz / 1000


class Receiver:
    """Drives `s_axis_rx`, with noise wherever the switch must not look."""

    def __init__(self, dut, params, port):
        self.line, self._port, self._size = Line(params), port, params.beat_bytes
        self._pins = _pins(dut, f"s_axis_rx{port}", *["tdest"] * (not port))
        self._has_link_packets = params.infiniband and port > 0
        self._frames, self._done, self._first_cycle, self._valid = deque(), 0, 0, False

    def queue(self, data, bad, dest=0):
        self._frames.append((data, bad, dest))

    def cut(self):
        """A frame that has begun ends with one more beat."""
        begun = [(self._frames[0][0][: self._done + self._size], True, 0)] if self._done else []
        self._frames = deque(begun)

    def drive(self, cycle):
        """Returns the frame that ends in this cycle, if one does."""
        pins, valid = self._pins, bool(self._frames) and self.line.is_free(cycle)
        if valid != self._valid:
            pins.tvalid.value = self._valid = valid
        if not valid:
            return None
        data, bad, dest = self._frames[0]
        if not self._done:
            self._first_cycle = cycle
        part = data[self._done : self._done + self._size]
        self._done += len(part)
        last = self._done == len(data)
        pins.tdata.value = int.from_bytes(part + random.randbytes(self._size - len(part)), "little")
        pins.tkeep.value, pins.tlast.value = (1 << len(part)) - 1, last
        marked = bad if last else random.getrandbits(1)
        pins.tuser.value = _BAD * marked | _LINK_PACKET * (self._has_link_packets and is_link_packet(data))
        if not self._port:
            pins.tdest.value = dest
        self.line.carry(cycle, len(part), last)
        if not last:
            return None
        self._frames.popleft()
        self._done = 0
        return Passage(self._port, data, bad, self._first_cycle, cycle, dest)


class Transmitter:
    """Takes from `m_axis_tx`, and holds it to the rules of a stream."""

    def __init__(self, dut, params, port):
        self.line, self._port, self._size = Line(params), port, params.beat_bytes
        self.paused, self._infiniband = False, params.infiniband
        self._pins = _pins(dut, f"m_axis_tx{port}", "tready", *["tid"] * (not port))
        self._ready, self._offered = False, None
        self._data, self._first = b"", None

    def drive(self, cycle):
        ready = not self.paused and self.line.is_free(cycle)
        if ready != self._ready:
            self._pins.tready.value = self._ready = ready

    def sample(self, cycle):
        """Returns the frame that ends in this cycle, if one does."""
        beat, where = self._beat(), f"port {self._port}, cycle {cycle}"
        assert self._offered in (None, beat), f"{where}: a beat changed before it was taken"
        assert beat or not self._data or self._infiniband, f"{where}: a gap in mid-frame"
        self._offered = None if self._ready else beat
        if not (beat and self._ready):
            return None
        part, last, user, tid = beat
        assert last or len(part) == self._size, f"{where}: a partial beat in mid-frame"
        if not self._data:
            self._first = cycle, user & _LINK_PACKET, tid
        first_cycle, kind, first_tid = self._first
        assert (kind, first_tid) == (user & _LINK_PACKET, tid), (
            f"{where}: tuser[1] or tid changed in mid-frame"
        )
        self._data += part
        self.line.carry(cycle, len(part), last)
        if not last:
            return None
        data, self._data, bad = self._data, b"", bool(user & _BAD)
        assert bool(kind) == (self._infiniband and is_link_packet(data)), f"{where}: tuser[1] is wrong"
        return Passage(self._port, data, bad, first_cycle, cycle, tid)

    def _beat(self):
        pins = self._pins
        if not pins.tvalid.value:
            return None
        keep = int(pins.tkeep.value)
        assert keep == (1 << max(keep.bit_length(), 1)) - 1, f"port {self._port} gave tkeep {keep:#x}"
        part = int(pins.tdata.value).to_bytes(self._size, "little")[: keep.bit_length()]
        return part, bool(pins.tlast.value), int(pins.tuser.value), 0 if self._port else int(pins.tid.value)
