"""How a fault chooses its frames."""

from __future__ import annotations

import random
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, TypedDict

from verbena.models.wire import Link, Packet
from verbena.sim.engines import Frame
from verbena.sim.errors import InputError
from verbena.sim.wires.frames import is_link_packet, packet_in

if TYPE_CHECKING:
    from verbena.sim.port import End

Where = Callable[[Packet], object] | None
Deliver = Callable[[Frame, float], None]
"""Takes a frame and the nanoseconds by which it is late."""


def check_chance(name: str, chance: float) -> float:
    if not isinstance(chance, Real) or not 0 <= chance <= 1:
        raise InputError(f"{name} is {chance!r}; it must be from 0 to 1")
    return chance


class Choice(TypedDict, total=False):
    """Which matching packets: only `sender`'s, not the first `skip`, then `count` (1; None is all).

    Each is passed over unless a draw with the probability `chance` takes it. Link packets match only with
    `link_packets`.
    """

    sender: End | None
    skip: int
    count: int | None
    chance: float
    link_packets: bool


class Rule:
    """A fault set on a wire. `hits` counts the frames that it has been applied to."""

    def __init__(
        self,
        action: Callable[[Frame, Deliver], None],
        where: Where,
        link: Link,
        choose: random.Random,
        *,
        sender: End | None = None,
        skip: int = 0,
        count: int | None = 1,
        chance: float = 1,
        link_packets: bool = False,
    ) -> None:
        if where is not None and not callable(where):
            raise InputError(f"where is {where!r}; it must be a function of a Packet")
        if skip < 0 or (count is not None and count < 0):
            raise InputError(f"skip is {skip} and count is {count}; neither may be negative")
        self.hits = 0
        self._random, self._chance = choose, check_chance("chance", chance)
        self._action, self._where, self._sender, self._skip, self._count = action, where, sender, skip, count
        self._link, self._link_packets = link, link_packets

    def remove(self) -> None:
        self._count = self.hits

    def _takes(self, sender: End | None, frame: Frame) -> bool:
        if self.hits == self._count or self._sender not in (None, sender):
            return False
        if is_link_packet(frame, self._link) and not self._link_packets:
            return False
        if self._where and not ((packet := packet_in(frame, self._link)) and self._where(packet)):
            return False
        if self._skip:
            self._skip -= 1
            return False
        if self._chance < 1 and self._random.random() >= self._chance:
            return False
        self.hits += 1
        return True
