"""One life of the HCA: its QPs, their memory and their peers, and the rounds of traffic between them."""

from types import SimpleNamespace

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause, EventKind, QpState, QpType, WcStatus, WrOpcode
from verbena.models.spec.headers import BTH
from verbena.models.spec.opcodes import Operation
from verbena.models.spec.presets import MIN_FRAME_BYTES
from verbena.models.spec.rings import MAX_READ_DEPTH
from verbena.models.wire import Link, inspect
from verbena.models.wire.parse import LINK_PACKET_BYTES
from verbena.sim import verbs
from verbena.sim.host.memory import BUS_PAGE
from verbena.sim.verbs.types import QP0, QP1
from verbena.testbench.hca.ends import PSNS, RawPeer
from verbena.testbench.hostile import work
from verbena.testbench.hostile.flow import DEPTH, Flow
from verbena.testbench.hostile.frames import sealed
from verbena.testbench.hostile.peer import answers
from verbena.testbench.hostile.plots import Plot, bystanders
from verbena.testbench.hostile.spare import Spare
from verbena.testbench.hostile.witness import Far, Witness

RC, UC, UD, RAW = QpType.RC, QpType.UC, QpType.UD, QpType.RAW_PACKET
_RESPONSES = range(Operation.READ_RESPONSE_FIRST, Operation.ATOMIC_ACKNOWLEDGE + 1)
_MOST_UNSENT = 4 * DEPTH
"""The PSNs of a full send ring."""
_PATIENCE_CYCLES = 200_000


