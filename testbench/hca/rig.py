"""What a directed case is given: a testbed whose RTL nodes are under the scoreboard, and short cuts."""

import random
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from verbena.models.spec import registers
from verbena.models.spec.codes import QpState, WcStatus, WrOpcode
from verbena.models.spec.opcodes import AethKind, Nak, Operation
from verbena.models.wire import Framing, Packet, decode
from verbena.sim import Testbed, verbs
from verbena.sim.verbs.context import ip_number, mac_number
from verbena.testbench.scoreboard import Scoreboard

PSNS = 1 << 24
_SETTLING_ROUNDS = 200


class End:
    """A QP with a PD, a CQ and a region of its own. The region starts out full of random bytes."""

    def __init__(self, rig, node, size, depth, cq=None):
        self.node, self.pd, self.cq = node, verbs.PD(node), cq or verbs.CQ(node, 2 * depth)
        self.mr = verbs.MR(self.pd, rig.noise(size), addr=rig.random.randrange(1 << 12, 1 << 63))
        self.qp = verbs.QP(self.pd, self.cq, max_send_wr=depth, max_recv_wr=depth)
        self.data, self._expected = self.mr.array, bytearray(self.mr.array)
        self.peer = None

    def wr(self, opcode, length, at=0, to=0, **fields):
        """A work request for `length` bytes at offset `at` of this region and `to` of the peer's."""
        remote = {"remote_addr": self.peer.mr.addr + to, "rkey": self.peer.mr.rkey} if self.peer else {}
        return verbs.SendWR(opcode, [self.mr.sge(at, length)], **remote | fields)

    def write(self, length, at=0, to=0, **fields):
        opcode = WrOpcode.RDMA_WRITE_WITH_IMM if "imm_data" in fields else WrOpcode.RDMA_WRITE
        self.qp.post_send(self.wr(opcode, length, at, to, **fields))

    def read(self, length, at=0, to=0, **fields):
        self.qp.post_send(self.wr(WrOpcode.RDMA_READ, length, at, to, **fields))

    def send(self, length, at=0, **fields):
        opcode = WrOpcode.SEND_WITH_IMM if "imm_data" in fields else WrOpcode.SEND
        self.qp.post_send(self.wr(opcode, length, at, **fields))

    def receive(self, length=None, at=0, **fields):
        self.qp.post_recv(verbs.RecvWR([self.mr.sge(at, length)], **fields))

    def statuses(self, count=1):
        return [wc.status for wc in self.cq.wait(count)]

    def succeed(self, count=1):
        """Waits for completions, which must all be successes."""
        done = self.cq.wait(count)
        assert [wc.status for wc in done] == [WcStatus.SUCCESS] * count
        return done

    def holds(self, *changes):
        """Checks that these (offset, bytes), and those of earlier calls, are the region's only changes."""
        for at, data in changes:
            self._expected[at : at + len(data)] = bytes(data)
        wrong = np.flatnonzero(self.data != np.frombuffer(self._expected, np.uint8))
        assert not len(wrong), f"{len(wrong)} bytes are wrong, from offset {wrong[0]} to {wrong[-1]}"

    def untouched(self):
        self.holds()


def gist(packet):
    """A packet in a few words: "WRITE_ONLY 7", "ACK 7", "RNR 7" or "NAK REMOTE_ACCESS 7"."""
    name = Operation(packet.bth.opcode).name
    if packet.bth.opcode == Operation.ACKNOWLEDGE:
        kind, code = divmod(packet.aeth.syndrome, 32)
        name = f"NAK {Nak(code).name}" if kind == AethKind.NAK else AethKind(kind).name
    return f"{name} {packet.bth.psn}"


