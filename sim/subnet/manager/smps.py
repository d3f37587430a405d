"""Directed-route SMPs as things to await."""

from collections import deque
from collections.abc import Sequence
from functools import partial

from verbena.models.spec.mad import Method
from verbena.models.spec.mad_subnet import SmpAttribute
from verbena.sim.subnet.mad import Mad
from verbena.sim.subnet.manager.devices import Device
from verbena.sim.subnet.manager.tasks import Future
from verbena.sim.subnet.transport import SMP_WINDOW, Transport

TRIES = 4


class SmpError(Exception):
    """A device did not answer, or refused. What is known of it can no longer be trusted."""

    def __init__(self, device: Device, cause: str) -> None:
        super().__init__(f"{device} {cause}")
        self.device = device


class Smps:
    """It queues SMPs itself, so that when a link dies those for beyond it need not each time out."""

    def __init__(self, transport: Transport, timeout_ns: float) -> None:
        self._transport, self._timeout_ns = transport, timeout_ns
        self._queue: deque[tuple[Mad, Future[Mad | None]]] = deque()
        self._outstanding = 0
        self._closed = False
        self.failure: SmpError | None = None
        """Until this is cleared, every SMP fails with it."""
        self.sent = 0

    def close(self) -> None:
        """Whatever awaits an SMP will never go on."""
        self._closed = True

    async def ask(
        self, route: Sequence[int], attribute: int, data: bytes = b"", method: int = Method.GET, **fields: int
    ) -> Mad | None:
        """The answer, whatever its status, or None."""
        if self.failure:
            raise self.failure
        answer: Future[Mad | None] = Future()
        self._queue.append((Mad.directed(route, method, attribute, data, **fields), answer))
        self._send()
        return await answer

    async def get(self, device: Device, attribute: SmpAttribute, modifier: int = 0) -> bytes:
        return await self._demand(device, Method.GET, attribute, modifier, b"")

    async def set(self, device: Device, attribute: SmpAttribute, modifier: int, data: bytes) -> bytes:
        return await self._demand(device, Method.SET, attribute, modifier, data)

    async def write(self, device: Device, attribute: SmpAttribute, modifier: int, data: bytes) -> None:
        """Sets a block of a table, unless it holds this already."""
        if device.tables.get((attribute, modifier)) != data:
            await self.set(device, attribute, modifier, data)
            device.tables[attribute, modifier] = data

    async def _demand(
        self, device: Device, method: Method, attribute: SmpAttribute, modifier: int, data: bytes
    ) -> bytes:
        answer = await self.ask(device.route, attribute, data, method, modifier=modifier)
        if answer and not answer.status:
            return answer.data
        verb = f"gave the status {answer.status:#x} to" if answer else "did not answer"
        cause = f"{verb} a {method.name} of {attribute.name} with the modifier {modifier:#x}"
        self.failure = self.failure or SmpError(device, cause)
        while self._queue:
            self._queue.popleft()[1].finish(error=self.failure)
        # One that was not answered may still have been obeyed.
        device.tables.pop((attribute, modifier), None)
        device.stale = True
        raise self.failure

    def _send(self) -> None:
        while self._queue and self._outstanding < SMP_WINDOW and not self._closed:
            mad, answer = self._queue.popleft()
            self._outstanding += 1
            self.sent += 1
            done = partial(self._answered, answer)
            self._transport.request(mad, None, done, timeout_ns=self._timeout_ns, retries=TRIES - 1)

    def _answered(self, answer: Future[Mad | None], mad: Mad | None) -> None:
        self._outstanding -= 1
        if not self._closed:
            answer.finish(mad)
            self._send()
