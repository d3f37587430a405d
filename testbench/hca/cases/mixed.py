"""Seeded random traffic: every operation, both ways, on several QPs, over a wire that misbehaves."""

from collections import deque

from verbena.models.spec.codes import WcOpcode, WcStatus, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.case import BOTH, case
from verbena.testbench.hca.rig import PSNS

DEPTH = 16
RECEIVES = (WcOpcode.RECV, WcOpcode.RECV_RDMA_WITH_IMM)
SENDS = (WrOpcode.SEND, WrOpcode.SEND_WITH_IMM)
WITH_IMM = (WrOpcode.SEND_WITH_IMM, WrOpcode.RDMA_WRITE_WITH_IMM)


class Flow:
    """One end's work requests. Messages come from a region's first slot, and each has a slot to go to."""

    def __init__(self, rig, end, messages, mtu, slot):
        self.end, self.expected = end, end.data.copy()
        self._random, self._mtu, self._slot, self._left = rig.random, mtu, slot, messages
        self._free = deque(range(slot, len(end.data), slot))
        self._completions, self._arrivals, self._unposted = deque(), deque(), deque()
        self.peer = None

    @property
    def finished(self):
        return not (self._left or self._completions or self._arrivals)

    def step(self):
        """Receives are posted late as often as not, so that some messages draw an RNR NAK."""
        queue = self.end.qp.sq
        if batch := min(self._left, queue.room, self._random.randrange(5)):
            self.end.qp.post_send([self._request(last=number == batch - 1) for number in range(batch)])
        while self._unposted and self.end.qp.rq.room and self._random.random() < 0.7:
            self.end.receive(*self._unposted.popleft())
        if self._completions or self._arrivals:
            for wc in self.end.cq.poll():
                assert wc.status is WcStatus.SUCCESS, wc
                if wc.opcode in RECEIVES:
                    assert (wc.byte_len, wc.imm_data) == self._arrivals.popleft()
                else:
                    assert wc.wr_id == self._completions.popleft()

    def _request(self, last):
        choose, mtu = self._random, self._mtu
        opcode = choose.choice(list(WrOpcode))
        edge = max(0, choose.randrange(3) * mtu + choose.randrange(-1, 2))
        size = min(choose.choice([edge, choose.randrange(130), choose.randrange(self._slot)]), self._slot)
        source, sink = (self.peer, self) if opcode is WrOpcode.RDMA_READ else (self, self.peer)
        at = choose.randint(0, self._slot - size)
        to = sink._free.popleft() + choose.randint(0, self._slot - size)
        sink.expected[to : to + size] = source.expected[at : at + size]

        imm = choose.getrandbits(32)
        if opcode in SENDS or opcode in WITH_IMM:
            sink._unposted.append((size, to))
            sink._arrivals.append((size, imm if opcode in WITH_IMM else None))
        self._left -= 1
        flags = choose.choice([0, verbs.SendFlags.SOLICITED])
        if last or choose.random() < 0.5:
            flags |= verbs.SendFlags.SIGNALED
            self._completions.append(self._left)
        places = (to, at) if opcode is WrOpcode.RDMA_READ else (at, to)
        return self.end.wr(opcode, size, *places, imm_data=imm, send_flags=flags, wr_id=self._left)


def traffic(rig, *, qps, messages, slot, mtus, loss, timeout):
    choose, flows = rig.random, []
    for _ in range(qps):
        mtu, depth = choose.choice(mtus), choose.choice([1, 2, 16])
        ends = rig.pair(
            size=slot * (2 * messages + 1),
            depth=DEPTH,
            psn=choose.choice([PSNS - choose.randrange(1, messages), choose.randrange(PSNS)]),
            path_mtu=mtu,
            lane=choose.randrange(rig.params.lanes),
            max_rd_atomic=depth,
            max_dest_rd_atomic=depth,
            timeout=timeout,
        )
        a, b = (Flow(rig, end, messages, mtu, slot) for end in ends)
        a.peer, b.peer = b, a
        flows += [a, b]

    def now_and_then(packet):
        return choose.random() < loss / 2

    if loss:
        rig.wire.loss = loss
        rig.wire.duplicate(now_and_then, count=None)
        rig.wire.corrupt(now_and_then, count=None)
        rig.wire.delay(500, now_and_then, count=None)

    deadline_ns = rig.tb.now_ns + 1e5 * qps * messages
    while not all(flow.finished for flow in flows):
        assert rig.tb.now_ns < deadline_ns, "the traffic has stopped"
        for flow in flows:
            flow.step()
    for flow in flows:
        assert bytes(flow.end.data) == bytes(flow.expected)


@case(cocotb=BOTH, tick=64)
def a_little_mixed_traffic_with_loss(rig):
    traffic(rig, qps=2, messages=12, slot=700, mtus=[256, 512], loss=0.04, timeout=2)


@case
def mixed_traffic(rig):
    traffic(rig, qps=4, messages=50, slot=10_000, mtus=[256, 1024, 4096], loss=0, timeout=8)


@case
def mixed_traffic_with_loss(rig):
    traffic(rig, qps=6, messages=50, slot=5000, mtus=[256, 512, 1024, 2048, 4096], loss=0.02, timeout=5)
