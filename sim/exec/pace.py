"""When simulated time passes.

It passes while anything may be under way, and else stands still. Only a wait for a timer needs more thought,
because programs choose their timeouts for real time: 67 ms is minutes on the RTL, and no time on the model.
"""

import math
import time
from abc import ABC, abstractmethod

from verbena.models.spec import registers
from verbena.models.spec.opcodes import ACK_TIMEOUT_UNIT_NS, RNR_WAIT_US
from verbena.sim.node import Node
from verbena.sim.testbed import Testbed
from verbena.sim.verbs import QP, QpState, QpType
from verbena.sim.waiting import _busy

QUIET_NS = 12_000
"""Work that is under way sends a packet or writes to memory well within this time."""


class Pace(ABC):
    longest_timeout: int
    """The highest code of an ACK timeout that an HCA is given."""

    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self.hurried_ns = 0.0
        """For how long timers have run faster than simulated time."""

    @abstractmethod
    def step(self) -> float | None:
        """Lets a little time pass. Gives the seconds until the next is due, or None if that takes a verb."""

    @abstractmethod
    def is_moving(self) -> bool:
        """Whether more than a timer may be under way."""

    def wake(self) -> None:
        """A verb may have given an HCA something to do."""
        return

    def stir(self) -> None:
        """A packet is about to be sent."""
        return


class ModelPace(Pace):
    """The model knows when it next has work. A long wait for that takes as long in real time."""

    longest_timeout = registers.QP["timeout"].mask
    _waiting_since_s: float | None = None

    def step(self) -> float | None:
        testbed, since_s, now_s = self._testbed, self._waiting_since_s, time.monotonic()
        gap_ns = testbed._timeline.sync() - testbed.now_ns
        self._waiting_since_s = now_s if QUIET_NS < gap_ns < math.inf else None
        if gap_ns == math.inf:
            return None
        run_ns = gap_ns if gap_ns <= QUIET_NS else min(gap_ns, (now_s - (since_s or now_s)) * 1e9)
        testbed._advance(testbed.now_ns + run_ns)
        return (gap_ns - run_ns) / 1e9

    def is_moving(self) -> bool:
        return self._testbed._timeline.sync() <= self._testbed.now_ns + QUIET_NS


class RtlPace(Pace):
    """The RTL is watched from outside. While it has only timers to wait for, a tick lasts one cycle."""

    longest_timeout = 12
    """17 ms is far beyond any queue's delay, and when hurried still outlasts the usual 67 ms of real time."""

    def __init__(self, testbed: Testbed) -> None:
        super().__init__(testbed)
        self._cycle_ns = 1000 / testbed.params.clock_mhz
        self._tick = testbed.nodes[0].driver.read(registers.TICK)["cycles"]
        self._hurried: list[Node] = []
        self._signs, self._moved_ns, self._woken_ns = 0, -math.inf, -math.inf

    def step(self) -> float | None:
        testbed, start_ns = self._testbed, self._testbed.now_ns
        testbed._step()
        signs = sum(
            node.memory.writes + sum(node.counters("sent_pkts", "loopback_pkts").values())
            for node in testbed.nodes
        )
        now_ns = testbed.now_ns
        self.hurried_ns += now_ns - start_ns if self._hurried else 0
        if signs != self._signs:
            self._signs, self._moved_ns = signs, now_ns
        waiting = {node: [qp for qp in _busy(node) if qp.qp_type is QpType.RC] for node in testbed.nodes}
        quiet_ns = now_ns - self._moved_ns - QUIET_NS
        # Other traffic must not keep a host from learning that its peer has died.
        self._hurry([node for node, qps in waiting.items() if qps and (quiet_ns >= 0 or self._bereft(qps))])
        if quiet_ns < 0 or now_ns < self._woken_ns + QUIET_NS:
            return 0
        return 0 if quiet_ns < self._timer_ns([qp for qps in waiting.values() for qp in qps]) else None

    def is_moving(self) -> bool:
        return self._testbed.now_ns < self._moved_ns + QUIET_NS

    def wake(self) -> None:
        self._woken_ns = self._testbed.now_ns

    def stir(self) -> None:
        self._moved_ns = self._testbed.now_ns
        self._hurry([])

    def _hurry(self, nodes: list[Node]) -> None:
        for node in self._testbed.nodes:
            if (node in nodes) != (node in self._hurried):
                node.driver.write(registers.TICK, cycles=1 if node in nodes else self._tick)
        self._hurried = nodes

    def _bereft(self, qps: list[QP]) -> bool:
        nodes = self._testbed.nodes
        return not all(
            any(node._is_at(qp._path) and node._qps.get(qp._attr.dest_qp_num or 0) for node in nodes)
            for qp in qps
        )

    def _timer_ns(self, waiting: list[QP]) -> float:
        """By when a hurried timer of these would have fired. An unsignalled send gives no sign of its end."""
        if not waiting:
            return 0
        attrs = (qp._attr for node in self._testbed.nodes for qp in node._qps)
        rnr_us = max(RNR_WAIT_US[attr.min_rnr_timer] for attr in attrs if attr.qp_state >= QpState.RTR)
        timeout_ns = ACK_TIMEOUT_UNIT_NS << max(qp._attr.timeout for qp in waiting)
        sweeps = 4 * self._testbed.params.qps
        return (max(1000 * rnr_us, timeout_ns) / registers.TICK_NS + sweeps) * self._cycle_ns + QUIET_NS
