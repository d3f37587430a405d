"""Requests with their answers, timeouts and retries, and the choice of who gets a MAD that arrives."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from verbena.models.spec.mad import Method, MgmtClass, Status
from verbena.sim.subnet import directed
from verbena.sim.subnet.links import Link
from verbena.sim.subnet.mad import Mad, Peer

if TYPE_CHECKING:
    from verbena.sim.testbed import Testbed

TIMEOUT_NS = 100_000.0
SMP_WINDOW = 4
"""VL15 has no credits, and a port's buffer holds this many SMPs."""

Handler = Callable[[Mad, Peer], None]


@dataclass(eq=False)
class Request:
    mad: Mad
    to: Peer
    done: Callable[[Mad | None], None]
    timeout_ns: float
    retries: int
    number: int
    """Its place among those that are pending. Unless it is a Send, this is its transaction ID too."""
    deadline_ns: float = math.inf


class Transport:
    """One device's. Its methods let no time pass: the work and all calls back come between steps."""

    def __init__(self, testbed: Testbed, link: Link) -> None:
        self._testbed, self._link = testbed, link
        self._listeners: dict[int, Handler] = {}
        self._outbox: deque[tuple[Mad, Peer]] = deque()
        self._held: deque[Request] = deque()
        self._pending: dict[int, Request] = {}
        self._tids = itertools.count(1)
        self._alarm_ns = math.inf
        testbed._firmware(self._poll)
        testbed._keep_alive(lambda: bool(self._pending or self._held or self._outbox))

    def request(
        self,
        mad: Mad,
        to: Peer | None,
        done: Callable[[Mad | None], None],
        *,
        timeout_ns: float = TIMEOUT_NS,
        retries: int = 3,
    ) -> Request:
        """Sends `mad` under a new transaction ID. `done` gets the answer, or None if every try timed out.

        A directed route needs no `to`. SMPs beyond the window wait their turn, and their time starts then.
        Only its own class knows what answers a Send, so that keeps its ID, and is tried until cancelled.
        """
        number = next(self._tids)
        mad = mad if mad.method == Method.SEND else mad.replace(tid=number)
        request = Request(mad, to or Peer(), done, timeout_ns, retries, number)
        if mad.is_smp:
            self._held.append(request)
            self._wake(self._testbed.now_ns)
        else:
            self._try(request)
        return request

    def cancel(self, request: Request) -> None:
        """Tries it no more, and never calls its `done`."""
        if request in self._held:
            self._held.remove(request)
        self._pending.pop(request.number, None)

    def extend(self, request: Request, timeout_ns: float) -> None:
        """Gives it another timeout, for the try that is under way, from now, and for each later one."""
        request.timeout_ns, request.deadline_ns = timeout_ns, self._testbed.now_ns + timeout_ns
        self._wake(request.deadline_ns)

    def send(self, mad: Mad, to: Peer) -> None:
        """Sends a MAD that expects no answer, such as `mad.answer(...)` to the peer that asked."""
        self._outbox.append((mad, to))
        self._wake(self._testbed.now_ns)

    def listen(self, mgmt_class: int, handler: Handler | None) -> None:
        """Gives `handler` a class's requests, or with None stops. Of SUBNET it gets SMInfo and traps."""
        if handler:
            self._listeners[mgmt_class] = handler
        else:
            self._listeners.pop(mgmt_class, None)

    def _try(self, request: Request) -> None:
        request.deadline_ns = self._testbed.now_ns + request.timeout_ns
        self._pending[request.number] = request
        self.send(request.mad, request.to)

    def _wake(self, time_ns: float) -> None:
        if time_ns < self._alarm_ns:
            self._alarm_ns = time_ns
            self._testbed._at(time_ns, self._poll)

    def _poll(self) -> None:
        # While the alarm is in the past, the work below sets no other.
        alarm_ns, self._alarm_ns = self._alarm_ns, -math.inf
        try:
            while self._work():
                pass
        finally:
            self._alarm_ns = alarm_ns if alarm_ns > self._testbed.now_ns else math.inf
        if self._pending:
            self._wake(min(request.deadline_ns for request in self._pending.values()))

    def _work(self) -> bool:
        """Does one thing, if it can. Timeouts come last, so that they lose no answer that is here."""
        if self._outbox:
            self._dispatch(*self._outbox.popleft())
        elif arrival := self._link.receive():
            self._arrive(*arrival)
        elif self._held and sum(each.mad.is_smp for each in self._pending.values()) < SMP_WINDOW:
            self._try(self._held.popleft())
        else:
            return bool(self._pending) and self._expire()
        return True

    def _expire(self) -> bool:
        request = min(self._pending.values(), key=lambda each: each.deadline_ns)
        if request.deadline_ns > self._testbed.now_ns:
            return False
        if request.retries:
            request.retries -= 1
            self._try(request)
        else:
            self._pending.pop(request.number).done(None)
        return True

    def _dispatch(self, mad: Mad, to: Peer) -> None:
        if mad.mgmt_class == MgmtClass.DIRECTED and directed.starts_here(mad):
            self._step(mad, Peer(port=self._link.own_port), arrived=False)
        else:
            self._route(mad, to)

    def _route(self, mad: Mad, to: Peer) -> None:
        if self._link.is_own(to.lid):
            self._arrive(mad, to._replace(port=self._link.own_port))
        else:
            self._link.send(mad, to)

    def _arrive(self, mad: Mad, sender: Peer) -> None:
        if mad.mgmt_class == MgmtClass.DIRECTED:
            self._step(mad, sender, arrived=True)
        else:
            self._deliver(mad, sender)

    def _step(self, mad: Mad, sender: Peer, arrived: bool) -> None:
        # An HCA passes nothing on: only what it sends itself may leave by its port.
        relays = self._link.own_port == 0 or not arrived
        match directed.step(mad, sender.port):
            case directed.Step(onward, None, None):
                self._deliver(onward, sender)
            case directed.Step(onward, int(port), None) if relays and 1 <= port <= self._link.ports:
                self._link.send(onward, Peer(port=port))
            case directed.Step(onward, None, int(lid)) if relays:
                self._route(onward, Peer(lid))

    def _deliver(self, mad: Mad, sender: Peer) -> None:
        if mad.is_answer:
            request = self._pending.get(mad.tid)
            if request and request.mad.mgmt_class == mad.mgmt_class and request.mad.method != Method.SEND:
                self._pending.pop(mad.tid).done(mad)
        else:
            self._serve(mad, sender)

    def _serve(self, mad: Mad, sender: Peer) -> None:
        """Gives a request to its listener, or else refuses it."""
        if handler := self._listeners.get(MgmtClass.SUBNET if mad.is_smp else mad.mgmt_class):
            handler(mad, sender)
        elif mad.method in (Method.GET, Method.SET):
            self.send(mad.answer(status=Status.BAD_ATTRIBUTE), sender)
