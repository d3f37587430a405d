"""The requester cuts work requests into packets."""

from typing import Any

from verbena.models.golden.context import Context
from verbena.models.golden.host import BusError
from verbena.models.golden.psn import WINDOW
from verbena.models.golden.regions import ProtectionError
from verbena.models.golden.send_queue import SendQueue, Work
from verbena.models.spec.codes import WcStatus, WrOpcode
from verbena.models.spec.headers import IMMDT, RETH
from verbena.models.spec.opcodes import OPCODES
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Packet

ACK_REQUEST_INTERVAL = 16

# Middle, First, Last and Only
_OPERATIONS = {
    WrOpcode.SEND: (Op.SEND_MIDDLE, Op.SEND_FIRST, Op.SEND_LAST, Op.SEND_ONLY),
    WrOpcode.SEND_WITH_IMM: (Op.SEND_MIDDLE, Op.SEND_FIRST, Op.SEND_LAST_IMM, Op.SEND_ONLY_IMM),
    WrOpcode.RDMA_WRITE: (Op.WRITE_MIDDLE, Op.WRITE_FIRST, Op.WRITE_LAST, Op.WRITE_ONLY),
    WrOpcode.RDMA_WRITE_WITH_IMM: (Op.WRITE_MIDDLE, Op.WRITE_FIRST, Op.WRITE_LAST_IMM, Op.WRITE_ONLY_IMM),
    WrOpcode.RDMA_READ: (Op.READ_REQUEST,) * 4,
}


def local_status(error: ProtectionError | BusError) -> WcStatus:
    """How a work request completes when its own buffer cannot be used."""
    return WcStatus.LOC_PROT_ERR if isinstance(error, ProtectionError) else WcStatus.GENERAL_ERR


class Requester:
    def __init__(self, qp: Context, queue: SendQueue) -> None:
        self.qp, self.queue = qp, queue
        self.psn = 0
        """Of the next packet."""
        self.index = 0
        """The work request that owns it."""
        self.issued = 0
        """One beyond the highest PSN ever issued."""
        self.asked = 0
        """Since the last `seek`, answers have been asked for up to this PSN."""

    def start(self, psn: int) -> None:
        self.psn = self.issued = self.asked = psn

    def seek(self, psn: int) -> None:
        """Goes back for a retry, or forward over what needs no resending."""
        self.psn, self.index, self.asked = psn, self.queue.holder(psn, self.index), 0

    def obstacle(self, unacknowledged: int) -> str | None:
        """Why the next packet has to wait, if it does."""
        queue = self.queue
        if self.index >= queue.posted:
            return "no work request is posted"
        work, unfinished = queue[self.index], queue.holder(unacknowledged, queue.retired)
        if unfinished > self.index:
            return None
        if self._after(work) - queue[unfinished].first > WINDOW:
            return "its PSNs would be more than 2**23 ahead"
        if work.is_read:
            outstanding = sum(queue[index].is_read for index in range(unfinished, self.index))
            if outstanding >= self.qp.attributes.max_rd_atomic:
                return "max_rd_atomic READs are outstanding"
        return None

    def issue(self) -> Packet | None:
        """The next packet, or None if its work request turns out to be faulty."""
        work = self.queue[self.index]
        try:
            packet = self._packet(work, self._payload(work))
        except (ProtectionError, BusError) as error:
            work.error = work.error or local_status(error)
            return None
        if self.psn < self.issued:
            self.qp.count("retransmitted_pkts")
        self.psn = self._after(work)
        self.index += self.psn == work.end
        self.issued = max(self.issued, self.psn)
        if packet.bth.ack_req:
            self.asked = self.psn
        return packet

    def _after(self, work: Work) -> int:
        """A READ request takes the PSNs of all its responses."""
        return work.end if work.is_read else self.psn + 1

    def _payload(self, work: Work) -> bytes:
        attributes = self.qp.attributes
        rest = work.local.after((self.psn - work.first) * attributes.mtu_bytes)
        length = 0 if work.is_read else min(rest.length, attributes.mtu_bytes)
        return self.qp.shared.regions.read(attributes.pd, rest, work.right, length)

    def _packet(self, work: Work, payload: bytes) -> Packet:
        number = self.psn - work.first
        first, last = number == 0, self._after(work) == work.end
        operation = _OPERATIONS[work.opcode][first + 2 * last]
        fields: dict[str, Any] = {"ack_req": last or (number + 1) % ACK_REQUEST_INTERVAL == 0}
        if RETH in OPCODES[operation].headers:
            rest = work.remote.after(number * self.qp.attributes.mtu_bytes)
            fields |= {"va": rest.address % (1 << 64), "rkey": rest.key, "dma_len": rest.length}
        if IMMDT in OPCODES[operation].headers:
            fields["imm"] = work.imm
        takes_a_receive = work.opcode not in (WrOpcode.RDMA_WRITE, WrOpcode.RDMA_READ)
        fields["se"] = last and work.solicited and takes_a_receive
        return self.qp.packet(operation, self.psn, payload=payload, **fields)
