"""Taps and faults."""

from __future__ import annotations

import random
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Unpack

from verbena.models.spec.headers import VCRC_BYTES
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.rates import LinkRate
from verbena.models.wire import Link, Packet, decode
from verbena.sim.engines import Frame
from verbena.sim.errors import InputError
from verbena.sim.wires.cable import Cable, check_delay
from verbena.sim.wires.frames import frame_bytes, is_link_packet, packet_in
from verbena.sim.wires.rules import Choice, Deliver, Rule, Where, check_chance
from verbena.sim.wires.tap import Tap

if TYPE_CHECKING:
    from verbena.sim.port import BasePort, End
    from verbena.sim.testbed import Testbed


class Wire(Cable):
    """A full-duplex link. Each fault takes `where`, a test of the decoded `Packet`, and a `Choice`.

    The first rule that chooses a frame has it. Once it has a rule, and while it has `loss`, RTL gets each
    frame only when it has been sent whole.
    """

    def __init__(
        self,
        testbed: Testbed,
        a: BasePort,
        b: BasePort | None,
        delay_ns: float,
        rate: LinkRate | str | None,
        gbps: float | None,
    ) -> None:
        super().__init__(testbed, a, b, delay_ns, rate, gbps)
        self._random = random.Random(f"{testbed.seed} wire {len(testbed._wires)}")
        self._ways = {sender: partial(self._deliver, peer) for sender, peer in self._peers.items()}
        self._rules: list[Rule] = []
        self._taps: list[Tap] = []
        self._held: list[tuple[Deliver, Frame, list[int]]] = []
        self._loss = 0.0
        self._handed_over = 0
        """RDMA packets that have reached an open end."""
        self.lost = 0
        """Frames that `loss` has taken, link packets aside."""

    @property
    def loss(self) -> float:
        """The chance that any frame is lost, in either direction."""
        return self._loss

    @loss.setter
    def loss(self, chance: float) -> None:
        self._loss = check_chance("loss", chance)
        self._reroute()

    def tap(
        self,
        path: str | PathLike[str] | None = None,
        *,
        sender: End | None = None,
        link_packets: bool = False,
    ) -> Tap:
        """Records frames from now on, to a pcap or pcapng file or else in memory."""
        tap = Tap(path, self._link, self._end(sender), link_packets, self._wire_ns(2 * MAX_FRAME_BYTES))
        self._taps.append(tap)
        if path is not None:
            weakref.finalize(self._testbed, tap.close)
        self._listen(tap._record)
        return tap

    def drop(self, where: Where = None, **choice: Unpack[Choice]) -> Rule:
        return self._add(lambda frame, deliver: None, where, choice)

    def duplicate(self, where: Where = None, **choice: Unpack[Choice]) -> Rule:
        def twice(frame: Frame, deliver: Deliver) -> None:
            deliver(frame, 0)
            deliver(frame, 0)

        return self._add(twice, where, choice)

    def delay(self, ns: float, where: Where = None, **choice: Unpack[Choice]) -> Rule:
        """Makes the chosen frames late. Others overtake them."""
        self._longest_ns = max(self._longest_ns, self._delay_ns + check_delay(ns))
        return self._add(lambda frame, deliver: deliver(frame, ns), where, choice)

    def reorder(self, where: Where = None, *, behind: int = 1, **choice: Unpack[Choice]) -> Rule:
        """Holds each chosen frame until `behind` later ones have gone the same way, link packets aside."""
        if behind < 1:
            raise InputError(f"behind is {behind}; it must be at least 1")
        return self._add(lambda frame, deliver: self._held.append((deliver, frame, [behind])), where, choice)

    def corrupt(self, where: Where = None, *, bad: bool = False, **choice: Unpack[Choice]) -> Rule:
        """Flips one of the last 16 bits before the ICRC. With `bad` the PHY notices, else a CRC must."""

        def flip(frame: Frame, deliver: Deliver) -> None:
            packet, data = packet_in(frame, self._link), bytearray(frame.data)
            end = len(packet.encode()) if packet else len(data)
            end -= VCRC_BYTES * (self._link is Link.INFINIBAND)
            data[max(end - 5 - self._random.randrange(2), 0)] ^= 1 << self._random.randrange(8)
            deliver(replace(frame, data=bytes(data), bad=bad or frame.bad), 0)

        return self._add(flip, where, choice)

    def rewrite(
        self, change: Callable[[Packet], Packet | bytes], where: Where = None, **choice: Unpack[Choice]
    ) -> Rule:
        """Delivers `change(packet)` in place of each chosen packet."""

        def swap(frame: Frame, deliver: Deliver) -> None:
            deliver(replace(frame, data=frame_bytes(change(decode(frame.data, self._link)))), 0)

        return self._add(swap, where or (lambda packet: True), choice)

    def _add(self, action: Callable[[Frame, Deliver], None], where: Where, choice: Choice) -> Rule:
        choice["sender"] = self._end(choice.get("sender"))
        self._rules.append(Rule(action, where, self._link, self._random, **choice))
        self._reroute()
        return self._rules[-1]

    def _end(self, sender: End | None) -> End | None:
        """One name for a node and its port."""
        for port in self.ends:
            if sender in (port, port._end):
                return port._end
        if sender is not None:
            raise InputError(f"{sender} is not on this wire")
        return None

    @property
    def _faultless(self) -> bool:
        return not (self._rules or self._loss)

    def _carry(self, sender: BasePort | None, frame: Frame) -> None:
        if self._loss and self._random.random() < self._loss:
            self.lost += not is_link_packet(frame, self._link)
            self._refresh_credits()
            return
        deliver, end = self._ways[sender], sender and sender._end
        earlier = [] if is_link_packet(frame, self._link) else self._held[:]
        if rule := next((rule for rule in self._rules if rule._takes(end, frame)), None):
            rule._action(frame, deliver)
            self._refresh_credits()
        else:
            deliver(frame, 0)
        for entry in earlier:
            way, held, to_go = entry
            to_go[0] -= way is deliver
            if not to_go[0]:
                self._held.remove(entry)
                deliver(held, frame.time_ns - held.time_ns + self._wire_ns(len(frame.data)))

    def _close(self) -> None:
        for tap in self._taps:
            tap.close()
