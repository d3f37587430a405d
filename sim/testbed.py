"""Nodes and wires on one simulated clock."""

import math
from collections.abc import Callable
from ipaddress import IPv4Address
from os import PathLike
from typing import Self

from verbena.models.spec import presets
from verbena.models.spec.presets import DEFAULT_PRESET, Parameters
from verbena.sim.engines import Engine, Observer
from verbena.sim.engines.model import ModelDevice, ModelEngine
from verbena.sim.errors import InputError, WaitError
from verbena.sim.host.bus import HostBus
from verbena.sim.host.memory import HostMemory
from verbena.sim.node import Node
from verbena.sim.timeline import STEP_NS, Timeline
from verbena.sim.verbs.addresses import GidEntry, mac_number
from verbena.sim.waiting import Patience, report
from verbena.sim.wires import OpenWire, Wire

_FIRST_MAC = 0x02_00_00_00_00_01
_FIRST_IP = IPv4Address("10.0.0.1")


class Testbed:
    """HCAs of one build, and the wires between them. Time passes only inside calls that wait.

    `engine` is "model", "rtl" or an `Engine`. The last three arguments are for "rtl": how host memory
    behaves, an FST file to write, and whether registers and memories start with random contents.
    """

    __test__ = False  # pytest would collect it for its name

    def __init__(
        self,
        engine: str | Engine = "model",
        preset: str | Parameters = DEFAULT_PRESET,
        *,
        seed: int = 0,
        bus: HostBus | None = None,
        waves: str | PathLike[str] | None = None,
        random_start: bool = False,
    ) -> None:
        self.params = preset if isinstance(preset, Parameters) else presets.preset(preset)
        self.seed, self.bus = seed, bus or HostBus()
        self.nodes: list[Node] = []
        if engine == "rtl":
            from verbena.sim.engines.native import NativeEngine  # Only this engine needs Amaranth.

            engine = NativeEngine(self.params, self.bus, seed, waves, random_start)
        elif waves is not None:
            raise InputError("only the engine rtl writes waves")
        elif engine == "model":
            engine = ModelEngine()
        elif not isinstance(engine, Engine):
            raise InputError(f"there is no engine {engine!r}; choose from model, rtl")
        self.engine = engine.name
        self._timeline = Timeline(engine)
        self._wires: list[Wire] = []
        self._observers: list[Observer] = []
        self._closed = False

    @property
    def now_ns(self) -> float:
        return self._timeline.engine.now_ns

    def add_node(
        self,
        name: str | None = None,
        *,
        mac: str | None = None,
        ip: str | None = None,
        model: bool = False,
        observer: Observer | None = None,
    ) -> Node:
        """A new node. With `model` it is the golden model, whatever the engine. An observer watches RTL."""
        self._check_open()
        number, engine = len(self.nodes), self._timeline.engine
        address = _FIRST_MAC + number if mac is None else mac_number(mac)
        gid = GidEntry.checked(self.params, str(_FIRST_IP + number) if ip is None else ip)
        memory = HostMemory(f"{self.seed} memory {number}")
        model = model or isinstance(engine, ModelEngine)
        if observer:
            if model:
                raise InputError("only an RTL node can have an observer")
            observer.start(self.params, memory)
            self._observers.append(observer)
        if model:
            self._timeline.models.append(ModelDevice(self.params, memory, self.now_ns))
        device = self._timeline.models[-1] if model else engine.add(self.params, memory, observer)
        node = Node(name or f"node{number}", self.params, device, memory, self, f"{self.seed} node {number}")
        node.engine = ModelEngine.name if model else self.engine
        node._open(address, gid)
        self.nodes.append(node)
        return node

    def connect(self, a: Node, b: Node, *, delay_ns: float = 0) -> Wire:
        """Joins two nodes. `delay_ns` is the cable's, about 5 ns a metre."""
        if a is b:
            raise InputError(f"{a} cannot be wired to itself")
        self._check_unwired(a, b)
        self._wires.append(Wire(self, a, b, delay_ns, f"{self.seed} wire {len(self._wires)}"))
        return self._wires[-1]

    def open_wire(self, node: Node) -> OpenWire:
        """Gives the caller the far end of a node's wire, for raw frames."""
        self._check_unwired(node)
        self._wires.append(wire := OpenWire(self, node, f"{self.seed} wire {len(self._wires)}"))
        return wire

    def back_to_back(self) -> tuple[Node, Node]:
        """Two new nodes and a wire between them, which is the `wire` of each."""
        a, b = self.add_node(), self.add_node()
        self.connect(a, b)
        return a, b

    def run(self, ns: float) -> None:
        """Lets time pass."""
        self._check_open()
        if not 0 <= ns < math.inf:
            raise InputError(f"a testbed cannot run for {ns} ns")
        end = self.now_ns + ns
        self._sync()
        while self.now_ns < end:
            self._timeline.advance(end)

    def run_until(self, condition: Callable[[], object], *, timeout_ns: float | None = None) -> None:
        """Runs until `condition()` is true. On RTL it is tried at each completion and every microsecond."""
        self._wait(condition, lambda: "the condition is still false", timeout_ns)

    def close(self) -> None:
        """Finishes captures and waves, and frees the simulator."""
        self._shut(cleanly=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._shut(cleanly=error is None)

    def _shut(self, cleanly: bool) -> None:
        if self._closed:
            return
        try:
            for observer in self._observers if cleanly else ():
                observer.finish()
        finally:
            self._closed = True
            for node in self.nodes:
                node._abandon()
            for wire in self._wires:
                wire._close()
            self._timeline.engine.close()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("the testbed is closed")

    def _check_unwired(self, *nodes: Node) -> None:
        self._check_open()
        for node in nodes:
            if node not in self.nodes:
                raise InputError(f"{node} is not a node of this testbed")
            if node.wire:
                raise InputError(f"{node} already has a wire")

    def _sync(self) -> None:
        self._check_open()
        self._timeline.sync()

    def _step(self) -> None:
        self._check_open()
        self._timeline.advance(self.now_ns + STEP_NS)

    def _serve(self, handler: Callable[[], None]) -> None:
        self._timeline.handlers.append(handler)

    def _wait(self, done: Callable[[], object], what: Callable[[], str], timeout_ns: float | None) -> None:
        if timeout_ns is not None and not timeout_ns >= 0:
            raise InputError(f"timeout_ns is {timeout_ns}; it must not be negative")
        self._sync()
        patience = Patience(self)
        limit = self.now_ns + (patience.least_ns if timeout_ns is None else timeout_ns)
        while not done():
            if self.now_ns < limit:
                if not self._timeline.advance(limit) and not done():
                    raise self._stuck(f"{what()}, and nothing more can happen")
            elif timeout_ns is not None:
                raise self._stuck(f"{what()}, after {timeout_ns:g} ns")
            elif extension_ns := patience.extension_ns():
                limit = self.now_ns + extension_ns
            else:
                raise self._stuck(f"{what()}, and no work has moved on for {patience.quiet_ns / 1000:.0f} us")

    def _stuck(self, headline: str) -> WaitError:
        return WaitError("\n".join([headline, *report(self.nodes)]))
