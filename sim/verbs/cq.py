"""Completion queues."""

from collections import deque

from verbena.models.spec import registers, rings
from verbena.models.spec.codes import WcOpcode, WcStatus
from verbena.sim.host.driver import CompletionRing, DeviceError, ring_log
from verbena.sim.verbs.context import Context, Resource
from verbena.sim.verbs.types import WC, VerbsError, checked

_MAX_CQE = 1 << rings.MAX_RING_LOG


class CQ(Resource):
    """A completion queue of at least `cqe` entries. The attribute `cqe` is the true size."""

    def __init__(self, context: Context, cqe: int = 256) -> None:
        self.context = context
        log = ring_log(checked("cqe", cqe, 1, _MAX_CQE))
        self.handle = context._cqs.pick("handle", None)
        self.ring = CompletionRing(context.driver, context.memory, self.handle, log)
        self.cqe = self.ring.size
        self._found: deque[dict[str, int]] = deque()
        self._set(valid=1, size_log=log, ring=self.ring.dma.bus_address())
        context._cqs.add(self.handle, self)

    def __repr__(self) -> str:
        return f"CQ {self.handle} of {self.context}"

    @property
    def pending(self) -> int:
        """How many completions are ready. No time passes."""
        return self._collect()

    def poll(self, num_entries: int | None = None) -> list[WC]:
        """The completions that are ready, at most `num_entries`. If none is, up to a microsecond passes."""
        self._check_open()
        most = self.cqe if num_entries is None else checked("num_entries", num_entries, 0, 1 << 31)
        if not self._collect():
            self.context._clock._step()
        return self._consume(most)

    def wait(self, count: int = 1, *, timeout_ns: float | None = None) -> list[WC]:
        """Runs the testbed until it can return `count` completions, whatever their status."""
        self._check_open()
        count = checked("count", count, 0, 1 << 31)
        done: list[WC] = []

        def gather() -> bool:
            # Entries stay in the CQ, so that a timeout loses none, unless it is too small to hold them all.
            if self._collect() + len(done) >= count or count > self.cqe:
                done.extend(self._consume(count - len(done)))
            return len(done) == count

        def what() -> str:
            return f"{self!r} has had {len(done) + len(self._found)} of {count} completions"

        self.context._clock._wait(gather, what, timeout_ns)
        return done

    def _collect(self) -> int:
        while cqe := self.ring.take():
            self._found.append(cqe)
        return len(self._found)

    def _consume(self, most: int) -> list[WC]:
        done = [self._complete(self._found.popleft()) for _ in range(min(most, self._collect()))]
        self.ring.release(len(done))
        return done

    def _complete(self, cqe: dict[str, int]) -> WC:
        qp = self.context._qps.get(cqe["qpn"])
        if qp is None:
            raise DeviceError(f"{self!r} holds a completion for QP {cqe['qpn']:#x}, which does not exist")
        return WC(
            wr_id=(qp.rq if cqe["receive"] else qp.sq).retire(cqe["index"]),
            status=WcStatus(cqe["status"]),
            opcode=WcOpcode(cqe["opcode"]),
            byte_len=cqe["byte_len"],
            imm_data=cqe["imm"] if cqe["with_imm"] else None,
            qp_num=cqe["qpn"],
        )

    def _purge(self, qp_num: int) -> None:
        before = self._collect()
        self._found = deque(cqe for cqe in self._found if cqe["qpn"] != qp_num)
        self.ring.release(before - len(self._found))

    def _set(self, **fields: int) -> None:
        self.context._run(registers.Command.SET_CQ, registers.CQ, cqn=self.handle, **fields)

    def _destroy(self) -> None:
        for qp in self.context._qps:
            if self in (qp.send_cq, qp.recv_cq):
                raise VerbsError(f"{self!r} is still used by {qp!r}")
        self._set(valid=0, size_log=self.ring.log)
        self.context.memory.unmap(self.ring.dma)
        self.context._cqs.remove(self.handle)
