"""The valid packets of a QP's peer: its own requests, and its answers to the HCA's."""

from verbena.models.spec.codes import QpType
from verbena.models.spec.opcodes import (
    ATOMIC_BYTES,
    NO_CREDIT_INFORMATION,
    ROCE_CNP,
    AethKind,
    Family,
    Service,
)
from verbena.models.spec.opcodes import Operation as Op
from verbena.testbench.hca.ends import QKEY, RawPeer
from verbena.testbench.hostile.frames import Draft

_UD = [Op.SEND_ONLY, Op.SEND_ONLY_IMM]
_UC = [*_UD, Op.SEND_FIRST, Op.WRITE_FIRST, Op.WRITE_ONLY, Op.WRITE_ONLY_IMM]
_RC = [*_UC, Op.READ_REQUEST, Op.READ_REQUEST, Op.COMPARE_SWAP, Op.FETCH_ADD]
_STARTS = {QpType.RC: _RC, QpType.UC: _UC}
_SERVICES = {QpType.RC: Service.RC, QpType.UC: Service.UC}
_MOST_RESPONSES = 8
"""Of one READ. The rest are lost, so that a READ of garbage length soon ends."""


class Requests:
    """Makes the packets that the QP expects next."""

    def __init__(self, flow, choose, psn):
        self._flow, self._choose, self.psn = flow, choose, psn
        self._family, self._left = None, 0
        """Of the message under way, and the bytes that a WRITE still lacks."""
        self._recent = []

    def follow(self, responder):
        """Takes up where the model's responder is, whatever hostile packets have done to it."""
        self.psn, message = responder.expected, responder.under_way
        self._family, self._left = (
            (message.family, message.target.length - message.length) if message else (None, 0)
        )

    def __next__(self):
        flow, choose = self._flow, self._choose
        if self._recent and choose.random() < 0.04:
            return choose.choice(self._recent)
        operation, size, length = self._continued() if self._family else self._started()
        draft = self.draft(_SERVICES.get(flow.type, Service.UD) << 5 | operation, self.psn, size, length)
        if operation in (Op.SEND_LAST_INVALIDATE, Op.SEND_ONLY_INVALIDATE):
            draft.fields["rkey"] = flow.arena.spare.spend(rounds=4)
        else:
            self._recent = [*self._recent[-7:], draft]
        self.psn += max(-(-length // flow.mtu), 1) if operation is Op.READ_REQUEST else 1
        return draft

    def draft(self, opcode, psn, size=0, length=ATOMIC_BYTES):
        """It has a sound value for every field, so it still makes sense under another opcode."""
        flow, choose = self._flow, self._choose
        route, qp_num = choose.choice(flow.routes)
        plot, noise = flow.plot, choose.getrandbits(64)
        address = plot.address + ATOMIC_BYTES + noise % (plot.length - length - ATOMIC_BYTES)
        fields = {
            "opcode": opcode,
            "se": noise >> 63,
            "mig_req": 1,
            "pkey": 0xFFFF,
            "dest_qp": qp_num,
            "ack_req": noise >> 62,
            "psn": psn,
            "qkey": QKEY,
            "src_qp": RawPeer.QPN,
            "va": address & -ATOMIC_BYTES if length == ATOMIC_BYTES else address,
            "rkey": plot.key,
            "dma_len": length,
            "imm": noise >> 8,
            "swap_add": noise,
            "original": noise,
            "syndrome": NO_CREDIT_INFORMATION,
        }
        return Draft(route, fields, choose.randbytes(size))

    def duplicates(self, count):
        """READs and atomics with the last PSNs, in order, whatever requests really had them."""
        kinds = self._choose.choice([[Op.READ_REQUEST], [Op.READ_REQUEST, Op.READ_REQUEST, Op.FETCH_ADD]])
        return [self.draft(self._choose.choice(kinds), psn) for psn in range(self.psn - count, self.psn)]

    def cnp(self):
        draft = self.draft(ROCE_CNP, 0)
        draft.fields |= {"becn": 1, "mig_req": 0, "se": 0, "ack_req": 0}
        return draft

    def _small(self):
        return self._choose.randrange(self._choose.choice([9, 65, 65, self._flow.mtu + 1]))

    def _started(self):
        """An operation, the size of its payload, and its DMA length."""
        choose, mtu, size = self._choose, self._flow.mtu, self._small()
        operation = choose.choice(_STARTS.get(self._flow.type, _UD))
        match operation:
            case Op.SEND_FIRST:
                self._family = Family.SEND
                return operation, mtu, mtu
            case Op.WRITE_FIRST:
                self._family, self._left = Family.WRITE, choose.randint(1, 2 * mtu)
                return operation, mtu, mtu + self._left
            case Op.READ_REQUEST:
                return operation, 0, choose.choice([size, size, size + mtu, choose.randrange(3 * mtu)])
            case Op.COMPARE_SWAP | Op.FETCH_ADD:
                return operation, 0, ATOMIC_BYTES
            case Op.SEND_ONLY if self._invalidates():
                return Op.SEND_ONLY_INVALIDATE, size, size
        return operation, size, size

    def _continued(self):
        choose, mtu = self._choose, self._flow.mtu
        if self._family is Family.WRITE:
            size = min(self._left, mtu)
            self._left -= size
            if self._left:
                return Op.WRITE_MIDDLE, size, size
            operation = choose.choice([Op.WRITE_LAST, Op.WRITE_LAST_IMM])
        elif choose.random() < 0.2:
            return Op.SEND_MIDDLE, mtu, mtu
        else:
            size, operation = max(self._small(), 1), choose.choice([Op.SEND_LAST, Op.SEND_LAST_IMM])
            operation = Op.SEND_LAST_INVALIDATE if self._invalidates() else operation
        self._family = None
        return operation, size, size

    def _invalidates(self):
        return self._flow.type is QpType.RC and self._flow.arena.spare.ready and self._choose.random() < 0.2


def answers(flow, choose, packet):
    """The drafts that answer a packet from an RC QP. A NAK takes the peer's own requests back instead."""
    family, psn, draft = packet.opcode.family, packet.bth.psn, flow.requests.draft
    if family is Family.ATOMIC:
        drafts = [draft(Op.ATOMIC_ACKNOWLEDGE, psn)]
    elif family is Family.READ:
        drafts = list(_read_responses(flow, psn, packet.reth.dma_len))
    elif family in (Family.SEND, Family.WRITE) and packet.bth.ack_req:
        drafts = [draft(Op.ACKNOWLEDGE, psn)]
    else:
        if family is Family.ACK and packet.aeth.syndrome >> 5 != AethKind.ACK and not flow.arena.board:
            flow.requests = Requests(flow, choose, psn)
        return []
    if choose.random() < 0.3:
        drafts[-1].fields["syndrome"] = choose.randrange(8)
    return drafts


def _read_responses(flow, psn, length):
    count = max(-(-length // flow.mtu), 1)
    for number in range(min(count, _MOST_RESPONSES)):
        if number == count - 1:
            operation = Op.READ_RESPONSE_LAST if number else Op.READ_RESPONSE_ONLY
        else:
            operation = Op.READ_RESPONSE_MIDDLE if number else Op.READ_RESPONSE_FIRST
        yield flow.requests.draft(operation, psn + number, min(length - number * flow.mtu, flow.mtu))
