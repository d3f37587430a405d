"""Follows the HCA's InfiniBand port: its states, and which packets it lets on to the wire, on which VL."""

import math
from collections import deque
from copy import copy

from verbena.models.golden.link.packets import lrh_of, sealed
from verbena.models.golden.requester import HandleError
from verbena.models.spec import port as p
from verbena.models.spec.headers import VCRC_BYTES
from verbena.models.spec.port import PortState
from verbena.models.spec.registers import P_KEY, SL_TO_VL
from verbena.testbench.scoreboard.link import LinkChecker
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES
from verbena.testbench.scoreboard.mismatch import require

_CHOSEN_AHEAD = 8
"""A packet's VL and fate may be settled this many packets before it is issued."""


class PortWatch:
    def __init__(self, world):
        self._world, self._port = world, world.shared.infiniband
        self.checker = LinkChecker(self._port.link, world.params.clock_mhz)
        self._states = deque()
        """Those that the trace has yet to show."""
        self._port.link.on_state.append(self._states.append)
        self._formers = deque()
        """For each recent change: its cycle, the packets issued by then, and the port as it was."""
        self._issues, self._busy_at = 0, -math.inf
        self._on_their_way = 0

    # States and registers

    def link(self, up):
        self._keep_former()
        self.checker.link(self._world.cycle, up)

    def write(self, register, word, value):
        """True if the register is the link layer's, and has been dealt with."""
        if register in (SL_TO_VL, P_KEY, p.PORT_MOVE, p.PORT_CONTROL):
            self._keep_former()
        if register in p.REGISTERS:
            self.checker.write(self._world.cycle, register, word, value)
        return register in p.REGISTERS

    def frame_in(self, frame, bad):
        if self._port.link.state is PortState.ARMED:
            self._keep_former()
        return self.checker.frame_in(self._world.cycle, frame, bad)

    def entered(self, state):
        if state == PortState.ACTIVE and not self._states:
            self.checker.activate(self._world.cycle)
        require(self._states, f"the port enters state {state} for no reason")
        due = self._states.popleft()
        require(state == due, f"the port enters state {state}, and {due.name} is next")

    def debt(self):
        return self._states and f"the port's move to {self._states[0].name}"

    def _keep_former(self):
        former = copy(self._port)
        former.link, former.sl_to_vl, former.pkeys = map(copy, (former.link, former.sl_to_vl, former.pkeys))
        self._formers.append((self._world.cycle, self._issues, former))

    # Packets that leave

    def issue(self):
        """The port as it is, and as it may have been when the packet now issued was chosen."""
        cycle, formers = self._world.cycle, self._formers
        idle = not self._on_their_way and cycle > self._busy_at + LAG_CYCLES
        while formers and (
            self._issues >= formers[0][1] + _CHOSEN_AHEAD or (idle and cycle > formers[0][0] + LAG_CYCLES)
        ):
            formers.popleft()
        self._issues, self._on_their_way = self._issues + 1, self._on_their_way + 1
        self._keep_former()
        present = formers.pop()[2]
        return [present, *(former for *_, former in formers)]

    def lost(self, ports, qp, frame):
        self._gone()
        sl = lrh_of(frame).sl
        refusals = [port.refusal(qp, port.vl(qp, sl), len(frame)) for port in ports]
        counters = list(dict.fromkeys(filter(None, refusals)))
        require(counters, "a packet that the port may send is kept off the wire")
        self.checker.counters[counters[0]] += 1
        if len(counters) > 1:
            self.checker.inexact.update(counters)

    def sent(self, ports, qp, frame, vl=None):
        """The frame as it would be on `vl`, which by default is the one that the model would now choose."""
        self._gone()
        lrh = lrh_of(frame)
        mapping = [port for port in ports if port.vl(qp, lrh.sl) == lrh.vl]
        require(mapping, f"a packet with SL {lrh.sl} is sent on VL{lrh.vl}, not VL{ports[0].vl(qp, lrh.sl)}")
        refusals = [port.refusal(qp, lrh.vl, len(frame)) for port in mapping]
        require(None in refusals, f"a packet is sent that should count as {refusals[0]}")
        vl = self._port.vl(qp, lrh.sl) if vl is None else vl
        return frame if vl == lrh.vl else sealed(bytes(lrh.replace(vl=vl)) + frame[8:-VCRC_BYTES])

    def _gone(self):
        self._on_their_way, self._busy_at = self._on_their_way - 1, self._world.cycle

    def holds_up(self, lane):
        """Whether the first packet of a lane may be one that waits for its VL."""
        paths = [(qp, self._next_path(qp)) for qp in self._world.qps.entries.values() if qp.lane == lane]
        vls = {self._port.waits_on(qp.attributes, path) for qp, path in paths if path}
        return any(vl is not None and not self.checker.can_send(vl) for vl in vls)

    @staticmethod
    def _next_path(qp):
        if qp.attributes.connected:
            return qp.attributes
        try:
            waiting = qp.requester.index < qp.sends.end
            return qp.requester.destination(qp.sends[qp.requester.index])[0] if waiting else None
        except HandleError:
            return None
