"""Makes up one QP's work requests."""

from itertools import accumulate

from verbena.models.spec.codes import WR_OPCODES, QpType, WrOpcode
from verbena.models.spec.rings import MAX_INLINE_BYTES, MAX_SGE
from verbena.sim import verbs
from verbena.sim.verbs import SendFlags
from verbena.testbench.traffic.memory import WORD
from verbena.testbench.traffic.oracle import ATOMICS, RECEIVED, SENDS, WORDS, WRITES, Message, number

QKEY = 0x1234ABCD
_WITH_IMM = (WrOpcode.SEND_WITH_IMM, WrOpcode.RDMA_WRITE_WITH_IMM)
_SIGNALED, _SOLICITED, _FENCE, _INLINE = (
    int(SendFlags[name]) for name in ("SIGNALED", "SOLICITED", "FENCE", "INLINE")
)


class Lease:
    """A region that one QP borrows from a host, uses for a while, and invalidates."""

    def __init__(self, host, choose):
        self._host, self._random, self.window = host, choose, None

    def sometimes(self):
        return self._hold() if self._random.random() < 0.2 else None

    def give_up(self):
        window, self.window = self._hold(), None
        return window

    def _hold(self):
        if not self.window and self._host.windows:
            self.window = self._host.windows.pop()
        return self.window


