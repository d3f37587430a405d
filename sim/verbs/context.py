"""An open device, and the bookkeeping that its objects share."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address
from typing import TYPE_CHECKING, Generic, Protocol, Self, TypeVar

from verbena.models.spec import registers
from verbena.models.spec.codes import Cause
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.presets import Parameters
from verbena.models.spec.record import Record
from verbena.sim.engines import Device
from verbena.sim.host.driver import Driver
from verbena.sim.host.memory import HostMemory
from verbena.sim.verbs.types import AsyncEvent, EventType, VerbsError, checked

if TYPE_CHECKING:
    from verbena.sim.verbs.cq import CQ
    from verbena.sim.verbs.mr import MR, PD
    from verbena.sim.verbs.qp import QP

T = TypeVar("T")

_PRIORITY_IS_LANE = 0x76543210
_EVENT_TYPES = {
    Cause.INVALID_REQUEST: EventType.QP_REQ_ERR,
    Cause.REMOTE_ACCESS: EventType.QP_ACCESS_ERR,
    Cause.CQ_ERROR: EventType.CQ_ERR,
}


def mac_number(text: str) -> int:
    try:
        octets = bytes.fromhex(text.replace(":", " "))
    except (ValueError, AttributeError):
        octets = b""
    if len(octets) != 6:
        raise VerbsError(f"{text!r} is not a MAC address such as '02:00:00:00:00:01'")
    return int.from_bytes(octets, "big")


def ip_number(text: str) -> int:
    try:
        return int(IPv4Address(str(text).removeprefix("::ffff:")))
    except ValueError:
        raise VerbsError(f"{text!r} is not an IPv4 address, the only kind that the HCA speaks") from None


class Clock(Protocol):
    """How verbs let simulated time pass."""

    def _sync(self) -> None: ...
    def _step(self) -> None: ...
    def _wait(
        self, done: Callable[[], object], what: Callable[[], str], timeout_ns: float | None
    ) -> None: ...


class Table(Generic[T]):
    """Objects by a number whose low bits choose one of the HCA's table entries."""

    def __init__(self, kind: str, size: int, bits: int, choose: random.Random) -> None:
        self._kind, self._size, self._bits, self._random = kind, size, bits, choose
        self._entries: dict[int, tuple[int, T]] = {}
        self._cursor = 0

    def __iter__(self) -> Iterator[T]:
        return (item for _, item in self._entries.values())

    def get(self, number: int) -> T | None:
        held, item = self._entries.get(number % self._size, (None, None))
        return item if held == number else None

    def pick(self, name: str, number: int | None) -> int:
        """Checks that the caller's number is free, or chooses one whose top bits make stale ones miss."""
        if number is not None:
            number = checked(name, number, 0, (1 << self._bits) - 1)
            if (slot := number % self._size) in self._entries:
                raise VerbsError(
                    f"{name} {number:#x} needs entry {slot} of the {self._size} for {self._kind}, "
                    f"and {self._entries[slot][0]:#x} is using it"
                )
            return number
        if len(self._entries) == self._size:
            raise VerbsError(f"all {self._size} {self._kind} are in use")
        while self._cursor % self._size in self._entries:
            self._cursor += 1
        slot, self._cursor = self._cursor % self._size, self._cursor + 1
        # The lowest and highest numbers have special meanings: QP0, QP1 and multicast.
        generations = (1 << self._bits) // self._size
        return slot + self._size * (self._random.randrange(1, generations - 1) if generations > 2 else 0)

    def add(self, number: int, item: T) -> None:
        self._entries[number % self._size] = number, item

    def remove(self, number: int) -> None:
        del self._entries[number % self._size]


class Resource:
    """Something made on a context. It lasts until `close`, the end of a `with`, or the testbed's end."""

    _closed = False

    def close(self) -> None:
        if not self._closed:
            self._destroy()
            self._closed = True

    def _destroy(self) -> None:
        raise NotImplementedError

    def _check_open(self) -> None:
        if self._closed:
            raise VerbsError(f"{self!r} is closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Context:
    """One HCA and its host. `driver` and `memory` are the way under the verbs."""

    def __init__(
        self, name: str, params: Parameters, device: Device, memory: HostMemory, clock: Clock, seed: str
    ) -> None:
        self.name, self.params, self.memory = name, params, memory
        self.driver = Driver(device, clock._sync)
        self._clock = clock
        self._random = random.Random(seed)
        self._pds: Table[PD] = Table("protection domains", 1 << 16, 16, self._random)
        self._mrs: Table[MR] = Table("memory regions", params.regions, 32, self._random)
        self._cqs: Table[CQ] = Table("CQs", params.cqs, params.cqs.bit_length() - 1, self._random)
        self._qps: Table[QP] = Table("QPs", params.qps, 24, self._random)

    def __repr__(self) -> str:
        return self.name

    def _open(self, mac: int, ip: int) -> None:
        self._mac, self._ip = mac, ip
        self.driver.probe()
        self.driver.write(registers.MAC_LOW, address=mac & 0xFFFFFFFF)
        self.driver.write(registers.MAC_HIGH, address=mac >> 32)
        self.driver.write(registers.IPV4_ADDRESS, address=ip)
        self.driver.write(registers.LANE_MAP, lanes=_PRIORITY_IS_LANE)
        self.driver.read(registers.LANE_MAP)  # The writes are posted, and a frame may come at once.

    def _abandon(self) -> None:
        """The device has gone, and everything made on it with it."""
        resources: list[Resource] = [*self._qps, *self._cqs, *self._mrs, *self._pds]
        for resource in resources:
            resource._closed = True

    @property
    def mac(self) -> str:
        return self._mac.to_bytes(6, "big").hex(":")

    @property
    def ip(self) -> str:
        return str(IPv4Address(self._ip))

    def counters(self, *names: str) -> dict[str, int]:
        """The counters named, or all of them."""
        for name in names:
            if name not in COUNTERS:
                raise VerbsError(f"there is no counter {name!r}")
        return self.driver.counters(names)

    def get_async_event(self) -> AsyncEvent | None:
        """The oldest event, if one waits."""
        event = self.driver.read(registers.EVENT)
        if not event["valid"]:
            return None
        cause = Cause(event["cause"])
        kind = _EVENT_TYPES.get(cause, EventType.QP_FATAL)
        return AsyncEvent(event_type=kind, qp_num=event["qpn"], cause=cause)

    def _run(self, command: registers.Command, record: Record, **fields: int) -> dict[str, int]:
        status = self.driver.command(command, record, **fields)
        if status["outcome"] not in (registers.Outcome.OK, registers.Outcome.BAD_TRANSITION):
            raise VerbsError(f"{self} refused {command.name}: {registers.Outcome(status['outcome']).name}")
        return status
