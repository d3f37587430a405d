"""What a port sends: packets within its credits, and flow-control packets that are true and in time."""

import math
from collections import deque

from verbena.models.golden.link import packets
from verbena.models.golden.link.packets import blocks, claimed_size, lrh_of
from verbena.models.spec.port import MANAGEMENT_VL, FlowOp, PortState
from verbena.testbench.scoreboard.link.leftovers import Leftovers
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES, PIPELINE_FRAMES
from verbena.testbench.scoreboard.mismatch import require


class Departures:
    def __init__(self, model, repeat_cycles):
        self._model, self._repeat_cycles = model, repeat_cycles
        self._ends = deque([-math.inf] * PIPELINE_FRAMES, maxlen=PIPELINE_FRAMES)
        """The last cycles of the latest frames."""
        self.leftovers = Leftovers(model)
        self._credits = [0] * model.lanes
        """The most that the port may believe it has: it can have chosen a packet before they were cut."""
        self._largest = {model.largest}
        """By each MTU that a packet may have been chosen under."""
        self._deadlines = {}
        """For each VL's next flow-control packet."""

    @property
    def last_cycle(self):
        return self._ends[-1]

    def horizon(self, first_cycle):
        """The earliest cycle in which a link packet that starts now can have been made."""
        busy = first_cycle <= self.last_cycle + LAG_CYCLES
        return (self._ends[0] if busy else first_cycle) - LAG_CYCLES

    def changed(self, cycle, announced):
        """The state or PORT_CONTROL has changed. `announced` if every VL must now send its credits."""
        model = self._model
        self._largest.add(model.largest)
        if model.state is PortState.DOWN:
            self._credits, self._deadlines = [0] * model.lanes, {}
        elif announced:
            self._deadlines = {vl: min(self._deadlines.get(vl, cycle), cycle) for vl in range(model.vls)}

    def credited(self, vl):
        self._credits[vl] = max(self._credits[vl], self._model.senders[vl].credits)

    def ended(self, cycle):
        self._ends.append(cycle)

    def packet(self, frame, bad):
        model, lrh = self._model, lrh_of(frame)
        vl, size = lrh.vl, claimed_size(lrh)
        require(packets.has_sound_lrh(frame), f"a packet is sent with a bad LRH: {frame[:8].hex(' ')}")
        require(bad or len(frame) == size, f"a packet of {len(frame)} bytes has a PktLen of {lrh.pkt_len}")
        require(bad or packets.is_sealed(frame), "a packet is sent with a wrong VCRC")
        require(model.carries(vl), f"a packet is sent on VL{vl} in {model.state.name}, with {model.vls} VLs")
        require(size <= max(self._largest), f"a packet of {size} bytes is too long for the neighbour's MTU")
        if vl != MANAGEMENT_VL and model.has_flow_control:
            needed = max(blocks(min(self._largest)), blocks(size))
            require(
                self._credits[vl] >= needed,
                f"a packet is sent on VL{vl} with credits for {self._credits[vl]} blocks, not {needed}",
            )
            self._credits[vl] -= blocks(size)
        self._require_updates(self._ends[0], "packets overtake")
        model.send(frame)

    def update(self, cycle, frame, bad, first_cycle, settings):
        """Checks a flow-control packet but for its FCCL. `settings` are the states and VLs it may be from."""
        model = self._model
        require(not bad, "a link packet is sent marked as bad")
        require(packets.is_sealed(frame), "a link packet is sent with a wrong LPCRC")
        update = packets.flow_control_of(frame)
        operands = {FlowOp(state is PortState.INIT) for state, _ in settings if state is not PortState.DOWN}
        require(
            update and update.op in operands,
            f"a link packet is sent with operand {frame[0] >> 4} in {model.state.name}",
        )
        vl = update.vl
        require(any(vl < vls for _, vls in settings), f"credits are given for VL{vl}, which is not in use")
        self.leftovers.settle(update)
        sent = model.senders[vl].fctbs
        require(update.fctbs == sent, f"VL{vl}'s FCTBS is {update.fctbs}, and {sent} blocks were sent")
        if first_cycle > self.last_cycle + LAG_CYCLES:
            self._require_updates(first_cycle, "an idle link lacks")
        if vl in self._deadlines:
            self._deadlines[vl] = cycle + self._repeat_cycles
        return update

    def rest(self, cycle):
        self._credits = [sender.credits for sender in self._model.senders]
        self._largest = {self._model.largest}
        if cycle > self.last_cycle + LAG_CYCLES:
            self._require_updates(cycle, "an idle link lacks")

    def _require_updates(self, cycle, otherwise):
        for vl, deadline in self._deadlines.items():
            require(
                cycle <= deadline + LAG_CYCLES,
                f"{otherwise} VL{vl}'s flow-control packet, which was due in cycle {deadline}",
            )