class RawPeer:
    """The far end of an open wire, posing as the peer of one QP. PSNs are taken modulo 2**24."""

    MAC, IP, QPN = "02:00:00:00:00:fe", "10.0.0.254", 0xABCDE

    def __init__(self, end, wire, quiet_ns):
        self.end, self.wire, self.quiet_ns = end, wire, quiet_ns

    def connect(self, psn=0, state=QpState.RTS, **attrs):
        """Takes the QP from RESET to `state`. Both directions start at `psn`, and `timeout` defaults to 0."""
        path = verbs.AHAttr(dgid=self.IP, dmac=self.MAC)
        usual = {"ah_attr": path, "dest_qp_num": self.QPN, "sq_psn": psn, "rq_psn": psn, "timeout": 0}
        self.end.qp.modify(QpState.INIT, **usual | attrs)
        for step in (QpState.RTR, QpState.RTS):
            if step <= state:
                self.end.qp.modify(step)

    def packet(self, opcode, psn, **fields):
        """A good packet, then changed as by `Packet.replace`."""
        node = self.end.node
        usual = {
            "eth_dst": mac_number(node.mac),
            "eth_src": mac_number(self.MAC),
            "ipv4_dst": ip_number(node.ip),
            "ipv4_src": ip_number(self.IP),
            "dest_qp": self.end.qp.qp_num,
            "psn": psn % PSNS,
        }
        return Packet.build(Framing.ROCE_V2_IPV4, opcode, **usual | fields)

    def reth(self, length, at=0):
        """The fields of a RETH for a part of the QP's region."""
        return {"va": self.end.mr.addr + at, "rkey": self.end.mr.rkey, "dma_len": length}

    def send(self, opcode, psn, **fields):
        self.wire.send(self.packet(opcode, psn, **fields))

    def ack(self, psn, syndrome=0x1F):
        self.send(Operation.ACKNOWLEDGE, psn, syndrome=syndrome)

    def nak(self, psn, code):
        self.ack(psn, AethKind.NAK << 5 | code)

    def rnr(self, psn, timer_code):
        self.ack(psn, AethKind.RNR << 5 | timer_code)

    def writing(self, psn, payload=b"", at=0, **fields):
        """A WRITE Only that asks for an ACK."""
        usual = {"ack_req": 1, "payload": payload, **self.reth(len(payload), at)}
        return self.packet(Operation.WRITE_ONLY, psn, **usual | fields)

    def write(self, psn, payload=b"", at=0, **fields):
        self.wire.send(self.writing(psn, payload, at, **fields))

    def read(self, psn, length, at=0, **fields):
        self.send(Operation.READ_REQUEST, psn, **self.reth(length, at) | fields)

    def hears(self, *gists):
        """Waits for the next packets, which must have these `gist`s, and returns them."""
        packets = []
        for due in gists:
            packets.append(self.recv())
            assert gist(packets[-1]) == due, f"{gist(packets[-1])} is sent where {due} is due"
        return packets

    def hears_only(self, *gists):
        """The same, and then silence."""
        packets = self.hears(*gists)
        self.hears_nothing()
        return packets

    def hears_nothing(self):
        extra = [gist(packet) for packet in self.drain()]
        assert not extra, f"{extra[:8]} are sent where silence is due"

    def recv(self):
        return decode(self.wire.recv().data)

    def drain(self):
        """The packets that the node sends until it falls silent."""
        return [decode(frame.data) for frame in self.wire.drain(self.quiet_ns)]


class Rig:
    """Nodes `a` and `b` come into being when first used. `rtl` names those that are not the model."""

    def __init__(self, testbed, rtl, tick, watched=True):
        self.tb, self.params = testbed, testbed.params
        self.random = random.Random(testbed.seed)
        self.scoreboards = {}
        self._rtl, self._tick, self._watched = rtl, tick, watched
        bus = testbed.bus
        round_trip_ns = max(bus.latency_ns, bus.write_latency_ns or 0) * (2 if bus.reorder else 1)
        self._cycle_ns = 1000 / self.params.clock_mhz
        self.quiet_ns = (5 * round_trip_ns + 600 * self._cycle_ns) / (1 - bus.stall)
        """A node that has been given a short packet has answered within this time."""

    @cached_property
    def a(self):
        return self._node("a")

    @cached_property
    def b(self):
        return self._node("b")

    @cached_property
    def wire(self):
        """The wire between `a` and `b`."""
        return self.tb.connect(self.a, self.b)

    def cycles_ns(self, cycles):
        return cycles * self._cycle_ns

    def noise(self, length):
        return np.frombuffer(self.random.randbytes(length), np.uint8).copy()

    def end(self, node, size=1 << 14, depth=32, cq=None):
        """A QP in RESET."""
        return End(self, node, size, depth, cq)

    def pair(self, size=1 << 14, depth=32, **attrs):
        """Connected QPs on `a` and `b`. `attrs` are those of `verbs.connect`."""
        assert self.wire
        a, b = self.end(self.a, size, depth), self.end(self.b, size, depth)
        a.peer, b.peer = b, a
        verbs.connect(a.qp, b.qp, **attrs)
        return a, b

    def raw(self, size=1 << 14, depth=32, cq=None, **attrs):
        """A QP on `a`, and its peer. `attrs` are those of `RawPeer.connect`."""
        end = self.end(self.a, size, depth, cq)
        peer = RawPeer(end, self.a.wire or self.tb.open_wire(self.a), self.quiet_ns)
        peer.connect(**attrs)
        return end, peer

    def settle(self):
        """Runs until every RTL node is at rest, which is when its scoreboard checks that nothing is owed."""
        for _ in range(_SETTLING_ROUNDS):
            for node in self.scoreboards:
                node.driver.read(registers.ID)
            wait = max((board.cycles_until_rest for board in self.scoreboards.values()), default=0)
            if not wait:
                return
            self.tb.run(wait * self._cycle_ns)
        raise AssertionError("the case ends with traffic that never stops")

    def _node(self, name):
        board = None
        if name in self._rtl and self._watched:
            board = Scoreboard(name, bus=self.tb.bus)
        node = self.tb.add_node(name, model=name not in self._rtl, observer=board)
        if board:
            self.scoreboards[node] = board
        if self._tick:
            node.driver.write(registers.TICK, cycles=self._tick)
        return node


@contextmanager
def rigged(engine, params, *, rtl, tick=None, watched=True, **options):
    """A rig that ends by bringing its nodes to rest and checking their counters and stray accesses."""
    with Testbed(engine, params, **options) as testbed:
        rig = Rig(testbed, rtl, tick, watched)
        yield rig
        rig.settle()
        for node in rig.scoreboards:
            node.counters()
        for node in testbed.nodes:
            assert not node.memory.faults, f"{node}: {node.memory.faults[0]}"
