"""The pause checker's front."""

import math
from collections import deque
from typing import NamedTuple

from verbena.models.golden.clock import Clock
from verbena.models.golden.link.packets import blocks
from verbena.models.golden.lossless import LosslessPort
from verbena.models.golden.lossless.priorities import members
from verbena.models.spec import ethernet as e
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.registers import TICK
from verbena.models.wire import is_mac_control, pause_times
from verbena.sim.engines import wire_ns
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES, PIPELINE_FRAMES
from verbena.testbench.scoreboard.mismatch import mismatch, record_difference, require
from verbena.testbench.scoreboard.pauses.obeying import Obeying
from verbena.testbench.scoreboard.pauses.telling import Telling, Terms

_STRETCH = 4
"""A MAC that stalls may make a frame take so many times its time on the wire."""
_SPARE_BLOCKS = 8
"""A buffer keeps a few in hand."""
_COUNTER_NAMES = list(e.LINK_COUNTERS)


class Arrival(NamedTuple):
    frame: bytes
    lane: int
    lossless: bool
    """Its priority is."""


class PauseChecker:
    """Tell it, in the order of their cycles, of all that crosses one port of an HCA or a switch.

    It takes a frame to be in the buffer until `release` or `rest` says otherwise. So the sooner it is told,
    the better it knows a needless pause. `model` has the settings, the counters and that buffer.
    """

    def __init__(self, params):
        self._params, self._clock = params, Clock(params.clock_mhz)
        self.model = LosslessPort(params, self._clock)
        self._obeying = Obeying(self.model.priorities, params)
        self._telling = Telling(self._terms())
        self._ends = deque([-math.inf] * PIPELINE_FRAMES, maxlen=PIPELINE_FRAMES)
        """The last cycles of the latest frames to leave."""
        self._full_until = [-math.inf] * params.lanes
        self._configure(0, unmutes=False)

    # Registers

    def write(self, cycle, register, word, value):
        """Only TICK and the port's own registers matter."""
        fields = register.record.decode(value) if register else {}
        if register is TICK or register in e.REGISTERS:
            self._advance(cycle)
            if register is TICK:
                self._clock.tick = fields["cycles"]
            self.model.write(register, word, fields)
            self._configure(cycle, unmutes=register is e.MUTE_AFTER)

    def read(self, cycle, register, word, value, at_rest):
        """One of the port's own registers. `at_rest` if no frame has been on its way in or out lately."""
        self._advance(cycle)
        most = self.model.read(register, word)
        if register is e.LANE_HELD:
            require(value <= most, f"lane {word} holds {value} blocks, and at most {most} can be in it")
        elif register is e.PAUSE_STATUS and at_rest:
            self._check_status(register.record.decode(value))
        elif register is e.LINK_COUNTER and at_rest:
            self._check_counter(_COUNTER_NAMES[word], value)
        elif register.access == "rw" and value != most:
            lines = record_difference(register.record.decode(most), register.record.decode(value))
            raise mismatch(f"{register.name} reads wrongly", lines)

    # Frames

    def frame_in(self, cycle, frame, bad):
        """At its last beat. Gives an `Arrival`, or None for a MAC control frame."""
        self._advance(cycle)
        model = self.model
        model.counters["rx_frames"] += 1
        if not is_mac_control(frame):
            priority = model.priorities.of(frame)
            arrival = Arrival(frame, model.priorities.lanes[priority], model.priorities.is_lossless(priority))
            model.buffer.store(arrival.lane, blocks(len(frame)))
            return arrival
        if not bad and (times := pause_times(frame)) is not None:
            model.counters["rx_pause"] += 1
            self._obeying.obey(times)
        return None

    def release(self, cycle, arrival):
        """A frame has surely left the buffer, or was never stored."""
        self._advance(cycle)
        buffer = self.model.buffer
        buffer.release(arrival.lane, min(blocks(len(arrival.frame)), buffer.held[arrival.lane]))

    def may_refuse(self, arrival):
        """The `Buffer.refusal` that a frame, which has been released, can have met."""
        return self.model.buffer.refusal(
            arrival.lane, blocks(len(arrival.frame)) + _SPARE_BLOCKS, arrival.lossless
        )

    def frame_out(self, cycle, frame, bad, lane=None, first_cycle=None):
        """At its last beat. `lane` is None for the port's own pause frames, and for no other frame."""
        self._advance(cycle)
        if first_cycle is None:
            first_cycle = max(self._ends[-1] + 1, cycle - self.longest_cycles(len(frame)))
        if first_cycle > self._ends[-1] + LAG_CYCLES:
            self._telling.idle(first_cycle)
        if lane is None:
            require(not bad, "a pause frame is sent marked as bad")
            horizon = self.horizon(first_cycle)
            self._telling.pause(frame, cycle, horizon, self._too_full(horizon))
        else:
            self._telling.other_frame(first_cycle)
            self._obeying.sent(lane, len(frame), first_cycle)
        self.model.counters["tx_pause" if lane is None else "tx_frames"] += 1
        self._ends.append(cycle)

    def rest(self, cycle, empty=True):
        """No frame has moved for a while. Unless `empty`, those not released may still be in the buffer."""
        self._advance(cycle)
        buffer = self.model.buffer
        for lane, held in enumerate(buffer.held if empty else ()):
            buffer.release(lane, held)
        self._telling.rest(buffer.pausing)
        self._telling.idle(cycle - self.longest_cycles(e.PAUSE_FRAME_BYTES))

    # What others need to know

    def may_have_held(self, cycle, lane, since):
        """Whether a pause may have stopped a lane at any time from cycle `since` on."""
        self._advance(cycle)
        return self._obeying.may_have_held(lane, since)

    def horizon(self, first_cycle):
        """The earliest cycle in which an urgent frame that starts now can have been made."""
        busy = first_cycle <= self._ends[-1] + LAG_CYCLES
        return (self._ends[0] if busy else first_cycle) - LAG_CYCLES

    def longest_cycles(self, size=MAX_FRAME_BYTES):
        """How long a frame may take to leave. The link may be slower than the build's, as QUANTUM says."""
        params = self._params
        gbps = e.QUANTUM_BITS / self.model.receiver.quantum_ns or params.link_gbps
        return _STRETCH * self._cycles(wire_ns(size, params, min(gbps, params.link_gbps)))

    def _advance(self, cycle):
        self._obeying.advance(cycle)
        for lane in members(self.model.buffer.pausing):
            self._full_until[lane] = cycle

    def _too_full(self, since):
        return sum(1 << lane for lane, until in enumerate(self._full_until) if until > since)

    def _cycles(self, ns):
        return ns * self._params.clock_mhz / 1000

    def _ticks(self, register):
        """A watchdog's time in cycles."""
        return self.model.settings[register]["ticks"] * max(self._clock.tick, 1)

    def _terms(self):
        model = self.model
        lanes = tuple(model.priorities.lossless_in(1 << lane) for lane in range(self._params.lanes))
        mute_after = (self._ticks(e.MUTE_AFTER) or math.inf) + self._clock.tick
        return Terms(model.mac, model.sender.quanta, lanes, self._cycles(model.sender.refresh_ns), mute_after)

    def _configure(self, cycle, unmutes):
        quantum, storm_after = self._cycles(self.model.receiver.quantum_ns), self._ticks(e.STORM_AFTER)
        self._obeying.configure(quantum, storm_after or math.inf, self._ticks(e.STORM_CALM), self._clock.tick)
        self._telling.configure(cycle, self._terms(), unmutes)

    def _check_status(self, status):
        least, most = self._obeying.least, self._obeying.most
        bounds = {
            "paused": (least.paused, most.paused),
            "storming": (least.storming, most.storming),
            "pausing": (0, self.model.buffer.pausing),
            "muted": (0, self._ticks(e.MUTE_AFTER) > 0),
        }
        for name, (sure, possible) in bounds.items():
            value = status[name]
            require(
                not (sure & ~value or value & ~possible),
                f"PAUSE_STATUS has {name} {value:#x}, which is not between {sure:#x} and {possible:#x}",
            )

    def _check_counter(self, name, value):
        """A refresh may be on its way from its counter to the wire. The rest depend on timing."""
        if name in ("rx_frames", "tx_frames", "rx_pause", "tx_pause"):
            due = self.model.counters[name]
            ahead = name == "tx_pause" and self._telling.told != 0
            require(due <= value <= due + ahead, f"{name} is {value}, and should be {due}")
