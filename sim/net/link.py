"""A RAW_PACKET QP with its buffers, as a pipe of frames. Nothing here lets time pass."""

from collections.abc import Iterator
from contextlib import ExitStack

from verbena.models.spec.presets import MAX_MTU
from verbena.sim import verbs

_SLOTS = 64
"""For each direction."""


class _Buffers(verbs.MR):
    # So an engine wakes for each frame, and a wait does not take these writes for its own progress.
    _watched = True


class RawLink:
    """`failure` is the status of the first work request that failed, after which the link is down."""

    def __init__(self, context: verbs.Context) -> None:
        with ExitStack() as undo:
            pd = undo.enter_context(verbs.PD(context))
            self.cq = undo.enter_context(verbs.CQ(context, 2 * _SLOTS))
            self._buffers = undo.enter_context(_Buffers(pd, 2 * _SLOTS * MAX_MTU, verbs.Access.LOCAL_WRITE))
            self.qp = verbs.QP(
                pd, self.cq, qp_type=verbs.QpType.RAW_PACKET, max_send_wr=_SLOTS, max_recv_wr=_SLOTS
            )
            undo.pop_all()
        for state in (verbs.QpState.INIT, verbs.QpState.RTR, verbs.QpState.RTS):
            self.qp.modify(state)
        self.qp.post_recv(map(self._receive, range(_SLOTS)))
        self.failure: verbs.WcStatus | None = None

    @property
    def can_send(self) -> bool:
        return self.qp.sq.room > 0

    def send(self, frame: bytes) -> None:
        slot = _SLOTS + self.qp.sq.head % _SLOTS
        self._bytes(slot, len(frame))[:] = frame
        self.qp.post_send(verbs.SendWR(sg_list=[self._buffers.sge(slot * MAX_MTU, len(frame))], wr_id=slot))

    def poll(self) -> Iterator[bytes]:
        """The frames that have come."""
        for wc in self.cq.poll() if self.cq.pending else ():
            if wc.status is not verbs.WcStatus.SUCCESS:
                self.failure = self.failure or wc.status
            elif wc.opcode is verbs.WcOpcode.RECV:
                frame = bytes(self._bytes(wc.wr_id, wc.byte_len))
                self.qp.post_recv(self._receive(wc.wr_id))
                yield frame

    def _receive(self, slot: int) -> verbs.RecvWR:
        return verbs.RecvWR([self._buffers.sge(slot * MAX_MTU, MAX_MTU)], wr_id=slot)

    def _bytes(self, slot: int, length: int) -> memoryview:
        return self._buffers.array.data[slot * MAX_MTU : slot * MAX_MTU + length]
