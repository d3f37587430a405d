"""Seeded RD traffic between a hub and other hosts, on wires that misbehave."""

import random
from collections import Counter
from dataclasses import dataclass

from verbena.models.spec.codes import QpState, QpType, WcStatus, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.ends import PSNS, QKEY
from verbena.testbench.hca.rd.oracle import OK, RECEIVED, Delivery, Message, Record

_DEPTH, _RECEIVES, _STEP_NS, _STUCK_NS = 3, 4, 2000, 5e6
RECEIVE = 1 << 32
"""The `wr_id` of a host's first receive."""


@dataclass(frozen=True)
class Recipe:
    messages: int
    qps: int = 1
    """On each node."""
    chance: float = 0.02
    """Of each of loss, duplication and delay, for each packet on each wire."""
    upsets: float = 0
    """The chance that a message is faulty, and also that the driver moves something after posting it."""
    slot: int = 1100
    """The bytes that each message and each receive has to itself."""
    homes: tuple[int, ...] = (0, 1, 2, 3)
    """The node of each host, the hub's first. Two nodes need no switch."""

    def place(self, number):
        """Where a message's bytes are, aligned for atomics."""
        return number * (self.slot + 8 - self.slot % 8)

    def found(self, mr, number, length):
        return bytes(mr.array[self.place(number) :][:length])


class Host:
    def __init__(self, node, recipe):
        self.node, self.pd, self.rdd, self.cq = node, verbs.PD(node), verbs.RDD(node), verbs.CQ(node)
        self.slot, self.slots = recipe.slot, 2 * (recipe.messages + 100)
        size = self.slots * self.slot
        self.source, self.sink, self.inbox = (verbs.MR(self.pd, size, addr=0) for _ in range(3))
        self.srq = verbs.SRQ(self.pd, self.slots)
        self.qps = [self.new_qp() for _ in range(recipe.qps)]
        self.eecs = {}
        """By the host that each leads to."""
        self.posted, self.used, self.losable = 0, set(), 0
        self.failures = {WcStatus.WR_FLUSH_ERR, WcStatus.REM_ABORT_ERR}
        """How else than by success its receives may complete, once something has been upset."""
        for qp in self.qps:
            bring_up(qp)

    def new_qp(self, **options):
        return verbs.QP(self.pd, self.cq, qp_type=QpType.RD, rdd=self.rdd, srq=self.srq, **options)

    def next_buffer(self):
        return self.inbox.sge(self.posted * self.slot, self.slot)

    def receive(self, sg_list):
        self.srq.post_recv(verbs.RecvWR(sg_list, wr_id=RECEIVE + self.posted))
        self.posted += 1


def bring_up(qp):
    for state in (QpState.INIT, QpState.RTR, QpState.RTS):
        qp.modify(state, qkey=QKEY)


