"""The bench's traffic, with troubles that last while work goes on, and so overlap."""

from verbena.models.spec.codes import QpState, WcStatus, WrOpcode
from verbena.sim import verbs
from verbena.testbench.hca.cases.support import FLUSHED, WIDE, hold, release
from verbena.testbench.hca.rd.bench import RECEIVE, Bench, bring_up
from verbena.testbench.hca.rd.oracle import OK

_LONGEST_NS = 40_000
"""That a trouble lasts: about one of a sturdy connection's eight timeouts."""
_BAD_RECEIVE = (WcStatus.LOC_LEN_ERR, WcStatus.LOC_PROT_ERR)


class Storm(Bench):
    """Some connections are frail: they have few retries, so their messages and RESYNCs often fail.

    Receives come late, and some are bad. A buffer must not change once its work has completed. Nothing
    may be stored from a bad key on, nor by work that is flushed behind a failure.
    """

    opcodes = (*Bench.opcodes, WrOpcode.RDMA_READ, WrOpcode.RDMA_READ)

    def __init__(self, tb, recipe, models=()):
        self._chores, self._frail, self._down, self._calm = [], set(), set(), False
        """Work by a frail connection, or for a QP that is down, may fail for as long as that lasts."""
        self._bad_receives, self._interrupted, self._finished = set(), set(), []
        self._reach = {}
        """By a message's number, how many of its bytes come before a bad key."""
        super().__init__(tb, recipe, models)
        for host in self.hosts:
            host.qps[0].close()
            host.qps[0] = host.new_qp(**WIDE)
            bring_up(host.qps[0])
            host.failures |= {*_BAD_RECEIVE, WcStatus.GENERAL_ERR}

    def run(self):
        record = super().run()
        for mr, at, then in self._finished:
            assert bytes(mr.array[at : at + len(then)]) == then, f"{mr} has changed at {at} since it was done"
        delivered = {each.number for each in record.deliveries}
        strays = {host.sink: host.sink.array.copy() for host in self.hosts}
        for message, sink in zip(record.messages, self._sinks, strict=True):
            if message.statuses == [FLUSHED] and message not in self._interrupted:
                assert message.number not in delivered, f"message {message.number} was sent, and then flushed"
            elif message.opcode is not WrOpcode.SEND_WITH_IMM:
                reach = self._reach.get(message.number, len(message.data))
                strays[sink][self.recipe.place(message.number) :][:reach] = 0
        for sink, left in strays.items():
            assert not left.any(), f"{sink} has stray bytes at {left.nonzero()[0]}"
        return record

    def _settle(self):
        self._calm = True
        self._wait(lambda: not (self._open or self._stopped or self._chores))
        for spoke in [each for each in self.spokes if each in self._frail]:
            self._disconnect(spoke)
            self._connect(spoke)

    def _later(self, chore):
        """It is done again for as long as it returns True."""
        self._chores.append((self.tb.now_ns + self.random.uniform(0, _LONGEST_NS), chore))

    def _poll(self):
        super()._poll()
        for due in [each for each in self._chores if each[0] <= self.tb.now_ns]:
            self._chores.remove(due)
            if due[1]():
                self._later(due[1])

    def _connect(self, spoke):
        self._frail.discard(spoke)
        attrs = {}
        if not self._calm and self.random.random() < 0.3:
            self._frail.add(spoke)
            attrs = {name: self.random.randrange(3) for name in ("retry_cnt", "rnr_retry")}
            attrs["timeout"] = self.random.randint(1, 2)
        super()._connect(spoke, **attrs)
        self._excuse_the_endangered()

    # Work

    def _split(self, sge):
        cuts = sorted(self.random.sample(range(1, sge.length), min(3, max(sge.length - 1, 0))))
        edges = zip([0, *cuts], [*cuts, sge.length], strict=True)
        return [verbs.SGE(sge.addr + start, end - start, sge.lkey) for start, end in edges]

    def _send(self, qp, wr, message):
        if qp.max_send_sge > 1 and wr.opcode is not WrOpcode.ATOMIC_FETCH_AND_ADD:
            if message.may == {OK} and not message.fetches and len(message.data) <= qp.max_inline_data:
                wr.send_flags |= verbs.SendFlags.INLINE
            else:
                wr.sg_list = self._split(*wr.sg_list)
            if WcStatus.LOC_PROT_ERR in message.may:
                self._mend_all_keys_but_one(wr)
        if self.random.random() < 0.2:
            wr.send_flags |= verbs.SendFlags.FENCE
        self._excuse_the_endangered()
        qp.post_send(wr)

    def _mend_all_keys_but_one(self, wr):
        bad = self.random.choice(wr.sg_list)
        self._reach[wr.wr_id] = bad.addr - wr.remote_addr
        wr.sg_list = [
            sge if sge is bad else verbs.SGE(sge.addr, sge.length, sge.lkey ^ 1 << 31) for sge in wr.sg_list
        ]

    def _spoil(self, wr, length, local, remote):
        if length < 256 or self.random.random() < 0.5:
            self._reach[wr.wr_id] = 0
            return super()._spoil(wr, length, local, remote)
        self.upsets["bus"] += 1
        mr = local if wr.opcode is WrOpcode.SEND_WITH_IMM else self.random.choice((local, remote))
        mr.dma.fail(wr.remote_addr + self.random.randrange(64, length - 64), 1)
        return WcStatus.GENERAL_ERR if mr is local else WcStatus.REM_OP_ERR

    def _stock(self, host):
        """One that has been lost looks as if it were still there."""
        left = host.posted - 1 - max(host.used, default=-1)
        if self.random.random() < (0.02 if left > 1 else 0.4) and host.posted < host.slots:
            sge = host.next_buffer()
            if not self._calm and self.random.random() < self.recipe.upsets / 2:
                self.upsets["receive"] += 1
                self._bad_receives.add((host, host.posted))
                self._excuse_the_endangered()
                short, unknown = (sge.length // 3, sge.lkey), (sge.length, sge.lkey ^ 1 << 31)
                sge = verbs.SGE(sge.addr, *self.random.choice((short, unknown)))
            host.receive(self._split(sge) if self.random.random() < 0.3 else [sge])

    def _received(self, host, wc):
        slot = wc.wr_id - RECEIVE
        assert wc.status not in _BAD_RECEIVE or (host, slot) in self._bad_receives, wc
        self._bad_receives.discard((host, slot))
        self._finish(host.inbox, slot * host.slot, host.slot)
        super()._received(host, wc)

    def _complete(self, message, status):
        is_read = message.opcode is WrOpcode.RDMA_READ
        if status is OK or (is_read and WcStatus.GENERAL_ERR not in message.may):
            self._finish(self._sinks[message.number], self.recipe.place(message.number), len(message.data))
        if status is WcStatus.INV_EEC_STATE_ERR:
            self._later(self._mend)
        super()._complete(message, status)

    def _finish(self, mr, at, length):
        self._finished.append((mr, at, bytes(mr.array[at : at + length])))

    def _excuse_the_endangered(self):
        for spoke in self._frail:
            self._excuse_work_by(spoke, WcStatus.RETRY_EXC_ERR, WcStatus.RNR_RETRY_EXC_ERR)
        for qp in self._down:
            self._excuse_requests_to(qp)
        qps = {qp.qp_num for host, _ in self._bad_receives for qp in host.qps}
        refusals = WcStatus.REM_INV_REQ_ERR, WcStatus.REM_OP_ERR
        self._excuse(lambda each: each.receiver in qps and each.opcode is WrOpcode.SEND_WITH_IMM, *refusals)

    # The driver's moves

    def _upset(self):
        moves = (self._drain, self._fail_qp, self._fail_eec, self._remake, self._hold, self._freeze)
        move = self.random.choice((*moves, self._drain, self._hold))
        self.upsets[move.__name__.lstrip("_")] += 1
        move(self.random.choice(self.hosts))

    def _resume(self, qp):
        if qp not in self._down:
            super()._resume(qp)

    def _reset(self, host, qp):
        self._down.discard(qp)
        super()._reset(host, qp)

    def _drain(self, host):
        part = self.random.choice([*host.qps, *host.eecs.values()])

        def move(state):
            try:
                part.modify(state)
            except verbs.VerbsError:
                assert part.query().qp_state in (QpState.SQE, QpState.ERR)

        def go_on():
            if part in (*host.qps, *host.eecs.values()) and (now := part.query()).qp_state is QpState.SQD:
                return now.sq_draining or move(QpState.RTS)
            return False

        move(QpState.SQD)
        self._later(go_on)

    def _fail_qp(self, host):
        qp = self.random.choice(host.qps)

        def restart():
            if qp in self._down and not self._outstanding(qp):
                self._reset(host, qp)
                bring_up(qp)
            return qp in self._down

        self._down.add(qp)
        self._stopped.add(qp)
        self._interrupted.update(self._outstanding(qp))
        self._excuse(lambda each: each.sender == qp.qp_num, FLUSHED)
        self._excuse_the_endangered()
        qp.modify(QpState.ERR)
        self._later(restart)

    def _fail_eec(self, host):
        peer = self.random.choice(list(host.eecs))
        self._frail.add(peer if host is self.hub else host)
        self._excuse_the_endangered()
        host.eecs[peer].modify(QpState.ERR)
        self._later(self._mend)

    def _mend(self):
        for spoke in [each for each in self.spokes if each in self._frail]:
            if any(eec.query().qp_state is QpState.ERR for eec in self._ends(spoke)):
                self._disconnect(spoke)
                self._connect(spoke)

    def _remake(self, host):
        """A QP and an EEC are destroyed, and new ones get their numbers, or each the other's entry."""
        place, peer = self.random.randrange(len(host.qps)), self.random.choice(list(host.eecs))
        spoke, entries = peer if host is self.hub else host, host.node.params.qps
        qp, eecs = host.qps[place], (host.eecs[peer], peer.eecs[host])
        self._reset(host, qp)
        self._disconnect(spoke)
        numbers = [qp.qp_num, *(eec.eec_num for eec in eecs)]
        for each in (qp, *eecs):
            each.close()
        if self.random.random() < 0.5:
            fresh = self.random.randrange(1, (1 << 24) // entries) * entries
            numbers = [fresh + numbers[each] % entries for each in (1, 0, 2)]
        host.qps[place] = host.new_qp(qp_num=numbers[0], **WIDE if self.random.random() < 0.7 else {})
        host.eecs[peer] = verbs.EEC(host.rdd, eec_num=numbers[1])
        peer.eecs[host] = verbs.EEC(peer.rdd, eec_num=numbers[2])
        bring_up(host.qps[place])
        self._connect(spoke)

    def _hold(self, host):
        hold(host.node, self.random.randrange(2))
        self._later(lambda: release(host.node))

    def _freeze(self, host):
        """Commands wait for writes, so the driver does nothing meanwhile."""
        host.node.memory.freeze()
        self.tb.run(self.random.uniform(0, _LONGEST_NS))
        host.node.memory.thaw()
