"""Follows frames from the wire to the responder or the completer."""

from collections import defaultdict, deque
from functools import partial

from verbena.models.golden.queue_pairs import is_response
from verbena.models.golden.responder import View
from verbena.models.spec.codes import QpState
from verbena.models.wire import is_cnp
from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.pools import Pool, VirtualLanes
from verbena.testbench.scoreboard.timing import FEW_CYCLES


class Inbound:
    def __init__(self, world):
        self._world = world
        self._undecided = deque()
        self._lanes = defaultdict(deque)
        """The packets committed to each lane, with their arrivals and cycles. Looped ones are under None."""
        self._copies, self._members = [], []
        """The slots that have had a copy of the multicast packet in hand, and each list that may hold."""
        self._requests, self._responses = deque(), deque()
        self._last_event = defaultdict(int)
        self._pool = VirtualLanes(world) if world.port else Pool(world)

    def arrived(self, frame, bad, arrival):
        """`arrival` is from the link checker or the pause checker."""
        world = self._world
        look = (
            partial(world.shared.port.examine, frame)
            if world.port
            else partial(world.shared.port.judge, frame, bad)
        )
        self._undecided.append((world.unsettled.both(look), arrival))

    def frame(self, committed, lane):
        world = self._world
        require(self._undecided, "a frame is decided on although none has arrived")
        verdicts, arrival = self._undecided.popleft()
        packet = next((each for each in verdicts if isinstance(each, str) != committed), verdicts[0])
        counter = packet if isinstance(packet, str) else None
        if not committed:
            self._pool.drop(arrival, counter)
            return
        self._pool.commit(arrival)
        require(not counter, f"a frame is committed that should count as {counter}")
        due = self._pool.lane(packet, arrival)
        require(due in (lane, None), f"a frame of lane {due} is committed to lane {lane}")
        world.count("rcvd_pkts")
        self._lanes[lane].append((packet, arrival, world.cycle))

    def looped(self, frame):
        self._world.count("loopback_pkts")
        self._lanes[None].append((self._world.shared.port.looped(frame), None, self._world.cycle))

    def lookup(self, passed, lane, looped, copy, slot):
        port, queue = self._world.shared.port, self._lanes[None if looped else lane]
        require(queue, f"{'the loop' if looped else f'lane {lane}'} is empty, yet a frame is taken from it")
        packet, arrival, committed_at = queue[0]
        since = self._since("lookup", committed_at)
        if not port.is_multicast(packet):
            require(not copy, "a packet that is not multicast is copied")
            self._admit(packet, *port.recipients(packet), passed, since, looped)
        elif self._copy(packet, copy, slot, passed, since):
            return
        queue.popleft()
        if not looped:
            self._pool.looked_up(arrival)

    def _copy(self, packet, copy, slot, passed, since):
        """False once the multicast packet itself is dropped."""
        world = self._world
        self._members += world.unsettled.both(lambda: world.shared.port.recipients(packet))
        if copy:
            self._copies.append(slot)
        made = self._copies
        fitting = [
            qpns for qpns in self._members if [world.qps.slot(qpn) for qpn in qpns[: len(made)]] == made
        ]
        require(fitting, f"a multicast packet's copies for slots {made} are not those of its attachments")
        if copy:
            self._admit(packet, fitting[0][len(made) - 1], passed, since)
            return True
        require(any(len(qpns) == len(made) for qpns in fitting), "a multicast packet lacks its last copy")
        require(not passed, "a multicast packet is passed on, and not its copies")
        if not made:
            world.count("rx_no_group")
        self._copies, self._members = [], []
        return False

    def _admit(self, packet, qpn, passed, since, looped=False):
        world = self._world
        qp = world.qps.find(qpn)
        watch = qp and world.watches[world.qps.slot(qpn)]
        verdict = world.qps.lookup(qpn, packet)
        if is_cnp(packet) and qp and not qp.objection(packet) and watch.may_work(since):
            self._notify(watch, surely=passed or not watch.may_rest)
        elif passed:
            require(
                qp and watch.may_work(since) and not qp.objection(packet),
                f"a packet passes despite {verdict if isinstance(verdict, str) else 'the state of its QP'}",
            )
            if world.congestion and not looped:
                world.congestion.taken(watch, packet)
            (self._responses if is_response(packet) else self._requests).append((packet, watch, world.cycle))
        elif isinstance(verdict, str):
            world.count(verdict)
            either_state = watch and (
                watch.moving_to is not None or (watch.may_rest and watch.may_work(since))
            )
            if either_state and (objection := qp.objection(packet)):
                world.doubts.update([objection, "rx_unknown_qp"])
        else:
            require(watch.may_rest, f"a good packet for {watch} is dropped at lookup")
            world.count("rx_unknown_qp")

    def _notify(self, watch, surely):
        """A CNP goes to neither the responder nor the completer, so the trace may show it as dropped."""
        self._world.congestion.cnp(watch, surely)
        if not surely:
            self._world.inexact.add("rx_unknown_qp")

    def ask(self, srqn):
        require(self._requests, "an SRQ is asked for a receive although the responder has no packet")
        _, watch, _ = self._requests[0]
        watch.responding.ask(srqn)

    def establish(self, qpn):
        """A packet that waits for its SRQ may raise its QP's event before the trace shows anything else."""
        if self._requests and (qp := self._requests[0][1].qp).attributes.qpn == qpn and qp.attributes.shared:
            qp.responder.establish()

    def request(self, slot, ignored, starved, credits):
        packet, watch, since = self._take(self._requests, slot, "responder")
        if ignored:
            require(watch.may_rest, "a request is ignored although the QP is receiving")
        else:
            require(watch.may_work(since), "a request is dealt with although the QP is not receiving")
            watch.responding.request(packet, View(bool(starved), credits), since)

    def response(self, slot, ignored):
        packet, watch, since = self._take(self._responses, slot, "completer")
        starting = watch.qp.state is QpState.RTR
        if ignored or starting:
            resting = starting or watch.may_rest or watch.sending.stops_at_a_fault()
            require(resting, "a response is ignored although the QP is sending")
            self._world.count("unexpected_response")
        else:
            require(watch.may_work(since), "a response is taken up although the QP is not sending")
            watch.sending.response(packet)

    def debt(self):
        waiting = self._undecided or self._requests or self._responses or any(self._lanes.values())
        return "the handling of a frame that has arrived" if waiting else None

    def rest(self):
        self._pool.rest()

    def _take(self, queue, slot, stage):
        require(queue, f"the {stage} takes a packet although none was passed to it")
        packet, watch, passed_at = queue.popleft()
        require(
            self._world.qps.slot(watch.qp.attributes.qpn) == slot, f"the {stage}'s next packet is for {watch}"
        )
        return packet, watch, self._since(stage, passed_at)

    def _since(self, stage, arrived_at):
        """The earliest that a stage can have read its QP. It may then have been blocked for any time."""
        free_at, self._last_event[stage] = self._last_event[stage], self._world.cycle
        return max(free_at, arrived_at) - FEW_CYCLES
