"""One very long message, made just ahead of the HCA and checked just behind to save memory."""

import mmap

import numpy as np

from verbena.models.spec.codes import WcStatus, WrOpcode
from verbena.sim import verbs

_CHUNK = 1 << 20
_AHEAD = 8 * _CHUNK
"""Far more than all the buffers between one host's memory and the other's."""
_GUARD = 0xA5
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Sparse:
    """A buffer among guard bytes, at any alignment. Only the pages that are not zero take up memory."""

    def __init__(self, rig, node, length):
        self._start = rig.random.randrange(64, mmap.PAGESIZE)
        self._pages = mmap.mmap(-1, self._start + length + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        pd, self.cq = verbs.PD(node), verbs.CQ(node)
        region = verbs.MR(pd, self._pages)
        self.qp, self.sge = verbs.QP(pd, self.cq), region.sge(self._start, length)
        before, self.data, after = np.split(region.array, [self._start, self._start + length])
        self._guards = before, after
        before[:] = after[:] = _GUARD

    def wipe(self, at):
        """Zeroes a chunk, after all those before it."""
        chunk = self.data[at : at + _CHUNK]
        chunk[:] = 0
        first, end = max(at, mmap.PAGESIZE), (self._start + at + len(chunk)) // mmap.PAGESIZE * mmap.PAGESIZE
        if first < end:
            self._pages.madvise(mmap.MADV_DONTNEED, first, end - first)

    def check_wiped(self):
        assert all((guard == _GUARD).all() for guard in self._guards), "guard bytes have been written"
        assert not self.data.any(), "part of the message has been written a second time"


def _chunk(at, length, salt):
    """No two of the message's words are the same, and no byte is 0."""
    words = (np.arange(at // 8, (at + _CHUNK) // 8, dtype=np.uint64) + np.uint64(salt)) * _ODD
    return np.maximum(words.view(np.uint8)[: length - at], 1)


def write_largest(rig, length, progress):
    """A WRITE with immediate data, so that a completion at each end has its length."""
    assert rig.wire
    source, sink = Sparse(rig, rig.a, length), Sparse(rig, rig.b, length)
    salt = rig.random.getrandbits(32)

    def make(at):
        if at < length:
            source.data[at : at + _CHUNK] = _chunk(at, length, salt)

    for at in range(0, _AHEAD, _CHUNK):
        make(at)
    verbs.connect(source.qp, sink.qp, timeout=10)
    sink.qp.post_recv(verbs.RecvWR())
    target = {"remote_addr": sink.sge.addr, "rkey": sink.sge.lkey}
    source.qp.post_send(verbs.SendWR(WrOpcode.RDMA_WRITE_WITH_IMM, [source.sge], imm_data=salt, **target))

    for at in range(0, length, _CHUNK):
        # Writes land a little out of order, so a chunk is whole once the next one is under way.
        later = sink.data[at + _CHUNK + _CHUNK // 2 :][:1]
        rig.tb.run_until(lambda later=later: later.any() or source.cq.pending)
        wrong = np.flatnonzero(sink.data[at : at + _CHUNK] != _chunk(at, length, salt))
        assert not len(wrong), f"byte {at + wrong[0]} is wrong; the sender has {source.cq.poll()}"
        source.wipe(at)
        sink.wipe(at)
        make(at + _AHEAD)
        progress(at / length)

    for end in (source, sink):
        (wc,) = end.cq.wait()
        assert (wc.status, wc.byte_len) == (WcStatus.SUCCESS, length), wc
        end.check_wiped()
    assert wc.imm_data == salt, wc
