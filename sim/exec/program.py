"""One process that uses a host's HCA: its memory, its objects and its queues of events."""

from __future__ import annotations

import ctypes
import os
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from errno import EFAULT, EMFILE
from typing import TYPE_CHECKING, Any, TypeVar

from verbena.models.golden import BusError
from verbena.sim import verbs
from verbena.sim.exec import abi
from verbena.sim.host.memory import Foreign
from verbena.sim.verbs import EventType, VerbsError
from verbena.sim.verbs.objects import Resource

if TYPE_CHECKING:
    from verbena.sim.exec.fabric import Host

R = TypeVar("R", bound=Resource)


def _taken(descriptors: list[int]) -> socket.socket:
    """Removes the first from the list, if it is a socket."""
    taken = socket.socket(fileno=descriptors[0])
    del descriptors[0]
    return taken


class Channel(Resource):
    """A queue of events. The program's end of a pair of sockets holds one byte for as long as it has any.

    The simulator has that end too, so that it can take back the events of an object that is destroyed.
    """

    def __init__(self, descriptors: list[int]) -> None:
        try:
            self._reader, self._writer = _taken(descriptors), _taken(descriptors)
        except (OSError, IndexError):
            raise VerbsError("the simulator could not take the pair of sockets", EMFILE) from None
        self._events: deque[tuple[Entry, int]] = deque()
        self.users: set[Cq] = set()

    def __repr__(self) -> str:
        return "the completion channel"

    def put(self, subject: Entry, event_type: int = 0) -> None:
        # A fresh byte wakes those who wait for an edge.
        with suppress(OSError):
            self._writer.send(b"\0", socket.MSG_DONTWAIT)
        if self._events:
            self._take_byte()
        self._events.append((subject, event_type))

    def take(self) -> tuple[Entry, int] | None:
        if len(self._events) == 1:
            self._take_byte()
        return self._events.popleft() if self._events else None

    def forget(self, subject: Entry) -> None:
        kept = deque(event for event in self._events if event[0] is not subject)
        if self._events and not kept:
            self._take_byte()
        self._events = kept

    def _take_byte(self) -> None:
        with suppress(OSError):
            self._reader.recv(1, socket.MSG_DONTWAIT)

    def _destroy(self) -> None:
        self._check_unused(self.users)
        self._reader.close()
        self._writer.close()


class Cq(verbs.CQ):
    channel: Channel | None = None
    flag = 0
    """The address of the byte by which the library knows that a poll is worth a call."""
    shown = False

    def req_notify(self, solicited_only: bool = False) -> None:
        """As the standard has it, only a later completion raises the event. Programs arm before they poll."""
        self._collect()
        self._release(kept=0)
        super().req_notify(solicited_only)

    def _destroy(self) -> None:
        super()._destroy()
        if self.channel:
            self.channel.users.discard(self)


class Qp(verbs.QP):
    asked: Any
    """The `ibv_qp_attr` that the program's calls have built up."""
    user_context: int


class Srq(verbs.SRQ):
    limit = 0


@dataclass(eq=False)
class Entry:
    """An object, and the address of its structure in the program."""

    address: int
    resource: Resource
    context: verbs.Context
    events: int = 0
    """How many that name it the program has taken."""