class Arena:
    """A bench replaces `garble_packet` or `garble_entry` to attack, and calls `play` for each round."""

    def __init__(self, engine, rig, choose, tally):
        self.engine, self.rig, self.choose, self.tally = engine, rig, choose, tally
        self.node = node = rig.a
        self.board = rig.scoreboards.get(node)
        self.garble_packet = lambda flow, draft: None
        """Gives a frame to send in place of a packet, or None."""
        self.garble_entry = lambda flow, entry, is_send: entry
        self.honest = True
        """The host rings its doorbells rightly, so each completion is of work that it has posted."""
        self.flows, self.srq, self._by_peer, self._by_number = [], None, {}, {}
        self._heard, self._peers, self._sent = [], 0, 0
        self._link = Link.INFINIBAND if rig.params.infiniband else Link.ETHERNET

        self.wire = rig.tb.open_wire(node)
        self.gids = self._add_gids()
        self.pd = verbs.PD(node)
        self.witness = Witness(rig, self.wire)
        self.bystanders = bystanders(rig, self.pd, self._invalidate)
        self.spare = Spare(self)
        self._huge = Plot.new(rig, self.pd, 3 * BUS_PAGE, page_size=1 << 21)
        theirs = self.witness.end.mr
        self.baits = [self.spare.plot, self._huge, *self.bystanders.values()]
        """Where trespassers aim. The first is the spare region."""
        self.baits.append(SimpleNamespace(key=theirs.lkey, address=theirs.addr, length=theirs.length))
        private = self.bystanders["a region without remote rights"]
        self.local_baits = [bait for bait in self.baits if bait is not private]

    def populate(self, count, sharing=True):
        """Makes so many QPs. The first six have every service, and with `sharing` some use the SRQ."""
        choose, gids = self.choose, self.gids
        self.srq = verbs.SRQ(self.pd, 4 * DEPTH)
        kinds = [(RC, False), (RC, True), (UC, False), (UD, False), (RAW, False), (RC, False)]
        more = [(UC, True), (RC, False), (UD, True), (UC, False), (RC, False), (UC, False)]
        choose.shuffle(more)
        first = choose.randrange(len(gids))
        for number, (qp_type, shared) in enumerate((kinds + more * count)[:count]):
            mtu = 256 if shared else choose.choice([256] * 12 + [512, 1024, 4096])
            special = qp_type is UD and not shared and choose.random() < 0.3
            qp_num = choose.choice([QP0, QP1][not self.rig.params.infiniband :]) if special else None
            gid = gids[(first + number) % len(gids)]
            self.flows.append(Flow(self, qp_type, gid, mtu=mtu, shared=shared and sharing, qp_num=qp_num))
        self._by_peer = {flow.peer_qpn: flow for flow in self.flows if flow.type is RC}
        self._by_number = {flow.qp.qp_num: flow for flow in self.flows}

    def depopulate(self):
        self._check_memory()
        for flow in self.flows:
            flow.close()
        self.srq.close()
        self.flows.clear()
        self._by_peer, self._by_number = {}, {}

    def play(self, packets=3):
        """A round: each peer answers and sends about so many requests, while the host tends its QPs."""
        choose = self.choose
        self._listen()
        heard, self._heard = self._heard, []
        drafts = {flow: [] for flow in self.flows}
        for packet in heard:
            if flow := self._by_peer.get(packet.bth.dest_qp):
                drafts[flow] += answers(flow, choose, packet)
        self._take_events()
        failed = [flow for flow in self.flows if not self._tend(flow)]
        for flow in failed:
            del drafts[flow]
        for flow, own in drafts.items():
            own[:] = _merged(choose, [own, self._requests(flow, packets)], flow)
        for flow, draft in _merged(choose, drafts.values()):
            self._send(flow, draft)
        for flow in failed:  # These commands meet the other QPs' packets.
            self.tally["restarts"] += 1
            flow.restart()
        for flow in drafts:
            flow.wander()
        self.spare.tend()

    def deliver(self):
        """Runs until the HCA has taken up every frame."""
        rig = self.rig
        deadline = rig.tb.now_ns + rig.cycles_ns(_PATIENCE_CYCLES)
        while self.engine.depth.inside or self.engine.depth.arrivals < self._sent:
            assert rig.tb.now_ns < deadline, "the HCA hangs: it takes up no more frames"
            rig.tb.run(rig.cycles_ns(40))

    def check(self):
        """The witness must still work, and the bystanders be as they were."""
        self.deliver()
        self.witness.check(self._pump)
        self._sent = self.engine.depth.arrivals
        self._check_memory()
        self.tally["checks"] += 1

    def send_frame(self, frame, hostile):
        if not self.rig.params.infiniband and self.choose.random() < 0.9:
            frame = frame.ljust(MIN_FRAME_BYTES, b"\0")
        if hostile:
            self.engine.depth.hostile[frame] += 1
        self.tally["hostile" if hostile else "valid"] += 1
        if self.rig.params.infiniband:
            self._sent += len(frame) != LINK_PACKET_BYTES
            self.wire.send(frame)
        else:  # The harness paces these itself, which is faster.
            self._sent += 1
            self.engine.device.receive(frame, False)

    # For the flows

    def retire(self, queue, cqe):
        self.tally[WcStatus(cqe["status"]).name] += 1
        if self.honest:
            queue.retire(cqe["index"])
        else:
            queue.tail = queue.head

    def new_peer_qpn(self):
        self._peers += 1
        return RawPeer.QPN + self._peers

    # The host

    def _tend(self, flow):
        """Polls and posts. False if the QP needs a restart instead."""
        choose, qp = self.choose, flow.qp
        flow.poll()
        flow.stalled += qp.sq.outstanding > 0
        if flow.failed or flow.stalled > work.STALLED_ROUNDS:
            return False
        if qp.rq.room > DEPTH // 2 and choose.random() < 0.8:
            self._post(flow, qp.rq, work.receive, qp.rq.room)
        flow.resting -= 1
        may_send = flow.resting < 0 and flow.state is not QpState.RTR and flow.is_due()
        if may_send and choose.random() < (0.6 if flow.type is RC else 0.1):
            self._post(flow, qp.sq, work.send, min(choose.randint(1, 3), qp.sq.room))
        return True

    def _post(self, flow, queue, make, count):
        for _ in range(count):
            queue.push(self.garble_entry(flow, make(flow, self.choose), make is work.send))
        queue.ring()

    def _take_events(self):
        while self.node.irq and (event := self.node.driver.read(registers.EVENT))["valid"]:
            if event["kind"] == EventKind.QP_FAILED and (flow := self._by_number.get(event["number"])):
                self.tally[Cause(event["cause"]).name] += 1
                flow.failed = flow.failed or flow.qp.query().qp_state is QpState.ERR

    def _add_gids(self):
        if self.rig.params.infiniband:
            return [None, 0]
        add = self.node.add_gid
        return [0, add("fd00::1"), add("fe80::1", version=1), add("10.0.7.1", vlan=7)]

    def _invalidate(self, key):
        end = self.rig.end(self.node, BUS_PAGE, DEPTH, pd=self.pd)
        RawPeer(end, self.wire, 0).connect()
        end.qp.post_send(verbs.SendWR(WrOpcode.LOCAL_INV, invalidate_rkey=key))
        end.succeed()
        for each in (end.qp, end.cq, end.mr):
            each.close()

    def _check_memory(self):
        plots = self.bystanders | {
            "the spare region": self.spare.plot,
            "the region of huge pages": self._huge,
        }
        for name, plot in (plots | {f"the region of {flow.qp}": flow.plot for flow in self.flows}).items():
            plot.check(name)

    # The wire

    def _requests(self, flow, packets):
        choose, requests = self.choose, flow.requests
        if self.board:
            requests.follow(self.board.model_of(flow.qp.qp_num).responder)
        drafts = [next(requests) for _ in range(choose.randint(1, 2 * packets - 1) if flow.is_due() else 0)]
        if flow.type in (RC, UC) and choose.random() < 0.01:
            drafts.append(requests.cnp())
        if flow.type is RC and choose.random() < 0.004:  # No outcome is defined beyond the largest depth.
            drafts += requests.duplicates(choose.randint(2, MAX_READ_DEPTH * (1 if self.board else 6)))
        return drafts

    def _send(self, flow, draft):
        if (mutant := self.garble_packet(flow, draft)) and not self._races(mutant, draft):
            self.send_frame(mutant, hostile=True)
            if self.choose.random() < (0.5 if draft.fields["opcode"] in _RESPONSES else 0.95):
                return
        if not self._races(frame := sealed(draft.frame(), draft.route.infiniband), draft):
            self.send_frame(frame, hostile=False)

    def _races(self, frame, draft):
        """Whether it may answer a request that is still in the transmit buffer, unseen by the scoreboard."""
        bth = frame[len(draft.route.data) :][: BTH.size]
        if not (self.board and len(bth) == BTH.size and bth[0] in _RESPONSES):
            return False
        fields = BTH.unpack(bth)
        flow, model = self._by_number.get(fields["dest_qp"]), self.board.model_of(fields["dest_qp"])
        if not (flow and model) or (fields["psn"] - model.requester.issued) % PSNS >= _MOST_UNSENT:
            return False
        flow.resting = 2
        return flow.qp.sq.head > model.requester.index

    def _listen(self):
        received = self.wire.received
        while received:
            packet = inspect(received.popleft().data, self._link).packet
            if packet and packet.opcode and packet.bth.opcode < 0x20:
                (self.witness.inbox if packet.bth.dest_qp == Far.QPN else self._heard).append(packet)

    def _pump(self):
        self.rig.tb.run(self.rig.cycles_ns(100))
        self._listen()


def _merged(choose, rows, owner=None):
    """The rows' items in a random order that keeps each row's own. With `owner`, as pairs."""
    turns = [iterator for row in rows for iterator in [iter(row)] * len(row)]
    choose.shuffle(turns)
    return [(owner, next(turn)) if owner else next(turn) for turn in turns]
