"""Wires between nodes, and what can be done to the frames on them."""

from __future__ import annotations

import random
import weakref
from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, SupportsBytes, TypedDict, Unpack

from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.wire import CaptureWriter, DecodeError, Packet, decode
from verbena.sim.engines import MIN_FRAME_BYTES, Frame, wire_ns
from verbena.sim.engines.model import ModelDevice
from verbena.sim.errors import InputError

if TYPE_CHECKING:
    from verbena.sim.node import Node
    from verbena.sim.testbed import Testbed

Where = Callable[[Packet], object] | None
Deliver = Callable[[Frame, float], None]
"""Takes a frame and the nanoseconds by which it is late."""

MAX_RAW_BYTES = 65535


def _packet(frame: Frame) -> Packet | None:
    try:
        return decode(frame.data)
    except DecodeError:
        return None


def _check_delay(ns: float) -> float:
    if not 0 <= ns < 1e15:
        raise InputError(f"a delay of {ns} ns is impossible")
    return ns


def _check_chance(name: str, chance: float) -> float:
    if not 0 <= chance <= 1:
        raise InputError(f"{name} is {chance}; it must be from 0 to 1")
    return chance


class Choice(TypedDict, total=False):
    """Which matching packets: only `sender`'s, not the first `skip`, then `count` (1; None is all).

    Each is passed over unless a draw with the probability `chance` takes it.
    """

    sender: Node | None
    skip: int
    count: int | None
    chance: float


class Rule:
    """A fault set on a wire. `hits` counts the frames that it has been applied to."""

    def __init__(
        self,
        action: Callable[[Frame, Deliver], None],
        where: Where,
        choose: random.Random,
        *,
        sender: Node | None = None,
        skip: int = 0,
        count: int | None = 1,
        chance: float = 1,
    ) -> None:
        if where is not None and not callable(where):
            raise InputError(f"where is {where!r}; it must be a function of a Packet")
        if skip < 0 or (count is not None and count < 0):
            raise InputError(f"skip is {skip} and count is {count}; neither may be negative")
        self.hits = 0
        self._random, self._chance = choose, _check_chance("chance", chance)
        self._action, self._where, self._sender, self._skip, self._count = action, where, sender, skip, count

    def remove(self) -> None:
        self._count = self.hits

    @property
    def _live(self) -> bool:
        return self.hits != self._count

    def _takes(self, sender: Node | None, frame: Frame) -> bool:
        if not self._live or self._sender not in (None, sender):
            return False
        if self._where and not ((packet := _packet(frame)) and self._where(packet)):
            return False
        if self._skip:
            self._skip -= 1
            return False
        if self._chance < 1 and self._random.random() >= self._chance:
            return False
        self.hits += 1
        return True


class Tap:
    """Frames as they left their senders, before any fault, in the order of their first bits."""

    def __init__(self, path: str | PathLike[str] | None, sender: Node | None, horizon_ns: float) -> None:
        self.frames: list[Frame] = []
        """Empty at the end if they went to a file."""
        self._writer = None if path is None else CaptureWriter(path)
        self._sender, self._horizon_ns, self._open = sender, horizon_ns, True

    @property
    def packets(self) -> list[Packet]:
        """Those of `frames` that are RDMA packets, decoded."""
        return [packet for frame in self.frames if (packet := _packet(frame))]

    def close(self) -> None:
        self._open = False
        if self._writer:
            self._flush(float("inf"))
            self._writer.close()

    def _record(self, sender: Node | None, frame: Frame) -> None:
        if self._open and self._sender in (None, sender):
            # A frame is seen at its end, so a short one can be seen before a long one that began earlier.
            insort(self.frames, frame, key=lambda frame: frame.time_ns)
            self._flush(frame.time_ns - self._horizon_ns)

    def _flush(self, before_ns: float) -> None:
        while self._writer and self.frames and self.frames[0].time_ns < before_ns:
            frame = self.frames.pop(0)
            self._writer.write(frame.data, round(frame.time_ns))