class Composer:
    def __init__(self, end):
        self._end, self._bench, self._random = end, end.bench, end.bench.random
        self._here, self._there = end.host, end.peer.host
        self._reliable = end.service is QpType.RC
        built = set(WR_OPCODES[end.service]) - set(() if self._here.node.params.atomics else ATOMICS)
        weights = {key: weight for key, weight in self._bench.recipe.operations.items() if key in built}
        self._opcodes, self._odds = (
            list(weights or [WrOpcode.SEND]),
            list(accumulate(weights.values())) or [1],
        )
        self._near, self._far = Lease(self._here, self._random), Lease(self._there, self._random)
        self._word = self._there.arena.word()
        self._value = number(self._word)
        self.serial = 0

    def batch(self, count):
        """Yields each message with its work request and the ends that it is for. The last is signalled."""
        previous = None
        for left in reversed(range(count)):
            (opcode,) = self._random.choices(self._opcodes, cum_weights=self._odds)
            message = Message(self._end, self.serial, opcode, not left or self._random.random() < 0.4)
            request = verbs.SendWR(opcode, send_flags=_SIGNALED * message.signaled, wr_id=self.serial)
            self.serial += 1
            yield message, request, self._fill(message, request, previous)
            previous = message

    def finish(self, unfinished):
        """The QPs are gone, and any first few of the `unfinished` messages may have been carried out."""
        values = [int.from_bytes(each.payload, "little") for each in unfinished if each.opcode in ATOMICS]
        assert number(self._word) in [*values, self._value], f"the atomics of {self._end} do not add up"
        self._word.release()
        for host, lease in ((self._here, self._near), (self._there, self._far)):
            if lease.window:
                host.windows.append(lease.window)

    def _fill(self, message, request, previous):
        receivers = [self._end.peer]
        if message.opcode in (WrOpcode.LOCAL_INV, WrOpcode.SEND_WITH_INV):
            self._invalidate(message, request)
        if message.opcode is WrOpcode.LOCAL_INV:
            return []
        if self._end.service is QpType.UD:
            receivers = self._address(request)
        if message.opcode in ATOMICS:
            self._atomic(message, request)
        elif message.opcode is WrOpcode.RDMA_READ:
            self._read(message, request, previous)
        else:
            self._transmit(message, request, previous, min(end.mtu for end in receivers))
        if self._reliable and self._random.random() < 0.05:
            request.send_flags |= _FENCE
        return receivers

    def _invalidate(self, message, request):
        message.window = (self._far if message.opcode in SENDS else self._near).give_up()
        if message.window:
            request.invalidate_rkey = message.window.rkey
        else:
            message.opcode = request.opcode = WrOpcode.SEND

    def _address(self, request):
        """A datagram goes to any UD QP, or to a group."""
        end, choose = self._end, self._random
        members = [other for other in self._bench.datagram_ends if other.group == end.address.group]
        request.remote_qkey = choose.choice([QKEY, 1 << 31 | choose.getrandbits(31)])
        if end.address.group and members and choose.random() < 0.2:
            request.ah, request.remote_qpn = end.handle(None), verbs.MULTICAST_QPN
            return members
        other = choose.choice([end.peer, *self._bench.datagram_ends])
        request.ah, request.remote_qpn = end.handle(other.host), other.qp.qp_num
        return [other]

    def _atomic(self, message, request):
        choose, word = self._random, self._word
        message.local = self._here.arena.buffer(WORD, region=self._near.sometimes())
        message.payload, request.sg_list = self._value.to_bytes(WORD, "little"), message.local.sges
        request.compare_add = choose.randrange(1, WORDS)
        if message.opcode is WrOpcode.ATOMIC_CMP_AND_SWP:
            request.swap = choose.randrange(WORDS)
            request.compare_add = self._value ^ choose.choice([0, 0, 1 << choose.randrange(8 * WORD)])
            if request.compare_add == self._value:
                self._value = request.swap
        elif self._end.mortal or choose.random() < 0.3:
            # Nobody could tell whether an addition from a destroyed QP belongs in a shared total.
            self._value = (self._value + request.compare_add) % WORDS
        else:
            total = choose.choice(self._there.totals)
            word, message.addend = total.word, (total, request.compare_add)
        _aim(request, word)

    def _read(self, message, request, previous):
        if previous and previous.target and not self._far.window and self._random.random() < 0.5:
            # It must see the WRITE just before it.
            message.payload, message.source = previous.payload, previous.target.share()
        else:
            message.payload = self._bench.noise(self._bench.recipe.size(self._random, self._end.mtu))
            message.source = self._there.arena.buffer(len(message.payload))
            message.source.write(message.payload)
        message.local = self._local(len(message.payload))
        request.sg_list = message.local.sges
        _aim(request, message.source)

    def _transmit(self, message, request, previous, mtu):
        choose = self._random
        if previous and previous.source and choose.random() < 0.3:
            # It passes on what the READ just before it fetches, which only the fence makes right.
            message.payload, message.local = previous.payload, previous.local.share()
            request.sg_list = message.local.sges
            request.send_flags |= _FENCE
        else:
            size = self._bench.recipe.size(choose, self._end.mtu)
            if self._end.service is QpType.UD:
                size = min(size, mtu, self._end.mtu)
            message.payload = self._bench.noise(size)
            self._gather(message, request)
        if message.opcode in _WITH_IMM:
            message.imm = request.imm_data = choose.getrandbits(32)
        if message.opcode in WRITES:
            # Only WRITEs use a leased region: a duplicate READ that came after the invalidation would fail.
            region = self._far.sometimes() if self._reliable else None
            message.target = self._there.arena.buffer(len(message.payload), region=region)
            _aim(request, message.target)
        # Messages that look alike agree in this, so it does not matter which of them a datagram is taken for.
        if message.opcode in RECEIVED and (len(message.payload) + request.imm_data) % 5 == 0:
            message.solicited = True
            request.send_flags |= _SOLICITED

    def _gather(self, message, request):
        if self._end.wide and len(message.payload) <= MAX_INLINE_BYTES and self._random.random() < 0.6:
            request.sg_list = [message.payload]
            request.send_flags |= _INLINE
        else:
            message.local = self._local(len(message.payload))
            message.local.write(message.payload)
            request.sg_list = message.local.sges

    def _local(self, length):
        parts = self._random.randint(1, MAX_SGE) if self._end.wide else 1
        region = None if self._end.service is QpType.UD else self._near.sometimes()
        return self._here.arena.buffer(length, parts, region)


def _aim(request, buffer):
    (sge,) = buffer.sges
    request.remote_addr, request.rkey = sge.addr, sge.lkey
