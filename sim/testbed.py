"""Nodes and wires on one simulated clock."""

import math
from collections.abc import Callable
from ipaddress import IPv4Address
from os import PathLike
from typing import Self

from verbena.models.spec import presets, registers
from verbena.models.spec.codes import QpState
from verbena.models.spec.opcodes import ACK_TIMEOUT_UNIT_NS, RNR_WAIT_US
from verbena.models.spec.presets import DEFAULT_PRESET, Parameters
from verbena.sim.engines import Engine, Observer, wire_ns
from verbena.sim.engines.model import ModelDevice, ModelEngine
from verbena.sim.errors import InputError
from verbena.sim.host.bus import HostBus
from verbena.sim.host.memory import HostMemory
from verbena.sim.timeline import STEP_NS, Timeline
from verbena.sim.verbs.adapter import Adapter
from verbena.sim.verbs.addresses import GidEntry, mac_number
from verbena.sim.wires import OpenWire, Wire

_FIRST_MAC = 0x02_00_00_00_00_01
_FIRST_IP = IPv4Address("10.0.0.1")
_QPS_REPORTED = 4


class WaitError(TimeoutError):
    """A wait cannot finish. The message gives the state of the QPs and the counters that are not 0."""


class Node(Adapter):
    """A host with one HCA. It is the context on which verbs objects are made."""

    engine: str
    wire: Wire | None = None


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

    def _wait(self, done: Callable[[], object], what: Callable[[], str], timeout_ns: float | None) -> None:
        """Without a timeout, waits for as long as some HCA keeps writing to memory or to an open wire."""
        if timeout_ns is not None and not timeout_ns >= 0:
            raise InputError(f"timeout_ns is {timeout_ns}; it must not be negative")
        self._sync()
        since, writes, patience = self.now_ns, -1, timeout_ns
        while not done():
            if timeout_ns is None and writes != (latest := self._progress()):
                since, writes, patience = self.now_ns, latest, None
            limit = since + (self._least_patience_ns() if patience is None else patience)
            if self.now_ns < limit:
                if not self._timeline.advance(limit) and not done():
                    raise self._stuck(what(), "and nothing more can happen")
            elif patience is None:
                patience = self._least_patience_ns() + self._retry_ns()
            elif timeout_ns is None:
                raise self._stuck(what(), f"and no HCA has written to memory for {patience / 1000:.0f} us")
            else:
                raise self._stuck(what(), f"after {timeout_ns:g} ns")

    def _progress(self) -> int:
        return sum(node.memory.writes + (node.wire._handed_over if node.wire else 0) for node in self.nodes)

    def _least_patience_ns(self) -> float:
        memory_ns = max(self.bus.latency_ns, self.bus.write_latency_ns or 0)
        return (16 * memory_ns + wire_ns(1 << 18, self.params)) / (1 - self.bus.stall)

    def _retry_ns(self) -> float:
        """The longest that timers could keep a QP with sends outstanding from failing or going on."""
        longest = max((wire._longest_ns for wire in self._wires), default=0.0) * 2
        qps = [(node, qp) for node in self.nodes for qp in node._qps]
        receiving = [
            qp._attr for _, qp in qps if qp._attr.qp_state in (QpState.RTR, QpState.RTS, QpState.SQD)
        ]
        rnr_ns = 1000 * max((RNR_WAIT_US[attr.min_rnr_timer] for attr in receiving), default=0)
        tick_cycles = registers.TICK_NS * self.params.clock_mhz / 1000
        timers = [0.0]
        for node, qp in qps:
            if qp.sq.head != qp.sq.tail:
                attr = qp._attr
                timeout_ns = 4 * ACK_TIMEOUT_UNIT_NS << attr.timeout if attr.timeout else 0
                scale = (node.driver.tick_cycles or tick_cycles) / tick_cycles
                timers.append(scale * ((attr.retry_cnt + 1) * timeout_ns + (attr.rnr_retry + 1) * 2 * rnr_ns))
        return longest + max(timers)

    def _stuck(self, what: str, why: str) -> WaitError:
        lines = [f"{what}, {why}"]
        for node in self.nodes:
            counters = ", ".join(f"{name} {value}" for name, value in node.counters().items() if value)
            lines.append(f"{node}{'' if node.wire else ', which has no wire'}: {counters or 'no counts'}")
            lines += [f"  {fault}" for fault in node.memory.faults[:_QPS_REPORTED]]
            for qp in sorted(node._qps, key=lambda qp: qp.sq.tail - qp.sq.head)[:_QPS_REPORTED]:
                attr = qp.query()
                cause = f" ({attr.cause.name})" if attr.cause else ""
                lines.append(
                    f"  QP {qp.qp_num:#x} is in {attr.qp_state.name}{cause}, with {qp.sq.head - qp.sq.tail} "
                    f"sends and {qp.rq.head - qp.rq.tail} receives not known to be finished"
                )
        return WaitError("\n".join(lines))
