"""Follows a port's state, and hands each frame to the side that judges it."""

import math

from verbena.models.golden.link.layer import NO_ROOM, first_beat_fault
from verbena.models.golden.link.packets import has_sound_lrh, is_link_packet, lrh_of
from verbena.models.spec import port as p
from verbena.models.spec.port import MANAGEMENT_VL, PortState
from verbena.models.spec.rates import LANE_GBPS
from verbena.testbench.scoreboard.link.arrivals import Arrival, Buffer
from verbena.testbench.scoreboard.link.departures import Departures
from verbena.testbench.scoreboard.link.tally import Tally
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES, SKEW_CYCLES, History
from verbena.testbench.scoreboard.mismatch import mismatch, record_difference, require

_COUNTER_NAMES = tuple(p.PORT_COUNTERS)


class LinkChecker:
    """`model` is a golden `LinkLayer` that nothing else drives. Frames are reported at their last beats.

    The owner knows what the wire does not show. It says when each arrival has left the buffer, and adds the
    discards and relay errors to `counters` or names them in `inexact`.
    """

    def __init__(self, model, clock_mhz):
        self.model, self.counters, self.inexact = model, model.counters, {"port_xmit_wait"}
        self.changed_at = -math.inf
        """The last change of the state or of PORT_CONTROL."""
        self.may_be_active = False
        """It is Armed, and a packet that may have been good has come."""
        self._clock_mhz = clock_mhz
        self._update_cycles = math.ceil(p.UPDATE_NS * clock_mhz / 1000)
        self._buffers = {vl: Buffer(vl, each.window) for vl, each in model.receivers.items()}
        self._departures = Departures(model, p.REPEAT_NS // p.UPDATE_NS * self._update_cycles)
        self._tally = Tally(model)
        self._setting, self._settings = (model.state, model.vls), History()
        self._news_at = self._received_at = -math.inf

    @property
    def quiet_at(self):
        """The cycle by which the port must have told of all that has happened so far."""
        return self._news_at + self._update_cycles + LAG_CYCLES

    def can_send(self, vl):
        """Whether a packet that waits on a VL in use must leave."""
        model = self.model
        if vl == MANAGEMENT_VL:
            return True
        has_credit = model.has_credit(vl) and not self._departures.leftovers.is_unsure_of(vl)
        return has_credit and model.arbiter.choose([vl]) is not None

    # States and registers

    def link(self, cycle, up):
        self.model.set_link(up)
        self._changed(cycle)

    def write(self, cycle, register, word, value):
        self.model.write(register, word, register.record.decode(value))
        if register in (p.PORT_MOVE, p.PORT_CONTROL):
            self._changed(cycle)

    def activate(self, cycle):
        """The port has shown that it is Active. That is believed if a packet can have made it so."""
        if self.may_be_active:
            self.model.enter(PortState.ACTIVE)
            self._changed(cycle)

    def read(self, cycle, register, word, value, at_rest):
        if register is p.PORT_COUNTER:
            name = _COUNTER_NAMES[word]
            if at_rest and name not in self.inexact:
                least, most = self._tally.bounds(cycle, name)
                expected = least if least == most else f"{least} to {most}"
                require((value - least) % (1 << 32) <= most - least, f"{name} is {value}, not {expected}")
            return
        actual = register.record.decode(value)
        if register is p.PORT_STATUS:
            if actual["state"] == PortState.ACTIVE:
                self.activate(cycle)
            if (actual["state"], actual["vls"]) in self._settings.since(cycle - LAG_CYCLES) and not at_rest:
                return
        if (expected := self.model.read(register, word)) != value:
            lines = record_difference(register.record.decode(expected), actual)
            raise mismatch(f"{register.name} reads wrongly", lines)

    def _changed(self, cycle):
        model, before = self.model, self._setting
        self._setting = state, vls = model.state, model.vls
        self.changed_at = self._news_at = cycle
        self._departures.changed(cycle, announced=self._setting != before and model.has_flow_control)
        if self._setting == before:
            return
        self._settings.end(cycle, before)
        self._tally.changed(cycle)
        self.may_be_active = False
        for arrival in self._tally.young:
            if arrival.cycle >= cycle - SKEW_CYCLES:
                self._allow_for(arrival, self._setting)
        went_down = state is PortState.DOWN and before[0] is not PortState.DOWN
        if went_down:
            self._departures.leftovers.went_down(cycle)
        for vl, buffer in self._buffers.items() if went_down or vls != before[1] else ():
            buffer.restart(cycle, model.receivers[vl].window)
            if went_down:
                buffer.set_abr(cycle, 0)
        for vl in range(model.lanes) if vls != before[1] else ():
            self._buffers[vl].reshare(model.receivers[vl].window if vl < vls else 0)

    def _closed(self, since=math.inf):
        """Whether packets from before a change of `vls` surely close the data VLs, and whether they may."""
        verdicts = [buffer.exceeds_share(since) for buffer in self._buffers.values()]
        return tuple(map(any, zip(*verdicts, strict=True)))

    # Frames that arrive

    def frame_in(self, cycle, frame, bad, first_cycle=None):
        """An `Arrival`, or None for a link packet."""
        if first_cycle is None:
            first_cycle = self._earliest_start(cycle, frame, self._received_at)
        self._received_at = cycle
        arrival = (
            None if is_link_packet(frame) and self.model.has_flow_control else Arrival(cycle, frame, bad)
        )
        for buffer in self._buffers.values():
            buffer.explain_excess(arrival, first_cycle)
        if arrival:
            self._judge(arrival, first_cycle)
        else:
            self._obey(cycle, frame, bad)
        return arrival

    def decide(self, arrival, outcome):
        """The owner has found out which of its possible outcomes an arrival had."""
        require(outcome in arrival.possible, f"a packet comes to {outcome}, not one of {arrival.possible}")
        arrival.may_be_stored &= outcome == arrival.if_stored
        arrival.drops &= {outcome}

    def release(self, cycle, arrival):
        if buffer := self._buffers.get(arrival.vl):
            buffer.release(cycle, arrival)
            self._news_at = max(self._news_at, cycle)

    def _judge(self, arrival, first_cycle):
        cycle, management = arrival.cycle, arrival.vl == MANAGEMENT_VL
        self._news_at = cycle
        for setting in (self._setting, *self._settings.since(first_cycle - SKEW_CYCLES)):
            self._allow_for(arrival, setting)
        if buffer := self._buffers.get(arrival.vl):
            closed = not management and self._closed(first_cycle - SKEW_CYCLES)[1]
            if arrival.may_be_stored and buffer.may_lack_room(arrival, first_cycle, closed):
                arrival.drops.add(NO_ROOM[management])
                arrival.may_be_stored = arrival.claimed <= buffer.window
            buffer.add(arrival)
        self._tally.arrived(arrival)
        if self.model.state is PortState.ARMED and not management and None in arrival.possible:
            self.may_be_active = True
            if arrival.surely_stored:
                self.activate(cycle)

    @staticmethod
    def _allow_for(arrival, setting):
        if fault := first_beat_fault(arrival.frame, *setting):
            arrival.drops.add(fault)
        else:
            arrival.may_be_stored |= arrival.drops.isdisjoint(NO_ROOM)

    def _obey(self, cycle, frame, bad):
        model = self.model
        credits, errors = [each.credits for each in model.senders], self.counters["flow_control_errors"]
        update = model.obey(frame, bad)
        racing = bool(self._settings.since(cycle - SKEW_CYCLES))
        if self.counters["flow_control_errors"] != errors:
            self._tally.link_packet(cycle, "flow_control_errors", racing)
        if update:
            vl = update.vl
            self._tally.link_packet(cycle, "flow_control_received", racing)
            self._departures.credited(vl)
            if self._buffers[vl].set_abr(cycle, update.fctbs) or model.senders[vl].credits != credits[vl]:
                self._news_at = cycle

    # Frames that leave

    def frame_out(self, cycle, frame, bad, first_cycle=None):
        departures = self._departures
        if first_cycle is None:
            first_cycle = self._earliest_start(cycle, frame, departures.last_cycle)
        if is_link_packet(frame) and self.model.has_flow_control:
            self.counters["flow_control_sent"] += 1
            self._tally.link_packet(cycle, "flow_control_sent")
            if not departures.leftovers.may_be_link_packet(first_cycle):
                horizon = departures.horizon(first_cycle)
                settings = [self._setting, *self._settings.since(horizon)]
                update = departures.update(cycle, frame, bad, first_cycle, settings)
                self._buffers[update.vl].advertise(cycle, update.fccl, horizon)
        else:
            self._news_at = cycle
            if departures.leftovers.may_be_packet(cycle, frame, first_cycle):
                self.model.count_departure(frame)
            else:
                if has_sound_lrh(frame) and lrh_of(frame).vl != MANAGEMENT_VL:
                    self.activate(cycle)
                departures.packet(frame, bad)
        departures.ended(cycle)

    def rest(self, cycle):
        """Nothing but link packets has moved for a while, and `quiet_at` has passed."""
        self._departures.rest(cycle)
        self._settings.forget(cycle - LAG_CYCLES)
        if self.model.has_flow_control and self.model.state is not PortState.DOWN:
            for vl in range(self.model.vls):
                self._buffers[vl].rest(*self._closed())

    def longest_cycles(self, size):
        """From a frame's first beat to its last, on the slowest wire."""
        return math.ceil((size - 1) // 8 * 64 / min(LANE_GBPS.values()) * self._clock_mhz / 1000)

    def _earliest_start(self, cycle, frame, previous_end):
        return max(previous_end, cycle - self.longest_cycles(len(frame)))
