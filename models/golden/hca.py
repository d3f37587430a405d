"""The HCA running alone, under the simplest policy: whatever can be done is done at once.

Every free choice is a method of some other part. A scoreboard calls the same methods in the RTL's order.
"""

import math

from verbena.models.golden.commands import Commands, Order
from verbena.models.golden.context import Shared
from verbena.models.golden.doorbells import Doorbell
from verbena.models.golden.host import Memory
from verbena.models.golden.port import frame_of
from verbena.models.golden.queue_pairs import SENDING, QueuePair, QueuePairs, is_response
from verbena.models.golden.registers import Registers
from verbena.models.spec.codes import QpState
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import Outcome
from verbena.models.wire import Packet, decode

TURN_BYTES = 64 * 1024


class Hca:
    """An HCA with the RTL's registers, rings and counters, which takes no time over anything."""

    def __init__(self, params: Parameters, memory: Memory) -> None:
        self._shared = Shared(params, memory)
        self._qps = QueuePairs(self._shared)
        self._registers = Registers(self._shared)
        self._commands = Commands(self._qps)
        self._turns: dict[QueuePair, int] = {}
        """The QPs that may have something to send, in order, with the bytes sent in their present turn."""
        self._deadlines: dict[QueuePair, float] = {}

    def read32(self, address: int) -> int:
        return self._registers.read(address)

    def write32(self, address: int, value: int) -> None:
        match self._registers.write(address, value):
            case Doorbell() as doorbell:
                self._ring(doorbell)
            case Order() as order:
                self._obey(order)

    @property
    def irq(self) -> bool:
        return self._shared.events.irq

    def receive(self, frame: bytes, bad: bool = False) -> None:
        """A frame arrives, without its FCS. `bad` is the MAC's verdict."""
        counters = self._shared.counters
        packet = self._shared.port.judge(frame, bad)
        if isinstance(packet, str):
            counters[packet] += 1
            return
        counters["rcvd_pkts"] += 1
        self._deliver(packet)

    def transmit(self) -> bytes | None:
        """The next frame for the wire, if there is one. Looped packets are dealt with on the way."""
        port, counters = self._shared.port, self._shared.counters
        while qp := next((qp for qp in self._turns if not port.paused >> qp.attributes.lane & 1), None):
            packet = self._next_packet(qp)
            self._settle(qp)
            if packet is None:
                del self._turns[qp]
                continue
            frame = frame_of(packet)
            self._turns[qp] += len(frame)
            if self._turns[qp] >= TURN_BYTES:
                del self._turns[qp]
                self._turns[qp] = 0
            if port.loops_back(packet):
                counters["loopback_pkts"] += 1
                self._deliver(decode(frame))
            if port.reaches_wire(packet):
                counters["sent_pkts"] += 1
                return frame
        return None

    def advance(self, ns: int) -> None:
        """Time passes, and timers fire."""
        clock = self._shared.clock
        end = clock.now_ns + ns
        while self._deadlines and (due := min(self._deadlines.values())) <= end:
            clock.now_ns = max(clock.now_ns, due)
            for qp in [qp for qp, deadline in self._deadlines.items() if deadline == due]:
                qp.completer.expire()
                self._settle(qp)
        clock.now_ns = end

    def next_timer_ns(self) -> int | None:
        """How long from now until a timer fires, or a moderated `irq` rises."""
        deadlines = list(self._deadlines.values())
        if (rise := self._shared.events.deadline_ns) is not None:
            deadlines.append(rise)
        return max(0, math.ceil(min(deadlines) - self._shared.clock.now_ns)) if deadlines else None

    def _ring(self, doorbell: Doorbell) -> None:
        if not doorbell.is_good(self._qps):
            self._shared.counters["bad_doorbell"] += 1
        elif qp := doorbell.take(self._qps):
            self._settle(qp)

    def _obey(self, order: Order) -> None:
        outcome = self._commands.judge(order)
        if outcome is Outcome.OK:
            affected = self._qps.find(order.qp.qpn) if order.qp else None
            self._commands.carry_out(order)
            if affected:
                self._settle(affected)
        self._registers.status = self._commands.status(order, outcome)

    def _deliver(self, packet: Packet) -> None:
        counters, recipients = self._shared.counters, self._shared.port.recipients(packet)
        if not recipients:
            counters["rx_no_group"] += 1
        for qpn in recipients:
            qp = self._qps.lookup(qpn, packet)
            if isinstance(qp, str):
                counters[qp] += 1
                continue
            if not is_response(packet):
                qp.responder.request(packet)
                qp.responder.finish()
            elif qp.state in SENDING:
                qp.completer.response(packet)
            else:
                counters["unexpected_response"] += 1
            self._settle(qp)

    def _next_packet(self, qp: QueuePair) -> Packet | None:
        if qp.state is QpState.RESET:
            return None
        if qp.answers:
            return qp.answers.issue()
        requester, completer = qp.requester, qp.completer
        while qp.state in SENDING and completer.rnr_wait_ns is None:
            if requester.index < qp.sends.retired:
                requester.seek(completer.unacknowledged)
            if requester.obstacle(completer.unacknowledged) or (work := qp.sends[requester.index]).error:
                break
            if not work.is_local:
                return qp.issue_request()
            requester.invalidate()
            self._settle(qp)
        return None

    def _settle(self, qp: QueuePair) -> None:
        """Does all that has become possible for a QP, short of sending."""
        completer = qp.completer
        if completer.rewinds:
            completer.rewinds.clear()
            qp.requester.seek(completer.unacknowledged)
        qp.requester.reconsider(qp.requester.credit_limit)
        if qp.state is not QpState.RESET:
            self._complete(qp)
        self._turns.setdefault(qp, 0)
        if qp.state in SENDING and (deadline := completer.deadline_ns) is not None:
            self._deadlines[qp] = deadline
        else:
            self._deadlines.pop(qp, None)

    def _complete(self, qp: QueuePair) -> None:
        while qp.receives.ended:
            qp.receives.retire()
        while not (qp.cause or qp.send_failed) and qp.state in SENDING and qp.completer.can_retire:
            qp.sends.retire()
            qp.sends.forget(qp.requester.psn)
        if qp.send_failed and not qp.cause:
            qp.fail_sends()
            while qp.sends.unfinished:
                qp.sends.flush()
        if qp.cause:
            qp.fail()
            for queue in (qp.sends, qp.receives):
                while queue.unfinished:
                    queue.flush()
        if qp.draining and not qp.has_work_to_drain:
            qp.drained()
