"""What a switch stores and sends, on any link."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar


class Departure(NamedTuple):
    data: bytes
    bad: bool = False
    source: int = 0
    """The port that it came in on. It is 0 for a link packet or a pause frame."""


@dataclass(eq=False)
class Stored:
    """A packet in its input's buffer, where it stays until its last copy has left or been discarded."""

    source: int
    copies: int
    release: Callable[[], None]

    def copy_done(self) -> None:
        self.copies -= 1
        if not self.copies:
            self.release()


_Stored = TypeVar("_Stored", bound=Stored)


class Queues(Generic[_Stored]):
    """What waits for one lane of an output. Inputs take turns, a packet each."""

    def __init__(self) -> None:
        self.queues: dict[int, deque[_Stored]] = {}
        """By input, in the order of their turns. None is empty."""

    def append(self, packet: _Stored) -> None:
        self.queues.setdefault(packet.source, deque()).append(packet)

    def pop(self) -> _Stored:
        source = next(iter(self.queues))
        queue = self.queues.pop(source)
        packet = queue.popleft()
        if queue:
            self.queues[source] = queue
        return packet
