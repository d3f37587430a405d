"""The send queue: its work requests, and the PSNs that each one takes."""

from dataclasses import dataclass

from verbena.models.golden.context import Context
from verbena.models.golden.host import BusError, Ring, unwrap_index
from verbena.models.golden.psn import packets
from verbena.models.golden.regions import LOCAL_READ, NO_BUFFER, Buffer
from verbena.models.spec.codes import Access, Cause, WcOpcode, WcStatus, WrOpcode
from verbena.models.spec.opcodes import MAX_MESSAGE_BYTES
from verbena.models.spec.rings import SEND_WQE

_COMPLETES_AS = {
    WrOpcode.RDMA_WRITE: WcOpcode.RDMA_WRITE,
    WrOpcode.RDMA_WRITE_WITH_IMM: WcOpcode.RDMA_WRITE,
    WrOpcode.SEND: WcOpcode.SEND,
    WrOpcode.SEND_WITH_IMM: WcOpcode.SEND,
    WrOpcode.RDMA_READ: WcOpcode.RDMA_READ,
}


@dataclass(eq=False)
class Work:
    """A send WQE, which owns the PSNs from `first` up to `end`."""

    index: int
    first: int
    end: int
    opcode: WrOpcode = WrOpcode.SEND
    local: Buffer = NO_BUFFER
    remote: Buffer = NO_BUFFER
    imm: int = 0
    signaled: bool = False
    solicited: bool = False
    error: WcStatus | None = None
    """Once this is set, the request sends no more, and it is how the request will complete."""

    @property
    def is_read(self) -> bool:
        return self.opcode is WrOpcode.RDMA_READ

    @property
    def right(self) -> Access:
        """What the request needs of its local buffer."""
        return Access.LOCAL_WRITE if self.is_read else LOCAL_READ


class SendQueue:
    """Work requests are counted without bound. Each is read from the ring when it is first needed."""

    def __init__(self, qp: Context) -> None:
        self.qp = qp
        self.posted = self.retired = 0
        self._works: dict[int, Work] = {}
        self._oldest = self._fetched = self._next_psn = 0

    def start(self, psn: int) -> None:
        self._next_psn = psn

    def doorbell(self, index: int) -> None:
        self.posted = unwrap_index(index, self.posted)

    def __getitem__(self, index: int) -> Work:
        while self._fetched <= index:
            work = self._works[self._fetched] = self._fetch(self._fetched, self._next_psn)
            self._fetched, self._next_psn = self._fetched + 1, work.end
        return self._works[index]

    def holder(self, psn: int, near: int) -> int:
        """The index of the request that owns `psn`, or `posted` if none does. The search starts at `near`."""
        index = max(near, self._oldest)
        while index > self._oldest and self[index - 1].end > psn:
            index -= 1
        while index < self.posted and self[index].end <= psn:
            index += 1
        return index

    def retire(self) -> None:
        """Completes the oldest request, with its error if it has one."""
        work = self[self.retired]
        self.retired += 1
        if work.error:
            self.qp.doom(Cause.SEND_ERROR)
            self.qp.complete(work.index, work.error, receive=False)
        elif work.signaled:
            results = {"opcode": _COMPLETES_AS[work.opcode], "byte_len": work.local.length}
            self.qp.complete(work.index, WcStatus.SUCCESS, receive=False, **results)

    def flush(self) -> None:
        self.qp.complete(self.retired, WcStatus.WR_FLUSH_ERR, receive=False)
        self.retired += 1

    def forget(self, psn: int) -> None:
        """Lets go of retired requests, now that nothing before `psn` can be sent again."""
        while self._oldest < min(self.retired, self._fetched) and self._works[self._oldest].end <= psn:
            del self._works[self._oldest]
            self._oldest += 1

    def _fetch(self, index: int, psn: int) -> Work:
        attributes = self.qp.attributes

        def faulty(error: WcStatus) -> Work:
            return Work(index, psn, psn + 1, error=error)

        address = Ring(attributes.sq_ring, attributes.sq_log).address(index)
        try:
            wqe = SEND_WQE.unpack(self.qp.shared.dma.read(address, SEND_WQE.size))
        except BusError:
            return faulty(WcStatus.GENERAL_ERR)
        if wqe["opcode"] not in _COMPLETES_AS or wqe["extensions"]:
            return faulty(WcStatus.LOC_QP_OP_ERR)
        if wqe["opcode"] == WrOpcode.RDMA_READ and not attributes.max_rd_atomic:
            return faulty(WcStatus.LOC_QP_OP_ERR)
        if wqe["length"] > MAX_MESSAGE_BYTES:
            return faulty(WcStatus.LOC_LEN_ERR)
        return Work(
            index,
            first=psn,
            end=psn + packets(wqe["length"], attributes.mtu_bytes),
            opcode=WrOpcode(wqe["opcode"]),
            local=Buffer(wqe["lkey"], wqe["address"], wqe["length"]),
            remote=Buffer(wqe["rkey"], wqe["remote_address"], wqe["length"]),
            imm=wqe["imm"],
            signaled=bool(wqe["signaled"]),
            solicited=bool(wqe["solicited"]),
        )
