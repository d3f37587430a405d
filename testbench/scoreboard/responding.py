"""Follows one QP's responder and receive queue."""

from collections import deque

from verbena.models.golden import BusError
from verbena.models.golden.answers import CAUSES
from verbena.models.golden.messages import takes_receive
from verbena.models.golden.queue_pairs import REFUSAL_COUNTERS
from verbena.models.golden.regions import ProtectionError
from verbena.models.spec.opcodes import OPCODES, Operation
from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.owed import Owed


class Responding:
    def __init__(self, world, qp):
        self._world, self._qp = world, qp
        self.owed = qp.responder.answers = Owed(world, qp)
        self._placements = {}
        """For each of the responder's unfinished outcomes."""
        self._recently_posted = deque()
        self._excused = False
        """The QP has failed for another reason, so requests on their way may or may not have effect."""

    def __str__(self):
        return f"QP {self._qp.attributes.qpn:#x}'s responder"

    def doorbell(self, index):
        self._recently_posted.append((self._world.cycle, self._qp.receives.posted))
        self._qp.receives.doorbell(index)

    def request(self, packet, starved, since):
        responder, queue = self._qp.responder, self._qp.receives
        while self._recently_posted and self._recently_posted[0][0] < since:
            self._recently_posted.popleft()
        surely_posted = self._recently_posted[0][1] if self._recently_posted else queue.posted
        lacking = packet.bth.opcode in OPCODES and responder.lacks_room(packet)
        taken, before, refused = queue.taken, responder.expected, responder.refused

        self._world.regions.begin(self._world.cycle)
        outcome = responder.request(packet, starved)
        placement = self._world.placement(self)

        accepted = responder.expected != before
        if packet.bth.opcode == Operation.READ_REQUEST:
            # Nothing shows when the RTL frees room for a READ, except that it is before the last response.
            require(not accepted or self._qp.attributes.max_dest_rd_atomic, "a READ is taken at depth 0")
            if starved and outcome.psn == before and not packet.payload:
                require(lacking or refused, "a READ is refused although there is room for it")
        elif accepted:
            require(not lacking, "a request takes a receive that has not been posted")
        elif outcome.psn == before and not outcome.refusal and takes_receive(packet):
            require(taken >= surely_posted, "an RNR NAK is chosen although a receive has been posted")
        if not refused:
            self._placements[outcome] = placement
            self._finish()

    def landed(self, promise):
        self._finish()

    def region_gone(self, keys):
        """A SET_REGION has ended, so a write that has not been made under its old region never will be."""
        for outcome, placement in self._placements.items():
            if placement.key in keys and self._world.revocable(placement):
                self._revoke(outcome)
                return

    def suspect_region(self):
        """The RTL has gone past the oldest request without writing. That is right if its region has gone."""
        oldest = next(iter(self._placements), None)
        if oldest and self._world.revocable(self._placements[oldest]):
            self._revoke(oldest)

    def find_cause(self):
        """Dooms the QP if the responder may have refused something."""
        if (nak := self.owed.doomed_read()) is not None:
            self._qp.doom(CAUSES[nak])
        else:
            self.suspect_region()

    def failed(self):
        if self._qp.cause not in REFUSAL_COUNTERS:
            self._excused = True
            self.owed.release()

    def reply(self, frame):
        try:
            self.owed.sent(frame)
        except AssertionError:
            waiting = len(self._placements)
            self.suspect_region()
            if len(self._placements) == waiting:
                raise
            self.owed.sent(frame)

    def retire(self):
        if not self._qp.receives.ended:
            self.suspect_region()
        require(self._qp.receives.ended, "a receive completes before its message has landed in memory")
        self._qp.receives.retire()

    def flush(self):
        queue = self._qp.receives
        require(self._excused or not queue.ended, "a receive that has ended is flushed")
        queue.ended.clear()
        queue.flush()

    def debt(self):
        if self._placements and not self._qp.cause:
            return f"the DMA write of PSN {next(iter(self._placements)).packet.bth.psn:#x}"
        if self._qp.receives.ended and not self._excused:
            return "a receive's completion"
        paused = self._world.shared.port.paused >> self._qp.attributes.lane & 1
        return None if paused else self.owed.debt()

    def _revoke(self, outcome):
        responder = self._qp.responder
        outcome.refuse_memory(ProtectionError())
        responder.refused = True
        while responder.unfinished[-1] is not outcome:
            self._world.shadow.withdraw(self._placements.pop(responder.unfinished.pop()).promises)
        self._world.shadow.withdraw(self._placements[outcome].promises)
        self._placements[outcome].promises = []
        self._finish()

    def _finish(self):
        """Finishes each request at the first moment at which the RTL may: when its writes have landed."""
        responder = self._qp.responder
        while responder.unfinished:
            outcome = responder.unfinished[0]
            placement = self._placements[outcome]
            if placement.failed:
                outcome.refuse_memory(BusError())
            elif not placement.landed:
                return
            del self._placements[responder.finish()]
            if self._excused:
                self.owed.release()
        self._placements.clear()