class Program:
    def __init__(self, host: Host, memory: int, maps: int) -> None:
        """Takes over the descriptors of the process's /proc/PID/mem and /proc/PID/maps."""
        self.host, self.node = host, host.node
        self.descriptors: list[int] = []
        """Those that came with the call that is being served. What is left here is then closed."""
        self.alarms: dict[verbs.Context, Channel] = {}
        """Each context's asynchronous events."""
        self._memory, self._maps = Foreign(memory, 0, 1 << 64), maps
        self._entries: dict[int, Entry] = {}
        self._places: dict[object, Entry] = {}
        self._cqs: list[Cq] = []
        host.programs.append(self)

    def close(self) -> None:
        for context in list(self.alarms):
            self.close_context(context)
        self.host.programs.remove(self)
        os.close(self._memory.descriptor)
        os.close(self._maps)

    # Its memory

    def read(self, address: int, size: int) -> bytes:
        return self._memory.read(address, size)

    def load(self, layout: Any, address: int) -> Any:
        return layout.from_buffer_copy(self.read(address, ctypes.sizeof(layout)))

    def store(self, address: int, value: Any) -> None:
        self._memory.write(address, bytes(value))

    def buffer(self, address: int, length: int, writable: bool) -> Foreign:
        """A range for DMA. It must be checked here, since /proc/PID/mem ignores a page's protection."""
        reached, needed = address, b"rw" if writable else b"r"
        for start, end, rights in self._mappings():
            if start <= reached < end and rights.startswith(needed):
                reached = end
        if reached < address + length:
            raise VerbsError(
                f"{reached:#x} is not mapped, or not {'writable' if writable else 'readable'}", EFAULT
            )
        return Foreign(self._memory.descriptor, address, length)

    def _mappings(self) -> Iterator[tuple[int, int, bytes]]:
        text = b""
        with suppress(OSError, ValueError):
            while more := os.pread(self._maps, 1 << 16, len(text)):
                text += more
            for line in text.splitlines():
                span, rights, _ = line.split(maxsplit=2)
                start, end = span.split(b"-")
                yield int(start, 16), int(end, 16), rights

    # Its objects

    def get(self, address: int, kind: type[R]) -> R:
        entry = self._entries.get(address)
        if not entry or not isinstance(entry.resource, kind):
            raise VerbsError(f"{address:#x} is no {kind.__name__} of this process")
        return entry.resource

    def address(self, resource: object) -> int:
        return self._places[resource].address if resource else 0

    def add(
        self, address: int, resource: Resource, context: verbs.Context, *results: tuple[int, Any]
    ) -> None:
        """Takes a new object, and stores each result at its address. If that fails, the object is undone."""
        try:
            if address in self._entries:
                raise VerbsError(f"{address:#x} is already an object")
            for place, value in results:
                self.store(place, value)
        except (VerbsError, BusError):
            resource.close()
            raise
        self._entries[address] = self._places[resource] = Entry(address, resource, context)
        if isinstance(resource, Cq):
            self._cqs.append(resource)

    def destroy(self, resource: Resource) -> int:
        """Gives the number of events that the program must acknowledge before it frees the structure."""
        if isinstance(resource, Qp):
            self.host.fabric.settle()
        resource.close()
        entry = self._entries.pop(self._places.pop(resource).address)
        self.alarms[entry.context].forget(entry)
        if isinstance(resource, Cq):
            self._cqs.remove(resource)
            if resource.channel:
                resource.channel.forget(entry)
        return entry.events

    def close_context(self, context: verbs.Context) -> None:
        """Each object is younger than those that it uses, so the newest goes first."""
        for entry in reversed([entry for entry in self._entries.values() if entry.context is context]):
            self.destroy(entry.resource)
        self.alarms.pop(context).close()

    def check_context(self, resource: Resource, context: verbs.Context) -> None:
        if self._places[resource].context is not context:
            raise VerbsError(f"{resource!r} is of another context")

    # What it is told

    def show_completions(self) -> bool:
        """True if a CQ is no longer empty."""
        return sum(self.show(cq) for cq in self._cqs) > 0

    def show(self, cq: Cq) -> bool:
        if cq.shown == bool(cq.pending):
            return False
        cq.shown = not cq.shown
        with suppress(BusError):  # It has died, as its connection will show.
            self.store(cq.flag, ctypes.c_bool(cq.shown))
        return cq.shown

    def notify(self, cq: verbs.CQ) -> bool:
        """Passes on a completion event, if it is this program's."""
        if not (isinstance(cq, Cq) and cq.channel and cq in self._places):
            return False
        self.show(cq)  # A program that is woken expects its first poll to succeed.
        cq.channel.put(self._places[cq])
        return True

    def alert(self, event: verbs.AsyncEvent) -> bool:
        """Likewise for an asynchronous one."""
        subject = event.srq or (None if event.qp_num is None else self.node._qps.get(event.qp_num))
        if not (entry := self._places.get(subject)):
            return False
        self.show_completions()
        alarms, event_type = self.alarms[entry.context], event.event_type
        if isinstance(subject, Srq):
            subject.limit = 0
        elif isinstance(subject, Qp) and event_type is EventType.CQ_ERR:
            # The HCA names the QP that lost a completion. libibverbs names the CQ, and then the QP.
            full = max(subject.send_cq, subject.recv_cq, key=lambda cq: cq.pending / cq.cqe)
            alarms.put(self._places[full], event_type)
            event_type = EventType.QP_FATAL
        elif (
            isinstance(subject, Qp)
            and event_type is EventType.SQ_DRAINED
            and not subject.asked.en_sqd_async_notify
        ):
            return False
        alarms.put(entry, event_type)
        return True

    def give_event(self, channel: Channel, address: int) -> bool:
        if not (event := channel.take()):
            return False
        subject, event_type = event
        self.store(address, abi.AsyncEvent(subject.address, event_type))
        subject.events += 1
        return True
