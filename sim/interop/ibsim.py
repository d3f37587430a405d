"""The server's side of ibsim's protocol, by which libumad2sim gives a program a node's MAD transport."""

from __future__ import annotations

import os
import secrets
import selectors
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from errno import ETIMEDOUT
from functools import partial
from itertools import count
from typing import Self

from verbena.models.spec.mad import MAD_BYTES, Method, MgmtClass
from verbena.models.spec.mad_subnet import SmpAttribute
from verbena.sim.subnet import Firmware, Mad, Peer, start_agents
from verbena.sim.testbed import Testbed

_MAGIC = 0xDEADBEEF
_CONTROL = struct.Struct("=4I64s")
"""Magic, slot, type, length and data."""
_CLIENT = struct.Struct("=3I32s")
"""Process ID in and slot out, QP, whether it is a manager, and the node's name."""
_PACKET = struct.Struct(f">H2xH2xIII4xQ{MAD_BYTES}s")
"""DLID, SLID, destination and source QP, status, length and MAD."""
_CREDENTIALS = struct.Struct("=iII")

_STEP_NS = 1000
_LINGER_NS = 20_000
"""How long the fabric runs at full speed after a MAD that has no answer to wait for."""
_IDLE_S = 0.02
"""The real time that an idle step lasts."""
_ANSWER_S = 2
_SEND_TIMEOUT_S = 5


class _Control(IntEnum):
    ERROR = 0
    CONNECT = 1
    DISCONNECT = 2
    VENDOR = 4
    NODE_INFO = 7
    PORT_INFO = 8
    SET_IS_SM = 9
    P_KEYS = 10


_ATTRIBUTES: dict[int, int] = {
    _Control.NODE_INFO: SmpAttribute.NODE_INFO,
    _Control.PORT_INFO: SmpAttribute.PORT_INFO,
    _Control.P_KEYS: SmpAttribute.P_KEY_TABLE,
}


@dataclass
class _Client:
    firmware: Firmware
    packets: socket.socket
    owes: int | None = None
    """The transaction that it has been asked to answer."""


