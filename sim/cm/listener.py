"""A port that takes requests for connections, and the requests that it hands to its user."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from verbena.models.spec.cm import IP_HEADER, Message
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.sim.cm.connection import Connection, State
from verbena.sim.cm.messages import Received, checked_private_data
from verbena.sim.cm.passive import Passive
from verbena.sim.cm.screening import screen
from verbena.sim.cm.terms import Terms
from verbena.sim.verbs import QP, QpType, VerbsError
from verbena.sim.verbs.objects import Resource

if TYPE_CHECKING:
    from verbena.sim.cm.manager import Manager


@dataclass(frozen=True)
class Options:
    """What `listen` was given, checked."""

    backlog: int
    sgid_index: int | None
    dmac: str | None
    qp_type: QpType | None
    path_mtu: int
    response_timeout: int | None
    service_timeout: int | None


class Request:
    """A peer's REQ. It must be accepted or rejected, once."""

    def __init__(self, connection: Passive) -> None:
        self._connection, offer = connection, connection._offer
        self.peer, self.qp_type = offer.peer, offer.qp_type
        self.path_mtu = MTU_BYTES[offer.request["mtu"]]
        self.private_data = connection.private_data = offer.request.data()[IP_HEADER.size :]
        self._answered = False

    def __repr__(self) -> str:
        return f"the request to {self._connection._manager.node} from {self.peer[0]} port {self.peer[1]}"

    def accept(self, qp: QP, private_data: bytes = b"", **attrs: Any) -> Connection:
        """Takes a QP to RTR and sends the REP. `ConnectError` means that the peer has already given up."""
        connection = self._connection
        self._check_unanswered()
        data, terms = _checked(connection._manager, qp, private_data, attrs)
        if qp.qp_type is not self.qp_type:
            raise VerbsError(f"{self!r} is for {self.qp_type.name}, and {qp!r} is {qp.qp_type.name}")
        if (most := terms.attr.path_mtu) < self.path_mtu:
            raise VerbsError(f"{self!r} has the MTU {self.path_mtu}; to lower it to {most}, tell listen")
        if connection.error:
            raise connection.error
        connection._accept(terms, data)
        self._answered = True
        return connection

    def reject(self, private_data: bytes = b"") -> None:
        """Sends a REJ with the reason CONSUMER_DEFINED, unless the peer has already given up."""
        self._check_unanswered()
        self._connection._decline(checked_private_data(Message.REJ, private_data))
        self._answered = True

    def _check_unanswered(self) -> None:
        self._connection._manager.testbed._check_open()
        if self._answered:
            raise VerbsError(f"{self!r} has already been answered")


class Listener(Resource):
    """`listen` makes it. Closing it rejects the requests not yet taken, and ends no connection."""

    def __init__(self, manager: Manager, service_id: int, port: int, options: Options) -> None:
        self.port = port
        self._manager, self._service_id, self._options = manager, service_id, options
        self._queue: deque[Request] = deque()

    def __repr__(self) -> str:
        return f"the listener on port {self.port} of {self._manager.node}"

    @property
    def pending(self) -> int:
        """How many requests are ready. No time passes."""
        self._queue = deque(each for each in self._queue if each._connection.state is State.REQ_RECEIVED)
        return len(self._queue)

    def get_request(self, timeout_ns: float | None = None) -> Request:
        """Runs the testbed until there is a request, and takes the oldest."""
        self._wait(timeout_ns)
        return self._queue.popleft()

    def accept(
        self, qp: QP, private_data: bytes = b"", *, timeout_ns: float | None = None, **attrs: Any
    ) -> Connection:
        """`get_request`, and then its `accept`. If that fails, the request stays here."""
        _checked(self._manager, qp, private_data, attrs)
        self._wait(timeout_ns)
        connection = self._queue[0].accept(qp, private_data, **attrs)
        self._queue.popleft()
        return connection

    def _wait(self, timeout_ns: float | None) -> None:
        self._check_open()
        self._manager.testbed._wait(lambda: self.pending, lambda: f"{self!r} has had no request", timeout_ns)

    def _take(self, request: Received) -> None:
        """A REQ that finds the backlog full is dropped, so that a retry may find room."""
        options = self._options
        offer = screen(self._manager.node, request, options.qp_type, options.path_mtu)
        if self.pending < options.backlog:
            timeouts = options.response_timeout, options.service_timeout
            self._queue.append(Request(Passive(self._manager, offer, self.port, *timeouts)))

    def _destroy(self) -> None:
        self._manager.listeners.remove(self)
        while self._queue and not self._manager.node._closed:
            self._queue.popleft().reject()


def _checked(manager: Manager, qp: QP, private_data: bytes, attrs: dict[str, Any]) -> tuple[bytes, Terms]:
    terms = Terms(qp, attrs)
    if qp.context.node is not manager.node:
        raise VerbsError(f"{qp!r} is not on {manager.node}")
    return checked_private_data(Message.REP, private_data), terms
