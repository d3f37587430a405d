"""A switch in a testbed, as the processor on its port 0 sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, SupportsBytes, TypeVar

from verbena.models.spec import switch as spec
from verbena.models.spec.ethernet_switch import KEY
from verbena.models.spec.limits import chosen
from verbena.models.spec.port import FIRST_MULTICAST_LID, MANAGEMENT_VL
from verbena.models.spec.presets import Parameters
from verbena.models.spec.switch import SWITCH_PRESETS, SwitchParameters
from verbena.models.wire import Packet
from verbena.sim.engines import Phy, SwitchDevice
from verbena.sim.errors import InputError
from verbena.sim.host.driver import DeviceError
from verbena.sim.page import Page, whole
from verbena.sim.port import BasePort, Port
from verbena.sim.wires import frame_bytes

if TYPE_CHECKING:
    from verbena.sim.subnet import Firmware
    from verbena.sim.testbed import Testbed

_SHARED = ("width", "clock_mhz", "link_gbps", "infiniband")
_SLS, _SLS_IN_WORD = 16, 8
_BUSY_POLLS = 100_000

P = TypeVar("P", bound=BasePort)
_InfinibandPort = TypeVar("_InfinibandPort", bound=Port)
_Route = TypeVar("_Route")
_Prefix = TypeVar("_Prefix")


def switch_beside(params: Parameters, overrides: Mapping[str, float | str]) -> SwitchParameters:
    """The switch preset that is nearest in width to an HCA, with the HCA's link layer and datapath."""
    presets = (preset for preset in SWITCH_PRESETS.values() if preset.infiniband == params.infiniband)
    nearest = min(presets, key=lambda preset: abs(preset.width - params.width))
    base = replace(nearest, **{name: getattr(params, name) for name in _SHARED})
    result = chosen({"": base}, "", overrides)
    for name in _SHARED:
        if getattr(result, name) != getattr(params, name):
            raise InputError(f"a switch has the testbed's {name}, which is {getattr(params, name):g}")
    return result


def parsed_prefix(text: str, parse: Callable[[str], _Prefix], kind: str, example: str) -> _Prefix:
    """`parse` is one of `ipaddress`'s. It would keep a zone, and so tell two names of one prefix apart."""
    try:
        prefix = parse(str(text))
    except ValueError as error:
        cause = "has bits set beyond its length" if "host bits" in str(error) else f"is not {kind}"
    else:
        if "%" not in str(text):
            return prefix
        cause = "names a zone"
    raise InputError(f"{text!r} {cause}; give one such as {example!r}")


def changed_routes(old: Sequence[_Route], new: Sequence[_Route]) -> Iterator[tuple[int, _Route | None]]:
    """The entries to write. A route that moves gets its new place before it loses its old one."""
    before, after = dict(enumerate(old)), dict(enumerate(new))
    for index in sorted(before | after, reverse=len(after) > len(before)):
        if before.get(index) != after.get(index):
            yield index, after.get(index)


class BaseSwitch(ABC, Generic[P]):
    """`read` and `write` reach its own registers. Those of a port's page are the port's."""

    def __init__(
        self, name: str, params: SwitchParameters, engine: str, device: SwitchDevice, clock: Testbed
    ) -> None:
        self.name, self.params, self.engine, self.device = name, params, engine, device
        self.received: deque[tuple[bytes, int]] = deque()
        """The packets that have come out of port 0, each with the port that it came in on."""
        self._clock, self._paused = clock, False
        page = Page(device, clock._sync)
        self.read, self.write = page.read, page.write
        self._ports = [
            self._new_port(
                number, replace(page, base=spec.PORT_PAGE_BYTES * (number + 1)), device.phys.get(number)
            )
            for number in range(params.ports + 1)
        ]
        device.on_packet = lambda data, source: self.received.append((data, source))

    def __repr__(self) -> str:
        return self.name

    @property
    def ports(self) -> list[P]:
        """Those that can have a wire, from port 1 on."""
        return self._ports[1:]

    def port(self, number: int) -> P:
        return self._ports[self._number(number)]

    def set_tick(self, cycles: int) -> None:
        """Sets the timers' prescaler."""
        self.write(spec.TICK, cycles=whole("cycles", cycles, 1, spec.TICK.record["cycles"].mask))
        self._flush()

    def send(self, frame: Packet | SupportsBytes | bytes, port: int = 0, *, bad: bool = False) -> None:
        """Gives port 0 a packet, to leave by `port` or, if that is 0, by the tables. No time passes."""
        self._clock._check_open()
        self.device.send(frame_bytes(frame), self._number(port), bad)

    @property
    def paused(self) -> bool:
        """While it is set, nothing is taken out of port 0."""
        return self._paused

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._paused = paused
        self.device.pause(paused)

    def _number(self, port: int) -> int:
        return whole(f"a port of {self}", port, 0, self.params.ports)

    def _flush(self) -> None:
        """Writes are posted, and a packet may come at once."""
        self.read(spec.STATUS)

    def _set_key(self, address: int, bits: int) -> None:
        """For the builds that have KEY."""
        for word, shift in enumerate(range(0, bits, 32)):
            self.write(KEY, word, word=address >> shift & 0xFFFFFFFF)

    def _open(self) -> None:
        """Checks that this is a switch of the build expected, and waits for it to clear its tables."""
        params, (build, sizes) = self.params, self._build()
        found = self.read(spec.ID) | build
        expected = {
            "magic": spec.MAGIC,
            "version": spec.MAP_VERSION,
            "ports": params.ports,
            "lanes": params.lanes,
            "infiniband": int(params.infiniband),
        }
        expected |= {"router": int(params.router)} if params.infiniband else {}
        expected |= {
            f"{name}_log": size.bit_length() - 1 for name, size in ({"width": params.width} | sizes).items()
        }
        if found != expected:
            raise DeviceError(f"{self} reports {found}, not {expected}")
        if all(self.read(spec.STATUS)["busy"] for _ in range(_BUSY_POLLS)):
            raise DeviceError(f"{self} is still clearing its tables after {_BUSY_POLLS} reads of STATUS")

    @abstractmethod
    def _new_port(self, number: int, page: Page, phy: Phy | None) -> P: ...

    @abstractmethod
    def _build(self) -> tuple[dict[str, int], dict[str, int]]:
        """What its registers say of its build, and the sizes that its tables should have."""