class Server:
    """It answers nothing itself: every MAD goes to a node's firmware, and from there into the fabric.

    `name` is for IBSIM_SOCKNAME. Any user can reach an abstract socket, so others' messages are dropped.
    """

    def __init__(self, testbed: Testbed) -> None:
        self.name = f"verbena-{secrets.token_hex(8)}"
        self.mads = self.timeouts = 0
        """Those that programs have sent, and the requests among them that got no answer."""
        self.testbed = testbed
        self._selector = selectors.DefaultSelector()
        self._clients: dict[int, _Client] = {}
        self._managers: dict[Firmware, _Client] = {}
        self._slots = count()
        self._outstanding, self._busy_until_ns = 0, 0.0
        self._control = self._listen("ctl", self._on_control)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for slot in list(self._clients):
            self._disconnect(slot)
        self._selector.close()
        self._control.close()

    def step(self) -> None:
        """Takes the messages that wait, and runs the fabric a little. An idle one waits for the programs."""
        busy = self._outstanding or self.testbed.now_ns < self._busy_until_ns
        timeout_s = 0 if busy else _IDLE_S
        while self._take(timeout_s):
            timeout_s = 0
        self.testbed.run(_STEP_NS)

    def _take(self, timeout_s: float) -> bool:
        """Handles one message, if one comes in time."""
        if ready := self._selector.select(timeout_s):
            ready[0][0].data()
        return bool(ready)

    def _address(self, suffix: str) -> str:
        return f"\0{self.name}:{suffix}\0"

    def _listen(self, suffix: str, handler: Callable[[bytes, bytes], None]) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        listener.settimeout(_SEND_TIMEOUT_S)
        listener.bind(self._address(suffix))
        self._selector.register(listener, selectors.EVENT_READ, partial(self._read, listener, handler))
        return listener

    def _read(self, listener: socket.socket, handler: Callable[[bytes, bytes], None]) -> None:
        data, extras, _, sender = listener.recvmsg(_PACKET.size, socket.CMSG_SPACE(_CREDENTIALS.size))
        users = [_CREDENTIALS.unpack(value)[1] for _, kind, value in extras if kind == socket.SCM_CREDENTIALS]
        if users == [os.getuid()]:
            handler(data, sender)

    def _on_control(self, message: bytes, sender: bytes) -> None:
        if len(message) != _CONTROL.size or not sender:
            return
        magic, slot, kind, length, data = _CONTROL.unpack(message)

        def reply(answer: bytes | None) -> None:
            outcome = _Control.ERROR if answer is None else kind
            with suppress(OSError):  # The program has gone.
                self._control.sendto(_CONTROL.pack(_MAGIC, slot, outcome, length, answer or b""), sender)

        client = self._clients.get(slot)
        if magic != _MAGIC:
            reply(None)
        elif kind == _Control.CONNECT:
            reply(self._connect(data))
        elif client and kind in _ATTRIBUTES:
            port = data[0] if kind == _Control.PORT_INFO else 0
            local = Mad.directed([], Method.GET, _ATTRIBUTES[kind], modifier=port)
            client.firmware.request(local, None, lambda mad: reply(mad.data if mad else None))
        elif client and kind == _Control.SET_IS_SM:
            self._set_sm(client, any(data[:4]))
            reply(data)
        elif client and kind == _Control.DISCONNECT:
            self._disconnect(slot)
            reply(data)
        else:
            reply(b"" if client and kind == _Control.VENDOR else None)

    def _connect(self, data: bytes) -> bytes | None:
        pid, qp, is_sm, wanted = _CLIENT.unpack_from(data)
        wanted = wanted.partition(b"\0")[0]
        node = next((node for node in self.testbed.nodes if wanted in (b"", node.name.encode())), None)
        if node is None:
            return None
        slot = next(self._slots)
        packets = self._listen(f"out{slot}", lambda message, _: self._on_packet(client, message))
        client = self._clients[slot] = _Client(start_agents(node), packets)
        try:
            packets.connect(self._address(f"in{pid}"))
        except OSError:
            self._disconnect(slot)
            return None
        return _CLIENT.pack(slot, qp, is_sm, node.name.encode()[:31])

    def _disconnect(self, slot: int) -> None:
        client = self._clients.pop(slot)
        self._set_sm(client, False)
        self._selector.unregister(client.packets)
        client.packets.close()

    def _set_sm(self, client: _Client, is_sm: bool) -> None:
        """Only a manager is sent requests: the library crashes on a class that nobody has asked for."""
        firmware = client.firmware
        if is_sm:
            self._managers[firmware] = client
        elif self._managers.get(firmware) is client:
            del self._managers[firmware]
        else:
            return
        firmware.is_sm, client.owes = is_sm, None
        for mgmt_class in (MgmtClass.SUBNET, MgmtClass.ADMINISTRATION):
            firmware.listen(mgmt_class, partial(self._ask, client) if is_sm else None)

    def _ask(self, client: _Client, request: Mad, sender: Peer) -> None:
        """Simulated time stands still while the manager thinks, or the sender would time out at once."""
        client.owes = None if request.method == Method.TRAP else request.tid  # A trap may be ignored.
        deadline = time.monotonic() + _ANSWER_S
        self._hand_over(client, request, sender)
        while client.owes is not None and (left_s := deadline - time.monotonic()) > 0:
            self._take(left_s)

    def _on_packet(self, client: _Client, message: bytes) -> None:
        if len(message) != _PACKET.size:
            return
        dlid, _, qp, _, _, _, raw = _PACKET.unpack(message)
        mad, to = Mad(raw), Peer(dlid, qp=qp & 0xFFFFFF)
        self.mads += 1
        if mad.is_answer or mad.method == Method.SEND:
            client.firmware.send(mad, to)
            if mad.tid == client.owes:
                client.owes = None
            self._busy_until_ns = self.testbed.now_ns + _LINGER_NS
        else:
            self._outstanding += 1
            client.firmware.request(mad, to, partial(self._answered, client, mad, to))

    def _answered(self, client: _Client, request: Mad, peer: Peer, answer: Mad | None) -> None:
        """The library has no timer. It takes its own request, with a status, as a timeout."""
        self._outstanding -= 1
        if answer:
            self._hand_over(client, answer.replace(tid=request.tid), peer)
        else:
            self.timeouts += 1
            self._hand_over(client, request, peer, ETIMEDOUT)

    def _hand_over(self, client: _Client, mad: Mad, sender: Peer, status: int = 0) -> None:
        ends = (client.firmware.lid, sender.lid, not mad.is_smp, 0 if mad.is_smp else sender.qp)
        try:
            client.packets.send(_PACKET.pack(*ends, status, MAD_BYTES, mad.raw))
        except OSError:  # The program has gone.
            self._set_sm(client, False)
