"""Follows one QP's responder and receive queue."""

from collections import deque
from weakref import WeakSet

from verbena.models.golden import BusError
from verbena.models.golden.answers import CAUSES, Reply
from verbena.models.golden.messages import takes_receive
from verbena.models.golden.queue_pairs import REFUSAL_COUNTERS
from verbena.models.golden.regions import ProtectionError
from verbena.models.golden.reliable import credit_code, fetches
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.opcodes import NO_CREDIT_INFORMATION, AethKind
from verbena.models.spec.registers import Command
from verbena.testbench.scoreboard.mismatch import MismatchError, require
from verbena.testbench.scoreboard.owed import Owed
from verbena.testbench.scoreboard.placement import Placement

_SPOILT = "resp_remote_access_errors"


class Responding:
    def __init__(self, world, qp):
        self._world, self._qp = world, qp
        self.owed = qp.responder.answers = Owed(world, qp)
        self._placements = {}
        """For each of the responder's unfinished outcomes."""
        self._spoilt = WeakSet()
        """The outcomes that have counted as `_SPOILT`."""
        self._invalidated = {}
        """The region that a receive's message has invalidated, by the receive's place in the queue."""
        self._recently_posted = deque()
        self._asked = False
        """The SRQ has been asked for a receive for the next request."""
        self._catching_up = False
        self._overrun = False
        """A write has failed on the bus. The placer goes on until the QP stops, or it finds a fault."""
        self._excused = False
        """The QP has failed for another reason, so requests on their way may or may not have effect."""

    def __str__(self):
        return f"QP {self._qp.attributes.qpn:#x}'s responder"

    def doorbell(self, index):
        ring = self._qp.receives.own
        self._recently_posted.append((self._world.cycle, ring.posted))
        ring.doorbell(index)

    # Requests

    def ask(self, srqn):
        attributes, queue = self._qp.attributes, self._qp.receives
        require(
            attributes.shared and attributes.srqn == srqn, f"{self} asks SRQ {srqn}, which is not its own"
        )
        require(not queue.held, f"{self} asks its SRQ although it holds a receive")
        self._asked = True
        if queue.available > 0 and not self._world.unsettled.destroys(Command.SET_SRQ, srqn=srqn):
            queue.hold()

    def request(self, packet, view, since):
        responder, regions = self._qp.responder, self._world.regions
        unseen, asked, self._asked = self._unseen(since), self._asked, False
        if asked and not view.starved and self._qp.receives.available > 0:
            self._qp.receives.hold()  # from an SRQ that is being destroyed
        lacking = packet.opcode is not None and responder.lacks_room(packet)
        refused, held = responder.refused, self._qp.receives.held
        spare = self._qp.receives.available - unseen
        rnrs = self._world.shared.counters["out_of_buffer"]

        regions.begin(self._world.cycle, responder=True)
        outcome = self._step(packet, view)
        placement = Placement(self._world, self)
        if regions.replaced:
            self._invalidated[outcome.receive.index] = regions.replaced

        turned_away = self._world.shared.counters["out_of_buffer"] != rnrs
        if fetches(packet):
            # Nothing shows when the RTL frees room for a READ, except that it is before the last response.
            require(
                not outcome.message or self._qp.attributes.max_dest_rd_atomic, "a READ is taken at depth 0"
            )
            if view.starved and outcome.refusal and outcome.psn == responder.expected and not packet.payload:
                require(lacking or refused, "a READ or an atomic is refused although there is room for it")
        elif self._qp.attributes.shared:
            wanted = turned_away or (outcome.message and takes_receive(packet))
            require(wanted or not asked, "an SRQ is asked for a receive that the packet does not need")
            require(not wanted or asked or held, "a packet needs a receive, and its SRQ is not asked")
            require(not wanted or view.starved == (not held), "the SRQ's answer is not that of its indices")
        elif outcome.message:
            require(not lacking, "a request takes a receive that has not been posted")
        elif turned_away:
            require(spare <= 0 and not held, "a message is turned away although a receive has been posted")
        self._check_credits(outcome.answer, view, unseen)
        if not refused:
            self._placements[outcome] = placement
            self._finish()

    def _step(self, packet, view):
        """What follows a write that has failed may still be placed, but is neither answered nor counted."""
        responder, counters = self._qp.responder, self._world.shared.counters
        spoilt = counters[_SPOILT]
        responder.refused &= not self._overrun
        outcome = responder.request(packet, view)
        if self._overrun:
            self._overrun, responder.refused, counters[_SPOILT] = not responder.refused, True, spoilt
            responder.unfinished.clear()
        elif counters[_SPOILT] != spoilt:
            self._spoilt.add(outcome)
        return outcome

    def _unseen(self, since):
        """How many receives were posted too recently for a responder that looked in cycle `since`."""
        while self._recently_posted and self._recently_posted[0][0] < since:
            self._recently_posted.popleft()
        return self._qp.receives.own.posted - self._recently_posted[0][1] if self._recently_posted else 0

    def _check_credits(self, answer, view, unseen):
        if answer is None or not (isinstance(answer, Reply) or answer.syndrome >> 5 == AethKind.ACK):
            return
        available = self._qp.receives.available
        least, most = credit_code(available - unseen), credit_code(available)
        if self._qp.attributes.shared:
            least = most = NO_CREDIT_INFORMATION
        require(least <= view.credits <= most, f"the credit code is {view.credits}, not {least} to {most}")

    def landed(self, promise):
        self._finish()

    def _finish(self):
        """Finishes each request at the first moment at which the RTL may: when its writes have landed."""
        responder = self._qp.responder
        while responder.unfinished:
            outcome = responder.unfinished[0]
            placement = self._placements[outcome]
            if placement.failed:
                self._overrun = not responder.refused
                self._world.shared.counters[_SPOILT] -= sum(
                    each in self._spoilt for each in responder.unfinished
                )
                responder.fault(outcome, BusError())
                self._doubt_invalidations()
            elif not placement.landed:
                return
            self.owed.backdated = placement.cycle if self._catching_up else None
            del self._placements[responder.finish()]
            if self._excused:
                self.owed.release()
        self._placements.clear()

    # What the RTL has met and the trace does not show

    def region_gone(self, key):
        """A write that has not been made under the region by now never will be."""
        for outcome in list(self._placements):
            if outcome in self._placements and outcome.message and outcome.message.target.key == key:
                self._world.atomics.suspect(self._placements[outcome].promises)
            if outcome in self._placements and self._placements[outcome].revoke(key):
                self._refuse(outcome)

    def find_cause(self):
        """Dooms the QP if the responder may have refused something."""
        while True:
            if (nak := self.owed.doomed_read()) is not None:
                self._qp.doom(CAUSES[nak])
            if self._qp.cause or not self._explain():
                return

    def _explain(self):
        """The RTL has gone past the oldest request without writing. True if there can be a reason."""
        if not self._placements:
            return False
        outcome, placement = next(iter(self._placements.items()))
        self._catching_up = True
        explained = self._world.atomics.suspect(placement.promises)
        if not explained and (explained := placement.revoke()):
            self._refuse(outcome)
        self._catching_up = False
        return bool(explained)

    def _refuse(self, outcome):
        responder = self._qp.responder
        responder.fault(outcome, ProtectionError())
        if outcome.refusal:
            responder.refused = True
            while responder.unfinished[-1] is not outcome:
                self._placements.pop(responder.unfinished.pop()).withdraw()
            self._doubt_invalidations()
        self._finish()

    def _doubt_invalidations(self):
        for former in self._invalidated.values():
            former.by_responder = False

    # Answers and completions

    def failed(self):
        if not self._qp.causes <= REFUSAL_COUNTERS.keys():
            self._excused = True
            self.owed.release()
            self._doubt_invalidations()

    def reply(self, frame):
        while True:
            try:
                return self.owed.sent(frame)
            except MismatchError:
                if not self._explain():
                    raise

    def unseen_reply(self, psn):
        """The answer that the RTL must have sent to the port itself, or kept off the wire."""
        while (frame := self.owed.predict(psn)) is None:
            require(self._explain(), f"the unseen answer with PSN {psn:#x} is not owed")
        self.owed.sent(frame)
        return frame

    def lost_reply(self, psn):
        frame = self.unseen_reply(psn)
        self.owed.doubt(psn)
        return frame

    def retire(self):
        queue = self._qp.receives
        while not queue.ended:
            require(self._explain(), "a receive completes before its message has landed in memory")
        index, status = queue.oldest, queue.ended[0].status
        queue.retire()
        if status is WcStatus.SUCCESS and index in self._invalidated:
            self._world.region_gone(self._invalidated.pop(index))

    def flush(self):
        queue = self._qp.receives
        require(not queue.ended or self._may_flush_ended(), "a receive that has ended is flushed")
        queue.ended.clear()
        queue.flush()

    def _may_flush_ended(self):
        """Also if the RTL may have refused an earlier READ, which the model accepted."""
        return self._excused or self.owed.closed or self.owed.doomed_read() is not None

    def debt(self):
        while self._placements and not self._qp.cause:
            if not self._explain():
                return f"the DMA write of PSN {next(iter(self._placements)).packet.bth.psn:#x}"
        if self._qp.receives.ended and not self._may_flush_ended():
            return "a receive's completion"
        if self.owed.has_responses and self._world.is_paced(self._qp):
            return None
        debt = self.owed.debt()
        return None if not debt or self._world.is_paused(self._qp) else debt