class Bench:
    opcodes = (*RECEIVED * 2, WrOpcode.RDMA_WRITE, WrOpcode.RDMA_READ, WrOpcode.ATOMIC_FETCH_AND_ADD)

    def __init__(self, tb, recipe, models=()):
        """`models` are the numbers of the nodes that are the model whatever the engine."""
        self.tb, self.recipe, self.random = tb, recipe, random.Random(tb.seed)
        self.record, self.upsets, self.rules = Record(), Counter(), []
        self._open, self._sinks, self._stopped = {}, [], set()
        nodes = self._wire_up(models)
        self.hub, *self.spokes = self.hosts = [Host(nodes[home], recipe) for home in recipe.homes]
        self._psns = dict.fromkeys(self.spokes, PSNS - 20)
        for spoke in self.spokes:
            self.hub.eecs[spoke], spoke.eecs[self.hub] = verbs.EEC(self.hub.rdd), verbs.EEC(spoke.rdd)
            self._connect(spoke)

    def _wire_up(self, models):
        tb, count = self.tb, max(self.recipe.homes) + 1
        switch = tb.add_switch() if count > 2 else None
        nodes = [tb.add_node(model=number in models) for number in range(count)]
        if switch:
            for port, node in enumerate(nodes, 1):
                tb.connect(node, switch.port(port), activate=True)
                switch.route(node.lid, port)
        else:
            tb.connect(*nodes)
        often = {"count": None, "chance": self.recipe.chance}
        for wire in dict.fromkeys(node.wire for node in nodes):
            self.rules += [wire.drop(**often), wire.duplicate(**often), wire.delay(15_000, **often)]
        return nodes

    def run(self):
        """Half of the messages are the hub's. At the end, each QP must still work by each of its EECs."""
        for _ in range(self.recipe.messages):
            host = self.hub if self.random.random() < 0.5 else self.random.choice(self.spokes)
            qp, faulty = self.random.choice(host.qps), self.random.random() < self.recipe.upsets
            self._wait(lambda qp=qp: len(self._outstanding(qp)) < _DEPTH and qp not in self._stopped)
            self._post(host, qp, self.random.choice(list(host.eecs)), faulty)
            if self.random.random() < self.recipe.upsets:
                self.tb.run(self.random.uniform(0, 10 * _STEP_NS))
                self._upset()
        self._settle()
        for host in self.hosts:
            for qp in host.qps:
                for peer in host.eecs:
                    self._post(host, qp, peer, False)
        self._wait(lambda: not self._open)
        self.tb.run(20 * _STEP_NS)
        self._poll()
        for message, sink in zip(self.record.messages, self._sinks, strict=True):
            message.found = self.recipe.found(sink, message.number, len(message.data))
        for host in self.hosts:
            self._check_receives(host)
            assert not host.node.memory.faults
        return self.record

    def _settle(self):
        self._wait(lambda: not (self._open or self._stopped))

    def _ends(self, spoke):
        return self.hub.eecs[spoke], spoke.eecs[self.hub]

    def _connect(self, spoke, **attrs):
        """Packets of an earlier connection that are still on their way are behind the new PSNs."""
        path = {"path_mtu": self.random.choice((256, 512)), "sl": self.random.randrange(2)}
        path["is_global"] = self.random.random() < 0.3
        verbs.connect(*self._ends(spoke), psn=self._psns[spoke] % PSNS, **{"timeout": 3} | path | attrs)
        self._psns[spoke] += 1 << 16

    # Work

    def _outstanding(self, qp):
        return [each for each in self._open.values() if each.sender == qp.qp_num]

    def _post(self, host, qp, peer, faulty):
        choose, number, slot = self.random, len(self.record.messages), self.recipe.slot
        opcode, target, at = choose.choice(self.opcodes), choose.choice(peer.qps), self.recipe.place(number)
        data = choose.randbytes(choose.choice((0, 1, 256, slot, choose.randrange(slot))))
        sink, local, remote = peer.sink, host.source, peer.sink
        if opcode is WrOpcode.ATOMIC_FETCH_AND_ADD:
            data = (1).to_bytes(8, "little")
        elif opcode is WrOpcode.RDMA_READ:
            sink, local, remote = host.sink, host.sink, peer.source
        (peer if sink is host.sink else host).source.array[at : at + len(data)] = list(data)
        wr = verbs.SendWR(opcode, [local.sge(at, len(data))], wr_id=number, imm_data=number, compare_add=1)
        wr.eec, wr.remote_qpn, wr.remote_qkey = host.eecs[peer], target.qp_num, QKEY
        wr.remote_addr, wr.rkey = at, remote.rkey
        may = {self._spoil(wr, len(data), local, remote) if faulty else OK}
        if any(each.may != {OK} for each in self._outstanding(qp)):
            may.add(WcStatus.WR_FLUSH_ERR)
        context = (peer.node.name, peer.eecs[host].eec_num)
        message = self._open[number] = Message(number, opcode, qp.qp_num, target.qp_num, context, data, may)
        self.record.messages.append(message)
        self._sinks.append(sink)
        self._send(qp, wr, message)

    def _send(self, qp, wr, message):
        qp.post_send(wr)

    def _spoil(self, wr, length, local, remote):
        """Makes a work request for these two regions faulty, and returns its status."""
        kind = self.random.choice(("qkey", "lkey", "rkey") if length else ("qkey",))
        self.upsets["faulty"] += 1
        if kind == "lkey":
            wr.sg_list = [verbs.SGE(wr.sg_list[0].addr, length, wr.sg_list[0].lkey ^ 1 << 31)]
            return WcStatus.LOC_PROT_ERR
        if kind == "rkey" and wr.opcode not in RECEIVED:
            wr.rkey ^= 1 << 31
            return WcStatus.REM_ACCESS_ERR
        wr.remote_qkey ^= 1
        return WcStatus.REM_INV_RD_REQ_ERR

    def _wait(self, condition):
        start = self.tb.now_ns
        while not condition():
            assert self.tb.now_ns - start < _STUCK_NS, f"these messages are stuck: {list(self._open)}"
            self.tb.run(_STEP_NS)
            self._poll()

    def _poll(self):
        for host in self.hosts:
            self._collect(host)
            self._stock(host)
        for host in self.hosts:
            for qp in host.qps:
                if qp in self._stopped and not self._outstanding(qp):
                    self._resume(qp)

    def _stock(self, host):
        while host.posted - len(host.used) < _RECEIVES + host.losable:
            host.receive([host.next_buffer()])

    def _resume(self, qp):
        self._stopped.remove(qp)
        qp.modify(QpState.RTS)

    def _collect(self, host):
        for wc in host.cq.poll() if host.cq.pending else ():
            if wc.wr_id >= RECEIVE:
                self._received(host, wc)
                continue
            self._complete(self.record.messages[wc.wr_id], wc.status)
            if wc.status is not OK:
                self._stopped |= {qp for qp in host.qps if qp.qp_num == wc.qp_num}

    def _complete(self, message, status):
        message.statuses.append(status)
        self.record.completed.append(message)
        self._open.pop(message.number, None)

    def _received(self, host, wc):
        slot = wc.wr_id - RECEIVE
        assert slot not in host.used, f"{host.node} has completed receive {slot} twice"
        host.used.add(slot)
        if wc.status is not OK:
            assert self.upsets, wc
            assert wc.status in host.failures, wc
            return
        data = bytes(host.inbox.array[slot * host.slot :][: wc.byte_len])
        if wc.opcode is verbs.WcOpcode.RECV_RDMA_WITH_IMM:
            data = self.recipe.found(host.sink, wc.imm_data, wc.byte_len)
        self.record.deliveries.append(
            Delivery(wc.imm_data, wc.src_qp, wc.qp_num, (host.node.name, wc.eec_num), data)
        )

    def _check_receives(self, host):
        """They are taken in order, and only a QP's reset may lose one."""
        lost = set(range(max(host.used, default=0))) - host.used
        assert len(lost) <= host.losable, f"{host.node} has lost the receives {lost}"

    # The driver's moves

    def _excuse(self, concerned, *statuses):
        """The messages concerned may fail so, and those behind them may be flushed."""
        failing = set()
        for message in self._open.values():
            if message.sender in failing:
                message.may.add(WcStatus.WR_FLUSH_ERR)
            if concerned(message):
                message.may |= {*statuses}
                failing.add(message.sender)

    def _excuse_requests_to(self, qp):
        """A READ or an atomic that is retried for a QP that has stopped is stale, and gets no answer."""
        self._excuse(lambda each: each.receiver == qp.qp_num, WcStatus.REM_INV_RD_REQ_ERR)
        self._excuse(lambda each: each.receiver == qp.qp_num and each.fetches, WcStatus.RETRY_EXC_ERR)

    def _excuse_work_by(self, spoke, *statuses):
        contexts = [(eec.context.node.name, eec.eec_num) for eec in self._ends(spoke)]
        self._excuse(lambda each: each.context in contexts, WcStatus.INV_EEC_STATE_ERR, *statuses)

    def _upset(self):
        self.random.choice((self._pause, self._restart, self._reconnect))()

    def _pause(self):
        host = self.random.choice(self.hosts)
        sound = [qp for qp in host.qps if all(each.may == {OK} for each in self._outstanding(qp))]
        part = self.random.choice([*(qp for qp in sound if qp not in self._stopped), *host.eecs.values()])
        self.upsets["pause"] += 1
        part.modify(QpState.SQD)
        self.tb.run(self.random.uniform(0, 20 * _STEP_NS))
        part.modify(QpState.RTS)

    def _restart(self):
        host = self.random.choice(self.hosts)
        qp = self.random.choice(host.qps)
        self.upsets["restart"] += 1
        self._reset(host, qp)
        bring_up(qp)

    def _reset(self, host, qp):
        self._excuse_requests_to(qp)
        self._excuse(lambda each: each.sender == qp.qp_num, None)
        self._collect(host)
        qp.modify(QpState.RESET)
        for message in self._outstanding(qp):
            self._complete(message, None)
        self._stopped.discard(qp)
        host.losable += len(host.eecs)

    def _reconnect(self):
        spoke = self.random.choice(self.spokes)
        self.upsets["reconnect"] += 1
        self._disconnect(spoke)
        self._connect(spoke)

    def _disconnect(self, spoke):
        self._excuse_work_by(spoke)
        for eec in self.random.sample(self._ends(spoke), 2):
            eec.modify(QpState.RESET)
