"""The host's end of a queue. It sends commands and lends out memory, and the target moves the data."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from verbena.models.spec import nvme
from verbena.models.spec.nvme import Rejection, Sgl, Status
from verbena.models.spec.record import Record
from verbena.sim import cm, verbs
from verbena.sim.examples.nvme.common import NvmeError, QueuePair, RunUntil
from verbena.sim.verbs import Access


@dataclass(eq=False)
class Request:
    """A command that has been sent. `wait` gives the data that it has read, and sets `result`."""

    _queue: "HostQueue"
    _name: str
    _cid: int
    _data: bytearray
    _region: verbs.MR | None
    _sent: bool = False
    _status: int | None = None
    result: int = 0

    def wait(self) -> bytes:
        self._queue.wait(lambda: self._done)
        if self._status:
            name = Status(self._status).name if self._status in list(Status) else f"status {self._status:#x}"
            raise NvmeError(f"{self._name} failed with {name}", self._status, self.result)
        return bytes(self._data)

    @property
    def _done(self) -> bool:
        """Its response may come before the completion of its own SEND."""
        return self._sent and self._status is not None


class HostQueue:
    """Connects, as far as RDMA goes. A write of up to `in_capsule` bytes travels with its command."""

    def __init__(
        self,
        node: verbs.Context,
        place: tuple[str, int],
        run_until: RunUntil,
        options: dict[str, Any] | None = None,
        *,
        qid: int = 0,
        depth: int = nvme.ADMIN_DEPTH,
        in_capsule: int = 0,
    ) -> None:
        self.qid, self.depth, self._run_until, self._in_capsule = qid, depth, run_until, in_capsule
        self._outstanding: dict[int, Request] = {}
        """By the slot of its capsule."""
        self._cids = itertools.cycle(range(0xFFFF))
        self._failure: str | None = None
        self._pair = QueuePair(node, depth, nvme.COMPLETION.size, sends=depth)
        try:
            self._capsules = self._pair.slots(depth, nvme.COMMAND.size + in_capsule)
            self._connect(*place, options or {})
        except BaseException:
            self._pair.close()
            raise

    def submit(
        self, name: str, layout: Record, data: bytes = b"", length: int = 0, /, **fields: int
    ) -> Request:
        """Sends a command that writes `data` or reads `length` bytes. It waits only for room to do so."""
        self.wait(lambda: len(self._outstanding) < self.depth - 1)
        self._check()
        fields = {"psdt": nvme.USES_SGL, "cid": self._free_cid()} | fields
        layout.encode(**fields)  # So that a bad value is refused before any memory is lent.
        sink, region, carried = bytearray(length), None, b""
        if 0 < len(data) <= self._in_capsule:
            sgl, carried = nvme.IN_CAPSULE_SGL.encode(type=Sgl.IN_CAPSULE, length=len(data)), data
        elif data or length:
            # The target gets a key to these bytes alone, and takes it away again with its response.
            access = Access.REMOTE_READ if data else Access.REMOTE_WRITE | Access.LOCAL_WRITE
            region = self._lend(bytearray(data) or sink, access)
            place = {"address": region.addr, "length": region.length, "key": region.rkey}
            sgl = nvme.KEYED_SGL.encode(type=Sgl.KEYED_INVALIDATE, **place)
        else:
            sgl = nvme.KEYED_SGL.encode(type=Sgl.KEYED)
        slot = min(set(range(self.depth)) - self._outstanding.keys())
        self._outstanding[slot] = request = Request(self, name, fields["cid"], sink, region)
        capsule = self._capsules.put(slot, layout.pack(**{"sgl": sgl} | fields) + carried)
        self._pair.qp.post_send(verbs.SendWR(verbs.WrOpcode.SEND, [capsule], wr_id=slot))
        return request

    def wait(self, done: Callable[[], bool]) -> None:
        while not done():
            self._check()
            self._run_until(lambda: self._pair.cq.pending or self._is_closed())
            while self._pair.cq.pending and not self._failure:
                self._complete(*self._pair.cq.poll(1))

    def drain(self) -> None:
        self.wait(lambda: not self._outstanding)

    def close(self) -> None:
        """Disconnects. Outstanding commands fail."""
        self._failure = self._failure or "it is closed"
        self._connection.disconnect()
        try:
            if not self._is_closed():
                self._run_until(self._is_closed)
        finally:
            while self._outstanding:
                self._end_loan(self._outstanding.popitem()[1])
            self._pair.close()

    def _connect(self, address: str, port: int, options: dict[str, Any]) -> None:
        wish = nvme.CM_REQUEST.pack(qid=self.qid, hrqsize=self.depth, hsqsize=self.depth - 1)
        self._connection = connection = cm.connect(self._pair.qp, address, port, wish, **options)
        self._run_until(lambda: connection.state in (cm.State.ESTABLISHED, cm.State.CLOSED))
        if error := connection.error:
            cause = str(error)
            if error.reason is cm.Reason.CONSUMER_DEFINED and len(error.private_data) >= nvme.CM_REJECT.size:
                code = nvme.CM_REJECT.unpack(error.private_data)["status"]
                cause = f"the target says {Rejection(code).name if code in list(Rejection) else code}"
            raise NvmeError(f"queue {self.qid} cannot connect: {cause}") from error

    def _complete(self, wc: verbs.WC) -> None:
        if wc.status is not verbs.WcStatus.SUCCESS:
            flushed = wc.status is verbs.WcStatus.WR_FLUSH_ERR
            self._failure = "its connection has ended" if flushed else f"a SEND has had {wc.status.name}"
        elif wc.opcode is verbs.WcOpcode.RECV:
            self._take_response(self._pair.take(wc), wc.invalidated_rkey)
        else:
            self._outstanding[wc.wr_id]._sent = True
        self._outstanding = {slot: each for slot, each in self._outstanding.items() if not each._done}

    def _take_response(self, capsule: bytes, invalidated: int | None) -> None:
        response = nvme.COMPLETION.unpack(capsule) if len(capsule) == nvme.COMPLETION.size else {"cid": -1}
        unanswered = {each._cid: each for each in self._outstanding.values() if each._status is None}
        if not (request := unanswered.get(response["cid"])):
            self._failure = "the target has sent what is no response to any command"
        elif invalidated not in (None, request._region and request._region.rkey):
            self._failure = "the target has invalidated another command's key"
        else:
            self._end_loan(request)
            request._status, request.result = response["status"], response["result"]

    def _lend(self, buffer: bytearray, access: Access) -> verbs.MR:
        """An HCA may have fewer regions than the queue has entries. Each response gives one back."""
        while True:
            try:
                return verbs.MR(self._pair.pd, buffer, access, invalidatable=True)
            except verbs.VerbsError:
                if not (lent := [each for each in self._outstanding.values() if each._region]):
                    raise
            self.wait(lambda: lent[0]._done)

    def _end_loan(self, request: Request) -> None:
        if request._region:
            request._region.close()

    def _free_cid(self) -> int:
        in_use = {request._cid for request in self._outstanding.values()}
        return next(cid for cid in self._cids if cid not in in_use)

    def _is_closed(self) -> bool:
        return self._connection.state is cm.State.CLOSED

    def _check(self) -> None:
        if self._failure or (self._is_closed() and not self._pair.cq.pending):
            raise NvmeError(f"queue {self.qid} is down: {self._failure or 'its connection has ended'}")
