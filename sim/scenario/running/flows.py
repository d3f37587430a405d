"""A flow on a testbed: its RC connection, its messages, and the check of each."""

import math

import numpy as np

from verbena.models.spec.opcodes import ACK_TIMEOUT_UNIT_NS, ATOMIC_BYTES, PSN_BITS
from verbena.models.spec.rings import MAX_READ_DEPTH
from verbena.sim import verbs
from verbena.sim.host.memory import Bytes
from verbena.sim.node import Node
from verbena.sim.scenario.description import Flow, Operation
from verbena.sim.subnet.manager import query_path

_LONGEST_TIMEOUT = 31
_OPCODES = {
    Operation.WRITE: verbs.WrOpcode.RDMA_WRITE,
    Operation.READ: verbs.WrOpcode.RDMA_READ,
    Operation.SEND: verbs.WrOpcode.SEND,
    Operation.ATOMIC: verbs.WrOpcode.ATOMIC_FETCH_AND_ADD,
}


class Host:
    """A node's one PD and CQ for all its flows."""

    def __init__(self, node: Node, completions: int) -> None:
        self.node, self.pd, self.cq = node, verbs.PD(node), verbs.CQ(node, completions)
        self.transfers: dict[int, Transfer] = {}
        """By QP number."""

    def poll(self, now_ns: float) -> list["Transfer"]:
        """Hands over any completions, and tells whose they were."""
        done = self.cq.poll() if self.cq.pending else []
        for wc in done:
            self.transfers[wc.qp_num].complete(self, wc, now_ns)
        return [self.transfers[wc.qp_num] for wc in done]