class Wire:
    """A full-duplex link. Each fault takes `where`, a test of the decoded `Packet`, and a `Choice`.

    The first rule that chooses a frame has it. While a rule or `loss` is in force, RTL nodes get each frame
    only once it has been sent whole.
    """

    def __init__(self, testbed: Testbed, a: Node, b: Node | None, delay_ns: float, seed: str) -> None:
        self._testbed, self._timeline = testbed, testbed._timeline
        self._peers: dict[Node | None, Node | None] = {a: b, b: a}
        self._delay_ns, self._random = _check_delay(delay_ns), random.Random(seed)
        self._rules: list[Rule] = []
        self._taps: list[Tap] = []
        self._listeners: list[Callable[[Node | None, Frame], None]] = []
        self._held: list[tuple[Deliver, Frame, list[int]]] = []
        self._loss = 0.0
        self._longest_ns = delay_ns
        self._handed_over = 0
        """RDMA packets that have reached an open end."""
        self.lost = 0
        """Frames that `loss` has taken."""
        self._deliver = {sender: self._deliverer(peer) for sender, peer in self._peers.items()}
        for node in filter(None, self._peers):
            self._attach(node)
        self._reroute()

    @property
    def loss(self) -> float:
        """The chance that any frame is lost, in either direction."""
        return self._loss

    @loss.setter
    def loss(self, chance: float) -> None:
        self._loss = _check_chance("loss", chance)
        self._reroute()

    def tap(self, path: str | PathLike[str] | None = None, *, sender: Node | None = None) -> Tap:
        """Records frames from now on, to a pcap or pcapng file or else in memory."""
        self._check_end(sender)
        self._taps.append(Tap(path, sender, wire_ns(2 * MAX_FRAME_BYTES, self._testbed.params)))
        if path is not None:
            weakref.finalize(self._testbed, self._taps[-1].close)
        self._listen(self._taps[-1]._record)
        return self._taps[-1]

    def drop(self, where: Where = None, **choice: Unpack[Choice]) -> Rule:
        return self._add(lambda frame, deliver: None, where, choice)

    def duplicate(self, where: Where = None, **choice: Unpack[Choice]) -> Rule:
        def twice(frame: Frame, deliver: Deliver) -> None:
            deliver(frame, 0)
            deliver(frame, 0)

        return self._add(twice, where, choice)

    def delay(self, ns: float, where: Where = None, **choice: Unpack[Choice]) -> Rule:
        """Makes the chosen frames late. Others overtake them."""
        self._longest_ns = max(self._longest_ns, self._delay_ns + _check_delay(ns))
        return self._add(lambda frame, deliver: deliver(frame, ns), where, choice)

    def reorder(self, where: Where = None, *, behind: int = 1, **choice: Unpack[Choice]) -> Rule:
        """Holds each chosen frame until `behind` later ones have gone the same way."""
        if behind < 1:
            raise InputError(f"behind is {behind}; it must be at least 1")
        return self._add(lambda frame, deliver: self._held.append((deliver, frame, [behind])), where, choice)

    def corrupt(self, where: Where = None, *, bad: bool = False, **choice: Unpack[Choice]) -> Rule:
        """Flips one of the last 16 bits before the ICRC. With `bad` the MAC notices, else the ICRC must."""

        def flip(frame: Frame, deliver: Deliver) -> None:
            packet, data = _packet(frame), bytearray(frame.data)
            end = len(packet.encode()) if packet else len(data)
            data[max(end - 5 - self._random.randrange(2), 0)] ^= 1 << self._random.randrange(8)
            deliver(replace(frame, data=bytes(data), bad=bad or frame.bad), 0)

        return self._add(flip, where, choice)

    def rewrite(
        self, change: Callable[[Packet], Packet | bytes], where: Where = None, **choice: Unpack[Choice]
    ) -> Rule:
        """Delivers `change(packet)` in place of each chosen packet."""

        def swap(frame: Frame, deliver: Deliver) -> None:
            deliver(replace(frame, data=frame_bytes(change(decode(frame.data)))), 0)

        return self._add(swap, where or (lambda packet: True), choice)

    def _listen(self, listener: Callable[[Node | None, Frame], None]) -> None:
        self._listeners.append(listener)
        self._reroute()

    def _add(self, action: Callable[[Frame, Deliver], None], where: Where, choice: Choice) -> Rule:
        self._check_end(choice.get("sender"))
        self._rules.append(Rule(action, where, self._random, **choice))
        self._reroute()
        return self._rules[-1]

    def _check_end(self, node: Node | None) -> None:
        if node is not None and node not in self._peers:
            raise InputError(f"{node} is not on this wire")

    def _attach(self, node: Node) -> None:
        def sent(frame: Frame, carried: bool) -> None:
            if len(frame.data) < MIN_FRAME_BYTES:
                frame = replace(frame, data=frame.data.ljust(MIN_FRAME_BYTES, b"\0"))
            self._carry(node, frame, carried)

        node.wire, node.driver.device.on_frame = self, sent

    def _reroute(self) -> None:
        """Offers a faultless wire to the engine, which can then cut through without calling Python."""
        for node, peer in self._peers.items():
            if node:
                direct = peer.driver.device if peer and not (self._rules or self._loss) else None
                node.driver.device.bypass(direct, self._delay_ns, report=bool(self._listeners))

    def _carry(self, sender: Node | None, frame: Frame, carried: bool) -> None:
        for listener in self._listeners:
            listener(sender, frame)
        if carried:
            return
        if self._loss and self._random.random() < self._loss:
            self.lost += 1
            return
        deliver, earlier = self._deliver[sender], self._held[:]
        if rule := next((rule for rule in self._rules if rule._takes(sender, frame)), None):
            rule._action(frame, deliver)
        else:
            deliver(frame, 0)
        for entry in earlier:
            way, held, to_go = entry
            to_go[0] -= way is deliver
            if not to_go[0]:
                self._held.remove(entry)
                deliver(held, frame.time_ns - held.time_ns + wire_ns(len(frame.data), self._testbed.params))

    def _deliverer(self, node: Node | None) -> Deliver:
        # RTL takes a frame in from its first bit. The others take it whole.
        streams = node is not None and not isinstance(node.driver.device, ModelDevice)

        def deliver(frame: Frame, late_ns: float) -> None:
            start = max(frame.time_ns, self._timeline.engine.now_ns) if streams and late_ns else frame.time_ns
            length = 0 if streams else wire_ns(len(frame.data), self._testbed.params)
            self._timeline.at(start + length + self._delay_ns + late_ns, lambda: self._arrive(node, frame))

        return deliver

    def _arrive(self, node: Node | None, frame: Frame) -> None:
        assert node is not None
        node.driver.device.receive(frame.data, frame.bad)

    def _close(self) -> None:
        for tap in self._taps:
            tap.close()