AnySwitch = BaseSwitch[Any]


class InfinibandSwitch(BaseSwitch[_InfinibandPort]):
    """What it has whether it is built as a router or not."""

    def __init__(
        self,
        name: str,
        guid: int,
        params: SwitchParameters,
        engine: str,
        device: SwitchDevice,
        clock: Testbed,
    ) -> None:
        super().__init__(name, params, engine, device, clock)
        self.guid = guid

    @property
    def irq(self) -> bool:
        """The interrupt line: whether `changes` has any."""
        return self.device.irq

    def changes(self) -> list[int]:
        """The ports that have entered or left Down since the last call."""
        mask = self.read(spec.CHANGED)["ports"]
        return [port.number for port in self._ports if mask >> port.number & 1]

    def map_sls(self, input: int, output: int, vls: Sequence[int]) -> None:
        """Gives the VL of each SL, from 0 on, between two ports. SLs beyond the list get VL0."""
        if len(vls) > _SLS:
            raise InputError(f"there are {_SLS} SLs, and {len(vls)} VLs were given")
        port, first = self.port(input), 2 * self._number(output)
        table = sum(whole("a VL", vl, 0, MANAGEMENT_VL) << 4 * sl for sl, vl in enumerate(vls))
        for word in range(_SLS // _SLS_IN_WORD):
            port.write(spec.SL_TO_VL, first + word, vls=table >> 32 * word & 0xFFFFFFFF)
        self._flush()


class Switch(InfinibandSwitch[Port]):
    """An InfiniBand switch."""

    firmware: Firmware | None = None
    """Its agents, once they are started."""

    @cached_property
    def routes(self) -> dict[int, int]:
        """The port of each unicast LID, as `route` has set it."""
        return {}

    def route(self, lid: int, port: int | None) -> None:
        """Sets the port by which a unicast LID is reached, or that there is none."""
        lid = whole(f"a LID in {self}'s table", lid, 0, self.params.lids - 1)
        self.write(spec.ROUTE, lid=lid, port=spec.NO_ROUTE if port is None else self._number(port))
        if port is None:
            self.routes.pop(lid, None)
        else:
            self.routes[lid] = port
        self._flush()

    def set_route_top(self, lid: int) -> None:
        self.write(spec.ROUTE_TOP, lid=lid)
        self._flush()

    def group(self, mlid: int, ports: Iterable[int]) -> None:
        """Sets the ports that get a copy of a multicast LID's packets."""
        last = FIRST_MULTICAST_LID + self.params.groups - 1
        index = (
            whole(f"a multicast LID in {self}'s table", mlid, FIRST_MULTICAST_LID, last) - FIRST_MULTICAST_LID
        )
        self.write(spec.GROUP, index=index, ports=sum({1 << self._number(port) for port in ports}))
        self._flush()

    def _new_port(self, number: int, page: Page, phy: Phy | None) -> Port:
        return Port(self, number, page, phy)

    def _build(self) -> tuple[dict[str, int], dict[str, int]]:
        return self.read(spec.BUILD), {"lids": self.params.lids, "groups": self.params.groups}
