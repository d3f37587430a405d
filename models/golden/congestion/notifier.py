"""The notification point: which QPs owe a CNP, and when each may leave."""

import math
from collections import Counter
from dataclasses import replace

from verbena.models.golden.clock import Clock
from verbena.models.golden.queue_pairs import RECEIVING, QueuePair
from verbena.models.golden.settings import Settings
from verbena.models.spec.congestion import CE, ECT, NOTIFY, NOTIFY_INTERVAL
from verbena.models.spec.headers import BTH, CNP_PAD
from verbena.models.wire import Header, Packet, is_cnp
from verbena.models.wire.control import CNP_OPCODE


def is_marked(qp: QueuePair, packet: Packet) -> bool:
    """Whether a packet from the wire, which has passed the checks of its QP, asks for a CNP."""
    ip = packet.headers.get("ipv4") or packet.headers.get("ipv6")
    return ip is not None and ip.ecn == CE and qp.attributes.connected and not is_cnp(packet)


def notification(qp: QueuePair, notify: dict[str, int]) -> Packet:
    """A QP's CNP, by these fields of NOTIFY."""
    own = qp.attributes
    path = replace(own, traffic_class=notify["dscp"] << 2 | ECT, pcp=notify["priority"])
    bth = Header.of(BTH, opcode=CNP_OPCODE, becn=1, pkey=own.pkey, dest_qp=own.dest_qpn)
    return Packet.of(*qp.shared.port.route(own, path), bth, Header(CNP_PAD))


class Notifier:
    def __init__(self, settings: Settings, clock: Clock, counters: Counter[str]) -> None:
        self._settings, self._clock, self._counters = settings, clock, counters
        self._owing: dict[QueuePair, None] = {}
        self._sent_ns: dict[QueuePair, float] = {}

    @property
    def priority(self) -> int:
        return self._settings[NOTIFY]["priority"]

    def mark(self, qp: QueuePair) -> None:
        self._counters["np_ecn_marked_roce_packets"] += 1
        if self._settings[NOTIFY]["enabled"]:
            self._owing[qp] = None

    def take(self) -> tuple[QueuePair, Packet] | None:
        """The next CNP that is due, if one is."""
        for qp in [qp for qp in self._owing if self._due_ns(qp) <= self._clock.now_ns]:
            del self._owing[qp]
            if qp.state in RECEIVING:
                self._sent_ns[qp] = self._clock.now_ns
                self._counters["np_cnp_sent"] += 1
                return qp, notification(qp, self._settings[NOTIFY])
        return None

    def forget(self, qp: QueuePair) -> None:
        self._owing.pop(qp, None)
        self._sent_ns.pop(qp, None)

    @property
    def deadline_ns(self) -> float:
        """When the next falls due, of those that are not yet."""
        dues = (due for qp in self._owing if (due := self._due_ns(qp)) > self._clock.now_ns)
        return min(dues, default=math.inf)

    def _due_ns(self, qp: QueuePair) -> float:
        return self._sent_ns.get(qp, -math.inf) + self._clock.ns(self._settings[NOTIFY_INTERVAL]["cycles"])