class OpenWire(Wire):
    """A wire whose far end is the caller. `received` holds the frames that `recv` has not yet returned."""

    def __init__(self, testbed: Testbed, node: Node, seed: str) -> None:
        super().__init__(testbed, node, None, 0, seed)
        self.received: deque[Frame] = deque()
        self._free_ns = 0.0

    def send(self, frame: Packet | SupportsBytes | bytes, *, bad: bool = False) -> None:
        """Sends a frame without an FCS, exactly as given, behind those already sent. No time passes."""
        data = frame_bytes(frame)
        start = max(self._free_ns, self._testbed.now_ns)
        self._free_ns = start + wire_ns(len(data), self._testbed.params)
        self._longest_ns = max(self._longest_ns, self._free_ns - self._testbed.now_ns)
        self._timeline.at(start, lambda: self._carry(None, Frame(data, start, bad), False))

    def recv(self, *, timeout_ns: float | None = None) -> Frame:
        """Runs the testbed until the node has sent a frame."""
        node = self._peers[None]
        self._testbed._wait(lambda: self.received, lambda: f"{node} has sent no frame", timeout_ns)
        return self.received.popleft()

    def drain(self, quiet_ns: float = 10_000) -> list[Frame]:
        """Runs until all is sent and the node has been silent for `quiet_ns`, and returns its frames."""
        self._testbed.run(max(self._free_ns - self._testbed.now_ns, 0))
        seen = -1
        while seen != len(self.received):
            seen = len(self.received)
            self._testbed.run(quiet_ns)
        return [self.received.popleft() for _ in range(seen)]

    def _arrive(self, node: Node | None, frame: Frame) -> None:
        if node is None:
            self.received.append(frame)
            self._handed_over += _packet(frame) is not None
        else:
            super()._arrive(node, frame)


def frame_bytes(frame: Packet | SupportsBytes | bytes, least: int = 1, most: int = MAX_RAW_BYTES) -> bytes:
    if not isinstance(frame, Packet | SupportsBytes | bytearray | memoryview):
        raise InputError(f"a frame must be a Packet, bytes or a scapy packet, not {type(frame).__name__}")
    data = frame.encode() if isinstance(frame, Packet) else bytes(frame)
    if not least <= len(data) <= most:
        raise InputError(f"the frame has {len(data)} bytes; it must have from {least} to {most}")
    return data
