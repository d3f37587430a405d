"""QPs, in pairs: how they are made, used and destroyed."""

from verbena.models.spec.codes import QpState, QpType, WcStatus, WrOpcode
from verbena.models.spec.headers import Framing
from verbena.models.spec.rings import MAX_INLINE_BYTES, MAX_SGE
from verbena.sim import verbs
from verbena.sim.verbs import EventType
from verbena.testbench.traffic.composer import QKEY, Composer
from verbena.testbench.traffic.oracle import RECEIVED, SENDS, Outbox, ReliableInbox, UnreliableInbox
from verbena.testbench.traffic.receives import FIRST_RECEIVE_ID, Receives

DEPTH = 16
_NUMBERS = 1 << 24
"""Of PSNs, and of QPs."""


class End:
    """One QP."""

    def __init__(self, pair, host, qp_num):
        self.bench, self.host, choose = host.bench, host, host.bench.random
        self.service, self.mtu, self.mortal = pair.service, pair.mtu, pair.mortal
        self.sl, self.address = pair.sl, host.addresses[pair.network]
        self.wide = choose.random() < 0.6
        srq = choose.choice(host.srqs) if choose.random() < self.bench.recipe.shared else None
        self.qp = verbs.QP(
            host.pd,
            choose.choice(host.cqs),
            choose.choice(host.cqs),
            qp_type=self.service,
            srq=srq and srq.queue,
            max_send_wr=DEPTH,
            max_recv_wr=DEPTH,
            max_send_sge=MAX_SGE if self.wide else 1,
            max_inline_data=MAX_INLINE_BYTES * self.wide,
            qp_num=qp_num,
        )
        host.ends[self.qp.qp_num] = self
        self.receives, self.outbox = srq or Receives(host, self.qp, DEPTH), Outbox()
        self.inbox = ReliableInbox()
        if self.service is not QpType.RC:
            self.inbox = UnreliableInbox(not self.bench.recipe.faults, self.service is QpType.UD)
        self.peer = self.composer = self.group = None
        self.failing = self.drained = self._last_wqe = False
        self._barrier, self._flushed = None, []

    def __str__(self):
        return f"{self.service.name} {self.qp}"

    def start(self):
        self.composer = Composer(self)
        self.receives.serve(self.service, 1)

    def handle(self, host):
        """The address handle for a host, or with None for this QP's multicast group."""
        return self.bench.handle(self.host, host, self.address, self.sl)

    # Traffic

    def post(self, count):
        requests = []
        for message, request, receivers in self.composer.batch(count):
            self.outbox.messages.append(message)
            self.bench.tally.posted(message)
            requests.append(request)
            for end in receivers:
                end.await_(message)
        self.qp.post_send(requests)

    def await_(self, message):
        self.inbox.expect(message)
        if message.opcode not in RECEIVED:
            return
        if self.receives.shared or self.service is not QpType.RC:
            self.receives.want()
        else:
            needed = len(message.payload) if message.opcode in SENDS else 0
            self.receives.want(needed + self.bench.random.choice([0, 0, 1, 40]))

    def completed(self, wc):
        """Takes a completion, and tells whether it is a solicited one."""
        flush = self.failing and wc.status is WcStatus.WR_FLUSH_ERR
        assert flush or wc.status is WcStatus.SUCCESS, f"{self} has {wc}, and {self.qp.query().cause!r}"
        if wc.wr_id < FIRST_RECEIVE_ID:
            self._sent(wc, flush)
            return False
        buffer = self.receives.take(wc)
        message = None if flush else self.inbox.arrived(wc, buffer)
        buffer.release()
        self.receives.replenish()
        if message and message.window:
            self.host.renew(message.window)
        return message and message.solicited

    def happened(self, event):
        kind = event.event_type
        self.drained |= kind is EventType.SQ_DRAINED
        self._last_wqe |= kind is EventType.QP_LAST_WQE_REACHED
        assert kind in (EventType.SQ_DRAINED, EventType.COMM_EST) or (self.failing and self._last_wqe), event

    def _sent(self, wc, flush):
        for message in self.outbox.retire(wc):
            assert self._barrier is None or message.serial < self._barrier, f"{message} is sent in SQD"
            if message.opcode is WrOpcode.LOCAL_INV:
                self.host.renew(message.window)
            else:
                self.peer.inbox.acknowledged(message)
            self._release(message)
        if flush:
            self._flushed.append(self.outbox.messages.popleft())

    def _release(self, message):
        self.bench.tally.outstanding -= 1
        for buffer in (message.local, message.source):
            if buffer:
                buffer.release()

    # States

    @property
    def paused(self):
        return self._barrier is not None

    def pause(self):
        self.drained, self._barrier = False, self.composer.serial
        self.qp.modify(QpState.SQD)

    def resume(self):
        self._barrier = None
        self.qp.modify(QpState.RTS)

    def fail(self):
        self.failing = True
        self.qp.modify(QpState.ERR)

    @property
    def flushed(self):
        return not self.outbox.messages and (
            self._last_wqe if self.receives.shared else not self.receives.posted
        )

    def close(self):
        if self.group:
            self.qp.detach_mcast(self.group)
        self.receives.serve(self.service, -1)
        if not self.receives.shared:
            self.receives.stop()
        self.qp.close()
        del self.host.ends[self.qp.qp_num]
        if not self.failing:
            self.host.excuse(self.qp.recv_cq)

    def settle(self):
        """Once both QPs are gone, accounts for the work that they left."""
        unfinished = [*self._flushed, *self.outbox.messages]
        self.inbox.finish(self.failing)
        self.composer.finish(unfinished)
        for message in unfinished:
            self._release(message)
        if not self.receives.shared:
            self.receives.abandon()
        invalidations = [each for each in unfinished if each.opcode is WrOpcode.LOCAL_INV]
        for message in (*invalidations, *self.inbox.awaited):
            if message.window:
                self.host.renew(message.window)


