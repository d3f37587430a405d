"""A node as a streamer's server. The example in C does the same on Linux."""

import random
from typing import NamedTuple

from verbena.models.spec import streamer as spec
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.streamer import BLOCK_LOG, IMMEDIATE, REPLY, REQUEST, Mode, Verb, Verdict
from verbena.sim import verbs
from verbena.sim.errors import InputError, WaitError
from verbena.sim.net.datagrams import Socket
from verbena.sim.node import Node
from verbena.sim.page import whole
from verbena.sim.streamer.device import Streamer

_RECEIVES = 1024
_TRIES, _PATIENCE_NS = 8, 100_000
_MTU_CODES = {size: code for code, size in MTU_BYTES.items()}


class Received(NamedTuple):
    number: int
    data: bytes


def _log(name: str, size: int, least: int, most: int) -> int:
    if size not in [1 << log for log in range(least, most + 1)]:
        raise InputError(f"{name} is {size!r}; it must be a power of two from {1 << least} to {1 << most}")
    return int(size).bit_length() - 1


class Server:
    """Frames wait in its ring until `recv` takes them, up to 1,024 messages of them."""

    def __init__(self, node: Node, streamer: Streamer) -> None:
        self._node, self._streamer, self._testbed = node, streamer, streamer._testbed
        self._socket = Socket(node, streamer.ip, streamer.params.udp_port)
        self._random = random.Random(f"{self._testbed.seed} server {node} {self._socket.port}")
        self._pd, self._session = verbs.PD(node), 0
        self._qp: verbs.QP | None = None

    def status(self) -> dict[str, int]:
        """The fields of a REPLY."""
        return self._ask(Verb.STATUS)

    def connect(
        self,
        *,
        ring_bytes: int = 1 << 20,
        message_bytes: int = 4096,
        sends: bool = False,
        mtu: int = 4096,
        timeout: int = 5,
        traffic_class: int = 2,
        lossless: int = 0,
    ) -> None:
        """Starts a session, with a new QP and ring. All but the first three are as in a REQUEST."""
        if mtu not in _MTU_CODES:
            raise InputError(f"mtu is {mtu!r}; choose from {', '.join(map(str, _MTU_CODES))}")
        message_log = _log(
            "message_bytes", message_bytes, spec.MIN_MESSAGE_LOG, self._streamer.params.buffer_log - 1
        )
        terms = {
            "message_log": message_log,
            "ring_log": _log("ring_bytes", ring_bytes, message_log + 1, spec.MAX_RING_LOG),
            "mtu": _MTU_CODES[mtu],
            "timeout": whole("timeout", timeout, 1, 31),
            "traffic_class": whole("traffic_class", traffic_class, 0, 255),
            "lossless": whole("lossless", lossless, 0, 255),
        }
        self.vanish()
        self._ring_bytes, self._message_bytes, self._sends = ring_bytes, message_bytes, sends
        self._ring, self._consumed = verbs.MR(self._pd, ring_bytes + message_bytes), verbs.MR(self._pd, 4)
        receives = min(ring_bytes // message_bytes, _RECEIVES) if sends else _RECEIVES
        self._cq = verbs.CQ(self._node, receives)
        self._qp = qp = verbs.QP(self._pd, self._cq, max_recv_wr=receives)
        self._place = self._posted = 0
        self._frame, self._pieces = -1, list[bytes]()
        psn, self._session = self._random.getrandbits(24), self._random.randrange(1, 1 << 32)
        path = verbs.AHAttr(dgid=self._streamer.ip, traffic_class=traffic_class)
        qp.modify(verbs.QpState.INIT)
        qp.post_recv([self._receive() for _ in range(receives)])
        qp.modify(verbs.QpState.RTR, ah_attr=path, dest_qp_num=spec.QPN, rq_psn=psn, path_mtu=mtu)
        self._demand(
            Verb.CONNECT,
            **terms,
            qpn=qp.qp_num,
            psn=psn,
            mode=Mode.SEND if sends else Mode.WRITE,
            ring_address=self._ring.addr,
            ring_key=self._ring.rkey,
            consumed_address=self._consumed.addr,
            consumed_key=self._consumed.rkey,
        )

    def disconnect(self) -> None:
        """Ends the session. Frames that are in the ring can still be taken."""
        self._demand(Verb.DISCONNECT)

    def vanish(self) -> None:
        """Destroys its QP and ring without a word, as the kernel does for a process that is killed."""
        if self._qp:
            for each in (self._qp, self._cq, self._ring, self._consumed):
                each.close()
            self._qp = None

    def recv(self, *, timeout_ns: float = 1e6) -> Received:
        """Runs the testbed until there is a whole frame. The timeout is for each message."""
        if not self._qp:
            raise InputError("the server is not connected")
        while True:
            (wc,) = self._cq.wait(timeout_ns=timeout_ns)
            if wc.status != verbs.WcStatus.SUCCESS or wc.imm_data is None:
                raise WaitError(f"the server's QP has failed with {wc.status.name}")
            imm, start = IMMEDIATE.decode(wc.imm_data), self._place % self._ring_bytes
            if imm["number"] != self._frame:
                self._frame, self._pieces = imm["number"], []
            self._pieces.append(bytes(self._ring.array[start : start + wc.byte_len]))
            self._place += (
                self._message_bytes if self._sends else wc.byte_len + -wc.byte_len % (1 << BLOCK_LOG)
            )
            self._qp.post_recv(self._receive())
            self._consumed.array[:] = list(((self._place >> BLOCK_LOG) % (1 << 32)).to_bytes(4, "little"))
            if imm["last"]:
                return Received(self._frame, b"".join(self._pieces))

    def _receive(self) -> verbs.RecvWR:
        start = self._posted * self._message_bytes % self._ring_bytes
        self._posted += 1
        return verbs.RecvWR([self._ring.sge(start, self._message_bytes)] if self._sends else [])

    def _demand(self, verb: Verb, **fields: int) -> None:
        if (verdict := Verdict(self._ask(verb, **fields)["verdict"])) is not Verdict.OK:
            raise InputError(f"{self._streamer} has answered {verb.name} with {verdict.name}")

    def _ask(self, verb: Verb, **fields: int) -> dict[str, int]:
        sequence = self._random.getrandbits(16)
        opening = {"magic": spec.MAGIC, "version": spec.PROTOCOL_VERSION, "sequence": sequence}
        request = REQUEST.pack(**opening, verb=verb, session=self._session, **fields)
        for _ in range(_TRIES):
            self._socket.send(request)
            while (datagram := self._socket.recv(_PATIENCE_NS)) is not None:
                if (reply := REPLY.unpack(datagram))["sequence"] == sequence:
                    return reply
        raise WaitError(f"{self._streamer} has not answered {_TRIES} requests")