class Transfer:
    """Message `n` has place `n % depth` at both ends.

    It is given new random bytes, none of them 0, and its place at the far end is cleared once checked. So
    neither an old message nor a missing byte can pass. An atomic adds 1 to a word, and must find `n` there.
    """

    def __init__(self, flow: Flow, source: Host, destination: Host, seed: tuple[int, int]) -> None:
        self.flow, self.source, self.destination = flow, source, destination
        self.started = False
        self.verified = 0
        self.finish_ns: float | None = None
        """Of the last message verified."""
        self.error: str | None = None
        self.timeout_ns = math.inf
        self._random = np.random.default_rng(seed)
        self.first_psn = int(self._random.integers(1 << PSN_BITS))
        self._posted = self._acknowledged = self._received = self._receives_posted = 0

        ends = (source, destination)
        self._requester, self._responder = reversed(ends) if flow.operation is Operation.READ else ends
        self.qps, self.lids = {}, dict.fromkeys(ends, 0)
        for host in ends:
            qp = self.qps[host] = verbs.QP(host.pd, host.cq, max_send_wr=flow.depth, max_recv_wr=flow.depth)
            host.transfers[qp.qp_num] = self
        self._regions = {host: verbs.MR(host.pd, max(flow.depth * flow.size, 1)) for host in ends}

    @property
    def completed(self) -> bool:
        return self.verified == self.flow.count and not self.error

    @property
    def ended(self) -> bool:
        return self.verified == self.flow.count or self.error is not None

    def connect(self, path_bits: int, timeout_ns: float) -> None:
        """Asks the manager for the path between the LIDs that end in `path_bits`."""
        flow = self.flow
        timeout = _timeout_code(timeout_ns)
        self.timeout_ns = ACK_TIMEOUT_UNIT_NS << timeout if timeout else math.inf
        path = query_path(self.source.node, dlid=self.destination.node.lid + path_bits, sl=flow.sl)
        self.lids = {self.source: path.slid | path_bits, self.destination: path.dlid}
        for near, far in ((self.source, self.destination), (self.destination, self.source)):
            self.qps[near].modify(
                verbs.QpState.INIT,
                ah_attr=verbs.AHAttr(dlid=self.lids[far], sl=path.sl, src_path_bits=path_bits),
                dest_qp_num=self.qps[far].qp_num,
                pkey=path.pkey,
                path_mtu=min(flow.mtu, path.mtu),
                sq_psn=self.first_psn,
                rq_psn=self.first_psn,
                timeout=timeout,
                retry_cnt=flow.retries,
                max_rd_atomic=MAX_READ_DEPTH,
                max_dest_rd_atomic=MAX_READ_DEPTH,
            )
            self.qps[near].modify(verbs.QpState.RTR)
            self.qps[near].modify(verbs.QpState.RTS)
        self._post_receives()

    def post(self) -> None:
        """Posts all that there is room for."""
        if self.started and not self.error:
            self._post_receives()
            numbers = range(self._posted, min(self.verified + self.flow.depth, self.flow.count))
            if numbers:
                self.qps[self._requester].post_send([self._request(number) for number in numbers])
                self._posted = numbers.stop

    def complete(self, host: Host, wc: verbs.WC, now_ns: float) -> None:
        if self.error:
            return
        flow, sent = self.flow, host is self._requester
        due = self._acknowledged if sent else self._received
        if wc.status is not verbs.WcStatus.SUCCESS:
            self.error = f"message {wc.wr_id} completed with {wc.status.name} on {host.node.name}"
        elif wc.wr_id != due:
            self.error = f"message {wc.wr_id} completed on {host.node.name} when {due} was due"
        elif not sent and wc.byte_len != flow.size:
            self.error = f"message {due} arrived with {wc.byte_len} bytes"
        else:
            self._acknowledged += sent
            self._received += not sent or flow.operation is not Operation.SEND
            if min(self._acknowledged, self._received) > self.verified:
                self.error = self._mismatch(self.verified)
                if not self.error:
                    self.verified, self.finish_ns = self.verified + 1, now_ns

    def finish(self) -> None:
        """Checks that nothing came twice, or late."""
        if not self.completed:
            return
        array = self._regions[self.destination].array
        if self.flow.operation is not Operation.ATOMIC:
            if array.any():
                self.error = (
                    f"byte {int(array.argmax())} of the buffer was written after its message completed"
                )
        elif (total := _word(array)) != self.flow.count:
            self.error = f"the word ends as {total}, after {self.flow.count} atomics"

    def _post_receives(self) -> None:
        numbers = range(self._receives_posted, min(self.verified + self.flow.depth, self.flow.count))
        if numbers and self.flow.operation is Operation.SEND:
            receives = [verbs.RecvWR([self._sge(self.destination, n)], wr_id=n) for n in numbers]
            self.qps[self.destination].post_recv(receives)
            self._receives_posted = numbers.stop

    def _request(self, number: int) -> verbs.SendWR:
        atomic = self.flow.operation is Operation.ATOMIC
        self._place(self.source, number)[:] = self._random.integers(1, 256, self.flow.size, np.uint8)
        return verbs.SendWR(
            _OPCODES[self.flow.operation],
            [self._sge(self._requester, number)],
            remote_addr=self._sge(self._responder, 0 if atomic else number).addr,
            rkey=self._regions[self._responder].rkey,
            compare_add=int(atomic),
            wr_id=number,
        )

    def _mismatch(self, number: int) -> str | None:
        here = self._place(self.source, number)
        if self.flow.operation is Operation.ATOMIC:
            return None if _word(here) == number else f"atomic {number} found {_word(here)}"
        there = self._place(self.destination, number)
        if (wrong := here != there).any():
            at = int(wrong.argmax())
            return f"byte {at} of message {number} is {there[at]}, not {here[at]}"
        there[:] = 0
        return None

    def _offset(self, number: int) -> int:
        return number % self.flow.depth * self.flow.size

    def _sge(self, host: Host, number: int) -> verbs.SGE:
        return self._regions[host].sge(self._offset(number), self.flow.size)

    def _place(self, host: Host, number: int) -> Bytes:
        return self._regions[host].array[self._offset(number) :][: self.flow.size]


def _word(array: Bytes) -> int:
    return int.from_bytes(array[:ATOMIC_BYTES].tobytes(), "little")


def _timeout_code(ns: float) -> int:
    """Of the shortest timeout that is at least so long. 0 is for ever."""
    return next((code for code in range(1, _LONGEST_TIMEOUT + 1) if ACK_TIMEOUT_UNIT_NS << code >= ns), 0)