class Pair:
    """Two QPs of a random kind. A `mortal` pair may be destroyed under traffic; `old` has just been."""

    def __init__(self, bench, mortal, old=None):
        choose, recipe, params = bench.random, bench.recipe, bench.params
        self.mortal, self.mtu = mortal, choose.choice(recipe.mtus)
        (self.service,) = choose.choices(list(bench.services), list(bench.services.values()))
        self.network = choose.randrange(len(bench.hosts[0].addresses))
        self.sl = choose.choice(bench.sls) if params.infiniband else 0
        self._psn = choose.choice([_NUMBERS - choose.randrange(1, 40), choose.randrange(_NUMBERS)])
        if old:
            self._psn = (old._psn + choose.randrange(1 << 20, _NUMBERS - (1 << 20))) % _NUMBERS
            self.ends = [End(self, end.host, self._successor(end, params.qps)) for end in old.ends]
        else:
            hosts = [choose.choice(bench.hosts)] * 2 if choose.random() < recipe.loopback else bench.hosts
            self.ends = [End(self, host, None) for host in hosts]
        a, b = self.ends
        a.peer, b.peer = b, a
        self._connect(
            choose, recipe, {"sl": self.sl} if params.infiniband else {"lane": choose.randrange(params.lanes)}
        )
        for end in self.ends:
            end.start()

    def _successor(self, end, qps):
        """The same table entry. Only RC can also have the same number, as it rejects old packets by PSN."""
        number = end.qp.qp_num
        if self.service is QpType.RC and end.service is QpType.RC:
            return number
        return number + qps if number + 2 * qps < _NUMBERS else number % qps + qps

    def _connect(self, choose, recipe, priority):
        attrs = {"path_mtu": self.mtu} | priority
        if self.service is QpType.UD:
            for end in self.ends:
                end.qp.modify(QpState.INIT, qkey=QKEY, sq_psn=self._psn, **attrs)
                end.qp.modify(QpState.RTR)
                end.qp.modify(QpState.RTS)
            return
        if self.service is QpType.RC:
            reads = choose.choice([1, 2, 16])
            attrs |= {"max_rd_atomic": reads, "max_dest_rd_atomic": reads, "timeout": recipe.timeout}
        if (address := self.ends[0].address).index is not None:
            attrs |= {"sgid_index": address.index, "is_global": address.framing is Framing.IB_GLOBAL}
        verbs.connect(*(end.qp for end in self.ends), psn=self._psn, **attrs)
