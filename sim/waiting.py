"""When a wait that has no timeout gives up, and what any wait that fails then says."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from verbena.models.spec import congestion, registers, rings
from verbena.models.spec.codes import QpState, QpType, WrOpcode
from verbena.models.spec.opcodes import ACK_TIMEOUT_UNIT_NS, RNR_RETRY_FOREVER, RNR_WAIT_US
from verbena.models.spec.port import REPEAT_NS, PortState
from verbena.models.spec.presets import MAX_FRAME_BYTES, MAX_MTU
from verbena.sim.engines import wire_ns
from verbena.sim.ethernet import EthernetPort
from verbena.sim.ethernet.pauses import PauseWatch, describe_pauses
from verbena.sim.verbs import EEC, QP

if TYPE_CHECKING:
    from verbena.sim.host.driver import WorkQueue
    from verbena.sim.node import Node
    from verbena.sim.port import BasePort, Port
    from verbena.sim.switch import AnySwitch
    from verbena.sim.testbed import Testbed
    from verbena.sim.verbs.adapter import Adapter

_REPORTED = 4
_LONGEST_KEPT_NS = 2e9
"""Firmware that is still busy after so long with no progress will never finish."""
_RECOVERY_NS = 2 * REPEAT_NS
"""Lost credits come back within this time."""
_SENDING = (QpState.RTS, QpState.SQD)
_NEED_A_RECEIVE = (
    WrOpcode.SEND,
    WrOpcode.SEND_WITH_IMM,
    WrOpcode.SEND_WITH_INV,
    WrOpcode.RDMA_WRITE_WITH_IMM,
)


class Patience:
    """One wait's. It lasts while there is progress, and then while some QP could still be heard from.

    Progress is payload or completions in a user's memory, or RDMA packets on an open wire. So retries do
    not count, nor does the traffic of a netdev or of firmware. It is looked for only now and then, and most
    waits end before that. Pauses and pacing add to it, for as long as they could end by themselves, and so do
    the connection manager's retries.
    """

    def __init__(self, testbed: Testbed) -> None:
        self._testbed, bus = testbed, testbed.bus
        self._slowdown = 1 / (1 - bus.stall)
        self._memory_ns = max(bus.latency_ns, bus.write_latency_ns or 0)
        self._gbps = min((wire.gbps for wire in testbed._wires), default=None)
        self.least_ns = (16 * self._memory_ns + wire_ns(1 << 18, testbed.params, self._gbps)) * self._slowdown
        self._was_kept = False
        self._busy_ns: dict[object, float] = {}
        self.quiet_ns = 0.0
        self._progress, self._since_ns = -1, testbed.now_ns
        self._unpolled: Counter[WorkQueue] = Counter()
        self._counts: dict[Node, Counter[str]] = {}
        self._rises: dict[Node, Counter[str] | None] = {}
        self._pauses: PauseWatch | None = None
        self._paused_ns = self._managed_ns = 0.0
        self._was_managing = False
        self._paces: dict[QP, float] = {}
        """The lowest rate that each paced QP has been seen to have, in Gb/s."""

    def extension_ns(self) -> float:
        """How long to run before asking again. Unless that is above 0, the wait is hopeless."""
        now = self._testbed.now_ns
        handed_over = sum(wire._handed_over for wire in self._testbed._wires)
        if self._progress != (progress := sum(map(_progress, self._testbed.nodes)) + handed_over):
            self._progress, self._since_ns = progress, now
            self._counts.clear()
            self._paces.clear()
            self._pauses, self._paused_ns, self._managed_ns = None, 0, 0
            return self.least_ns
        self.quiet_ns = now - self._since_ns
        left_ns = self.least_ns + self._allowance_ns() - self.quiet_ns
        if left_ns >= 1:
            return max(min(left_ns, self.quiet_ns), self.least_ns)
        # What firmware has just finished may have set work free, so it earns one more look.
        was_kept, self._was_kept = self._was_kept, self.kept()
        return self.least_ns if was_kept or self._was_kept else 0

    def kept(self) -> bool:
        """Whether firmware has something in hand, or may yet find something."""
        now, kept = self._testbed.now_ns, False
        for busy, grace_ns in self._testbed._keepers:
            if busy():
                self._busy_ns[busy] = now
                kept = True
            kept |= now < max(self._busy_ns.get(busy, 0), self._since_ns) + grace_ns
        return kept and self.quiet_ns < _LONGEST_KEPT_NS

    def _allowance_ns(self) -> float:
        nodes = self._testbed.nodes
        self._rises.clear()
        self._unpolled = Counter(queue for node in nodes for queue, _ in _unpolled(node))
        responders = [
            qp._attr for node in nodes for qp in node._qps if qp._attr.qp_state in (QpState.RTR, *_SENDING)
        ]
        rnr_ns = 1000 * max((RNR_WAIT_US[attr.min_rnr_timer] for attr in responders), default=0)
        longest, held_ns = 0.0, max(self._pauses_ns() + self._pacing_ns(), self._managing_ns())
        for node in nodes:
            busy = _busy(node)
            longest = max(
                longest,
                self._unreliable_ns(node, [qp for qp in busy if qp.qp_type not in (QpType.RC, QpType.RD)]),
                *(self._retry_ns(node, qp, rnr_ns) for qp in busy if qp.qp_type is QpType.RC),
                *(self._leasing_ns(node, qp, rnr_ns) for qp in busy if qp.qp_type is QpType.RD),
            )
        return longest + held_ns + self._round_trip_ns() + _RECOVERY_NS * self._testbed.params.infiniband

    def _pauses_ns(self) -> float:
        """The part of the quiet time, past and to come, that pauses explain."""
        self._pauses = self._pauses or PauseWatch(
            _ethernet_ports(self._testbed.nodes, self._testbed.switches)
        )
        if (more_ns := self._pauses.news_ns()) is not None:
            self._paused_ns = max(self._paused_ns, self.quiet_ns + more_ns)
        return self._paused_ns

    def _managing_ns(self) -> float:
        """The part of the quiet time, past and to come, that the connection managers' timers explain."""
        due_ns = min((node._cm.due_ns for node in self._testbed.nodes if node._cm), default=math.inf)
        was_managing, self._was_managing = self._was_managing, due_ns < math.inf
        if self._was_managing:
            self._managed_ns = max(due_ns - self._since_ns, self.quiet_ns)
        elif was_managing:  # The timers ended early, or just now, and a last message may be on its way.
            self._managed_ns = self.quiet_ns
        return self._managed_ns

    def _pacing_ns(self) -> float:
        """How long the slowest paced QP takes to earn a packet, both ways."""
        for node in self._testbed.nodes:
            if node.params.controls_congestion and node.driver.read(congestion.PACER)["enabled"]:
                for qp in node._qps:
                    if gbps := qp.query().rate_gbps:
                        self._paces[qp] = min(gbps, self._paces.get(qp, gbps))
        slowest = min(self._paces.values(), default=None)
        return 2 * wire_ns(MAX_FRAME_BYTES, self._testbed.params, slowest) if slowest else 0

    def _round_trip_ns(self) -> float:
        """By the longest way that passes each switch once."""
        delays = sorted((wire._longest_ns for wire in self._testbed._wires), reverse=True)
        return 2 * sum(delays[: len(self._testbed.switches) + 1])

    def _leasing_ns(self, node: Node, qp: QP, rnr_ns: float) -> float:
        """An RD QP's message may have to wait for a RESYNC's retries before its own."""
        eecs = [eec for eec in node._eecs.values() if eec.rdd is qp.rdd]
        return 2 * max((self._retry_ns(node, eec, rnr_ns) for eec in eecs), default=0)

    def _retry_ns(self, node: Node, qp: QP | EEC, rnr_ns: float) -> float:
        """The longest that timers could keep an RC QP or an EEC from failing or going on."""
        attr = qp._attr
        timeout_ns = 4 * ACK_TIMEOUT_UNIT_NS << attr.timeout if attr.timeout else 0
        timeouts_ns, rnrs_ns = (attr.retry_cnt + 1) * timeout_ns, (attr.rnr_retry + 1) * 2 * rnr_ns
        # A QP that keeps getting RNR NAKs has no ACK timeouts, and these can be very long.
        if self._starved(qp) and (rises := self._risen(node)) and rises["rnr_nak_retry_err"]:
            timeouts_ns = 0
        tick_cycles = registers.TICK_NS * node.params.clock_mhz / 1000
        return (timeouts_ns + rnrs_ns) * (node.driver.tick_cycles or tick_cycles) / tick_cycles

    def _starved(self, qp: QP | EEC) -> bool:
        """Whether it would retry for ever for a receive that its peer lacks."""
        if isinstance(qp, EEC):
            return False
        if qp._attr.rnr_retry != RNR_RETRY_FOREVER or not any(
            wqe["opcode"] in _NEED_A_RECEIVE for wqe in _wqes(qp)
        ):
            return False
        hosts = (node for node in self._testbed.nodes if node._is_at(qp._path))
        peers = filter(None, (node._qps.get(qp._attr.dest_qp_num or 0) for node in hosts))
        return all(peer.rq.outstanding <= self._unpolled[peer.rq] for peer in peers)

    def _unreliable_ns(self, node: Node, qps: Sequence[QP]) -> float:
        """The longest that they could go on sending. If their packets are lost, nothing else shows it."""
        if not qps or (
            (rises := self._risen(node)) is not None and not rises["sent_pkts"] + rises["loopback_pkts"]
        ):
            return 0
        total_ns = 0.0
        for qp in qps:
            mtu, gbps = qp._attr.path_mtu, self._paces.get(qp, self._gbps)
            packet_ns = wire_ns(mtu + MAX_FRAME_BYTES - MAX_MTU, node.params, gbps) + 4 * self._memory_ns
            total_ns += packet_ns * sum(wqe["length"] // mtu + 1 for wqe in _wqes(qp))
        return total_ns * self._slowdown

    def _risen(self, node: Node) -> Counter[str] | None:
        """How some counters have risen since the last look, or None if this is the first."""
        if node not in self._rises:
            counts = Counter(node.counters("sent_pkts", "loopback_pkts", "rnr_nak_retry_err"))
            self._rises[node] = counts - self._counts[node] if node in self._counts else None
            self._counts[node] = counts
        return self._rises[node]


def _ethernet_ports(nodes: Sequence[Node], switches: Sequence[AnySwitch]) -> list[EthernetPort]:
    ports: list[BasePort] = [node._port for node in nodes]
    ports += [port for switch in switches for port in switch.ports]
    return [port for port in ports if isinstance(port, EthernetPort) and port.wire]


def _progress(node: Node) -> int:
    own_cqs = [cq for qp in _own_qps(node) for cq in (qp.send_cq, qp.recv_cq)]
    completions = sum(cq._arrived() for cq in node._cqs if cq not in own_cqs)
    return completions + node.memory.writes - node.memory.watched_writes


def _own_qps(node: Node) -> list[QP]:
    """Those of the netdev or the firmware."""
    transport = node._cm.transport if node._cm else node.firmware
    return [*(transport._link.qps if transport else ()), *([node._netdev._link.qp] if node._netdev else ())]


def _unpolled(node: Node) -> Iterator[tuple[WorkQueue, int]]:
    return (entry for cq in node._cqs for entry in cq._unpolled())


def _busy(node: Node) -> list[QP]:
    """The user's QPs that may have sends to finish."""
    finished = {queue for queue, index in _unpolled(node) if queue.is_newest(index)}
    finished.update(qp.sq for qp in _own_qps(node))
    return [
        qp
        for qp in node._qps
        if qp.sq.outstanding and qp.sq not in finished and qp._attr.qp_state in _SENDING
    ]


def _wqes(qp: QP) -> Iterator[dict[str, int]]:
    return map(rings.SEND_WQE.unpack, qp.sq.last_slots())


def report(nodes: Sequence[Node], switches: Sequence[AnySwitch]) -> list[str]:
    """Any pauses, then each node and switch port. QPs with sends outstanding lead, then those not in RTS."""
    lines = [line for port in _ethernet_ports(nodes, switches) if (line := describe_pauses(port))]
    for node in nodes:
        lines.append(f"{node}{'' if node.wire else ', which has no wire'}: {_counts(node.counters())}")
        if node.params.infiniband:
            lines.append(f"  its LID is {node.lid}, and its port {_port_report(node.port)}")
        if node.memory.frozen:
            lines.append("  its memory is frozen")
        lines += [f"  {fault}" for fault in node.memory.faults[:_REPORTED]]
        lines += [f"  {each}" for each in (node._cm.unsettled() if node._cm else [])[:_REPORTED]]
        lines += [f"  {line}" for line in describe_qps(node)]
    ports = (port for switch in switches for port in switch.ports if port.wire)
    return lines + [
        f"{port}: {_counts(port.counters())}"
        if isinstance(port, EthernetPort)
        else f"{port} {_port_report(port)}"
        for port in ports
    ]


def describe_qps(node: Adapter) -> list[str]:
    """And its EECs. Those that are most likely to be at fault come first."""
    qps = sorted(node._qps, key=lambda qp: (-qp.sq.outstanding, qp._attr.qp_state is QpState.RTS))
    states = [(eec, eec.query().qp_state) for eec in node._eecs.values()]
    states.sort(key=lambda each: each[1] is QpState.RTS)
    return [
        *map(_describe, qps[:_REPORTED]),
        *_more(len(qps), "QPs"),
        *(f"EEC {eec.eec_num:#x} is in {state.name}" for eec, state in states[:_REPORTED]),
        *_more(len(states), "EECs"),
    ]


def _more(count: int, kind: str) -> list[str]:
    return [f"and {count - _REPORTED} more {kind}"] if count > _REPORTED else []


def _counts(counters: dict[str, int]) -> str:
    return ", ".join(f"{name} {value}" for name, value in counters.items() if value) or "no counts"


def _port_report(port: Port) -> str:
    state = port.state
    hint = ", where it waits for a subnet manager or for activate()" if state is PortState.INIT else ""
    return f"is in {state.name}{hint}: {_counts(port.counters())}"


def _describe(qp: QP) -> str:
    attr = qp.query()
    cause = f" ({attr.cause.name})" if attr.cause else ""
    shared = f" of SRQ {qp.srq.handle}" if qp.srq else ""
    paced = f" and paced at {attr.rate_gbps:.3g} Gb/s" if attr.rate_gbps else ""
    return (
        f"{qp.qp_type.name} QP {qp.qp_num:#x} is in {attr.qp_state.name}{cause}{paced}, with "
        f"{qp.sq.outstanding} sends and {qp.rq.outstanding} receives{shared} not known to be finished"
    )
